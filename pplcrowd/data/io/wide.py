"""Wide tables: a row per item and a column per annotator, or per class."""

import re
from collections import defaultdict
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
_ASIDE = re.compile(
    r"(?i)(?<![a-z])(confidence|conf|certainty|comments?|notes?|seconds|duration|time)(?![a-z])"
)
_PERSON = re.compile(
    r"(?i)(expert|annotator|rater|coder|worker|judge|label?ler|reviewer)[ _]?([0-9]+|[a-z]\b)"
)
_ITEM_NAME = re.compile(  # a numbered question or picture, a file's name, or a sentence
    r"(?i)(q|question|item|img|image|photo|picture|clip|stim|stimulus)[ _]?[0-9]"
    r"|.*\.(jpe?g|png|gif|tiff?|wav|mp[34])$|.*\?|(\S+ ){5}"
)


def from_wide_table(table: pd.DataFrame, options: ReadOptions, classes: list[Any] | None = None) -> Answers:
    """`classes` are the columns that hold counts of votes, where the table shows which those are."""
    source, in_file, notes = source_of(table), "source" in table.attrs, list[str]()
    if options.annotator is not None or options.annotator_per_file:
        raise InputError(
            f"{source} reads as a wide table, with one column per annotator, so it takes no "
            "--annotator-column or --annotator-per-file. For a long table, name its label column."
        )
    named = classes or find_columns(table, "label", options.label)
    item, rows = _items(table, [] if "*" in str(options.label) else named, options, notes)
    others = [name for name in table.columns if name not in item]
    columns = [name for name in others if (name in named if named else _may_be_labels(table[name], options))]
    if left_out := [name for name in others if name not in columns]:
        notes.append(f"Left out the columns {some(left_out, 12)} of {source}, which are not annotators.")
    if not columns:
        raise unclear(table, f"{source} has no column of labels. Its columns are {some(table.columns, 12)}.")
    grid = table[columns]
    if not named and options.layout is None and not table.attrs.get("headerless"):
        if in_file:
            check_not_counts(grid, notes)
            _check_rows_are_items(table, item, grid, notes)
            _check_header(grid, bool(item), notes)
        _check_annotator_columns(table, grid, options)
    elif not named and options.layout is None and options.no_header:
        _check_annotator_columns(table, grid, options)
    if not named and options.layout != "counts" and not options.scores:
        _check_one_question(table, grid, options)
    answers = from_grid(
        table, rows, columns, left_out + (item if len(item) > 1 else []), options.layout == "counts"
    )
    answers.notes += notes
    answers.numbered_rows = in_file and not item
    return answers


def from_grid(
    table: pd.DataFrame, rows: pd.Index, columns: Any = None, other: Any = (), counts: bool = False
) -> Answers:
    """The answers in a table whose `rows` are items, and whose `columns` (or all) are annotators or classes."""
    rows = rows.to_flat_index()
    codes, ids = factorize(rows)
    if len(ids) < (codes >= 0).sum() and "source" not in table.attrs:
        raise InputError(
            f"The table's index has the item {some(rows[rows.duplicated()])} twice. Use one row per item."
        )
    answers = Answers.of(table, {"item": pd.Series(pd.Categorical.from_codes(codes, ids))}, other, None)
    answers = replace(
        answers, row_ids=rows if isinstance(rows, pd.RangeIndex) or rows.hasnans else plain_index(rows)
    )
    grid = table if columns is None else table[columns]
    return (
        counted(stacked(answers, grid, "label", "count")) if counts else stacked(answers, grid, "annotator")
    )


def _may_be_labels(cells: pd.Series, options: ReadOptions) -> bool:
    name = cells.name
    if header_key(name) in _NOT_ANNOTATORS or is_nameless(name) or is_truth(name):
        return False
    if options.layout == "counts":
        return any(as_number(value) is not None for value in sample_values(cells) or ["0"])
    return not _ASIDE.search(str(name))


