"""Amazon Mechanical Turk's batch results: a row per assignment, with Input.* and Answer.* columns."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import TEXT
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import header_key
from pplcrowd.data.io.delimited import SHORT_ROWS
from pplcrowd.data.io.platforms.export import Export, inputs_as_items, longest, text_series
from pplcrowd.data.label_column import multi_label_error
from pplcrowd.errors import InputError

NAME = "MTurk"


def recognises(export: Export) -> bool:
    return bool(export.prefixed("Answer.")) and (export.has("WorkerId") or export.has("HITId"))


def read(export: Export) -> Answers:
    export.notes = [note for note in export.notes if SHORT_ROWS not in note]  # MTurk leaves off the last two
    rows = export.keep(export.cells("AssignmentStatus"), {"submitted", "approved"}, {"rejected"})
    questions = _questions(export)
    question = export.question(list(questions))
    label = _ticked(export, question, questions[question], rows)
    annotator = export.either("annotator", "WorkerId").iloc[rows]
    assignment = export.cells("AssignmentId").iloc[rows]
    inputs = {name: cells for name, cells in export.prefixed("Input.").items() if cells.ne("").any()}
    if export.choices.item is None and _selects_inputs(label, inputs):
        return _read_selections(export, question, rows, label, annotator, assignment, inputs)
    if export.choices.item is None and inputs:
        item = inputs_as_items(inputs)
        export.notes.append(
            f"The items of {export.source} are named by {item.name!r}; --item-column changes that."
        )
    else:
        item = export.either("item", "HITId")
    shown = longest(inputs)
    content = None if shown is None else shown.iloc[rows]
    return export.answers(
        question, rows, item.iloc[rows], annotator, label, answer_id=assignment, content=content
    )


def _flatten(value: Any, name: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        return {name: value}
    return {
        k: v for key, part in value.items() for k, v in _flatten(part, f"{name}.{key}".lstrip(".")).items()
    }


def _questions(export: Export) -> dict[str, pd.Series | dict[str, pd.Series]]:
    """Each question's cells or, for a group of buttons, each option's true/false cells."""
    columns = {
        name: text_series(cells).replace("{}", "")
        for name, cells in export.prefixed("Answer.").items()
        if header_key(name) != "taskanswers"
    }
    forms = []
    for row, text in enumerate(export.cells("Answer.taskAnswers").tolist()):
        form = export.nested(text, row, "Answer.taskAnswers")
        parts = export.listed([form] if isinstance(form, dict) else form, row, "Answer.taskAnswers", dict)
        forms.append({name: value for part in parts for name, value in _flatten(part).items()})
    for name in sorted({name for form in forms for name in form}):
        columns[name] = text_series(form.get(name) for form in forms)

    columns = {name: cells for name, cells in columns.items() if cells.ne("").any()}
    groups: dict[str, dict[str, pd.Series]] = defaultdict(dict)
    for name, cells in columns.items():
        if "." in name and cells.str.lower().isin(["true", "false", ""]).all():
            group, option = name.split(".", 1)
            groups[group][option] = cells
    questions: dict[str, Any] = {group: options for group, options in groups.items() if len(options) > 1}
    for name, cells in columns.items():
        group, _, option = name.partition(".")
        if not (isinstance(questions.get(group), dict) and option in questions[group]):
            questions[name if name.removesuffix(".label") in columns else name.removesuffix(".label")] = cells
    return questions


def _ticked(
    export: Export, question: str, cells: pd.Series | dict[str, pd.Series], rows: np.ndarray
) -> pd.Series:
    if not isinstance(cells, dict):
        return cells.iloc[rows]
    options = np.array(list(cells))
    ticks = np.column_stack([(column.str.lower() == "true").to_numpy(bool) for column in cells.values()])[
        rows
    ]
    if (ticks.sum(axis=1) > 1).any():
        at = int(np.argmax(ticks.sum(axis=1) > 1))
        raise multi_label_error(export.place(rows[at], question), options[ticks[at]].tolist())
    return pd.Series(np.where(ticks.any(axis=1), options[ticks.argmax(axis=1)], ""), dtype=TEXT)


def _selects_inputs(label: pd.Series, inputs: dict[str, pd.Series]) -> bool:
    """Whether answers such as image2|image7 tick any number of the row's own inputs."""
    named = {part.casefold() for answer in label.unique() for part in answer.split("|")} - {""}
    return label.str.contains("|", regex=False).any() and named <= {name.casefold() for name in inputs}


def _read_selections(
    export: Export,
    question: str,
    rows: np.ndarray,
    label: pd.Series,
    annotator: pd.Series,
    assignment: pd.Series,
    inputs: dict[str, pd.Series],
) -> Answers:
    """Each input of a row is an item, and its label is whether the worker ticked it."""
    ticked = [set(answer.casefold().split("|")) - {""} for answer in label]
    stems = {name.rstrip("0123456789") for names in ticked for name in names}
    if len(stems) != 1:
        raise InputError(
            f"{export.source} holds several items per row, and {question!r} ticks some of them, but the Input columns "
            "are not numbered alike. Reshape it to one row per item and worker."
        )
    slots = {
        name: cells.tolist()
        for name, cells in inputs.items()
        if name.casefold().rstrip("0123456789") in stems
    }
    pairs = [(at, name) for at, row in enumerate(rows) for name, cells in slots.items() if cells[row]]
    at = [position for position, _ in pairs]
    items = [slots[name][rows[position]] for position, name in pairs]
    labels = [
        "selected" if name.casefold() in ticked[position] else "not selected" for position, name in pairs
    ]
    ids = [key and f"{key}/{name}" for key, (_, name) in zip(assignment.iloc[at], pairs, strict=True)]
    export.notes.append(
        f"Each row of {export.source} shows {len(slots)} items. Each is 'selected' if {question!r} names it, "
        "and 'not selected' if not."
    )
    return export.answers(question, rows[at], items, annotator.iloc[at], labels, answer_id=ids, content=items)
