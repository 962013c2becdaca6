"""Means over groups of items, from a model's predictions and the true values of a few items.

With random gold this is stratified prediction-powered inference (Angelopoulos et al. 2023) with the tuned weight of
PPI++, for a finite set of items. A cell, which is a group's part of a stratum, is corrected by its own gold alone. Only
the weight and, in part, the variance are shared between cells.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri, stdtrit

from pplcrowd.data.gold_marks import FEWEST_RANDOM
from pplcrowd.results.gold import Gold
from pplcrowd.results.tables import INTERVAL

MODEL_DOUBT = 0.4
"""Where a method gives no draws of its own error, the sd of an error in the log odds that all the items share."""
Z = float(ndtri(INTERVAL[1]))
_POOLED_ITEMS = 10  # what the variance of all the cells counts for in that of each one
_LEAST_SLOPE = 0.2  # predictions that follow the truth less than this are not stretched further
_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 4000, 200, 10_000_000
_STEPS = np.linspace(-3, 3, 301)[:, None, None]  # true values to try, in standard errors from the estimate
_TINY = 1e-300


@dataclass(frozen=True)
class Numbers:
    """K numbers for each of N items."""

    predicted: np.ndarray
    """(N, K) their expected values. A gold item's must not depend on its own gold."""
    variance: np.ndarray
    """(N, K) the model's doubt about each."""
    truth: np.ndarray
    """(G, K) the true values of the gold items, in order."""
    bounds: tuple[float, float] = (0, 1)
    step: float = 1.0
    """The size of one error, which is added to those seen in case the gold missed a rare kind. 0 if continuous."""
    sum_to_one: bool = False
    shrunk: bool = False
    """Whether the predictions are drawn towards the mean of all the items, as posterior means of true values are."""
    shared_sd: np.ndarray | float | None = None
    """Each item's part in an error that all share. None stands for `MODEL_DOUBT` in the log odds."""
    errors: Callable[[], tuple[np.ndarray, np.ndarray] | None] = lambda: None
    """The method's own account of that error, if it has one: some rows (n,), and draws (S, n, K) of theirs."""
    unit: np.ndarray | None = None
    """(N,) a number that items share if they are drawn together, as the tokens of a sentence are."""


@dataclass(frozen=True)
class Means:
    """The means of K numbers in each of G groups."""

    value: np.ndarray
    """(G, K)"""
    draws: np.ndarray
    """(S, G, K) what the true means may be."""
    n_items: np.ndarray
    n_gold: np.ndarray
    """(G,) the gold items that stand for others."""
    n_on_model: np.ndarray
    """(G,) the items that have no gold, and for which no gold stands."""
    spread: np.ndarray
    """(G, K) the variance of the errors that the gold found."""
    correction: np.ndarray
    sd: np.ndarray
    """(G, K) how far the gold moved the mean from the weighted predictions', and the standard error of that."""

    @property
    def interval(self) -> np.ndarray:
        """(2, G, K) the ends of the 90% intervals."""
        return interval_of(self.value, self.draws)

    def borrowing(self) -> np.ndarray:
        """The same intervals, but shorter where a group's correction is like those of the others.

        These are FAB intervals (Yu and Hoff 2018). The other groups give a Cauchy prior for a group's correction, which
        only decides how the 10% is split between the two tails. So the coverage stays 90% however unlike them it is.
        """
        ends, usable = self.interval, (self.n_on_model == 0) & (self.sd > 0).all(1)
        if (n_others := usable.sum() - 1) < 2:
            return ends
        correction, variance = self.correction[usable], self.sd[usable] ** 2
        moments = np.stack([correction, correction**2, variance])
        centre, square, noise = (moments.sum(1, keepdims=True) - moments) / n_others
        scatter = (square - centre**2) * n_others / (n_others - 1)
        prior = (scatter - noise).clip(min=0) + np.maximum(scatter, noise) / n_others
        away = correction - centre + _STEPS * np.sqrt(variance)
        tilt = 2 * np.sqrt(variance) * away / (prior + away**2)
        accepted = np.abs(ndtr(-_STEPS) - ndtr(2 * tilt + _STEPS)) <= INTERVAL[1] - INTERVAL[0]
        steps = np.stack([np.where(accepted, _STEPS, 0).min(0), np.where(accepted, _STEPS, 0).max(0)])
        draws = self.draws[:, usable]
        ends[:, usable] = (self.value[usable] + steps * self.sd[usable]).clip(draws.min(0), draws.max(0))
        return ends


