"""From rows of cells to a table: the header is found, and what is not data is skipped."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pplcrowd.data.ids import TEXT
from pplcrowd.data.io.columns import KNOWN_HEADERS, header_key
from pplcrowd.data.io.numerals import as_number
from pplcrowd.data.io.writing import is_own_table, unescape_formulas
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some

Column: TypeAlias = pa.Array | pa.ChunkedArray
HeaderRule: TypeAlias = Callable[[Sequence[list[str]]], tuple[int, list[str]] | None]
"""Given a file's first rows, the header's position (-1 if it has none) and names; or None for the usual way."""
HEAD_ROWS = 200  # the rows that the dialect and the header are told from
_SPACES = " \t\r\n\v\f\u00a0\u202f\u2009\u3000\u200b\ufeff"


def span(row: Sequence[str]) -> int:
    """A row's length without its trailing empty cells."""
    length = len(row)
    while length and not row[length - 1].strip(_SPACES):
        length -= 1
    return length


def _is_known(cell: str) -> bool:
    exported = cell.startswith(("INPUT:", "OUTPUT:", "ASSIGNMENT:", "Input.", "Answer."))
    return exported or (len(cell) < 40 and header_key(cell) in KNOWN_HEADERS)


def count_known(row: Sequence[str]) -> int:
    return sum(map(_is_known, row[:100]))


