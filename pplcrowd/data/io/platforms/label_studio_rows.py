"""Label Studio's CSV and JSON-MIN: a row per annotation, with the task's data and the answers side by side."""

import re

import numpy as np
import pandas as pd

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import CONTENT_HEADERS, find_column, header_key, is_nameless, pick
from pplcrowd.data.io.platforms.export import Export, is_true
from pplcrowd.data.io.platforms.label_studio import (
    NAME,
    match_projects,
    note_unlabelled,
    result_label,
    without_upload,
)

__all__ = ["NAME", "read", "recognises"]

_BOOKKEEPING = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "wascancelled"}
_BOOKKEEPING |= {"agreement", "groundtruth", "reviews", "history"}


def recognises(export: Export) -> bool:
    return export.has("id", "annotator", "annotation_id", "lead_time")


def read(export: Export) -> Answers:
    task = export.either("item", "id")
    done = export.cells("annotation_id").ne("") | export.cells("annotator").ne("")
    skipped = export.cells("was_cancelled").map(is_true).astype(bool) & done
    note_unlabelled(export, int((~done).sum()))
    export.left_out.update(["skipped"] * int(skipped.sum()))
    questions, inputs = _split_columns(export, export.cells("id"), done)
    if export.choices.label is not None and pick(export.choices.label, inputs) is not None:
        question = str(find_column(export.table, "label", export.choices.label))
    else:
        question = export.question([name for name in questions if name != task.name])
    rows = np.flatnonzero((done & ~skipped).to_numpy(bool))
    labels = []
    for row, text in zip(rows.tolist(), export.table[question].iloc[rows], strict=True):
        # Anything but an object is one choice, or a list that the task reads itself.
        if text and not re.match(r"""\[?\s*\{\s*["']""", text):
            labels.append(text if text.startswith("[") else export.label(text, row, question))
            continue
        values = export.nested(text, row, question)
        values = export.listed([values] if isinstance(values, dict) else values, row, question, dict)
        labels.append(result_label(export, values, row, question))
    answers = export.answers(
        question,
        rows,
        without_upload(task),
        export.either("annotator", "annotator") if len(rows) else None,
        labels,
        answer_id=export.cells("annotation_id"),
        inputs=inputs,
    )
    answers.reconcile = match_projects if export.choices.item is None else None
    return answers


def _split_columns(
    export: Export, task: pd.Series, done: pd.Series
) -> tuple[list[str], dict[str, pd.Series]]:
    """The columns that may be questions, and those that are the task's own data. The file does not mark them."""
    questions, inputs, steady = [], {}, []
    n_tasks, n_shared = task.nunique(), (task.value_counts() > 1).sum()
    for name, cells in export.table.items():
        if header_key(name) in _BOOKKEEPING or is_nameless(name) or cells.eq("").all():
            continue
        if (
            cells.groupby(task).nunique().max() > 1
            or cells.str.match(r'\[?\{"(choices|selected|rating)"').any()
        ):
            questions.append(name)
        elif (
            cells[~done].ne("").any()
            or header_key(name) in CONTENT_HEADERS
            or cells.str.match(r"/data/|\w+://").all()
            or (cells.nunique() == n_tasks > 5 and not cells.str.startswith("[").any())
        ):
            inputs[name] = cells
        else:
            steady.append(name)
    # Nobody ever disagrees about the steady ones, so they are no questions. A comparison needs them for its sides.
    differ_by_task = n_tasks > 2 and all(export.table[name].nunique() == n_tasks for name in steady)
    if questions and (n_shared >= 10 or differ_by_task or export.kind.further_columns):
        return sorted(questions), inputs | {name: export.table[name] for name in steady}
    return sorted(questions + steady), inputs
