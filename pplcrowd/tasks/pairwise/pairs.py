"""Comparisons as a graph: the items are its nodes, and the pairs that were compared are its edges."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pplcrowd.data.annotations import Annotations

if TYPE_CHECKING:
    from pplcrowd.results.result import Result

OUTCOMES = ("left", "tie", "right")
LEFT, TIE, RIGHT = range(3)
SPREAD = 1.5
"""A guess at the sd of the scores, in log odds, before any comparison is seen."""


@dataclass(frozen=True)
class Pairs:
    """The P distinct (left, right) pairs among the comparisons of N items."""

    left: np.ndarray
    right: np.ndarray
    """(P,) each, positions in the items."""
    labels: Annotations
    """The same labels in the same order, with the pairs for their items."""
    n_items: int

    @classmethod
    def of(cls, labels: Annotations) -> "Pairs":
        is_new = np.diff(labels.subject, prepend=-1) > 0
        ids = pd.RangeIndex(is_new.sum(), name="pair")
        by_pair = replace(labels, item=is_new.cumsum() - 1, item_ids=ids, further={})
        by_pair = replace(by_pair, gold=None, content=None, item_table=None)
        return cls(labels.item[is_new], labels.further["right"][is_new], by_pair, labels.n_items)

    def __len__(self) -> int:
        return len(self.left)

    @cached_property
    def difference(self) -> sparse.csr_array:
        """(P, N) the matrix that takes the items' scores to left − right."""
        columns, starts = np.c_[self.left, self.right].ravel(), np.arange(0, 2 * len(self) + 1, 2)
        return sparse.csr_array((np.tile([1.0, -1.0], len(self)), columns, starts), (len(self), self.n_items))

    def laplacian(self, weight: np.ndarray, prior: np.ndarray | float = 0.0) -> sparse.csr_array:
        """(N, N) the precision of the scores when each pair's difference is measured with the precision `weight`."""
        own = sparse.diags_array(np.broadcast_to(prior, self.n_items))
        return sparse.csr_array(self.difference.T @ (self.difference * weight[:, None]) + own)

    def per_item(self, values: np.ndarray) -> np.ndarray:
        """Sums over each item's pairs: (P,) -> (N,)."""
        return np.bincount(self.left, values, self.n_items) + np.bincount(self.right, values, self.n_items)

    def counts(self, weight: np.ndarray | None = None) -> np.ndarray:
        """(P, 3) how often each pair had each outcome."""
        return np.bincount(3 * self.labels.item + self.labels.label, weight, 3 * len(self)).reshape(-1, 3)

    @cached_property
    def n_labels(self) -> np.ndarray:
        """(N,) how many comparisons each item took part in."""
        return self.per_item(np.bincount(self.labels.item)).astype(np.int64)

    @cached_property
    def record(self) -> np.ndarray:
        """(N, 3) each item's wins, ties and losses."""
        counts, record = self.counts(), np.zeros((self.n_items, 3), dtype=np.int64)
        np.add.at(record, self.left, counts)
        np.add.at(record, self.right, counts[:, ::-1])
        return record

    @property
    def win_rate(self) -> np.ndarray:
        """(N,) each item's share of wins, with a tie as half a win."""
        return self.record @ [1, 0.5, 0] / self.n_labels

    @cached_property
    def group(self) -> np.ndarray:
        """(N,) a number that items share when a chain of comparisons links them. The largest group is 0."""
        edges = sparse.coo_array((np.ones(len(self)), (self.left, self.right)), (self.n_items,) * 2)
        found = connected_components(edges, directed=False)[1]
        return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]

    @property
    def n_groups(self) -> int:
        return int(self.group.max()) + 1

    def deal(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """(N,) a fold for each item. Small groups stay whole, so that no comparison lies across two folds."""
        are_small = np.bincount(self.group).max() * 2 * n_folds <= self.n_items
        unit = self.group if are_small else np.arange(self.n_items)
        return (rng.permutation(unit.max() + 1) % n_folds)[unit]


def centred(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """`values`, (N, ...), less the mean of each one's group."""
    size = np.bincount(group)
    averaging = sparse.csr_array((1 / size[group], (group, np.arange(len(group)))))
    return values - (averaging @ values)[group]


def codes_of(labels: Annotations, column: str) -> np.ndarray | None:
    """(L,) a number from 0 for each value in this column of the labels, if they have it. Each blank has its own."""
    if labels.label_table is None or column not in labels.label_table:
        return None
    codes, values = pd.factorize(labels.label_table[column].replace("", None))
    return np.where(codes < 0, len(values) + np.cumsum(codes < 0) - 1, codes)


def score_draws(result: "Result") -> np.ndarray:
    """(S, N) joint draws of the scores in `result.items`. Without a posterior they are taken to be independent."""
    if result.posterior is None:
        return independent_draws(result.items["score"].to_numpy(), result.items["sd"].to_numpy())
    return result.posterior["posterior"]["score"].to_numpy().reshape(-1, len(result.items))


def independent_draws(score: np.ndarray, sd: np.ndarray) -> np.ndarray:
    n_draws = int(np.clip(4_000_000 // len(score), 20, 400))
    return score + sd * np.random.default_rng(0).standard_normal((n_draws, len(score)))


def rank_interval(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(N,) the best and the worst rank of a 90% interval, from draws of the scores, (S, N).

    It is a mid-p interval: ranks are whole numbers, and plain quantiles would hold far more than 90%.
    """
    ranks = 1 + (-draws).argsort(1).argsort(1) + np.linspace(-0.5, 0.5, len(draws))[:, None]
    low, high = np.quantile(ranks, (0.05, 0.95), axis=0)
    return np.ceil(low).astype(np.int64), np.floor(high).astype(np.int64)


def runs_against(score: np.ndarray, gold: np.ndarray | None) -> bool:
    """Whether the higher gold scores go to the items that the crowd puts lower, beyond luck."""
    # Imported here because it takes a second, and reading labels has no use for it.
    from scipy.stats import pearsonr

    if gold is None or (known := ~np.isnan(gold)).sum() < 4 or not np.ptp(gold[known]) * np.ptp(score[known]):
        return False
    return bool(pearsonr(score[known], gold[known], alternative="less").pvalue < 0.01)
