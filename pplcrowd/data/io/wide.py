"""Wide tables: a row per item and a column per annotator, or per class."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import class_key, factorize, plain_index
from pplcrowd.data.io.answers import Answers, counted, is_filled, stacked
from pplcrowd.data.io.cells import sample_values
from pplcrowd.data.io.columns import (
    CONTENT_HEADERS,
    GOLD_HEADERS,
    PERSON_HEADERS,
    REMARK_HEADERS,
    ReadOptions,
    find_column,
    find_columns,
    flag,
    header_key,
    is_nameless,
    is_truth,
    joined_ids,
    unclear,
)
from pplcrowd.data.io.headers import is_numbered
from pplcrowd.data.io.numerals import as_number
from pplcrowd.data.io.tallies import check_not_counts
from pplcrowd.data.notes import source_of, warn, where_in
from pplcrowd.errors import InputError, some

_NOT_ANNOTATORS = CONTENT_HEADERS.union(
    REMARK_HEADERS,
    GOLD_HEADERS,
    {"total", "sum", "mean", "average", "majority", "majorityvote", "consensus", "agreement", "winner"},
)
_ASIDE = r"(?i)(?<![a-z])(confidence|conf|certainty|comments?|notes?|seconds|duration|time)(?![a-z])"
_PERSON = re.compile(r"(?i)(?:expert|annotator|rater|coder|worker|judge|label?ler)[ _]?(?:[0-9]+|[a-z]\b)")
_ALL = "--layout wide --label-column '*'"
_ITEM_NAME = re.compile(  # a numbered question or picture, a file's name, or a sentence
    r"(?i)(q|question|item|img|image|photo|picture|clip|stim|stimulus)[ _]?[0-9]"
    r"|.*\.(jpe?g|png|gif|tiff?|wav|mp[34])$|.*\?|(\S+ ){5}"
)


def from_wide_table(table: pd.DataFrame, options: ReadOptions, classes: Sequence[Any] = ()) -> Answers:
    """`classes` are the columns that hold counts of votes, where the table shows which those are."""
    source, in_file, notes = source_of(table), "source" in table.attrs, list[str]()
    if options.annotator is not None or options.annotator_per_file:
        raise InputError(
            f"{source} reads as a wide table, with one column per annotator, so it takes no "
            "--annotator-column or --annotator-per-file. For a long table, name its label column."
        )
    named, counts = classes or find_columns(table, "label", options.label), options.layout == "counts"
    item = _item_columns(table, [] if "*" in str(options.label) else named, options)
    rows, others = _row_ids(table, item, options, notes), [name for name in table if name not in item]
    columns = [name for name in others if (name in named if named else _may_be_labels(table[name], counts))]
    if left_out := [name for name in others if name not in columns]:
        notes.append(f"Left out the columns {some(left_out, 12)} of {source}, which are not annotators.")
    if not columns:
        raise unclear(table, f"{source} has no column of labels. Its columns are {some(table.columns, 12)}.")
    grid, has_header = table[columns], not table.attrs.get("headerless")
    if not named and options.layout is None and in_file and has_header:
        check_not_counts(grid, notes)
        _check_rows_are_items(table, item, grid, notes)
        _check_header(grid, bool(item), notes)
    if not named and options.layout is None and (has_header or options.no_header) and len(columns) <= 200:
        _check_annotator_columns(table, grid.iloc[:5_000], options)
    if not (named or counts or options.scores) and len(columns) <= 200:
        _check_one_question(table, grid.iloc[:5_000], options)
    answers = from_grid(table, rows, columns, left_out + (item if len(item) > 1 else []), counts)
    return replace(answers, notes=answers.notes + notes, numbered_rows=in_file and not item)


def from_grid(
    table: pd.DataFrame, rows: pd.Index, columns: Any = None, other: Any = (), counts: bool = False
) -> Answers:
    """The answers in a table whose `rows` are items, and whose `columns` (or all) are annotators or classes."""
    rows = rows.to_flat_index()
    codes, ids = factorize(rows)
    if len(ids) < (codes >= 0).sum() and "source" not in table.attrs:
        raise InputError(
            f"The table's index has the item {some(rows[rows.duplicated()])} twice. Keep one row."
        )
    answers = Answers.of(table, {"item": pd.Series(pd.Categorical.from_codes(codes, ids))}, other, None)
    answers.row_ids = rows if isinstance(rows, pd.RangeIndex) or rows.hasnans else plain_index(rows)
    grid = table if columns is None else table[columns]
    if counts:
        return counted(stacked(answers, grid, "label", "count"))
    return stacked(answers, grid, "annotator")


def _may_be_labels(cells: pd.Series, counts: bool) -> bool:
    if header_key(cells.name) in _NOT_ANNOTATORS or is_nameless(cells.name):
        return False
    if counts:
        return any(as_number(value) is not None for value in sample_values(cells) or ["0"])
    return not (is_truth(cells.name) or re.search(_ASIDE, str(cells.name)))


def _item_columns(table: pd.DataFrame, taken: Sequence[Any], options: ReadOptions) -> list[Any]:
    if options.item is not None:
        return find_columns(table, "item", options.item)
    if (usual := find_column(table, "item", taken=taken)) is not None:
        return [usual]
    # A file that was found to have no header starts with labels.
    may_have_ids = "source" in table.attrs and (options.no_header or not table.attrs.get("headerless"))
    first = table.columns[0]
    return [first] if may_have_ids and first not in taken and _starts_with_ids(table, options) else []


def _row_ids(table: pd.DataFrame, item: list[Any], options: ReadOptions, notes: list[str]) -> pd.Index:
    source = source_of(table)
    if item:
        rows = pd.Index(joined_ids(table, item).array)
        if not (again := rows.duplicated() & np.asarray(rows.astype(str) != "")).any():
            return rows
        at, pair = int(again.argmax()), [*item, *table.columns.drop(item)[:1]]
        is_pair = table.shape[1] > 3 and not table.duplicated(pair).any()
        ways = {"If an item is known by two columns": flag("item", pair)} if is_pair else {}
        raise _maybe_long(table, f"{where_in(table, item[0])(at)}: the item {rows[at]!r} comes twice.", ways)
    if "source" not in table.attrs:
        return table.index
    if table.attrs.get("headerless"):
        notes.append(f"{source} has no header row, so its lines are the items 0, 1, 2 and so on.")
        if not options.no_header and (names := table.iloc[0]).is_unique and names.ne("").all():
            warn(notes, f"Read {some(names)} as labels. If they name annotators, pass --layout wide.")
        return table.index - 1
    if "first_gap" in table.attrs:
        raise InputError(
            f"{source} has no item column, and its empty row {table.attrs['first_gap']} could be a gap or an item "
            "with no labels, which would number the later items differently. Add a column called 'item'."
        )
    notes.append(f"{source} has no item column, so its rows are the items 0, 1, 2 and so on.")
    return pd.RangeIndex(len(table))


def _starts_with_ids(table: pd.DataFrame, options: ReadOptions) -> bool:
    first = table.columns[0]
    if is_nameless(first) or (table[first] == "").any():
        return is_nameless(first)
    values = sample_values(table[first])
    rest = set().union(*(sample_values(table[name]) for name in table.columns[1:200]))
    numbers = [as_number(value) for value in values]
    if not (None not in numbers and options.kind.numeric) and len(values & rest) < len(values) / 2:
        return True
    if table[first].is_unique and len(table) > 2 and not any(number and number % 1 for number in numbers):
        cause = f"{source_of(table)}: column {first!r} could hold item ids or an annotator's labels."
        raise unclear(table, cause, {"If ids": flag("item", [first]), "If not": flag("label", table.columns)})
    return False


def _maybe_long(table: pd.DataFrame, cause: str, ways: dict[str, str]) -> InputError:
    roles, names = ("item", "annotator", "label"), [name for name in table if not is_nameless(name)]
    if len(names) == 3:
        is_data = "source" in table.attrs and class_key(names[2]) in sample_values(table[names[2]])
        flags = " ".join(map(flag, roles, ["1", "2", "3"] if is_data else [[name] for name in names]))
        ways = ways | {"If they are the item, the annotator and the label": "--no-header " * is_data + flags}
    named = ", ".join(flag(role, table=table) for role in roles)
    advice = f"If each row is one label, name the columns with {named}; they are {some(names, 12)}."
    return unclear(table, f"{cause} {advice}", ways)


def _check_rows_are_items(table: pd.DataFrame, item: list[Any], grid: pd.DataFrame, notes: list[str]) -> None:
    """A survey tool's table is a wide one turned round."""
    source, first = source_of(table), table.columns[0]
    questions = list(filter(_ITEM_NAME.match, grid.columns))
    of_people = header_key(first) in {"timestamp"}.union(*PERSON_HEADERS[:3]) and item in ([], [first])
    is_named = any(header_key(name) in ("item", "itemid") for name in item)
    if len(questions) > max(1, grid.shape[1] / 2) and (of_people or not is_named):
        cause = f"The columns {some(questions, 3)} of {source} look like items, not annotators."
        raise unclear(
            table, cause, {"If it has a row per person": "--layout survey", "If not": "--layout wide"}
        )
    if of_people:
        warn(notes, f"Read each row of {source} as an item. If {first!r} names people, pass --layout survey.")


