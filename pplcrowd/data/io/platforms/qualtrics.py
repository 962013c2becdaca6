"""A Qualtrics survey export: a row per person, below a row of question texts and, in CSV, one of import ids."""

import re

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.io.survey import from_survey
from pplcrowd.data.notes import count

NAME = "Qualtrics"
LAYOUTS = ("survey",)
_NOT_ANSWERS = r"(?i)1|2|8|9|12|17|survey preview|survey test|.*spam.*"  # the Status, as a code or as text
_UNANSWERED = ("-99", '["-99"]')
_CHOICE = r"""ImportId["']\s*:\s*["'](\d+_)?QID(?![^"']*[_-](TEXT|DO|CLICK|SUBMIT|COUNT)["'])"""


def recognises(export: Export) -> bool:
    return _has_import_ids(export) or export.cells("ResponseId").iloc[:1].tolist() == ["Response ID"]


def _has_import_ids(export: Export) -> bool:
    return len(export.table) > 1 and re.match(r"""\{["']ImportId""", export.table.iloc[1, 0]) is not None


def read(export: Export) -> Answers:
    start = 1 + _has_import_ids(export)
    texts, import_ids, people = export.table.iloc[0], export.table.iloc[start - 1], export.table.iloc[start:]
    is_trial = export.cells("Status").iloc[start:].str.fullmatch(_NOT_ANSWERS).to_numpy(bool)
    questions = [name for name, text in import_ids.items() if re.search(_CHOICE, text)]
    answers = from_survey(people[~is_trial], export.choices, questions or None)
    if (
        unanswered := answers.table["label"].isin(_UNANSWERED).to_numpy()
    ).any() and "" not in export.choices.missing_values:
        answers.notes.append(
            f"Read -99 ({count(unanswered.sum(), 'cell')}) as missing: a question that was seen and not answered."
        )
        answers.table["label"] = answers.table["label"].mask(unanswered, "")
    answers.full_grid = False
    answers.content = texts[answers.row_ids].rename_axis("item").rename(None)
    answers.notes.insert(0, f"Read {export.source} as an export of {NAME}, with a row per annotator.")
    if is_trial.any():
        answers.notes.append(
            f"Left out {count(is_trial.sum(), 'preview, test or spam row')} in {export.source}."
        )
    return answers
