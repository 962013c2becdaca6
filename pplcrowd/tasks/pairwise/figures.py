"""Comparisons, as estimates see them: an item's one number is its score, and what can be right is an order."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pplcrowd.results.facts import MEAN, Facts
from pplcrowd.results.figures import GOLD, MODEL, Figure, Qualities
from pplcrowd.results.means import MODEL_DOUBT, Means, Numbers, sums
from pplcrowd.tasks.pairwise.pairs import Pairs, score_draws

_NAME = "share of pairs in the right order"
_N_PAIRS, _MOST_GOLD = 50_000, 1000


class ScoreFacts(Facts):
    names, has_shares, fits_all_gold, has_label_losses = MEAN, False, True, False

    @cached_property
    def expected(self) -> np.ndarray:
        return self.result.items[["score"]].to_numpy(float)

    @cached_property
    def by_group(self) -> tuple[pd.Index, Numbers]:
        return MEAN, Numbers(self.expected, np.zeros_like(self.expected), self.expected[self.gold.known])

    def group_means(self, group: np.ndarray, pair: np.ndarray | None) -> Means:
        """From the fit's joint draws, which already hold what the gold, the experts and the prompts say."""
        size = np.bincount(group[group >= 0])
        value, draws = (
            sums(each, group, len(size)) / size[:, None]
            for each in (self.expected, score_draws(self.result).T)
        )
        none = np.zeros_like(value)
        return Means(value, draws.T[..., None], size, np.zeros_like(size), size, none, none, none)

    def qualities(self) -> Qualities:
        """Gold fixes its own items' scores, so it can check only the model for new items, which never saw them."""
        score, sd = (self.result.items[name].to_numpy(float) for name in ("score", "sd"))
        first, second = _pairs_within(Pairs.of(self.labels).group)
        distance = (score[first] - score[second]) / np.maximum(np.hypot(sd[first], sd[second]), 1e-12)

        def by_model(ranked_by: np.ndarray) -> Figure:
            """The interval allows for sds that are all too large or too small, and for the items being a sample."""
            margin = np.sign(ranked_by[first] - ranked_by[second]) * distance
            shares = [float(ndtr(margin * np.exp(side * MODEL_DOUBT)).mean()) for side in (0, -1, 1)]
            found = Figure(_NAME, shares[0], min(shares), max(shares), MODEL)
            return found.widened(np.sqrt(shares[0] * (1 - shares[0]) / len(score)))

        if (predicted := self.held_out()) is None:
            return by_model(score), None, None
        gold = self.gold
        drawn = np.flatnonzero(gold.random)[:_MOST_GOLD]
        can_check = gold.is_sample and gold.covered.all() and np.ptp(gold.value[drawn]) > 0
        new = _by_gold(predicted[drawn], gold.value[drawn]) if can_check else by_model(predicted)
        return by_model(score), new, None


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
    value = float(right.sum() / counted.sum())
    error = 2 * np.sqrt(((right - value * counted) ** 2).sum()) / counted.sum()
    # A few gold items may all be in order by luck, which must not make the interval a point.
    return Figure(_NAME, value, value, value, GOLD).widened(np.hypot(error, 1 / len(true)))


FACTS = ScoreFacts
