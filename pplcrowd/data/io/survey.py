"""Tables as survey tools write them: a row per annotator and a column per item."""

import re
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from pplcrowd.data.io.answers import Answers, Choices, sample_values
from pplcrowd.data.io.columns import PERSON_HEADERS, REMARK_HEADERS, find_column, header_key, is_nameless
from pplcrowd.data.io.json_records import cell_text
from pplcrowd.data.io.numerals import parse_number
from pplcrowd.data.io.wide import from_grid
from pplcrowd.data.notes import source_of, warn
from pplcrowd.errors import InputError, some
from pplcrowd.registry import label_kind

_BOOKKEEPING = REMARK_HEADERS.union(
    *PERSON_HEADERS,
    [
        "startdate",
        "enddate",
        "starttime",
        "completiontime",
        "lastmodifiedtime",
        "recordeddate",
        "submitdate",
        "submittedat",
        "status",
    ],
    [
        "collectorid",
        "ipaddress",
        "firstname",
        "lastname",
        "progress",
        "finished",
        "duration",
        "durationinseconds",
        "consent",
        "age",
        "gender",
    ],
)
_TICKS = re.compile(r"\s*[,;|]\s*")  # survey tools join the ticked options with one of these


def from_survey(table: pd.DataFrame, choices: Choices, questions: list[Any] | None = None) -> Answers:
    """`questions` are the columns that may be items, where the tool says which those are."""
    source, notes = source_of(table), list(table.attrs.get("notes", ()))
    if choices.item is not None or label_kind(choices.task).further_columns:
        raise InputError(
            f"{source} has an item in each column, so it takes no --item-column, nor items in pairs."
        )
    person = _person_column(table, choices, questions or [])
    if person is not None and len(table) and header_key(table[person].iloc[0]) in ("", header_key(person)):
        notes.append(f"Skipped row {table.index[0]} of {source}, which names nobody, as a second header.")
        table = table.iloc[1:]
    if person is None and not choices.annotator_per_file:
        notes.append(f"{source} has no column of annotators, so each is named by their row number.")
    people = pd.Index(table.index.astype(str) if person is None else table[person].array)
    others = [name for name in table.columns if name != person]
    items = _item_columns(table, others, questions, choices, notes)

    answers = from_grid(table[items], people)  # it takes the rows for items, so the two change places
    answers = replace(answers, item=answers.annotator, annotator=answers.item, row_ids=pd.Index(items))
    if label_kind(choices.task).several_answers:
        cells = answers.label.values
        answers.label.values = cells.map(
            {c: c if c[0] == "[" else cell_text(_TICKS.split(c)) for c in cells.unique()}
        )
    answers.notes.extend(notes)
    return answers


def _person_column(table: pd.DataFrame, choices: Choices, questions: list[Any]) -> Any | None:
    """The column under a usual header; else the first, if it differs on every row and holds no answers."""
    if choices.annotator is not None:
        return find_column(table, "annotator", choices.annotator)
    filled = table[
        [name for name, cells in table.items() if name not in questions and cells.iloc[1:].ne("").all()]
    ]
    found = find_column(filled, "annotator") or find_column(filled, "annotator", usual=PERSON_HEADERS)
    if found is not None or questions:
        return found
    first, *rest = table.columns
    is_foreign = not sample_values(table[first]) & set().union(*(sample_values(table[name]) for name in rest))
    is_id = table[first].is_unique and is_foreign and not _is_measured(table[first], choices)
    return first if is_nameless(first) or (is_id and header_key(first) not in _BOOKKEEPING) else None


def _item_columns(
    table: pd.DataFrame, names: list[Any], questions: list[Any] | None, choices: Choices, notes: list[str]
) -> list[Any]:
    """The columns that match the user's patterns; else the questions that have answers in common."""
    source = source_of(table)
    if choices.label is not None:
        patterns = [choices.label, *map(str.strip, str(choices.label).split(","))]
        asked = items = [n for n in names if n in patterns or any(fnmatchcase(n, each) for each in patterns)]
    else:
        asked = questions or [n for n in names if header_key(n) not in _BOOKKEEPING and not is_nameless(n)]
        answers = {
            name: {part for cell in sample_values(table[name]) for part in _TICKS.split(cell)}
            for name in asked
        }
        n_columns = Counter(answer for given in answers.values() for answer in given)
        items = [
            name
            for name, given in answers.items()
            if any(n_columns[answer] > 1 for answer in given)
            or not given
            or _is_measured(table[name], choices)
        ] or asked
    if not items:
        raise InputError(
            f"{source} has no column of answers. Choose among {some(names, 20)} with a pattern: --label-column 'Q*'."
        )
    if ignored := [name for name in names if name not in asked]:
        notes.append(f"Left out the columns {some(ignored, 12)} of {source}, which are not items.")
    if unlike := [name for name in asked if name not in items]:
        warn(
            notes,
            f"Left out the columns {some(unlike, 12)} of {source}, whose answers no other column has. "
            "To choose the items yourself, give a list or a pattern: --label-column 'Q*'.",
        )
    return items


def _is_measured(cells: pd.Series, choices: Choices) -> bool:
    """Whether a column holds ratings, which need not recur in any other."""
    numbers = [parse_number(value.replace(",", "."), ".") for value in sample_values(cells)]
    return label_kind(choices.task).numeric and None not in numbers