def interval_of(value: np.ndarray, draws: np.ndarray) -> np.ndarray:
    low, high = np.quantile(draws, INTERVAL, axis=0)
    return np.stack([np.minimum(low, value), np.maximum(high, value)])


def sums(values: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """(n_groups, K) the rows of `values` added up by group. Rows of the group -1 are left out."""
    rows = np.flatnonzero(group >= 0)
    return sparse.csr_array((np.ones(len(rows)), (group[rows], rows)), (n_groups, len(group))) @ values


def group_means(
    numbers: Numbers, gold: Gold, group: np.ndarray | None = None, pair: np.ndarray | None = None
) -> Means:
    """The mean over each group's items, with the gold items at their true values.

    Args:
        numbers: what is averaged.
        gold: of the same items.
        group: (N,) from 0, and -1 for an item in no group. None is one group of all the items.
        pair: (N,) a number that items of different groups share if their errors may go together.
    """
    group = np.zeros(len(gold.known), dtype=np.int64) if group is None else group
    cells = _Cells(numbers, gold, group)
    n_groups, rng = cells.n_groups, np.random.default_rng(0)
    shape = (n_groups, numbers.predicted.shape[1])
    n_draws = int(np.clip(_MOST_NUMBERS // np.prod(shape), _FEWEST_DRAWS, _DRAWS))

    def normal() -> np.ndarray:
        """Evenly spaced quantiles in random order, so that an interval does not depend on the luck of the draws."""
        scores = ndtri((np.arange(n_draws) + 0.5) / n_draws)[:, None, None]
        return rng.permuted(np.broadcast_to(scores, (n_draws, *shape)), axis=0)

    total, variance, freedom = cells.by_gold()
    on_model = np.where(cells.n_drawn > 0, 0, cells.n_unknown)
    noise = normal() if pair is None else cells.correlated(normal(), pair)
    gold_sd = np.sqrt(cells.by_group(variance)) * stdtrit(freedom, INTERVAL[1])[:, None] / Z
    noise *= gold_sd
    if on_model.any():
        guess, sd, shared = cells.by_model(total, on_model)
        total, error = total + guess, None if cells.n_drawn.any() else cells.own_errors(n_draws, rng)
        noise += normal() * (np.hypot(sd, shared) if error is None else sd)
        noise += 0 if error is None else error * cells.by_group(on_model[:, None])

    total, n_unknown = cells.by_group(total), cells.by_group(cells.n_unknown[:, None])
    least, most = (np.where(n_unknown > 0, end, 0) * n_unknown for end in numbers.bounds)
    total = total.clip(least, most)
    if numbers.sum_to_one:
        total *= n_unknown / total.sum(1, keepdims=True).clip(min=_TINY)
    known = sums(numbers.truth, group[gold.known], n_groups)
    n_items = np.bincount(group[group >= 0], minlength=n_groups)
    size, n_drawn = n_items.clip(min=1)[:, None], cells.n_drawn[:, None]
    return Means(
        (known + total) / size,
        (known + (total + noise).clip(least, most)) / size,
        n_items,
        np.bincount(group[(gold.weight > 0) & (group >= 0)], minlength=n_groups),
        cells.by_group(on_model).astype(int),
        cells.by_group(cells.spread * n_drawn) / cells.by_group(n_drawn).clip(min=1),
        (total - cells.trust * cells.by_group(cells.predicted)) / size,
        gold_sd / size,
    )


class _Cells:
    """Sums by cell. What is estimated is each cell's total over its items that have no gold."""

    def __init__(self, numbers: Numbers, gold: Gold, group: np.ndarray) -> None:
        self.numbers, self.gold, self.n_groups = numbers, gold, int(group.max()) + 1
        width = int(gold.stratum.max()) + 2
        keys, cell = np.unique(group[group >= 0] * width + gold.stratum[group >= 0] + 1, return_inverse=True)
        self.cell, self.owner = np.full(len(group), -1), keys // width
        self.cell[group >= 0] = cell
        self.unknown = np.where(gold.known, -1, self.cell)
        self.n_unknown = np.bincount(self.unknown[self.unknown >= 0], minlength=len(keys))
        self.predicted = self.by_cell(numbers.predicted, self.unknown)

        rows = np.flatnonzero((gold.weight > 0) & (group >= 0))
        unit = rows if numbers.unit is None else numbers.unit[rows]
        enough = len(np.unique(unit[gold.random[rows]])) >= FEWEST_RANDOM
        self.rows, self.unit = (rows, unit) if enough else (rows[:0], unit[:0])
        self.drawn = self.cell[self.rows]
        self.n_drawn = np.bincount(self.drawn, minlength=len(keys))
        weight = gold.weight[self.rows, None]
        self.share = weight / self.by_cell(weight, self.drawn)[self.drawn]
        self.guess = self._centred(numbers.predicted[self.rows])
        self.true = self._centred(numbers.truth[(np.cumsum(gold.known) - 1)[self.rows]])
        # One weight for all the columns keeps class shares summing to 1. At 0 the estimate is the gold's own mean.
        self.trust = np.clip((self.guess * self.true).sum() / max((self.guess**2).sum(), _TINY), 0, 1)
        self.influence = self.share * (self.true - self.trust * self.guess)
        self.spread = np.zeros_like(self.predicted)

    def by_cell(self, values: np.ndarray, cell: np.ndarray) -> np.ndarray:
        return sums(values, cell, len(self.owner))

    def by_group(self, values: np.ndarray) -> np.ndarray:
        return sums(values, self.owner, self.n_groups)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - self.by_cell(self.share * values, self.drawn)[self.drawn]

    def by_gold(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The totals (C, K) of the cells with random gold, their variances, and each group's degrees of freedom."""
        numbers, gold = self.numbers, self.gold
        cell, errors = self.cell[gold.known], numbers.truth - self.trust * numbers.predicted[gold.known]
        mean_error = self.by_cell(self.share * errors[(np.cumsum(gold.known) - 1)[self.rows]], self.drawn)
        # Gold that was chosen after the draw was among the items that it stands for, and its errors are known.
        eligible = gold.eligible[gold.known, None]
        n_others = self.n_unknown[:, None] + self.by_cell(eligible, cell)
        total = self.trust * self.predicted + n_others * mean_error - self.by_cell(eligible * errors, cell)

        (of_unit, _), unit = np.unique([self.drawn, self.unit], axis=1, return_inverse=True)
        n_units = np.bincount(of_unit, minlength=len(self.owner))[:, None]
        n_effective = 1 / self.by_cell(self.share**2, self.drawn).clip(min=_TINY)
        by_unit = sums(self.influence, unit.ravel(), len(of_unit))
        squares = self.by_cell(by_unit**2, of_unit) * n_effective * n_units
        freedom = (n_units - 1).clip(min=0)
        in_all = max(freedom.sum(), 1)
        self.pooled = (squares.sum(0) + numbers.step**2) / in_all
        self.spread = (squares + _POOLED_ITEMS * squares.sum(0) / in_all) / (freedom + _POOLED_ITEMS)
        self.spread += numbers.step**2 / in_all
        used = ((self.n_drawn > 0) & (self.n_unknown > 0))[:, None]
        variance = used * self.spread * (n_others**2 / n_effective + n_others)
        return used * total, variance, np.minimum(self.by_group(freedom)[:, 0] + _POOLED_ITEMS, in_all)

    def correlated(self, noise: np.ndarray, pair: np.ndarray) -> np.ndarray:
        """Standard normal `noise` (S, G, K), correlated between groups as the errors of their paired gold are."""
        paired = np.where(pair[self.rows] < 0, -1 - self.rows, pair[self.rows])
        place = (np.unique(paired, return_inverse=True)[1], self.owner[self.drawn])
        for column, influence in enumerate((self.influence * self.n_unknown[self.drawn, None]).T):
            by_pair = sparse.csr_array((influence, place), (len(self.rows), self.n_groups))
            covariance = (by_pair.T @ by_pair).toarray()
            sd = np.sqrt(covariance.diagonal().clip(min=_TINY))
            correlation = covariance / sd / sd[:, None]
            np.fill_diagonal(correlation, 1)
            values, vectors = np.linalg.eigh(correlation)
            noise[:, :, column] = noise[:, :, column] @ (vectors * np.sqrt(values.clip(min=0))) @ vectors.T
        return noise

    def by_model(self, total: np.ndarray, on_model: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The other cells' totals (C, K), and by group (G, K) the sds of their own error and of the shared one.

        Predictions that are drawn towards the common mean follow a cell's true mean with a slope below 1, which is
        undone as in adjusted classify-and-count. The interval reaches back to the predictions' own mean.
        """
        numbers, size = self.numbers, on_model[:, None]
        own, doubt = self.predicted * (size > 0), self.by_cell(numbers.variance, self.unknown) * (size > 0)
        checked = (self.n_drawn > 0) & (self.n_unknown > 0)
        reference = checked if checked.any() else on_model > 0
        usual = self.predicted[reference].sum(0) / self.n_unknown[reference].sum()
        level = total[checked].sum(0) / self.n_unknown[checked].sum() if checked.any() else usual
        slope = np.ones_like(usual)
        if numbers.shrunk and self.n_drawn.any():
            slope = ((self.guess * self.true).sum(0) + _TINY) / ((self.true**2).sum(0) + _TINY)
        elif numbers.shrunk and len(self.owner) > 1:
            explained = numbers.predicted.var(0, dtype=float) + _TINY
            slope = explained / (explained + numbers.variance.mean(0, dtype=float))
        guess = size * level + (own - size * usual) / slope.clip(_LEAST_SLOPE, 1)
        guess = guess.clip(*(np.where(size > 0, end, 0) * size for end in numbers.bounds))
        sd = np.sqrt(self.by_group(doubt) + (self.by_group(np.abs(guess - own)) / Z) ** 2)
        if self.n_drawn.any():  # as wide as the least gold that counts would leave it
            shared = size * np.sqrt(self.pooled / FEWEST_RANDOM)
        elif numbers.shared_sd is None:
            shared = MODEL_DOUBT * doubt
        else:
            shared = self.by_cell(np.broadcast_to(numbers.shared_sd, numbers.predicted.shape), self.unknown)
        return guess, sd, self.by_group(shared)

    def own_errors(self, n_draws: int, rng: np.random.Generator) -> np.ndarray | None:
        """(S, G, K) the method's draws of the error in each group's mean. Judges may err differently in each."""
        if (found := self.numbers.errors()) is None:
            return None
        rows, draws = found
        group = np.where(self.cell[rows] < 0, -1, self.owner[self.cell[rows]])
        flat = draws.transpose(1, 0, 2).reshape(len(rows), -1)
        # The mean of all the rows counts as one more row of each group, which may have none.
        n_rows = np.bincount(group[group >= 0], minlength=self.n_groups)[:, None]
        means = (sums(flat, group, self.n_groups) + flat.mean(0)) / (n_rows + 1)
        means = means.reshape(self.n_groups, len(draws), -1)
        return np.stack([each[rng.permutation(n_draws) % len(each)] for each in means], 1)
