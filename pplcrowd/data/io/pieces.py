"""Exports that are spread over many small JSON files, one for each item or annotation."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from pplcrowd.data.io.json_records import FILE, json_values, records_table
from pplcrowd.data.io.platforms import is_piece
from pplcrowd.data.io.text import decode, read_bytes
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some

_MOST_BYTES = 2**22  # of a piece; a larger file is not parsed twice to find out


def pool_pieces(
    paths: list[Any], encoding: str | None, folders_only: bool
) -> list[tuple[Any, pd.DataFrame | None]]:
    """The paths, each with its table if that is made of pieces: a folder's, or all that were named singly."""
    sources: list[tuple[Any, pd.DataFrame | None]] = []
    named = {}
    for path in paths:
        place = Path(os.path.expanduser(path))
        if place.is_dir():
            sources.append((path, _read_folder(place, str(path), encoding)))
            continue
        with suppress(InputError):  # it comes again when the file is read as a table
            if not folders_only and (piece := _read_piece(place, encoding)):
                named[place] = piece
        if place not in named:
            sources.append((path, None))
    if named:
        first = next(iter(named))
        source = str(first) if len(named) == 1 else f"{first} and {count(len(named) - 1, 'more file')}"
        sources.append((first, _table(named, source, [])))
    return sources


def _read_folder(folder: Path, source: str, encoding: str | None) -> pd.DataFrame:
    files = [file for file in sorted(folder.rglob("[!.]*")) if file.is_file()]
    pieces = {file: piece for file in files if (piece := _read_piece(file, encoding))}
    if not pieces:
        raise InputError(
            f"{source} is a folder. Name the label files in it, such as {folder / '*.csv'}. Only the folders that "
            "Label Studio and SageMaker write, with a JSON file for each annotation or item, are read whole."
        )
    others = [file.relative_to(folder) for file in files if file not in pieces]
    note = f"Left out {count(len(others), 'file')} in {source} with no annotations: {some(others, 3)}."
    return _table(pieces, source, [note] if others else [])


def _read_piece(file: Path, encoding: str | None) -> dict[str, Any] | None:
    if file.suffix.lower() not in ("", ".json") or not file.is_file() or file.stat().st_size > _MOST_BYTES:
        return None
    data = read_bytes(file, str(file))
    if not data.lstrip(b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n").startswith(b"{"):
        return None
    _, values = json_values(decode(data, str(file), [], encoding), str(file))
    return values[0] if len(values) == 1 and is_piece(values[0]) else None


def _table(pieces: dict[Path, dict[str, Any]], source: str, notes: list[str]) -> pd.DataFrame:
    records = [piece | {FILE: str(file)} for file, piece in pieces.items()]
    return records_table(records, list(map(str, pieces)), source, notes)
