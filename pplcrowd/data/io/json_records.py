"""JSON and JSON Lines as records, and records as a table."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from pplcrowd.data.io.grid import count_known, make_table
from pplcrowd.errors import InputError

Record = tuple[int, dict[str, Any]]
"""A record's line (in JSON Lines) or place (in a list), from 1, and its fields."""

# Numbers stay as they are written, so that a long id is not rounded and 1.10 is not 1.1.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_GAP = re.compile(r"[\s,\x1e]*")


def json_records(data: bytes, source: str) -> list[Record] | None:
    """The records of a JSON or JSON Lines file, or None if the text is neither."""
    named = Path(source).suffix.lower() in (".json", ".jsonl", ".ndjson")
    if not re.match(rb'\s*(\{\s*["}]|\[\s*[{\[\]])', data[:1000]) and not (
        named and re.match(rb"\s*[{\[/]", data[:1000])
    ):
        return None
    values = _values(data.decode(), source)
    if len(values) == 1:
        values = list(enumerate(_unwrap(values[0][1], source), 1))
    if values and all(isinstance(value, list) for _, value in values):  # a header, then rows
        header = [cell_text(name) for name in values[0][1]]
        if len(set(header)) == len(header) and all(len(row) == len(header) for _, row in values):
            values = [(number, dict(zip(header, row, strict=True))) for number, row in values[1:]]
    for number, value in values:
        if not isinstance(value, dict):
            raise InputError(
                f'{source}, record {number} is not an object such as {{"item": ..., "label": ...}}.'
            )
    if not values:
        raise InputError(f"{source} has no records.")
    return values


def _values(text: str, source: str) -> list[tuple[int, Any]]:
    """The JSON values that follow each other in the text, each with its line."""
    values, start, end, line = [], 0, 0, 1
    while (position := _GAP.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, position), position
        try:
            value, end = DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, character {error.colno}"
            raise InputError(f"{source}, {place}: the JSON is broken or cut short ({error.msg}).") from None
        except RecursionError:
            raise InputError(f"{source}, line {line}: the JSON is nested too deeply.") from None
        values.append((line, value))
    return values


def _unwrap(value: Any, source: str) -> list[Any]:
    """The records in one JSON value: a list, an object around a list, or one of pandas's layouts."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if "annotations" in value and "data" in value:  # one Label Studio task
        return [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        rows = [value["columns"], *value["data"]]
        index = value.get("index")
        if (
            isinstance(index, list)
            and len(index) == len(rows) - 1
            and all(isinstance(row, list) for row in rows)
        ):
            return [[name, *row] for name, row in zip(["", *index], rows, strict=True)]
        return rows
    lists = [
        field for field in value.values() if isinstance(field, list) and field and isinstance(field[0], dict)
    ]
    if len(lists) == 1 and "_task_hash" not in value:
        return lists[0]
    fields = list(value.values())
    if fields and all(isinstance(field, list) and len(field) == len(fields[0]) for field in fields):
        return [list(value), *map(list, zip(*fields, strict=True))]
    if fields and all(isinstance(field, dict) for field in fields):
        if not count_known(list(value)):
            raise InputError(
                f"{source} nests objects in an object, which does not say what is an item and what an annotator. "
                'Save a list of records: [{"item": ..., "annotator": ..., "label": ...}, ...].'
            )
        keys = dict.fromkeys(key for field in fields for key in field)
        return [{"": key} | {name: field.get(key) for name, field in value.items()} for key in keys]
    return [value]


def cell_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def text_array(cells: list[str]) -> pa.Array:
    try:
        return pa.array(cells, pa.large_string())
    except UnicodeEncodeError:  # half of a surrogate pair, as in a text that was cut inside an emoji
        return pa.array([cell.encode(errors="replace").decode() for cell in cells], pa.large_string())


def records_table(records: list[Record], source: str) -> pd.DataFrame:
    """One column for each key. A nested value becomes its JSON text."""
    names = list(dict.fromkeys(name for _, record in records for name in record))
    if len(names) * len(records) > max(10**7, 100 * sum(len(record) for _, record in records)):
        raise InputError(
            f"The records of {source} have {len(names):,} different keys. "
            'Save one record for each label: {"item": ..., "annotator": ..., "label": ...}.'
        )
    columns = [text_array([cell_text(record.get(name)) for _, record in records]) for name in names]
    rows = pd.Index([number for number, _ in records])
    return make_table(text_array(names).to_pylist(), columns, rows, source, [], spreadsheet=False)
