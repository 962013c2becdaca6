"""How each gold item was chosen.

A table of gold states this in its column `selection`, which travels in the `attrs` of the Series that is read from
it. A fit turns the statements into marks, and keeps those in `Origin.gold_marks`.
"""

from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.io.columns import header_key
from pplcrowd.data.notes import where_in
from pplcrowd.errors import InputError

SELECTION, RANDOM, TARGETED = "selection", "random", "targeted"
"""The column of a gold table that says how its items were chosen, and the column's two values."""
DRAWN_FROM = "drawn_from"
"""The column of a review sheet that counts and names the items that a row was drawn from."""
FEWEST_RANDOM = 10
"""Fewer random gold items correct nothing, and no interval rests on them."""
MARKS = {"item": object, SELECTION: object, "weight": float, "round": int, "expert": bool}
"""The columns of `Origin.gold_marks`.

`selection` is "" where nobody said. `weight` is a random item's inverse chance of being drawn, with a mean of 1 in its
draw and batch. `round` counts the fits that added gold, so a draw passed over the gold of its own and of earlier
rounds; a draw that the user made from all the items has round 0. `expert` says that the experts' labels gave the gold.
"""


def selection_column(table: pd.DataFrame) -> Any | None:
    """The column of marks. One of that name that holds neither mark is about something else."""
    named = (name for name in table.columns if header_key(name) == SELECTION)
    return next((name for name in named if _plain(table[name]).isin([RANDOM, TARGETED]).any()), None)


def stated_selection(table: pd.DataFrame, column: Any, items: pd.Series) -> dict[str, Any]:
    """What the table says of its `items`, labelled or not, as `attrs` for its gold."""
    marks = _plain(table[column])
    if (odd := ~marks.isin([RANDOM, TARGETED, ""]).to_numpy()).any():
        at = int(odd.argmax())
        raise InputError(
            f"{where_in(table, column)(at)}: {str(table[column].iloc[at])[:60]!r} does not say how the item was "
            f"chosen. Write {RANDOM!r} if it was drawn at random, and {TARGETED!r} otherwise."
        )
    rows = {mark: (marks == mark).to_numpy(bool) & items.notna().to_numpy() for mark in (RANDOM, TARGETED)}
    stated: dict[str, Any] = {mark: tuple(items[found]) for mark, found in rows.items() if found.any()}
    for name in table.columns:
        if header_key(name) == header_key(DRAWN_FROM):
            stated[DRAWN_FROM] = tuple(_plain(table[name])[rows[RANDOM]])
    return stated


def selection_table(stated: dict[Any, Any]) -> pd.DataFrame:
    """`selection` and `drawn_from` by item, from the `attrs` of some gold."""
    random, targeted = stated.get(RANDOM, ()), stated.get(TARGETED, ())
    columns = {
        SELECTION: [RANDOM] * len(random) + [TARGETED] * len(targeted),
        DRAWN_FROM: [*(stated.get(DRAWN_FROM) or [""] * len(random)), *[""] * len(targeted)],
    }
    table = pd.DataFrame(columns, pd.Index([*random, *targeted], dtype=object), dtype=object)
    return table[~table.index.duplicated()]


def label_batches(labels: Any) -> np.ndarray:
    """(L,) the batch that brought each label."""
    if labels.label_table is None or "batch" not in labels.label_table:
        return np.zeros(labels.n_labels, dtype=np.int64)
    return labels.label_table["batch"].to_numpy(np.int64)


def item_batches(labels: Any) -> np.ndarray:
    """(N,) the batch that brought each item's first label."""
    batch = label_batches(labels)
    first = np.full(labels.n_items, batch.max(initial=0))
    for items in (labels.item, *labels.further.values()):
        np.minimum.at(first, items, batch)
    return first


def _plain(column: pd.Series) -> pd.Series:
    return column.astype("string").fillna("").str.split().str.join(" ").str.casefold()