def _check_header(grid: pd.DataFrame, has_ids: bool, notes: list[str]) -> None:
    """Annotators are rarely named as classes are, unless both are numbers."""
    names = [class_key(name) for name in grid.columns[:200]]
    labels = set().union(*(sample_values(grid[name].iloc[:5_000]) for name in grid.columns[:200]))
    alike, source = [name for name in names if name in labels], source_of(grid)
    if alike == names and not is_numbered(names):
        cause = f"{source} seems to have no header row: it starts with labels, {some(grid.columns)}."
        raise unclear(grid, cause, {"If so": "--no-header", "If those name the annotators": "--layout wide"})
    if not has_ids and (alike == names or 2 * sum(not name.isdigit() for name in alike) >= len(names)):
        warn(notes, f"Took {some(grid.columns)} in {source} for names. If they are labels, pass --no-header.")


def _check_annotator_columns(table: pd.DataFrame, grid: pd.DataFrame, options: ReadOptions) -> None:
    """Before taking every column for an annotator unasked, see that all hold the same kind of answer."""
    source = source_of(grid)
    values = {name: sample_values(cells) for name, cells in grid.items()}
    full = [name for name, cells in grid.items() if is_filled(cells).all()]
    ways = {"If every column is an annotator": "--layout wide", "If every row is one": "--layout survey"}
    if len(full) == grid.shape[1] == 3 and len(grid) > 20 and not is_numbered(list(map(class_key, full))):
        ids = grid.iloc[:, :2].astype(str)
        if not ids.duplicated().any() and all(ids[name].str.fullmatch(r"[0-9]+").all() for name in ids):
            raise _maybe_long(table, f"{source} could be a long table whose first two columns are ids.", ways)
    for name in [] if options.kind.numeric or options.scores or grid.shape[1] == 1 else full:
        own, rest = values[name], set().union(*(other for key, other in values.items() if key != name))
        foreign = own - rest
        if len(own) > 2 and len(foreign) > 0.8 * len(own) and (len(foreign) > len(rest) or not own & rest):
            labels = max(linked(values), key=len)
            ways = {"If the annotators are the others": flag("label", labels)} if len(labels) > 1 else {}
            cause = f"{source}: column {str(name)!r} has values of its own ({some(sorted(foreign), 3)}),"
            raise _maybe_long(table, f"{cause} so it may not be an annotator.", ways | {"If it is one": _ALL})


