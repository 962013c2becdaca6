"""A sheet of items for an expert to label, which goes back into the next fit as gold."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.runs import review_of
from pplcrowd.data.gold_marks import RANDOM, SELECTION, TARGETED, count_random
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError
from pplcrowd.tasks.review import Review

ENOUGH_RANDOM = 30
"""A sheet favours random items until the run has this many, as fewer can correct little."""


def review_sheet(run: Any, budget: int, *, random_state: Any = 0) -> pd.DataFrame:
    """Items for an expert to label: the most doubtful ones, mixed with a random draw from the rest.

    With its `label` column filled in, the sheet is gold for the next fit. All of it fixes labels, and the random
    part also corrects the model and gives intervals that do not depend on it. That part is half of the sheet, or up
    to three quarters while the run has fewer than 30 random gold items. Items that have gold are left out.

    Args:
        run: a fitted estimator or a run folder.
        budget: how many items the expert will label. The sheet is shorter if fewer have no gold yet.
        random_state: the seed of the draw and of the order of the rows.

    Returns:
        A row for each item, in random order, so that any first part of the sheet can be used. The columns are
        `item`, `content` (its text or file name, if the run has those), `votes`, an empty `label`, and
        `selection`, which is "targeted" or "random". The inferred label is left out, so as not to sway the expert.
    """
    if isinstance(budget, bool) or not isinstance(budget, Integral) or budget < 1:
        raise InputError(
            f"The budget is a number of items, so it must be a whole number from 1 up, not {budget!r}."
        )
    review, rng = review_of(run), np.random.default_rng(random_state)
    if review.no_sheet:
        raise InputError(review.no_sheet)
    labels, known = review.labels, review.result.has_gold
    if known.all():
        raise InputError("Every item has a gold label already, so there is nothing left to review.")
    doubt = review.doubt(review.item_flags())
    shuffled = rng.permutation(np.flatnonzero(~known))
    budget = min(int(budget), len(shuffled))
    lacking = ENOUGH_RANDOM - count_random(labels.gold)
    n_random = int(np.clip(lacking, np.ceil(budget / 2), np.ceil(budget * 3 / 4)))
    # The doubtful items are set aside first, so that the random ones stand exactly for those that stay unknown.
    targeted = shuffled[np.argsort(-doubt[shuffled], kind="stable")[: budget - n_random]]
    targeted = targeted[doubt[targeted] >= review.least_doubt]
    drawn = rng.choice(np.setdiff1d(shuffled, targeted), budget - len(targeted), replace=False)
    places = rng.permutation(np.concatenate([targeted, drawn]))

    sheet = pd.DataFrame({"item": labels.item_ids[places]})
    if labels.content is not None:
        found = match_ids(sheet["item"], labels.content.index)
        sheet["content"] = np.where(found >= 0, labels.content.to_numpy(object)[found], None)
    sheet["votes"] = [_votes(review, int(place)) for place in places]
    sheet["label"] = pd.Series([None] * len(sheet), dtype=object)
    sheet[SELECTION] = np.where(np.isin(places, targeted), TARGETED, RANDOM)
    return sheet


def _votes(review: Review, place: int) -> str:
    """Such as "cat (3), dog (1)", which a spreadsheet does not take for a number, a date or a time."""
    return ", ".join(
        f"{review.answer_name(answer)} ({n})" for answer, n in review.answers(place).most_common()
    )
