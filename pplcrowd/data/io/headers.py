"""Label tables whose first row is not a plain header: MACE's have none, and a survey's may repeat a question."""

from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase

import pandas as pd

from pplcrowd.data.io.columns import ReadOptions, header_key
from pplcrowd.data.io.grid import count_known, find_header, span
from pplcrowd.data.io.numerals import as_number


def label_header(rows: Sequence[list[str]], options: ReadOptions) -> tuple[int, list[str]] | None:
    """The header's position and the columns' names, or None to leave them to the table's reader."""
    if options.no_header or _starts_with_labels(rows, options):
        return -1, [f"column {n + 1}" for n in range(max(map(len, rows)))]
    at = find_header(rows)
    if at is None or (options.layout != "survey" and header_key(rows[at][0]) != "timestamp"):
        return None
    # A form that asks the same question about each picture writes it above each column.
    total, seen, names = Counter(rows[at]), Counter[str](), []
    for name in rows[at]:
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if name.strip() and total[name] > 1 else name)
    return at, names


def is_numbered(names: Sequence[str]) -> bool:
    """Whether names count up from 0 or 1, as pandas and R number columns."""
    return any(list(names) == [str(n + start) for n in range(len(names))] for start in (0, 1))


def _starts_with_labels(rows: Sequence[list[str]], options: ReadOptions) -> bool:
    """Whether the rows are labels alone, with a row per item and a column per annotator."""
    if options.layout not in (None, "wide", "survey") or (options.item, options.label) != (None, None):
        return False
    rows = [[cell.strip() for cell in row] for row in rows if span(row)]
    if len(rows) < 3 or not 1 < max(map(len, rows)) == len(rows[0]):
        return False
    first = rows[0][: max(map(span, rows))]
    below = {cell for row in rows[1:] if row != rows[0] or not count_known(row) for cell in row}
    others = [cell for cell in first if cell and cell not in below and not _is_fraction(cell)]
    if "" in first or len(set(first)) < len(first):  # these cannot be names
        is_data = not count_known(others) and set(first) - {""} > set(others)
    else:
        is_lettered = [cell.lower() for cell in first] == list(ascii_lowercase[: len(first)])
        is_data = not (others or options.layout or is_numbered(first) or is_lettered)
    return is_data and not _has_ids(pd.DataFrame(rows).fillna(""))


def _has_ids(grid: pd.DataFrame) -> bool:
    """Whether the first column may name items, as in a wide or a long table."""
    ids = grid[0].iloc[1:]
    if ids.eq("").any() or any(map(_is_fraction, ids)):
        return False
    is_long = grid.shape[1] == 3 and grid.ne("").all(axis=None) and not grid.duplicated([0, 1]).any()
    values = [set(column) - {""} for _, column in grid.items()]
    n_columns = Counter(value for own in values for value in own)
    is_foreign = any(2 * sum(n_columns[value] > 1 for value in own) < len(own) for own in values)
    return bool(ids.is_unique or is_long or is_foreign)


def _is_fraction(cell: str) -> bool:
    return (as_number(cell) or 0) % 1 > 0
