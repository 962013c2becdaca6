"""Groups of annotators that the user says are one voice, such as variants of one language model."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import class_key, match_ids
from pplcrowd.data.io.columns import find_column, pick
from pplcrowd.data.io.tables import read_table
from pplcrowd.data.notes import source_of, warn
from pplcrowd.errors import InputError, some


def as_groups(groups: Any) -> dict[Any, int]:
    """Each annotator's group as a number. Annotators with an empty group are left out.

    `groups` is a mapping from annotator ids to group names, a list of lists of ids, or a table or file with the
    columns annotator and group.
    """
    if isinstance(groups, str | os.PathLike):
        groups = read_table(groups)
    if isinstance(groups, pd.DataFrame):
        pairs = _from_table(groups)
    elif isinstance(groups, Mapping | pd.Series) and all(
        pd.api.types.is_scalar(v) for _, v in groups.items()
    ):
        pairs = list(groups.items())
    elif isinstance(groups, list | tuple) and all(pd.api.types.is_list_like(each) for each in groups):
        pairs = [(annotator, number) for number, members in enumerate(groups) for annotator in members]
    else:
        raise InputError(
            "annotator_groups must be a mapping from each annotator's id to a group's name, a list of lists of "
            "ids, or a table with the columns annotator and group."
        )
    numbers: dict[Any, int] = {}
    found: dict[Any, int] = {}
    for annotator, group in pairs:
        if pd.isna(group) or group == "":
            continue
        number = numbers.setdefault(group, len(numbers))
        if found.setdefault(annotator, number) != number:
            raise InputError(f"The annotator {annotator!r} is in two groups. Keep one, or merge the groups.")
    return found


def _from_table(table: pd.DataFrame) -> list[tuple[Any, Any]]:
    annotator = find_column(table, "annotator", advice="Keep one of them.")
    group = pick("group", table.columns)
    if annotator is None or group is None:
        raise InputError(
            f"{source_of(table)} needs the columns annotator and group. Its columns are {some(table.columns, 20)}."
        )
    if table.empty:
        raise InputError(f"{source_of(table)} has a header but no rows.")
    names = table[group].map(class_key, na_action="ignore")  # "LLM" and "llm" are one group
    return list(zip(table[annotator].tolist(), names.tolist(), strict=True))


def stated_voices(groups: Mapping[Any, int] | None, annotator_ids: pd.Index, notes: list[str]) -> np.ndarray:
    """(R,) for each annotator, the position of the first one in their group."""
    voice = np.arange(len(annotator_ids))
    if not groups:
        return voice
    named = pd.Series(groups)
    place = match_ids(named.index, annotator_ids)
    known = place >= 0
    if not known.any():
        raise InputError(
            f"The annotator groups name {some(named.index)}, but the annotators are {some(annotator_ids)}."
        )
    if not known.all():
        warn(
            notes,
            f"The annotator groups name {some(named.index[~known])}, who gave no label. Check the spelling.",
        )
    voice[place[known]] = pd.Series(place[known]).groupby(named.to_numpy()[known]).transform("min")
    return voice
