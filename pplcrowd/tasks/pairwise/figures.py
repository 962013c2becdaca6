"""The share of pairs of items that the inferred scores, and the model for new items, put in the right order."""

import numpy as np
from scipy.special import ndtr

from pplcrowd.results.figures import GOLD, MODEL, Figure, Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.prediction_powered import MODEL_DOUBT, Mean
from pplcrowd.results.result import Result
from pplcrowd.tasks.pairwise.pairs import Pairs

_NAME = "share of pairs in the right order"
_N_PAIRS, _MOST_GOLD = 50_000, 1000


def ranking_figures(result: Result) -> Figures:
    """Gold fixes its own items' scores, so it can check only the model for new items, which never saw them."""
    score, sd = (result.items[name].to_numpy(float) for name in ("score", "sd"))
    first, second = _pairs_within(Pairs.of(result.annotations).group)
    distance = (score[first] - score[second]) / np.maximum(np.hypot(sd[first], sd[second]), 1e-12)

    def by_model(ranked_by: np.ndarray) -> Figure:
        """The interval allows for sds that are all too large or too small, and for the items being a sample."""
        margin = np.sign(ranked_by[first] - ranked_by[second]) * distance
        shares = np.array([ndtr(margin * np.exp(side * MODEL_DOUBT)).mean() for side in (0, -1, 1)])
        value = shares[:1]
        found = Mean(value, shares.min(keepdims=True), shares.max(keepdims=True))
        return found.widened(np.sqrt(value * (1 - value) / len(score))).figure(_NAME, MODEL, 1)

    model_quality = None
    if (predicted := result.extras.get("held_out")) is not None:
        gold = Gold.of(result.annotations)
        drawn = np.flatnonzero(gold.random)[:_MOST_GOLD]
        can_check = gold.is_sample and np.ptp(gold.value[drawn]) > 0
        model_quality = _by_gold(predicted[drawn], gold.value[drawn]) if can_check else by_model(predicted)
    return Figures(label_quality=by_model(score), model_quality=model_quality)


def _pairs_within(group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Random pairs of two items of one group, as only those have scores on one scale."""
    rng, order, sizes = np.random.default_rng(0), np.argsort(group, kind="stable"), np.bincount(group)
    place = rng.integers(len(group), size=_N_PAIRS)
    own = group[order[place]]
    start, size = (np.cumsum(sizes) - sizes)[own], sizes[own]
    return order[place], order[start + (place - start + rng.integers(1, size)) % size]


def _by_gold(predicted: np.ndarray, true: np.ndarray) -> Figure:
    """Over all the pairs whose gold differs. It is a U-statistic, whose variance comes from each item's pairs."""
    order = np.sign(true[:, None] - true)
    counted = np.abs(order).sum(1)
    right = (counted + (order * np.sign(predicted[:, None] - predicted)).sum(1)) / 2
    value = np.array([right.sum() / counted.sum()])
    error = 2 * np.sqrt(((right - value * counted) ** 2).sum()) / counted.sum()
    # A few gold items may all be in order by luck, which must not make the interval a point.
    return Mean(value, value, value).widened(np.hypot(error, 1 / len(true))).figure(_NAME, GOLD, 1)
