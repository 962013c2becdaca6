"""A sheet of items for an expert to label, which goes back into the next fit as gold."""

from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.runs import check_count, review_of
from pplcrowd.data.gold_marks import DRAWN_FROM, RANDOM, SELECTION, TARGETED, item_batches
from pplcrowd.data.grouping import groups_of
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError
from pplcrowd.results.gold import Gold
from pplcrowd.tasks.review import Review

ENOUGH_RANDOM = 30
"""A sheet favours random items until the run has this many, as fewer can correct little."""


def review_sheet(
    run: Any, budget: int, *, by: Any = None, random: bool = False, random_state: Any = 0
) -> pd.DataFrame:
    """Items for an expert to label: the most doubtful ones, mixed with a random draw from the rest.

    With its `label` column filled in, the sheet is gold for the next fit. All of it fixes labels, and the random
    part also corrects the model and gives intervals that do not depend on it. That part is half of the sheet, or up
    to three quarters while the run has fewer than 30 random gold items. Items that have gold are left out, and the
    random part goes to the batches that have the least gold for their size.

    Args:
        run: a fitted estimator or a run folder.
        budget: how many items the expert will label. The sheet is shorter if fewer have no gold yet.
        by: groups of items, as for `estimate`. Each gets an equal part of the random draw.
        random: draw the whole sheet at random.
        random_state: the seed of the draw and of the order of the rows.

    Returns:
        A row for each item, in random order, so that any first part of the sheet can be used. The columns are
        `item`, `content` (its text or file name, if the run has those), `votes`, an empty `label`, `selection`,
        which is "targeted" or "random", and `drawn_from`, which records the items that a random row stands for.
        The inferred label is left out, so as not to sway the expert.
    """
    check_count("budget", budget)
    review, rng = review_of(run), np.random.default_rng(random_state)
    if review.words.no_sheet:
        raise InputError(review.words.no_sheet)
    labels, gold = review.labels, review.gold
    groups, known = groups_of(labels, by), gold.known
    if known.all():
        raise InputError("Every item has a gold label already, so there is nothing left to review.")
    doubt = review.items["doubt"].to_numpy()
    shuffled = rng.permutation(np.flatnonzero(~known))
    budget = min(int(budget), len(shuffled))
    lacking = ENOUGH_RANDOM - gold.random.sum() * gold.covered.all()
    n_random = budget if random else int(np.clip(lacking, np.ceil(budget / 2), np.ceil(budget * 3 / 4)))
    # The doubtful items are set aside first, so that the random ones stand exactly for those that stay unknown.
    targeted = shuffled[np.argsort(-doubt[shuffled], kind="stable")[: budget - n_random]]
    targeted = targeted[doubt[targeted] >= review.least_doubt]
    rest = shuffled[~np.isin(shuffled, targeted)]
    drawn = _draw(rest, budget - len(targeted), gold, item_batches(labels), groups.codes + 1)
    places = rng.permutation([*targeted, *drawn])

    sheet = pd.DataFrame({"item": labels.item_ids[places]})
    if labels.content is not None:
        found = match_ids(sheet["item"], labels.content.index)
        sheet["content"] = np.where(found >= 0, labels.content.to_numpy(object)[found], None)
    sheet["votes"] = [_votes(review, int(place)) for place in places]
    sheet["label"] = pd.Series([None] * len(sheet), dtype=object)
    sheet[SELECTION] = np.where(np.isin(places, targeted), TARGETED, RANDOM)
    sheet[DRAWN_FROM] = pd.Series([drawn.get(place) for place in places], dtype=object)
    return sheet


def _draw(shuffled: np.ndarray, n: int, gold: Gold, batch: np.ndarray, group: np.ndarray) -> dict[int, str]:
    """By the position of each of `n` of the `shuffled` items, the words for what it was drawn from."""
    claim = 1 / np.bincount(group)[group]
    owed = _apportion(n, np.bincount(batch, claim), np.bincount(batch, gold.random) + 0.5, batch[shuffled])
    drawn: dict[int, str] = {}
    for number in np.flatnonzero(owed):
        items = shuffled[batch[shuffled] == number]
        where = f"{np.sum(batch == number)} items" + (f" in batch {number}" if batch.any() else "")
        # A draw stands for a batch only if it has rows from every part of it.
        is_split = 1 < len(np.unique(group[items])) <= owed[number]
        part = group[items] * is_split
        claims = np.bincount(part, claim[items])
        shares = _apportion(owed[number], claims, np.zeros(len(claims)), part)
        for each in np.flatnonzero(shares):
            # A group has only a number, as the name of a system might sway the expert.
            rows, name = items[part == each], f"; group {each}" if is_split else ""
            drawn |= dict.fromkeys(rows[: shares[each]], f"{len(rows)} of {where}{name}")
    return drawn


def _apportion(n: int, claims: np.ndarray, have: np.ndarray, part: np.ndarray) -> np.ndarray:
    """How many of `n` candidates each part gets, if each in turn goes to the part that has least for its claim."""
    turn = pd.Series(part).groupby(part).cumcount().to_numpy()
    chosen = np.argsort((have[part] + turn) / claims[part], kind="stable")[:n]
    return np.bincount(part[chosen], minlength=len(claims))


def _votes(review: Review, place: int) -> str:
    """Such as "cat (3), dog (1)", which a spreadsheet does not take for a number, a date or a time."""
    votes = review.answers(place).most_common()
    return ", ".join(f"{review.answer_name(answer)} ({n})" for answer, n in votes)