def _items(
    table: pd.DataFrame, taken: list[Any], options: ReadOptions, notes: list[str]
) -> tuple[list[Any], pd.Index]:
    """The item's columns, and each row's id."""
    source, first = source_of(table), table.columns[0]
    item = find_columns(table, "item", options.item)
    if not item and (usual := find_column(table, "item", taken=taken)) is not None:
        item = [usual]
    if not item and "source" not in table.attrs:
        return [], table.index
    is_guessed = (
        table.attrs.get("headerless") and not options.no_header
    )  # as its first column holds labels too
    if not item and first not in taken and not is_guessed and _starts_with_ids(table, options):
        item = [first]
    if item:
        rows = pd.Index(joined_ids(table, item).array)
        if (again := rows.duplicated() & np.asarray(rows.astype(str) != "")).any():
            at = int(again.argmax())
            cause = f"{where_in(table, item[0])(at)}: the item {rows[at]!r} comes twice, but a wide table has it once."
            rest = [name for name in table.columns if name not in item and not is_nameless(name)]
            ways = {"If an item is known by two columns": flag("item", [*item, *rest[:1]])}
            is_pair = len(rest) > 2 and not table.duplicated([*item, *rest[:1]]).any()
            raise _maybe_long(table, cause, ways if is_pair else {})
        return item, rows
    if table.attrs.get("headerless"):
        notes.append(
            f"{source} has no header row, so its columns are the annotators and its lines the items 0, 1, 2 and so on."
        )
        if is_guessed and (names := table.iloc[0]).is_unique and names.ne("").all():
            warn(notes, f"Read {some(names)} as labels. If they name annotators, pass --layout wide.")
        return [], table.index - 1
    if "first_gap" in table.attrs:
        raise InputError(
            f"{source} has no item column, and its empty row {table.attrs['first_gap']} could be a gap or an item "
            "with no labels, which would number the later items differently. Add a column called 'item'."
        )
    notes.append(f"{source} has no item column, so its rows are the items 0, 1, 2 and so on.")
    return [], pd.RangeIndex(len(table))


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
        ways = {
            "If it holds ids": flag("item", [first]),
            "If not": f"--layout wide {flag('label', table.columns)}",
        }
        raise unclear(
            table, f"{source_of(table)}: column {first!r} could hold item ids or an annotator's labels.", ways
        )
    return False


def _maybe_long(table: pd.DataFrame, cause: str, ways: dict[str, str]) -> InputError:
    roles = ("item", "annotator", "label")
    named = ", ".join(flag(role, table=table) for role in roles)
    if len(names := [name for name in table.columns if not is_nameless(name)]) == 3:
        is_header = (
            table.attrs.get("headerless") or names[2].casefold() not in sample_values(table[names[2]])
            if isinstance(names[2], str)
            else True
        )
        flags = " ".join(
            flag(role, [name if is_header else n + 1])
            for n, (role, name) in enumerate(zip(roles, names, strict=True))
        )
        ways = ways | {
            "If its columns are the item, the annotator and the label": flags
            if is_header
            else f"--no-header {flags}"
        }
    return unclear(
        table,
        f"{cause} If each row is one label, name the columns with {named}; they are {some(table.columns, 12)}.",
        ways,
    )


def _check_rows_are_items(table: pd.DataFrame, item: list[Any], grid: pd.DataFrame, notes: list[str]) -> None:
    """A survey tool's table is a wide one turned round."""
    source, first = source_of(table), table.columns[0]
    questions = list(filter(_ITEM_NAME.match, grid.columns))
    of_people = header_key(first) in {"timestamp"}.union(*PERSON_HEADERS[:3]) and item in ([], [first])
    ways = {
        "If it has a row per person, as survey tools write it": "--layout survey",
        "If not": "--layout wide",
    }
    is_named = any(header_key(name) in ("item", "itemid") for name in item)
    if len(questions) > max(1, grid.shape[1] / 2) and (of_people or not is_named):
        raise unclear(
            table, f"The columns {some(questions, 3)} of {source} look like items, not annotators.", ways
        )
    if of_people:
        warn(
            notes,
            f"Read each row of {source} as an item, though its first column is {first!r}. "
            "If it has a row per person, pass --layout survey.",
        )


