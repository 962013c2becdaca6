"""SageMaker Ground Truth's worker responses: worker-response/iteration-1/<item>/<time>.json."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.json_records import FILE
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.io.platforms.forms import form_columns, form_labels, form_questions

NAME = "SageMaker Ground Truth"


def is_piece(document: dict[str, Any]) -> bool:
    answers = document.get("answers")
    return isinstance(answers, list) and any(
        isinstance(one, dict) and "answerContent" in one for one in answers
    )


def recognises(export: Export) -> bool:
    return export.has(FILE, "answers")


def read(export: Export) -> Answers:
    given = [(row, answer) for row, answers in enumerate(export.lists("answers", dict)) for answer in answers]
    files = [Path(os.path.abspath(name)) for name in export.cells(FILE)]
    items = [str(file.parent if file.parent.name.isdigit() else file.with_suffix("")) for file in files]
    export = export.expanded([(row, answer | {"item": items[row]}) for row, answer in given])
    forms = export.objects("answerContent")
    questions = form_questions(form_columns(forms), export.choices.label)
    question, rows = export.question(list(questions)), np.arange(len(forms))
    label = form_labels(export, question, questions[question], rows)
    item, annotator = export.either("item", "item"), export.either("annotator", "workerId")
    answers = export.answers(question, rows, item, annotator, label, answer_id=export.cells("submissionTime"))
    answers.reconcile = _shorten_items if export.choices.item is None else None
    return answers


def _shorten_items(parts: list[Answers]) -> None:
    """An item is named by its numbered folder, after its job and iteration only where there are several."""
    paths = {path: Path(path) for part in parts for path in part.item.unique()}
    root = os.path.commonpath([path.parent for path in paths.values()])
    for part in parts:
        part.rename_items(
            pd.Series({name: path.relative_to(root).as_posix() for name, path in paths.items()})
        )
