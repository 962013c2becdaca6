"""SageMaker Ground Truth's worker responses: worker-response/iteration-1/<item>/<time>.json."""

import os
from pathlib import Path
from typing import Any

import numpy as np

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
    items = _items([Path(name).absolute() for name in export.cells(FILE)])
    export = export.expanded([(row, answer | {"item": items[row]}) for row, answer in given])
    forms = export.objects("answerContent")
    questions = form_questions(form_columns(forms), export.choices.label)
    question, rows = export.question(list(questions)), np.arange(len(forms))
    label = form_labels(export, question, questions[question], rows)
    return export.answers(
        question, rows, export.either("item", "item"), export.either("annotator", "workerId"), label
    )


def _items(files: list[Path]) -> list[str]:
    """A file's folder has the item's number. Where there are several iterations or jobs, theirs go before it."""
    places = [file.parent if file.parent.name.isdigit() else file.with_suffix("") for file in files]
    root = os.path.commonpath([place.parent for place in places])
    return [place.relative_to(root).as_posix() for place in places]
