"""A Qualtrics survey export: a row per person, below a row of question texts and a row of import ids."""

import re

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.io.survey import from_survey
from pplcrowd.data.notes import count

NAME = "Qualtrics"
LAYOUTS = ("survey",)
_NOT_ANSWERS = (
    "1",
    "2",
    "8",
    "9",
    "12",
    "17",
    "survey preview",
    "survey test",
    "spam",
)  # as codes and as text
_CHOICE = r'"ImportId"\s*:\s*"(\d+_)?QID(?![^"]*(_TEXT|_DO|_CLICK|_SUBMIT|_COUNT)")'


def recognises(export: Export) -> bool:
    return len(export.table) > 1 and str(export.table.iloc[1, 0]).startswith('{"ImportId"')


def read(export: Export) -> Answers:
    texts, import_ids, people = export.table.iloc[0], export.table.iloc[1], export.table.iloc[2:]
    is_trial = export.cells("Status").iloc[2:].str.lower().isin(_NOT_ANSWERS).to_numpy(bool)
    questions = [name for name, text in import_ids.items() if re.search(_CHOICE, text)]
    answers = from_survey(people[~is_trial], export.choices, questions or None)
    answers.content = texts[answers.row_ids].rename_axis("item").rename(None)
    answers.notes.insert(0, f"Read {export.source} as an export of {NAME}, with a row per annotator.")
    if is_trial.any():
        answers.notes.append(
            f"Left out {count(is_trial.sum(), 'preview, test or spam row')} in {export.source}."
        )
    return answers
