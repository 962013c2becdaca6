"""Cells that hold lists or records, and labels that are spread over several columns."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import TEXT, class_key
from pplcrowd.data.io.columns import USUAL, ReadOptions, is_usual, listed
from pplcrowd.data.io.json_records import cell_text, parse_cell
from pplcrowd.data.io.numerals import NULL_WORDS

_TICKED = frozenset({"1", "true", "yes", "y", "x", "on", "checked", "✓", "✔"})
_UNTICKED = frozenset({"0", "false", "no", "n", "off", "unchecked"})


def sample_values(column: pd.Series) -> set[str]:
    """The class names near the top of a column, to tell by them what the column is."""
    values = column.iloc[:20_000].dropna().astype(str).unique()[:500]
    return {class_key(value) for value in values} - NULL_WORDS - {""}


def parsed(cell: Any) -> Any:
    """The list or record that a cell holds or spells. Else the cell itself, or None if it is empty."""
    if isinstance(cell, str):
        try:
            return parse_cell(cell) if cell[:1] + cell[-1:] in ("[]", "{}") else cell or None
        except ValueError:
            return cell
    if pd.api.types.is_list_like(cell):
        return cell if isinstance(cell, dict) else list(cell)
    return None if pd.isna(cell) else cell


def first_cell(cells: pd.Series) -> Any:
    """The first cell near the top that holds anything, parsed."""
    held = map(parsed, cells.array[:200].tolist()) if cells.dtype.kind == "O" else ()
    return next((cell for cell in held if cell not in (None, [], {})), None)


def as_list(cell: Any, joined: bool = False) -> list[Any]:
    """The values in a cell. If `joined`, text such as "a,b" is a list too."""
    cell = parsed(cell)
    if joined and isinstance(cell, str):
        return re.split(r"\s*[,;|]\s*", cell)
    return cell if isinstance(cell, list) else [] if cell is None else [cell]


def has_lists(cells: pd.Series) -> bool:
    """Whether a column's cells may hold several values: in brackets or braces, or joined."""
    if isinstance(first_cell(cells), list | dict):
        return True
    return cells.dtype.kind == "O" and any(len(as_list(cell, joined=True)) > 1 for cell in cells.iloc[:20])


def flattened(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """The table with a column for each field of its nested records, such as `meta.lang`.

    A list of records gives lists that run side by side. Labels that are keyed by annotator or class stay whole.
    """
    named, parts = str([options.item, options.annotator, options.label]), {}
    for name, cells in table.items():
        first = first_cell(cells)
        record = first[0] if isinstance(first, list) else first
        if not isinstance(record, dict):
            continue
        has_label = "form" not in table.attrs and any(is_usual(key, "label", plural=True) for key in record)
        is_named = name in (options.label, *listed(options.item))
        has_role = is_named or any(is_usual(name, role, plural=role == "label") for role in USUAL)
        if f"{name}." in named or has_label or not (has_role or len(record) > 50):
            fields = pd.DataFrame([_fields(parsed(cell)) for cell in cells], table.index, dtype=object)
            fields = fields.add_prefix(f"{name}.")
            parts[name] = fields.fillna("").map(cell_text).astype(TEXT) if "source" in table.attrs else fields
    if not parts:
        return table
    flat = pd.concat([parts.get(name, cells) for name, cells in table.items()], axis=1)
    flat = flat.loc[:, ~flat.columns.duplicated()]
    flat.attrs = table.attrs | {"nested": [name for part in parts.values() for name in part]}
    return flat


def flat_record(value: Any, name: str = "") -> dict[str, Any]:
    """A nested record's values by their dotted names."""
    if not isinstance(value, dict):
        return {name: value}
    inner = (flat_record(part, f"{name}.{key}".lstrip(".")) for key, part in value.items())
    return {key: part for fields in inner for key, part in fields.items()}


def _fields(cell: Any) -> dict[str, Any]:
    if not isinstance(cell, list):
        return flat_record(cell) if isinstance(cell, dict) else {}
    records = [flat_record(one) for one in cell]
    return {key: [one.get(key) for one in records] for key in dict.fromkeys(chain(*records))}


def are_ticks(grid: pd.DataFrame) -> bool:
    """Whether each column is one option, and its cells say whether that was chosen: by 0 and 1, say, or by its name."""
    names = zip(grid.items(), option_names(grid.columns), strict=True)
    return all(sample_values(cells) <= _TICKED | _UNTICKED | {class_key(name)} for (_, cells), name in names)


def option_names(columns: Sequence[Any]) -> list[str]:
    """The headers without a first part that they share: winner_a and winner_tie are a and tie."""
    names = [str(name) for name in columns]
    starts = [names[0][: found.end()] for found in re.finditer(r"[_.:]+ ?", names[0])]
    shared = [start for start in starts if all(name.startswith(start) and name != start for name in names)]
    return [name.removeprefix(max(shared, key=len, default="")) for name in names]


def ticked(grid: pd.DataFrame, several: bool) -> pd.Series:
    """Each row's chosen options, as a JSON list or, unless a task takes `several`, as the only one's name."""
    names, marks = np.array(option_names(grid.columns), dtype=object), []
    for _, cells in grid.items():
        codes, distinct = pd.factorize(cells)
        keys = [class_key(value) for value in distinct]
        ticks = [0 if key in _UNTICKED else -1 if not key or key in NULL_WORDS else 1 for key in keys]
        marks.append(np.array([*ticks, -1])[codes])
    kinds, codes = np.unique(np.stack(marks, axis=1).astype(np.int8), axis=0, return_inverse=True)
    # Where nothing is ever marked as not chosen, an empty row is one with no tick.
    seen = (kinds >= 0).any(axis=1) | (kinds != 0).all()
    chosen = [names[row > 0].tolist() for row in kinds]
    labels = [cell_text(each) if several or len(each) > 1 else "".join(each) for each in chosen]
    return pd.Series(np.where(seen, np.array(labels, dtype=object), "")[codes.ravel()], dtype=TEXT)
