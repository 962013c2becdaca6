"""Toloka's results file: a row per task, with INPUT:, OUTPUT:, GOLDEN: and ASSIGNMENT: columns."""

import pandas as pd

from pplcrowd.data.io.answers import Answers, by_item
from pplcrowd.data.io.platforms.export import Export, is_true, text_series

NAME = "Toloka"


def recognises(export: Export) -> bool:
    return bool(export.prefixed("OUTPUT:") and (export.prefixed("ASSIGNMENT:") or export.prefixed("INPUT:")))


def read(export: Export) -> Answers:
    status = export.cells("ASSIGNMENT:status")
    rows = export.keep(
        status, {"submitted", "approved", "accepted"}, {"rejected", "skipped", "expired", "active"}
    )
    outputs = {name: cells for name, cells in export.prefixed("OUTPUT:").items() if cells.ne("").any()}
    question = export.question(list(outputs))
    inputs, task = export.prefixed("INPUT:"), export.cells("ASSIGNMENT:task_id")
    by_inputs = export.choices.item is None and inputs and task.eq("").all()
    page = export.cells("ASSIGNMENT:assignment_id")  # an assignment is a page of several tasks
    answers = export.answers(
        question,
        rows,
        None if by_inputs else export.either("item", "ASSIGNMENT:task_id"),
        export.either("annotator", "ASSIGNMENT:worker_id", "ASSIGNMENT:user_id"),
        _labels(export, f"OUTPUT:{question}"),
        answer_id=(page + "/" + task).where(page != "", ""),
        inputs=inputs,
    )
    if export.column(f"GOLDEN:{question}") is not None and export.takes_gold:
        golden = _labels(export, f"GOLDEN:{question}").iloc[rows]
        answers.gold = by_item(answers.item, golden, every=True)
    return answers


def _labels(export: Export, name: str) -> pd.Series:
    """A group of tick boxes is written as {"cat": true, "dog": false}."""
    cells = export.cells(name)
    if not cells.str.match(r'\{\s*"[^"]*"\s*:\s*(true|false)').any():
        return cells
    ticked = [[option for option, value in boxes.items() if is_true(value)] for boxes in export.objects(name)]
    labels = [text and export.label(ticked[row], row, name) for row, text in enumerate(cells)]
    return text_series(labels)
