"""The answers of Amazon's crowd forms, which MTurk and SageMaker share."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pplcrowd.data.io.cells import flat_record
from pplcrowd.data.io.columns import pick
from pplcrowd.data.io.platforms.export import Export, fields_of
from pplcrowd.errors import InputError

Question: TypeAlias = pd.Series | pd.DataFrame
"""A question's cells or, for a group of buttons, a column of true and false for each option."""


def form_columns(forms: Iterable[dict[str, Any]]) -> dict[str, pd.Series]:
    """A column for each field of the forms. A nested field's name has dots: pet.label."""
    return fields_of([flat_record(form) for form in forms])


def form_questions(columns: dict[str, pd.Series], wanted: Any) -> dict[str, Question]:
    """The questions of a form, given the one that the user asked for, if any.

    Buttons that share a name are one question (pet.cat, pet.dog). So are all that have a name of their own
    (cat.on, dog.on), or those of them that `wanted` lists: the file does not say which belong together.
    """
    questions: dict[str, Question] = {}
    groups: dict[str, dict[str, pd.Series]] = defaultdict(dict)
    for name, cells in columns.items():
        if cells.eq("").all():
            continue
        if "." in name and cells.str.lower().isin(["true", "false", ""]).all():
            group, option = name.split(".", 1)
            groups[group][option] = cells
        else:
            short = name.removesuffix(".label").removesuffix(".labels")
            questions[name if short in columns else short] = cells
    questions |= {group: pd.DataFrame(options) for group, options in groups.items() if len(options) > 1}
    alone = {group: option for group, options in groups.items() if len(options) == 1 for option in options}
    listed: list[Any] = [pick(name, alone) for name in str(wanted).split(",")]
    together = listed if len(listed) > 1 and None not in listed else list(alone)
    by_itself = {
        f"{group}.{option}".removesuffix(".label"): groups[group][option] for group, option in alone.items()
    }
    if len(together) > 1 and pick(str(wanted).removeprefix("Answer."), by_itself) is None:
        buttons = pd.DataFrame({group: groups[group][alone[group]] for group in together})
        values = [alone[group] for group in together]
        is_valued = len(set(values)) == len(
            values
        )  # else the value is "on", and the name says what was chosen
        return questions | {",".join(buttons): buttons.set_axis(values, axis=1) if is_valued else buttons}
    return questions | by_itself


def form_labels(export: Export, name: str, question: Question, rows: np.ndarray) -> list[str]:
    """The label in each of these rows."""
    if isinstance(question, pd.Series):
        return question.iloc[rows].tolist()
    cells, options = np.char.lower(question.to_numpy(str)[rows]), question.columns.to_numpy()
    try:
        return [
            export.label(options[ticks].tolist() if shown else None, row, name)
            for row, ticks, shown in zip(rows, cells == "true", (cells != "").any(axis=1), strict=True)
        ]
    except InputError as error:
        if "," not in name:
            raise
        advice = "If the buttons belong to several questions, list those of one: --label-column A,B."
        raise InputError(f"{error} {advice}") from None