def _check_header(grid: pd.DataFrame, has_ids: bool, notes: list[str]) -> None:
    """Annotators are rarely named as classes are, unless both are numbers."""
    names = [class_key(name) for name in grid.columns[:200]]
    labels = set().union(*(sample_values(grid[name].iloc[:5_000]) for name in grid.columns[:200]))
    alike, source = [name for name in names if name in labels], source_of(grid)
    if alike == names and not is_numbered(names):
        ways = {"If so": "--no-header", "If those are the annotators' names": "--layout wide"}
        raise unclear(
            grid, f"{source} seems to have no header row: it starts with labels, {some(grid.columns)}.", ways
        )
    if not has_ids and (alike == names or 2 * sum(not name.isdigit() for name in alike) >= len(names)):
        warn(
            notes,
            f"Took the first row of {source} ({some(grid.columns)}) for the annotators' names. "
            "If it holds labels, pass --no-header.",
        )


def _check_annotator_columns(table: pd.DataFrame, grid: pd.DataFrame, options: ReadOptions) -> None:
    """Before taking every column for an annotator unasked, see that all hold the same kind of answer."""
    if grid.shape[1] > 200:
        return
    source, grid = source_of(grid), grid.iloc[:5_000]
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
            cause = (
                f"{source}: column {str(name)!r} holds values that no other column has ({some(sorted(foreign), 3)}), "
                "so it may not be an annotator."
            )
            labels = max(linked(values), key=len)
            ways = {"If these are the annotators": flag("label", labels)} if len(labels) > 1 else {}
            raise _maybe_long(
                table, cause, ways | {"If every column is one": "--layout wide --label-column '*'"}
            )


def linked(values: dict[Any, set[str]]) -> list[list[Any]]:
    """The columns, in groups that are linked by answers in common."""
    groups: list[tuple[list[Any], set[str]]] = []
    for name, given in values.items():
        joined = [group for group in groups if group[1] & given]
        groups = [group for group in groups if not group[1] & given]
        groups.append(
            ([n for names, _ in joined for n in names] + [name], given.union(*(g for _, g in joined)))
        )
    return sorted((names for names, _ in groups), key=lambda names: list(values).index(names[0]))


def _check_one_question(table: pd.DataFrame, grid: pd.DataFrame, options: ReadOptions) -> None:
    """Refuse columns that name one person twice, or that answer for the same items in other terms."""
    questions = defaultdict(list)
    for name in filter(_PERSON.search, map(str, grid.columns)):
        questions[header_key(_PERSON.sub("", name))].append(name)
    people = [header_key(_PERSON.findall(name)[0]) for names in questions.values() for name in names]
    groups = list(questions.values()) if len(set(people)) < len(people) and len(questions) > 1 else []
    if (
        not groups
        and grid.shape[1] <= 200
        and len(grid) > 4
        and not (options.kind.numeric or options.kind.several_answers)
    ):
        values = {name: given for name, cells in grid.items() if len(given := sample_values(cells)) > 1}
        # Annotators who were given different items may have no class in common.
        groups = [
            names
            for names in linked(values)
            if np.mean([is_filled(grid[n]) for n in names]) * len(names) > 0.9
        ]
        groups = groups if len(values) > 2 and sum(len(names) > 1 for names in groups) else []
    if len(groups) > 1:
        ways = {f"To read {some(names[:2])}": flag("label", names) for names in groups[:3]}
        ways["If each is an annotator"] = "--layout wide --label-column '*'"
        cause = f"The columns of {source_of(grid)} seem to answer two questions or more: {some(g[0] for g in groups)}."
        raise unclear(table, cause, ways)