def _count_headers(row: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """How many cells are usual headers. A word such as "answer" that other cells have too is a label."""
    known = {cell for cell in row[:100] if _is_known(cell) and row.count(cell) == 1}
    return sum(not any(cell in other and other != row for other in rows) for cell in known)


def find_header(rows: Sequence[Sequence[str]]) -> int | None:
    """The position of the header among a file's first rows, below any title; None if all are empty."""
    spans = [span(row) for row in rows]
    filled = [at for at, length in enumerate(spans) if length][:30]
    known = {at: _count_headers(rows[at], rows[at + 1 :]) for at in filled}
    cells = {at: sum(bool(cell.strip()) for cell in rows[at]) for at in filled}
    for at, below in pairwise(filled):
        first = rows[at][0].strip()
        headers_below = [later for later in filled if later > at and known[later]]
        if first.startswith("#") and known[below] >= max(known[at], 1):
            continue
        if known[at] >= 2 or (known[at] and not headers_below):
            return at
        narrow = spans[at] < max(spans[at + 1 :])
        set_apart = below > at + 1 or first.startswith("#") or first.endswith(":")
        outranked = any(
            (cells[later] > cells[at] and first != "") or (known[later] >= 2 and not known[at])
            for later in headers_below
            if later - at < 12 and _count_headers(rows[later], rows)
        )
        if not (outranked or (narrow and (cells[at] == 1 or set_apart))):
            return at
    return filled[-1] if filled else None


def split_header(
    rows: Sequence[list[str]], source: str, notes: list[str], rule: HeaderRule | None = None
) -> tuple[int, list[str]]:
    """The header's position and its cells. Any title above it is noted."""
    at, names = (rule and rule(rows[:HEAD_ROWS])) or (find_header(rows[:HEAD_ROWS]), None)
    if at is None:
        raise InputError(f"{source} is empty{'.' if len(rows) < HEAD_ROWS else ' in its first rows.'}")
    if titles := [" ".join(" ".join(row).split()) for row in rows[: max(at, 0)] if span(row)]:
        notes.append(f"Skipped {count(len(titles), 'row')} above the header of {source}: {some(titles, 2)}.")
    return at, names or rows[at]


def columns_of(rows: Sequence[Sequence[str]], width: int) -> list[pa.Array]:
    """Rows of any length as `width` columns."""
    padded = [row if len(row) == width else [*row[:width], *[""] * (width - len(row))] for row in rows]
    columns = list(zip(*padded, strict=True)) or [()] * width
    return [pa.array(column, pa.large_string()) for column in columns]


def _flags(values: Column) -> np.ndarray:
    return np.asarray(values.to_numpy(zero_copy_only=False), dtype=bool)


def make_table(
    header: Sequence[str],
    columns: list[Column],
    row_numbers: pd.Index,
    source: str,
    notes: list[str],
    *,
    spreadsheet: bool = True,
    strip: bool = True,
) -> pd.DataFrame:
    """The table that `read_table` describes. `columns` is used up, so that a large table is not held twice."""
    names = [" ".join(name.strip(_SPACES).split()) for name in header]
    escaped = spreadsheet and is_own_table(names)
    if escaped:
        names = unescape_formulas(pa.array(names, pa.large_string())).to_pylist()
    n_filled = np.zeros(len(row_numbers), dtype=np.int32)
    is_header = np.ones(len(row_numbers), dtype=bool)
    kept: dict[str, Column] = {}
    for position, name in enumerate(names):
        cells = columns.pop(0).cast(pa.large_string()).fill_null("")
        cells = pc.utf8_trim(cells, _SPACES) if strip else cells
        cells = unescape_formulas(cells) if escaped else cells
        filled = _flags(pc.not_equal(cells, ""))
        n_filled += filled
        if is_header.any():
            is_header &= _flags(pc.equal(cells, name))
        if name in kept:
            raise InputError(
                f"{source} has the column {name!r} twice. Rename or remove one or, "
                "if it has no header row, pass --no-header."
            )
        if name or filled.any():
            kept[name or f"Unnamed: {position}"] = cells
    if not kept:
        raise InputError(f"{source} is empty.")
    table = pd.DataFrame({name: pd.array(cells, dtype=TEXT) for name, cells in kept.items()}, copy=False)
    table.index = row_numbers

    skip = n_filled == 0
    is_header &= ~skip
    if spreadsheet and len(kept) > 1:
        if is_header.any():
            notes.append(f"Skipped {count(is_header.sum(), 'repeat')} of the header in {source}.")
        skip |= is_header | _remarks(table, n_filled, source, notes)
    table.attrs = {"source": source, "notes": tuple(notes)}
    if spreadsheet and 1 in row_numbers[:1]:  # no row came before the first
        table.attrs["headerless"] = True
    if skip.any():
        last = len(skip) - int(np.argmin(skip[::-1])) if not skip.all() else 0
        gaps = np.flatnonzero(n_filled[:last] == 0)
        if len(gaps):  # it matters where rows are known only by their position
            table.attrs["first_gap"] = int(row_numbers[gaps[0]])
        table = table[~skip] if skip[:last].any() else table.iloc[:last]
    return table


def _is_total(table: pd.DataFrame, at: int) -> bool:
    """Whether a row sums up those above it, as against being an item that is called "total"."""
    word, *cells = table.iloc[at]
    if not re.fullmatch(r"(?i)(grand |sub)?totals?:?", word) or table.iloc[:, 0].eq(word).sum() > 1:
        return False
    above, given = table.iloc[:at, 1:], [cell for cell in cells if cell]
    is_new = not all(above.eq(cell).any(axis=None) for cell in given)
    if None in map(as_number, given) or (word == "total" and given and not is_new):
        return False
    for cell, (_, column) in zip(cells, above.items(), strict=True):
        if (number := as_number(cell)) is not None:
            numbers = pd.to_numeric(column.str.replace(",", "."), errors="coerce").astype(float)
            sums = [numbers.sum(), column.ne("").sum(), *([numbers.mean()] if is_new else [])]
            # Beside a capitalised word, a number outside the labels' range is a summary of some other kind.
            is_far = is_new and word != "total" and not numbers.min() <= number <= numbers.max()
            if not (is_far or np.isclose(number, sums, atol=0.006).any()):
                return False
    return True


def _remarks(table: pd.DataFrame, n_filled: np.ndarray, source: str, notes: list[str]) -> np.ndarray:
    """Rows that hold only a comment, and a closing row of totals."""
    first = table.iloc[:, 0]
    remarks = np.zeros(len(table), dtype=bool)
    lone = np.flatnonzero(n_filled == 1)
    remarks[lone] = first.iloc[lone].str.match(r"(#|//)\s").to_numpy(bool)
    for at in np.flatnonzero((n_filled > 0) & ~remarks)[-1:]:
        remarks[at] = _is_total(table, at)
    if remarks.any():
        notes.append(
            f"Skipped {count(remarks.sum(), 'row')} of comments or totals in {source}: {some(first[remarks], 2)}."
        )
    return remarks
