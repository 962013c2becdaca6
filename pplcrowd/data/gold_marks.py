"""Which gold items were drawn at random, and which were targeted. The marks travel in the gold's `attrs`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import is_text, match_ids, plain_index
from pplcrowd.data.io.columns import header_key
from pplcrowd.data.notes import count, notes_of, where_in
from pplcrowd.errors import InputError

SELECTION, RANDOM, TARGETED = "selection", "random", "targeted"
"""The column of a gold table that holds the marks, and its two values."""
FEWEST_RANDOM = 10
"""Fewer random gold items correct nothing, and no interval rests on them."""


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


def describe_gold(n_items: int, n_targeted: int) -> str:
    sentences = [f"The gold fixes the true label of {count(n_items, 'item')}."]
    if n_targeted:
        sentences.append(f"Of these, {count(n_targeted, 'is', 'are')} marked as targeted.")
    if n_items - n_targeted < FEWEST_RANDOM:
        sentences.append(
            f"No interval rests on the gold, as that takes at least {FEWEST_RANDOM} random items."
        )
    return " ".join(sentences)


def with_leading_zeros(gold: pd.Series, items: pd.Index) -> pd.Series:
    """`gold`, with an id such as 7 read as "007" where only that is among the `items`: a spreadsheet drops zeros."""
    lost = match_ids(gold.index, items) < 0
    if not lost.any() or not is_text(items):
        return gold
    padded = items[items.str.fullmatch("0[0-9]+")]
    bare = padded.str.replace("^0+([0-9])", r"\1", regex=True)
    usable = ~bare.duplicated(keep=False) & (match_ids(padded, gold.index) < 0)
    places = np.where(lost, match_ids(gold.index, bare[usable]), -1)
    if not (found := places >= 0).any():
        return gold
    ids = np.array(gold.index, dtype=object)
    ids[found] = padded[usable][places[found]]
    restored, first = gold.set_axis(plain_index(ids)), found.argmax()
    restored.attrs["notes"] = (
        *notes_of(gold),
        f"Put back the leading zeros of {count(int(found.sum()), 'gold id')}, such as {ids[first]!r}.",
    )
    return with_targeted(restored, restored.index[is_targeted(gold)])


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
