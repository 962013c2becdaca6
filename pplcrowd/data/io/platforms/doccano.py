"""doccano's text classification export: one file per annotator, named after them. Early versions wrote one file."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.cells import as_list
from pplcrowd.data.io.columns import PLURALS, is_usual
from pplcrowd.data.io.json_records import cell_text
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError

NAME = "doccano"
_SHOWN = ("text", "data", "filename")
_JOINT = r"(?<=.)#(?=[^#])"  # its CSV joins the ticked classes with #, which may also end a name such as C#


def recognises(export: Export) -> bool:
    if not export.has("id") or not any(map(export.has, _SHOWN)):
        return False
    if export.choices.no_annotator or any(map(export.has, PLURALS["annotator"])):
        return False
    if _is_early(export):
        return True
    if not export.has(_question(export)) or export.choices.annotator is not None:
        return False
    # An item's metadata are written beside its text, so a column called "user" may well be its author.
    has_person = any(is_usual(name, "annotator") for name in export.table.columns)
    is_marked, is_one_each = "Comments" in export.table.columns, export.cells("id").is_unique
    if _has_lists(export):
        # A list with a label twice is one of votes, and not of ticks.
        if any(
            len(set(map(str, each))) < len(each)
            for each in map(as_list, export.cells(_question(export))[:200])
        ):
            return False
        return not has_person or (is_marked and is_one_each)
    if (has_person and not export.choices.annotator_per_file) or not is_one_each or _is_shared(export):
        return False
    return is_marked or any(re.search(_JOINT, label) for label in export.cells(_question(export)).unique())


def _question(export: Export) -> str:
    """A project for intents and slots calls an item's classes `cats`."""
    return "cats" if export.has("cats", "entities") else "label"


def _is_early(export: Export) -> bool:
    return bool(export.cells("annotations").str.match(r"""\[\s*\{[^{}]*["']user["']""").any())


def _has_lists(export: Export) -> bool:
    labels = export.cells(_question(export))
    return bool(labels.str.startswith("[").any() and labels.str.match(r"\[|$").all())


def _is_shared(export: Export) -> bool:
    return Path(export.source).stem.casefold() == "all"


def read(export: Export) -> Answers:
    early = _is_early(export)
    if _is_shared(export) and not early:
        raise InputError(
            f"{export.source} is the export of a doccano project that shares annotations across users, so it does not "
            "say who gave which label. Turn that setting off and export again, to get one file per annotator."
        )
    question, ticked = export.question([_question(export)]), defaultdict[tuple[int, str], list[Any]](list)
    if early:
        for row, annotations in enumerate(export.lists("annotations", dict)):
            for one in annotations:
                ticked[row, cell_text(one.get("user"))].append(
                    one if "start_offset" in one else one.get("label")
                )
    else:
        cells = export.cells(question)
        lists = (
            export.lists(question)
            if _has_lists(export)
            else [re.split(_JOINT, c) if c else [] for c in cells]
        )
        ticked.update({(row, ""): labels for row, labels in enumerate(lists) if labels})
    rows = [row for row, _ in ticked]
    if n_unseen := len(export.table) - len(set(rows)):
        export.notes.append(
            f"Left out {count(n_unseen, 'item')} in {export.source} with no label, as not seen."
        )
    answers = export.answers(
        question,
        rows,
        export.either("item", "id"),
        [person for _, person in ticked] if early else None,
        [export.label(labels, row, question) for (row, _), labels in ticked.items()],
        inputs={"text": export.cells(*_SHOWN)},
    )
    answers.named_by_file = not early
    return answers
