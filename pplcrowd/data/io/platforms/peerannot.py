"""peerannot's answers.json, {item: {annotator: label}}, and other objects nested in the same way."""

from pathlib import Path

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.json_records import NESTED
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.errors import InputError

NAME = "peerannot"
LAYOUTS = ("wide", "survey")


def recognises(export: Export) -> bool:
    return tuple(export.table.columns) == NESTED


def read(export: Export) -> Answers:
    outer, inner, label = (export.table[name] for name in NESTED)
    # pandas nests the other way round, but writes null for a gap and rarely has more annotators than items.
    is_usual = Path(export.source).stem == "answers" or (
        label.ne("").all() and outer.nunique() > inner.nunique()
    )
    if export.choices.layout is None and not is_usual:
        raise InputError(
            f"{export.source} nests objects in an object, which does not say what is an item and what an annotator. "
            "Pass --layout wide if the outer keys are items, or --layout survey if they are annotators."
        )
    if export.choices.layout is None:
        export.notes.append(
            f"Took the outer keys of {export.source} for items. If they are annotators, pass --layout survey."
        )
    item, annotator = (inner, outer) if export.choices.layout == "survey" else (outer, inner)
    return export.answers(export.question(["label"]), range(len(label)), item, annotator, label)
