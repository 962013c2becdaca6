"""Toloka's results file: a row per task, with INPUT:, OUTPUT:, GOLDEN: and ASSIGNMENT: columns."""

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.platforms.export import Export, inputs_as_items, longest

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
    if export.choices.item is None and inputs and task.eq("").all():
        item = task = inputs_as_items(inputs)
        export.notes.append(f"{export.source} has no task ids, so its items are named by {item.name!r}.")
    else:
        item = export.either("item", "ASSIGNMENT:task_id")
    annotator = export.either("annotator", "ASSIGNMENT:worker_id", "ASSIGNMENT:user_id")
    page = export.cells("ASSIGNMENT:assignment_id")  # an assignment is a page of several tasks
    shown = longest(inputs)
    answers = export.answers(
        question,
        rows,
        item.iloc[rows],
        annotator.iloc[rows],
        outputs[question].iloc[rows],
        answer_id=(page + "/" + task).where(page != "", "").iloc[rows],
        content=None if shown is None else shown.iloc[rows],
    )
    golden = export.column(f"GOLDEN:{question}")
    if golden is not None:
        answers.gold = golden.set_axis(item.array)[golden.ne("").to_numpy(bool)]
    return answers