def linked(values: dict[Any, set[str]]) -> list[list[Any]]:
    """The columns, in groups that are linked by answers in common."""
    groups: list[tuple[list[Any], set[str]]] = []
    for name, given in values.items():
        joined = [group for group in groups if group[1] & given]
        groups = [group for group in groups if not group[1] & given]
        names = [other for others, _ in joined for other in others]
        groups.append(([*names, name], given.union(*(known for _, known in joined))))
    return sorted((names for names, _ in groups), key=lambda names: list(values).index(names[0]))


def _check_one_question(table: pd.DataFrame, grid: pd.DataFrame, options: ReadOptions) -> None:
    """Refuse columns that name each person twice, or that answer for the same items in other terms."""
    groups = _by_question(grid.columns)
    if not groups and len(grid) > 4 and not (options.kind.numeric or options.kind.several_answers):
        values = {name: given for name, cells in grid.items() if len(given := sample_values(cells)) > 1}
        # Annotators who were given different items may have no class in common.
        groups = [names for names in linked(values) if sum(is_filled(grid[n]).mean() for n in names) > 0.9]
    if len(groups) > 1 and max(map(len, groups)) > 1:
        ways = {f"To read {some(names[:2])}": flag("label", names) for names in groups[:4]}
        cause = f"The columns of {source_of(grid)} seem to answer two questions, or several questions."
        raise unclear(table, cause, ways | {"If each is an annotator": _ALL})


def _by_question(names: pd.Index) -> list[list[Any]]:
    """The columns in groups, if their headers pair people with questions: "Rude (Expert 1)", or ann_rude."""
    groups, people = defaultdict(list), []
    for name in names:
        if person := _PERSON.search(str(name)):
            groups[header_key(_PERSON.sub("", name))].append(name)
            people.append(header_key(person[0]))
    if len(set(people)) < len(people):
        return list(groups.values())
    parts = pd.Series(names.astype(str), names).str.extract(r"^([A-Za-z]+)[ _.:-]+([A-Za-z]+)$").dropna()
    sizes = parts.nunique().sort_values(ascending=False, kind="stable")
    is_full = sizes.min() > 1 and sizes.prod() == len(parts)  # which part is the question is not known
    return [list(group.index) for part in sizes.index[::-1] for _, group in parts.groupby(part)] * bool(
        is_full
    )
