"""Long and wide tables, brought to one form: a row for each answer."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.columns import (
    CONTENT_HEADERS,
    GOLD_HEADERS,
    REMARK_HEADERS,
    find_column,
    header_key,
    is_nameless,
    option,
)
from pplcrowd.data.ids import class_key, factorize, plain_index
from pplcrowd.data.label_values import LabelColumn
from pplcrowd.data.notes import Where, count, source_of, warn, where_in
from pplcrowd.data.numerals import NULL_WORDS, decimal_mark, parse_number
from pplcrowd.errors import InputError, some

ONLY_ANNOTATOR = "annotator"
_SUMMARIES = frozenset(
    {"total", "sum", "mean", "average", "majority", "majorityvote", "consensus", "agreement"}
)


@dataclass
class Answers:
    """Answers as they were given, before ids and classes become positions. The Series are of one length."""

    item: pd.Series
    annotator: pd.Series | None  # None where the source does not say who answered
    label: LabelColumn
    source: str
    answer_id: pd.Series | None = None  # the platform's id of an answer: the same one twice counts once
    gold: pd.Series | None = None
    content: pd.Series | None = None
    row_ids: pd.Index | None = None
    numbered_rows: bool = False  # a wide file with no item column
    named_by_file: bool = False  # the platform writes one file per annotator
    project_ids: bool = False  # the item ids hold only inside one Label Studio project
    from_file: bool = False

    @property
    def notes(self) -> list[str]:
        return self.label.notes


@dataclass(frozen=True)
class Choices:
    """The columns and the layout that the user named, if any."""

    item: Any = None
    annotator: Any = None
    label: Any = None
    layout: str | None = None
    annotator_per_file: bool = False
    task: str = field(default="classification")


def _label_column(table: pd.DataFrame, values: pd.Series, where: Where) -> LabelColumn:
    head = table.iloc[:200, :200].copy()
    return LabelColumn(values, where, lambda: decimal_mark(head), notes=list(table.attrs.get("notes", ())))


def _check_headers(table: pd.DataFrame) -> None:
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise InputError(f"{source_of(table)} has the column {some(twice)} twice. Rename or remove one.")


def _long_columns(table: pd.DataFrame, choices: Choices) -> dict[str, Any]:
    named = {"item": choices.item, "annotator": choices.annotator, "label": choices.label}
    found = {role: find_column(table, role, name) for role, name in named.items() if name is not None}
    if len(set(found.values())) < len(found):
        raise InputError("The item, the annotator and the label must come from different columns.")
    for role in named:
        if role not in found:
            found[role] = find_column(table, role, taken=found.values())
    return found


def from_table(table: pd.DataFrame, choices: Choices) -> Answers:
    """The answers in a table of either layout. Its headers tell which, unless the user did."""
    _check_headers(table)
    layout = choices.layout
    if layout is None:
        found = _long_columns(table, choices)
        indexed = any(header_key(name) in ("annotator", "worker", "rater") for name in table.index.names)
        long = found["annotator"] is not None or found["label"] is not None or indexed
        layout = "long" if long else "wide"
    if layout == "long":
        return from_long_table(table, choices)
    if choices.annotator is not None or choices.label is not None or choices.annotator_per_file:
        raise InputError(
            f"{source_of(table)} reads as a wide table, with one column per annotator, so it takes no "
            "--annotator-column, --label-column or --annotator-per-file. For a long table, name its label column."
        )
    return _from_wide_table(table, choices)


def from_long_table(table: pd.DataFrame, choices: Choices) -> Answers:
    _check_headers(table)
    source, in_file = source_of(table), "source" in table.attrs
    limits.check_labels(len(table), source)
    named_levels = [name for name in table.index.names if name is not None and name not in table.columns]
    if named_levels and not in_file:
        table = table.reset_index(named_levels)
    found = _long_columns(table, choices)
    spare = [name for name in table.columns if name not in found.values() and not is_nameless(name)]
    unknown = [role for role in found if found[role] is None]
    assumed = []
    if len(unknown) == 1 and len(spare) == 1 and found["annotator"] is not None:
        found[unknown[0]] = spare.pop()
        assumed.append(f"Took column {str(found[unknown[0]])!r} of {source} for the {unknown[0]}.")
    if found["item"] is None and found["annotator"] is None:
        nameless = len(table.columns) and is_nameless(table.columns[0])
        found["item"] = table.columns[0] if nameless else named_levels[0] if len(named_levels) == 1 else None
    by_index = found["annotator"] is None and not in_file and not spare
    for role in ("label", "item"):
        if found[role] is None and not (role == "item" and by_index):
            raise InputError(
                f"{source} has no {role} column that is known by its header. Its columns are "
                f"{some(table.columns, 20)}. Name it with {option(table, role)}."
            )
    item = table.index.to_series() if found["item"] is None else table[found["item"]]
    label = _label_column(table, table[found["label"]], where_in(table, found["label"]))
    label.notes.extend(assumed)
    answers = Answers(item, None, label, source)
    if found["annotator"] is not None:
        answers.annotator = table[found["annotator"]]
    elif not choices.annotator_per_file:
        _check_single_labels(table, item, spare, found["label"], choices)
    keys = {header_key(name): name for name in spare}
    if "annotationid" in keys:
        answers.answer_id = table[keys["annotationid"]]
    answers.content = _content(table, item, spare)
    return answers


def _check_single_labels(
    table: pd.DataFrame, item: pd.Series, spare: list[Any], label: Any, choices: Choices
) -> None:
    """With no annotator column, make sure that the annotators are not there under another name."""
    source = source_of(table)
    spare = [
        name for name in spare if header_key(name) not in CONTENT_HEADERS | REMARK_HEADERS | GOLD_HEADERS
    ]
    if spare and item.duplicated().any():
        raise InputError(
            f"{source} repeats its items but has no annotator column that is known by its header. "
            f"If it is one of {some(spare, 12)}, name it with {option(table, 'annotator')}."
        )
    if choices.layout is None and choices.label is None:
        labels = _values(table[label])
        alike = [name for name in spare if len(labels & _values(table[name])) > max(1, len(labels) / 2)]
        if alike:
            raise InputError(
                f"{source}: the columns {some([label, *alike])} all seem to hold labels. If each is an annotator, "
                f"pass --layout wide (or use Annotations.from_wide); else choose one with {option(table, 'label')}."
            )


def _content(table: pd.DataFrame, item: pd.Series, spare: list[Any]) -> pd.Series | None:
    names = sorted((name for name in spare if header_key(name) in CONTENT_HEADERS), key=header_key)
    return by_item(item, table[names[0]]) if names else None


def by_item(item: pd.Series, values: pd.Series) -> pd.Series:
    """The first value that each item has."""
    series = pd.Series(values.array, index=pd.Index(item.array, name="item"))
    series = series[series.notna().to_numpy() & (series.astype(str) != "").to_numpy()]
    return series[~series.index.duplicated()]


def _values(column: pd.Series) -> set[str]:
    """The class names near the top of a column, to tell by them what the column is."""
    return (
        {class_key(value) for value in column.dropna().iloc[:20_000].astype(str).unique()[:500]}
        - NULL_WORDS
        - {""}
    )


def _from_wide_table(table: pd.DataFrame, choices: Choices) -> Answers:
    source, in_file, stated = source_of(table), "source" in table.attrs, choices.layout == "wide"
    long_advice = (
        f"If each row is one label, name the columns with {option(table, 'item')}, {option(table, 'annotator')} "
        f"and {option(table, 'label')}; they are {some(table.columns, 12)}."
    )
    notes = []
    item = find_column(table, "item", choices.item)
    if item is None and in_file:
        item = _unnamed_item_column(table, choices, long_advice)
        if item is None:
            notes.append(f"{source} has no item column, so its rows are the items 0, 1, 2 and so on.")
    if item is not None:
        rows = pd.Index(table[item].array)
    else:
        rows = pd.RangeIndex(len(table)) if in_file else table.index
    if item is not None and (rows.duplicated() & np.asarray(rows.astype(str) != "")).any():
        at = int(np.argmax(rows.duplicated() & np.asarray(rows.astype(str) != "")))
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
        _check_annotator_columns(grid, choices.task, long_advice)
    answers = from_grid(grid, rows)
    answers.label.notes[:0] = [*table.attrs.get("notes", ()), *notes]
    answers.content = _content(table, rows.to_series(), left_out)
    answers.numbered_rows = in_file and item is None
    return answers


def _unnamed_item_column(table: pd.DataFrame, choices: Choices, long_advice: str) -> Any | None:
    """The first column, if it holds ids and not labels."""
    first = table.columns[0]
    if is_nameless(first):
        return first
    values = _values(table[first])
    rest = set().union(*(_values(table[name]) for name in table.columns[1:200]))
    numbers = [parse_number(value.replace(",", "."), ".") for value in values]
    if None not in numbers and choices.task == "regression":
        whole = all(number is not None and number % 1 == 0 for number in numbers)
        if whole and table[first].is_unique and len(table) > 2:
            raise InputError(
                f"{source_of(table)}: column {first!r} could hold item ids or an annotator's ratings. "
                "Name the item column with --item-column, or add one called 'item'."
            )
        return None
    return first if len(values & rest) <= len(values) / 2 and (table[first] != "").all() else None


def _check_annotator_columns(grid: pd.DataFrame, task: str, long_advice: str) -> None:
    """Before taking every column for an annotator unasked, see that all hold the same kind of answer."""
    source = source_of(grid)
    advice = (
        f"If every column is an annotator, pass --layout wide (or use Annotations.from_wide). {long_advice}"
    )
    if grid.shape[1] > 200:
        return
    values = {name: _values(grid[name]) for name in grid.columns}
    everything = set().union(*values.values())
    names = [class_key(name) for name in grid.columns]
    numbered = names in ([str(n + start) for n in range(len(names))] for start in (0, 1))
    if "source" in grid.attrs and not numbered and all(name in everything for name in names):
        raise InputError(
            f"{source} seems to have no header row: it starts with labels, {some(grid.columns)}. Add one."
        )
    if task == "regression" or grid.shape[1] == 1:
        return
    for name, own in values.items():
        rest = set().union(*(other for key, other in values.items() if key != name))
        foreign = own - rest
        if len(own) > 2 and len(foreign) > 0.8 * len(own) and (len(foreign) > len(rest) or not own & rest):
            raise InputError(
                f"{source}: column {str(name)!r} holds values that no other column has ({some(sorted(foreign), 3)}), "
                f"so it may not be an annotator. Remove it, or name it with {option(grid, 'item')}. {advice}"
            )


def from_grid(grid: pd.DataFrame, rows: pd.Index) -> Answers:
    """The answers in an items × annotators table whose every column is an annotator."""
    _check_headers(grid)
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

    label = _label_column(
        grid, values, lambda at: f"{source}, row {places[row[at]]}, column {str(names[column[at]])!r}"
    )
    label.notes.clear()
    label.full_grid = len(values) == grid.size and grid.shape[1] > 1
    row_codes, row_ids = factorize(rows.to_flat_index())
    if len(row_ids) < (row_codes >= 0).sum() and "source" not in grid.attrs:
        raise InputError(
            f"The table's index has the item {some(rows[rows.duplicated()])} twice. Use one row per item."
        )
    item = pd.Series(pd.Categorical.from_codes(row_codes[row], row_ids))
    annotator_codes, annotator_ids = factorize(names.to_flat_index())
    annotator = pd.Series(pd.Categorical.from_codes(annotator_codes[column], annotator_ids))
    plain = rows if isinstance(rows, pd.RangeIndex) or rows.hasnans else plain_index(rows)
    return Answers(item, annotator, label, source, row_ids=plain)


def note_single_annotator(answers: Answers, n_items: int, n_labels: int) -> None:
    note = f"No annotator is named in {answers.source}, so all labels count as one annotator's."
    if n_labels > n_items:
        warn(
            answers.notes,
            f"{note} That makes {count(n_labels - n_items, 'label')} a repeat, not a second opinion.",
        )
    else:
        answers.notes.append(note)
