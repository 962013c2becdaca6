"""The mean of something over all the items, from the model's predictions of it and its true value on gold.

This is prediction-powered inference (Angelopoulos et al. 2023) with the tuned weight of PPI++, for a finite set
of items. docs/gold.md has the formulas.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri, stdtrit

from pplcrowd.results.figures import Figure
from pplcrowd.results.gold import Gold
from pplcrowd.results.tables import INTERVAL

MODEL_DOUBT = 0.4
"""Without random gold, the sd of an error in the log odds that all the items share."""
_UNSEEN_ERRORS = 1.0  # added to those of the gold, which may hold none of a rare kind


@dataclass(frozen=True)
class Mean:
    """The means of K quantities, each (K,), with the ends of their 90% intervals."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def widened(self, sd: np.ndarray) -> "Mean":
        """With a further, independent error."""
        step = ndtri(INTERVAL[1]) * sd
        low = self.value - np.hypot(self.value - self.low, step)
        high = self.value + np.hypot(self.high - self.value, step)
        return Mean(self.value, low, high)

    def figure(self, name: str, basis: str, most: float = np.inf) -> Figure:
        """The first quantity, which lies between 0 and `most`."""
        value, low, high = np.clip([self.value[0], self.low[0], self.high[0]], 0, most).tolist()
        return Figure(name, value, low, high, basis)

    def shares(self, index: pd.Index) -> pd.DataFrame:
        return pd.DataFrame({"share": self.value, "share_low": self.low, "share_high": self.high}, index)


def mean_by_gold(predicted: np.ndarray, true: np.ndarray, gold: Gold, unseen: float = 0.0) -> Mean:
    """The predictions' mean, corrected by their mean error on the random gold.

    Args:
        predicted: (N, K). A gold item's prediction must not depend on its own gold.
        true: (G, K) the true values of the gold items, in order.
        gold: of which at least two items are random.
        unseen: a sum of squared errors to add to that of the gold.
    """
    unknown, sample = ~gold.known, true[gold.random[gold.known]]
    n, n_unknown, guess = len(sample), int(unknown.sum()), predicted[gold.random]
    if not n_unknown:
        return Mean(*[true.mean(0)] * 3)
    spread = guess - guess.mean(0)
    # One weight for all the columns keeps class shares summing to 1. At 0 this is the gold's own mean.
    weight = np.clip((spread * sample).sum() / max((spread**2).sum(), 1e-300), 0, 1)
    errors = sample - weight * guess
    others = weight * predicted[unknown].mean(0, dtype=float) + errors.mean(0)
    variance = (n * errors.var(0) + unseen) / (n - 1) * (1 / n + 1 / n_unknown)
    step = stdtrit(n - 1, INTERVAL[1]) * np.sqrt(variance)
    return Mean(*(_with_known(true, end, n_unknown) for end in (others, others - step, others + step)))


def share_by_gold(predicted: np.ndarray, true: np.ndarray, gold: Gold, exclusive: bool = True) -> Mean:
    """`mean_by_gold` of events, whose true values are 0 or 1.

    Several events are `exclusive` if exactly one holds for each item, as with classes. Their shares then sum to 1.
    """
    mean, n_unknown = mean_by_gold(predicted, true, gold, _UNSEEN_ERRORS), int((~gold.known).sum())
    least, most = _with_known(true, 0, n_unknown), _with_known(true, 1, n_unknown)
    value = mean.value.clip(least, most)
    if exclusive and len(value) > 1:
        value = least + (value - least) * (1 - least.sum()) / max((value - least).sum(), 1e-300)
    moved = value - mean.value
    return Mean(value, (mean.low + moved).clip(least, most), (mean.high + moved).clip(least, most))


def share_by_model(
    predicted: np.ndarray, true: np.ndarray, gold: Gold, shift: np.ndarray | float = 0.0
) -> Mean:
    """The share of the items for which events hold, if the probabilities `predicted` are right up to `MODEL_DOUBT`.

    `shift` (K,) is added to the mean of the probabilities, where the method knows that to be off.
    """
    chance = predicted[~gold.known] if gold.known.any() else predicted
    if not len(chance):
        return Mean(*[true.mean(0)] * 3)
    share = chance.mean(0, dtype=float).clip(1e-9, 1 - 1e-9)
    # The mean of p (1 - p) is both an item's variance and the share's slope in the log odds.
    slope = (share - np.einsum("nk,nk->k", chance, chance, dtype=float) / len(chance)).clip(min=0)
    sd = np.sqrt((MODEL_DOUBT * slope) ** 2 + slope / len(chance))
    share = (share + shift).clip(1e-9, 1 - 1e-9)
    step = ndtri(INTERVAL[1]) * sd / (share * (1 - share) + 1 / len(chance))
    ends = (expit(logit(share) + side * step) for side in (0, -1, 1))
    return Mean(*(_with_known(true, end, len(chance)) for end in ends))


def _with_known(true: np.ndarray, others: np.ndarray | float, n_others: int) -> np.ndarray:
    return (true.sum(0) + n_others * others) / (len(true) + n_others)
