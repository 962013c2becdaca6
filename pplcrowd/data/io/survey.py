"""Tables as survey tools write them: a row per annotator and a column per item."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from pplcrowd.data.ids import TEXT, as_text, class_key, is_text
from pplcrowd.data.io.answers import Answers, stacked
from pplcrowd.data.io.cells import sample_values
from pplcrowd.data.io.columns import (
    PERSON_HEADERS,
    REMARK_HEADERS,
    ReadOptions,
    find_column,
    find_columns,
    header_key,
    is_nameless,
    unclear,
    with_suffixes,
)
from pplcrowd.data.io.json_records import cell_text
from pplcrowd.data.io.numerals import as_number
from pplcrowd.data.io.wide import linked
from pplcrowd.data.notes import source_of, warn
from pplcrowd.errors import InputError, some

_BOOKKEEPING = REMARK_HEADERS.union(
    *PERSON_HEADERS,
    with_suffixes("start end recorded submit completion lastmodified submitted", "date", "time", "at"),
    with_suffixes("collector first last recipientfirst recipientlast recipient", "id", "name", "email"),
    with_suffixes("age duration", "years", "inyears", "inseconds"),
    with_suffixes("status progress finished consent gender ipaddress userlanguage distributionchannel"),
    with_suffixes("location", "latitude", "longitude"),
)
_TICKS = re.compile(r"\s*[,;|]\s*")  # survey tools join the ticked options with one of these


def from_survey(table: pd.DataFrame, options: ReadOptions, questions: list[Any] | None = None) -> Answers:
    """`questions` are the columns that may be items, where the tool says which those are."""
    source, notes = source_of(table), list[str]()
    if options.item is not None or options.kind.further_columns:
        raise InputError(
            f"{source} has an item in each column, so it takes no --item-column, nor items in pairs."
        )
    if "source" not in table.attrs:  # a DataFrame's cells are read as a file's would be
        table = table.reset_index() if table.index.name or is_text(table.index) else table
        table = table.astype(object).map(lambda cell: "" if pd.isna(cell) is True else _as_cell(cell))
        table = table.rename(columns=str)
    labels = set().union(*(sample_values(cells) for _, cells in table.iloc[:, 1:200].items()))
    heads = [
        class_key(re.sub(r" \(\d+\)$", "", name)) for name in table.columns[1:200] if not is_nameless(name)
    ]
    if len(set(heads)) < len(heads) and set(heads) <= labels and options.label is None:
        raise unclear(
            table, f"{source} seems to have no header row: it starts with labels.", {"If so": "--no-header"}
        )
    person = _person_column(table, options, questions or [])
    if person is not None and len(table) and header_key(table[person].iloc[0]) in ("", header_key(person)):
        notes.append(f"Skipped row {table.index[0]} of {source}, which names nobody, as a second header.")
        table = table.iloc[1:].set_axis(_grid_names(table.iloc[0]), axis=1)
    if person is None and not options.annotator_per_file:
        notes.append(f"{source} has no column of annotators, so each is named by their row number.")
    people = table.index.astype(str).to_series() if person is None else table[person]
    others = [name for name in table.columns if name != person]
    items = _item_columns(table, others, questions, options, notes)
    answers = stacked(Answers.of(table, {"annotator": people}, [], None), table[items], "item")
    answers = replace(answers, row_ids=pd.Index(items))
    if options.kind.several_answers:
        cells = answers.table["label"]
        answers.table["label"] = cells.map(
            {c: c if c[0] == "[" else cell_text(_TICKS.split(c)) for c in cells.unique()}
        )
    answers.notes.extend(notes)
    answers.reconcile = _keep_rows_apart if person is None else None
    return answers


def _as_cell(value: Any) -> str:
    return cell_text(list(value)) if pd.api.types.is_list_like(value) else as_text(value)


def _grid_names(second: pd.Series) -> list[str]:
    """SurveyMonkey writes a grid's question above its first column only, and each item in a second header."""
    names, question = list(second.index), ""
    for at, (name, item) in enumerate(second.items()):
        question = question if is_nameless(name) else name
        if item and any(map(is_nameless, second.index[at : at + 2])) and item != "Response":
            names[at] = f"{question} {item}".strip()
    return names


def _keep_rows_apart(parts: list[Answers]) -> None:
    """Row 2 of one file is not the person in row 2 of another."""
    for part in parts if len(parts) > 1 else ():
        assert part.annotator is not None
        part.table["annotator"] = f"{part.source}, row " + part.annotator.astype(TEXT)


def _person_column(table: pd.DataFrame, options: ReadOptions, questions: list[Any]) -> Any | None:
    """The column under a usual header; else the first, if it differs on every row and holds no answers."""
    if options.annotator is not None:
        return find_column(table, "annotator", options.annotator)
    # A form that asks for no names may fill the column with "anonymous".
    is_usable = table.iloc[1:].ne("").all() & (table.nunique() >= min(len(table), 2))
    filled = table.loc[:, is_usable & ~table.columns.isin(questions)]
    found = find_column(filled, "annotator") or find_column(filled, "annotator", usual=PERSON_HEADERS)
    if found is not None or questions:
        return found
    first, *rest = table.columns
    is_foreign = not sample_values(table[first]) & set().union(*(sample_values(table[name]) for name in rest))
    is_id = table[first].is_unique and is_foreign and not _is_measured(table[first], options)
    return first if is_nameless(first) or (is_id and header_key(first) not in _BOOKKEEPING) else None


def _item_columns(
    table: pd.DataFrame, names: list[Any], questions: list[Any] | None, options: ReadOptions, notes: list[str]
) -> list[Any]:
    """The columns that match the user's patterns; else the questions that have answers in common."""
    source = source_of(table)
    if options.label is not None:
        asked = items = [name for name in find_columns(table, "label", options.label) if name in names]
    else:
        asked = questions or [n for n in names if header_key(n) not in _BOOKKEEPING and not is_nameless(n)]
        answers = {
            name: {part for cell in sample_values(table[name]) for part in _TICKS.split(cell)}
            for name in asked
        }
        groups = linked(answers)
        size = max(map(len, groups), default=0)
        common = {
            answer for group in groups if len(group) == size > 1 for name in group for answer in answers[name]
        }
        items = [
            name
            for name, given in answers.items()
            if not common or given & common or not given or _is_measured(table[name], options)
        ]
    if not items:
        raise InputError(
            f"{source} has no column of answers. Choose among {some(names, 20)} with a pattern: --label-column 'Q*'."
        )
    if ignored := [name for name in names if name not in asked]:
        notes.append(f"Left out the columns {some(ignored, 12)} of {source}, which are not items.")
    if unlike := [name for name in asked if name not in items]:
        warn(
            notes,
            f"Left out the columns {some(unlike, 12)} of {source}, whose answers are unlike the others'. "
            "To choose the items yourself, give a list or a pattern: --label-column 'Q*'.",
        )
    return items


def _is_measured(cells: pd.Series, options: ReadOptions) -> bool:
    """Whether a column holds ratings, which need not recur in any other."""
    return options.kind.numeric and None not in map(as_number, sample_values(cells))
