"""doccano's text classification export: one file per annotator, named after them."""

from pathlib import Path

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import USUAL, header_key
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError

NAME = "doccano"
_SHOWN = ("text", "data", "filename")


def recognises(export: Export) -> bool:
    if (
        not export.has("id", "label")
        or not any(map(export.has, _SHOWN))
        or export.choices.annotator is not None
    ):
        return False
    if any(header_key(name) in group for name in export.table.columns for group in USUAL["annotator"]):
        return False
    labels = export.cells("label")
    return bool(labels.str.startswith("[").any() and labels.str.match(r"\[|$").all())


def read(export: Export) -> Answers:
    if Path(export.source).stem.casefold() == "all":
        raise InputError(
            f"{export.source} is the export of a doccano project that shares annotations across users, so it does not "
            "say who gave which label. Turn that setting off and export again, to get one file per annotator."
        )
    question = export.question(["label"])
    labels = {
        row: export.single(value, row, "label") for row, value in enumerate(export.lists("label")) if value
    }
    if len(labels) < len(export.table):
        unseen = count(len(export.table) - len(labels), "item")
        export.notes.append(
            f"Left out {unseen} in {export.source} with an empty list of labels, as not seen."
        )
    rows = list(labels)
    item = export.either("item", "id").iloc[rows]
    answers = export.answers(
        question, rows, item, None, labels.values(), content=export.cells(*_SHOWN).iloc[rows]
    )
    answers.named_by_file = True
    return answers
