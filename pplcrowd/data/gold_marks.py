"""Which gold items were drawn at random, and which were targeted. The marks travel in the gold's `attrs`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import match_ids
from pplcrowd.data.io.columns import header_key
from pplcrowd.data.notes import where_in
from pplcrowd.errors import InputError

SELECTION, RANDOM, TARGETED = "selection", "random", "targeted"
"""The column of a gold table that holds the marks, and its two values."""


def is_targeted(gold: pd.Series) -> np.ndarray:
    """For each label of `gold`, whether its item is marked as targeted."""
    places = match_ids(gold.attrs.get(TARGETED, ()), gold.index)
    return np.isin(np.arange(len(gold)), places)


def count_random(gold: pd.Series | None) -> int:
    return 0 if gold is None else int((~is_targeted(gold)).sum())


def with_targeted(gold: pd.Series, items: Iterable[Any]) -> pd.Series:
    """`gold`, with these items marked as targeted."""
    if marked := tuple(items):
        gold.attrs[TARGETED] = marked
    return gold


def selection_column(table: pd.DataFrame) -> Any | None:
    """The column of marks. One of that name that holds neither mark is about something else."""
    named = (name for name in table.columns if header_key(name) == SELECTION)
    return next((name for name in named if _marks(table[name]).isin([RANDOM, TARGETED]).any()), None)


def targeted_rows(table: pd.DataFrame, column: Any) -> np.ndarray:
    """Whether each row is marked as targeted. A row with no mark counts as random."""
    marks = _marks(table[column])
    if (odd := ~marks.isin([RANDOM, TARGETED, ""]).to_numpy()).any():
        at = int(odd.argmax())
        raise InputError(
            f"{where_in(table, column)(at)}: {str(table[column].iloc[at])[:60]!r} does not say how the item was "
            f"chosen. Write {RANDOM!r} if it was drawn at random, and {TARGETED!r} otherwise."
        )
    return (marks == TARGETED).to_numpy(bool)


def _marks(column: pd.Series) -> pd.Series:
    return column.astype("string").fillna("").str.strip().str.casefold()
