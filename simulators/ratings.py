"""Simulated ratings under several ways of handing out the work."""

import numpy as np
import pandas as pd

WAYS = ("random", "piles", "single piles", "linked teams", "escalated", "repeats", "copies", "one answer")


def worked(way: str, seed: int = 0, n_items: int = 300) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """Ratings by twelve annotators, the true values, and each item's mean over the real annotators' first ratings.

    random        three annotators an item
    piles         three teams get the low, the middle and the high items
    single piles  the same, with one rating an item
    linked teams  the teams get items at random, differ in bias, and all rate the first tenth
    escalated     an item gets a second and a third rating only if its first is high
    repeats       the noisiest annotator's ratings are there five times
    copies        three more accounts copy that annotator
    one answer    four more accounts give every item the same rating
    """
    rng, items = np.random.default_rng(seed), np.arange(n_items)
    truth, team = rng.normal(5, 2, n_items), np.arange(12) % 3
    bias, noise = rng.normal(0, 0.4, 12), np.geomspace(0.4, 1.5, 12)
    pile = np.argsort(np.argsort(truth + rng.normal(0, 0.5, n_items))) * 3 // n_items
    if way == "linked teams":
        pile, bias = items % 3, bias + 1.5 * team
    in_teams = way in ("piles", "single piles", "linked teams")
    turn = (rng.random((n_items, 12)) + in_teams * (team != pile[:, None])).argsort(1).argsort(1)
    ratings = truth[:, None] + bias - bias.mean() + noise * rng.normal(size=(n_items, 12))
    asked = turn < (1 if way == "single piles" else 3)
    if way == "linked teams":
        asked[: n_items // 10] = True
    if way == "escalated":
        asked &= (turn == 0) | (ratings[turn == 0] > 6)[:, None]
    item, who = asked.nonzero()
    labels = pd.DataFrame({"item": item, "annotator": who, "label": ratings[asked].round(1)})
    noisiest = labels[labels["annotator"] == 11]
    further = {
        "repeats": [noisiest] * 4,
        "copies": [noisiest.assign(annotator=12 + at) for at in range(3)],
        "one answer": [pd.DataFrame({"item": items, "annotator": 12 + at, "label": 7.0}) for at in range(4)],
    }
    mean = labels.groupby("item")["label"].mean()
    return pd.concat([labels, *further.get(way, [])], ignore_index=True), pd.Series(truth), mean
