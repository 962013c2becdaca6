"""Wide tables: a row per item and a column per annotator."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.ids import class_key, factorize, plain_index
from pplcrowd.data.io.answers import Answers, Choices, check_headers, content_of, label_column, sample_values
from pplcrowd.data.io.columns import (
    CONTENT_HEADERS,
    GOLD_HEADERS,
    PERSON_HEADERS,
    REMARK_HEADERS,
    find_column,
    header_key,
    is_nameless,
    option,
)
from pplcrowd.data.io.headers import is_numbered
from pplcrowd.data.io.numerals import as_number
from pplcrowd.data.io.tallies import check_not_counts, from_counts
from pplcrowd.data.notes import source_of, warn, where_in
from pplcrowd.errors import InputError, some
from pplcrowd.registry import label_kind

_SUMMARIES = frozenset(
    {"total", "sum", "mean", "average", "majority", "majorityvote", "consensus", "agreement"}
)
_ITEM_NAME = re.compile(  # a numbered question or picture, a file's name, or a sentence
    r"(?i)(q|question|item|img|image|photo|picture|clip|stim|stimulus)[ _]?[0-9]"
    r"|.*\.(jpe?g|png|gif|tiff?|wav|mp[34])$|.*\?|(\S+ ){5}"
)


def from_wide_table(table: pd.DataFrame, choices: Choices) -> Answers:
    source, in_file, stated = source_of(table), "source" in table.attrs, choices.layout is not None
    long_advice = (
        f"If each row is one label, name the columns with {option(table, 'item')}, {option(table, 'annotator')} "
        f"and {option(table, 'label')}; they are {some(table.columns, 12)}."
    )
    if table.attrs.get("headerless"):
        answers = from_grid(table, table.index - 1)
        answers.notes.append(
            f"{source} has no header row, so its columns are the annotators and its lines the items 0, 1, 2 and so on."
        )
        if (first := table.iloc[0]).is_unique and first.ne("").all():
            warn(answers.notes, f"Read {some(first)} as labels. If they name annotators, pass --layout wide.")
        answers.numbered_rows = True
        return answers
    notes: list[str] = []
    item = find_column(table, "item", choices.item)
    if item is None and in_file:
        item = _unnamed_item_column(table, choices)
        if item is None and "first_gap" in table.attrs:
            raise InputError(
                f"{source} has no item column, and its empty row {table.attrs['first_gap']} could be a gap or an item "
                "with no labels, which would number the later items differently. Add a column called 'item'."
            )
        if item is None:
            notes.append(f"{source} has no item column, so its rows are the items 0, 1, 2 and so on.")
    numbered = pd.RangeIndex(len(table)) if in_file else table.index
    rows = numbered if item is None else pd.Index(table[item].array)
    if item is not None and (again := rows.duplicated() & np.asarray(rows.astype(str) != "")).any():
        at = int(again.argmax())
        raise InputError(
            f"{where_in(table, item)(at)}: the item {rows[at]!r} comes twice, but a table with one column per "
            f"annotator has one row per item. {long_advice}"
        )

    others = [name for name in table.columns if name != item]
    not_annotators = CONTENT_HEADERS | REMARK_HEADERS | _SUMMARIES | GOLD_HEADERS
    left_out = [name for name in others if header_key(name) in not_annotators or is_nameless(name)]
    grid = table[[name for name in others if name not in left_out]]
    if left_out:
        notes.append(f"Left out the columns {some(left_out, 12)} of {source}, which are not annotators.")
    if not len(grid.columns):
        raise InputError(f"{source} has no column of labels. Its columns are {some(table.columns, 12)}.")
    if not stated:
        if in_file:
            check_not_counts(grid, source, notes)
            _check_rows_are_items(table, item, grid, notes)
            _check_header(grid, item is not None, notes)
        _check_annotator_columns(grid, choices.task, long_advice)
    answers = from_grid(grid, rows)
    answers.label.notes[:0] = [*table.attrs.get("notes", ()), *notes]
    answers.content = content_of(table, rows.to_series(), left_out)
    answers.numbered_rows = in_file and item is None
    return from_counts(answers) if choices.layout == "counts" else answers


def _check_rows_are_items(table: pd.DataFrame, item: Any, grid: pd.DataFrame, notes: list[str]) -> None:
    """A survey tool's table is a wide one turned round."""
    source, first = source_of(table), table.columns[0]
    questions = list(filter(_ITEM_NAME.match, grid.columns))
    of_people = header_key(first) in {"timestamp"}.union(*PERSON_HEADERS[:3]) and item in (None, first)
    advice = (
        "If it has a row per person, as survey tools write it, pass --layout survey; if not, --layout wide."
    )
    if len(questions) > max(1, grid.shape[1] / 2) and (
        of_people or header_key(item) not in ("item", "itemid")
    ):
        raise InputError(
            f"The columns {some(questions, 3)} of {source} look like items, not annotators. {advice}"
        )
    if of_people:
        warn(notes, f"Read each row of {source} as an item, though its first column is {first!r}. {advice}")


