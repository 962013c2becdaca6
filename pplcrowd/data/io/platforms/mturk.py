"""Amazon Mechanical Turk's batch results: a row per assignment, with Input.* and Answer.* columns."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.cells import sample_values
from pplcrowd.data.io.columns import header_key
from pplcrowd.data.io.delimited import SHORT_ROWS
from pplcrowd.data.io.platforms.export import Export, text_series
from pplcrowd.data.io.platforms.forms import Question, form_columns, form_labels, form_questions
from pplcrowd.data.io.platforms.inputs import Inputs
from pplcrowd.errors import InputError, some

NAME = "MTurk"


def recognises(export: Export) -> bool:
    return bool(export.prefixed("Answer.")) and (export.has("WorkerId") or export.has("HITId"))


def read(export: Export) -> Answers:
    export.notes = [note for note in export.notes if SHORT_ROWS not in note]  # MTurk leaves off the last two
    rows = export.keep(export.cells("AssignmentStatus"), {"submitted", "approved"}, {"rejected"})
    inputs = {name: cells for name, cells in export.prefixed("Input.").items() if cells.ne("").any()}
    questions = form_questions(_grouped_buttons(_answer_columns(export), inputs), export.choices.label)
    by_inputs = export.choices.item is None and bool(inputs)
    slots = _slots(export, questions, inputs) if by_inputs and not export.kind.further_columns else {}
    in_slots = {name for family in slots.values() for name in family.values()}
    whole = [name for name in questions if name not in in_slots]
    question = export.question([*slots, *whole], also=in_slots)
    for pattern, family in slots.items():
        if asked := {n: name for n, name in family.items() if question in (pattern, name)}:
            labels = {n: form_labels(export, name, questions[name], rows) for n, name in asked.items()}
            export.notes.append(
                f"Each row of {export.source} shows {len(family)} items, and each answer to {question!r} "
                "goes with the input of the same number."
            )
            return _read_slots(export, question, rows, labels, _slot_inputs(inputs, set(family)))
    label = form_labels(export, question, questions[question], rows)
    if by_inputs and _selects_inputs(label, inputs):
        return _read_selections(export, question, rows, label, inputs)
    item = None if by_inputs else export.either("item", "HITId")
    annotator, assignment = export.either("annotator", "WorkerId"), export.cells("AssignmentId")
    return export.answers(question, rows, item, annotator, label, answer_id=assignment, inputs=inputs)


def _answer_columns(export: Export) -> dict[str, pd.Series]:
    columns = {
        name: text_series(cells).replace("{}", "")
        for name, cells in export.prefixed("Answer.").items()
        if header_key(name) != "taskanswers"
    }
    forms = []
    for row, text in enumerate(export.cells("Answer.taskAnswers").tolist()):
        form = export.nested(text, row, "Answer.taskAnswers")
        parts = export.listed([form] if isinstance(form, dict) else form, row, "Answer.taskAnswers", dict)
        forms.append({name: value for part in parts for name, value in part.items()})
    return columns | form_columns(forms)


def _grouped_buttons(columns: dict[str, pd.Series], inputs: Inputs) -> dict[str, pd.Series]:
    """Buttons that are numbered as the inputs are make one question for each input: cat2.on is choice2.cat."""
    numbers = [names.keys() for names in _numbered(inputs).values()]
    buttons = {
        p: names for p, names in _numbered(columns).items() if p.endswith("#.on") and names.keys() in numbers
    }
    renamed = {
        name: f"choice{n}.{pattern.removesuffix('#.on').rstrip('_- ')}"
        for pattern, names in buttons.items()
        for n, name in names.items()
    }
    return (
        {renamed.get(name, name): cells for name, cells in columns.items()} if len(buttons) > 1 else columns
    )


def _numbered(parts: Iterable[str]) -> dict[str, dict[int, str]]:
    """Names that differ only in a number or a last letter: {"image#": {1: "image1", 2: "image2"}}."""
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for name in parts:
        if found := re.fullmatch(r"(.*?)([0-9]{1,4})([^0-9]*)", name):
            families[f"{found[1]}#{found[3]}"][int(found[2])] = name
        elif found := re.fullmatch(r"(.*[_ -])([A-Za-z])", name):
            families[f"{found[1]}#"][ord(found[2].lower())] = name
    return {pattern: names for pattern, names in families.items() if len(names) > 1}


def _slots(export: Export, questions: dict[str, Question], inputs: Inputs) -> dict[str, dict[int, str]]:
    """The questions that are asked once for each of a HIT's items: they are numbered as inputs are."""
    shown, slots = _numbered(inputs), {}
    for pattern, family in _numbered(questions).items():
        values = [
            set(cells) if isinstance(cells, pd.DataFrame) else sample_values(cells)
            for cells in (questions[name] for name in family.values())
        ]
        if not shown or (sum(map(len, values)) == len(set().union(*values)) and not export.kind.numeric):
            continue  # with no answer in common, they are different questions
        if any(names.keys() == family.keys() for names in shown.values()):
            slots[pattern] = family
        elif export.choices.label is None:
            raise InputError(
                f"{export.source} seems to hold several items in one HIT, but the answers {some(family.values())} "
                f"are not numbered as the inputs {some(inputs)} are. Number them alike or, if they are different "
                "questions about one item, choose one with --label-column."
            )
    return slots