def _check_header(grid: pd.DataFrame, has_ids: bool, notes: list[str]) -> None:
    """Annotators are rarely named as classes are, unless both are numbers."""
    names = [class_key(name) for name in grid.columns[:200]]
    labels = set().union(*(sample_values(grid[name].iloc[:5_000]) for name in grid.columns[:200]))
    alike, source = [name for name in names if name in labels], source_of(grid)
    if alike == names and not is_numbered(names):
        raise InputError(
            f"{source} seems to have no header row: it starts with labels, {some(grid.columns)}. "
            "Add one or, if those are the annotators' names, pass --layout wide."
        )
    if not has_ids and (alike == names or 2 * sum(not name.isdigit() for name in alike) >= len(names)):
        warn(
            notes,
            f"Took the first row of {source} ({some(grid.columns)}) for the annotators' names. "
            "If it holds labels, add a header row.",
        )


def _unnamed_item_column(table: pd.DataFrame, choices: Choices) -> Any | None:
    """The first column, if it holds ids and not labels."""
    first = table.columns[0]
    if is_nameless(first):
        return first
    values = sample_values(table[first])
    rest = set().union(*(sample_values(table[name]) for name in table.columns[1:200]))
    numbers = [as_number(value) for value in values]
    ratings = None not in numbers and label_kind(choices.task).numeric
    if (table[first] == "").any():
        return None
    if not ratings and len(values & rest) < len(values) / 2:
        return first
    fractions = any(number is not None and number % 1 for number in numbers)
    if table[first].is_unique and len(table) > 2 and not fractions:
        raise InputError(
            f"{source_of(table)}: column {first!r} could hold item ids or an annotator's labels. "
            "Name the item column with --item-column, or add one called 'item'."
        )
    return None


def _check_annotator_columns(grid: pd.DataFrame, task: str, long_advice: str) -> None:
    """Before taking every column for an annotator unasked, see that all hold the same kind of answer."""
    source = source_of(grid)
    advice = (
        f"If every column is an annotator, pass --layout wide (or use Annotations.from_wide); "
        f"if every row is one, --layout survey. {long_advice}"
    )
    if grid.shape[1] > 200:
        return
    grid = grid.iloc[:5_000]
    values = {name: sample_values(grid[name]) for name in grid.columns}
    numbered = is_numbered([class_key(name) for name in grid.columns])
    full = grid.notna().all() & (grid.astype(str) != "").all()
    if grid.shape[1] == 3 and len(grid) > 20 and not numbered and full.all():
        ids = grid.iloc[:, :2].astype(str)
        if not ids.duplicated().any() and all(ids[name].str.fullmatch(r"[0-9]+").all() for name in ids):
            raise InputError(f"{source} could be a long table whose first two columns are ids. {advice}")
    if label_kind(task).numeric or grid.shape[1] == 1:
        return
    for name in grid.columns[full.to_numpy(bool)]:
        own = values[name]
        rest = set().union(*(other for key, other in values.items() if key != name))
        foreign = own - rest
        if len(own) > 2 and len(foreign) > 0.8 * len(own) and (len(foreign) > len(rest) or not own & rest):
            raise InputError(
                f"{source}: column {str(name)!r} holds values that no other column has ({some(sorted(foreign), 3)}), "
                f"so it may not be an annotator. Remove it, or name it with {option(grid, 'item')}. {advice}"
            )


def from_grid(grid: pd.DataFrame, rows: pd.Index) -> Answers:
    """The answers in an items × annotators table whose every column is an annotator."""
    check_headers(grid)
    source, places, names = source_of(grid), grid.index, grid.columns
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in grid.dtypes):
        matrix = grid.to_numpy()
        filled = matrix == matrix
        limits.check_labels(int(np.count_nonzero(filled)), source)
        row, column = np.nonzero(filled)
        values = pd.Series(matrix[filled])
    else:
        parts, positions, n_labels = [], [], 0
        for _, cells in grid.items():
            filled = cells.notna().to_numpy()
            if cells.dtype.kind == "O":
                filled = filled & (cells.astype(str) != "").to_numpy(bool, na_value=False)
            positions.append(np.flatnonzero(filled))
            parts.append(cells[filled])
            n_labels += len(positions[-1])
            limits.check_labels(n_labels, source)
        row = np.concatenate(positions)
        column = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        parts = [part for part in parts if len(part)] or parts[:1]
        mixed = len({str(part.dtype) for part in parts}) > 1
        values = pd.concat([part.astype(object) if mixed else part for part in parts], ignore_index=True)

    label = label_column(
        grid, values, lambda at: f"{source}, row {places[row[at]]}, column {str(names[column[at]])!r}"
    )
    label.notes.clear()
    label.full_grid = len(values) == grid.size and grid.shape[1] > 1
    rows = rows.to_flat_index()
    row_codes, row_ids = factorize(rows)
    if len(row_ids) < (row_codes >= 0).sum() and "source" not in grid.attrs:
        raise InputError(
            f"The table's index has the item {some(rows[rows.duplicated()])} twice. Use one row per item."
        )
    item = pd.Series(pd.Categorical.from_codes(row_codes[row], row_ids))
    annotator_codes, annotator_ids = factorize(names.to_flat_index())
    annotator = pd.Series(pd.Categorical.from_codes(annotator_codes[column], annotator_ids))
    plain = rows if isinstance(rows, pd.RangeIndex) or rows.hasnans else plain_index(rows)
    return Answers(item, annotator, label, source, row_ids=plain)