def _slot_inputs(inputs: Inputs, numbers: set[int]) -> dict[int, Inputs]:
    """Each slot's own inputs, and those of the whole HIT, such as a query, that are more than a counter."""
    own = {pattern: names for pattern, names in _numbered(inputs).items() if names.keys() == numbers}
    taken = {name for names in own.values() for name in names.values()}
    shared = {
        name: cells for name, cells in inputs.items() if name not in taken and not cells.str.isdigit().all()
    }
    return {n: {pattern: inputs[names[n]] for pattern, names in own.items()} | shared for n in numbers}


def _read_slots(
    export: Export, question: str, rows: np.ndarray, labels: dict[int, list[str]], inputs: dict[int, Inputs]
) -> Answers:
    """An answer for each row and slot. `labels` and `inputs` are by slot, and a slot's first input is its own."""
    # The last HIT of a batch may have empty slots.
    shown = {n: next(iter(inputs[n].values())).ne("").to_numpy(bool)[rows] for n in labels}

    def stacked(cells_of: dict[int, pd.Series]) -> list[str]:
        return [cell for n in labels for cell in cells_of[n].iloc[rows[shown[n]]]]

    assignment = export.cells("AssignmentId")
    return export.answers(
        question,
        np.concatenate([rows[shown[n]] for n in labels]),
        None,
        export.either("annotator", "WorkerId"),
        [label for n in labels for label, is_shown in zip(labels[n], shown[n], strict=True) if is_shown],
        answer_id=stacked({n: (assignment + f"/{n}").where(assignment != "", "") for n in labels}),
        inputs={name: stacked({n: inputs[n][name] for n in labels}) for name in inputs[min(labels)]},
    )


def _selects_inputs(label: list[str], inputs: Inputs) -> bool:
    """Whether answers such as image2|image7 tick any number of the row's own inputs."""
    named = {part.casefold() for answer in set(label) for part in answer.split("|")} - {""}
    return any("|" in answer for answer in label) and named <= {name.casefold() for name in inputs}


def _read_selections(
    export: Export, question: str, rows: np.ndarray, label: list[str], inputs: Inputs
) -> Answers:
    """Each input of a row is an item, and its label is whether the worker ticked it."""
    ticked = [set(answer.casefold().split("|")) - {""} for answer in label]
    named = set().union(*ticked)
    slots = next(
        (names for names in _numbered(inputs).values() if named <= {n.casefold() for n in names.values()}), {}
    )
    if not slots:
        raise InputError(
            f"{export.source} holds several items per row, and {question!r} ticks some of them, but the Input columns "
            "are not numbered alike. Reshape it to one row per item and worker."
        )
    export.notes.append(
        f"Each row of {export.source} shows {len(slots)} items. Each is 'selected' if {question!r} names it, "
        "and 'not selected' if not."
    )
    labels = {
        n: ["selected" if name.casefold() in names else "not selected" for names in ticked]
        for n, name in slots.items()
    }
    stem = re.sub("[0-9]+", "#", slots[min(slots)])
    return _read_slots(export, question, rows, labels, {n: {stem: inputs[name]} for n, name in slots.items()})
