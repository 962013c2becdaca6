"""Comparisons as a graph: the items are its nodes, and the pairs that were compared are its edges."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pplcrowd.data.annotations import Annotations

OUTCOMES = ("left", "tie", "right")
LEFT, TIE, RIGHT = range(3)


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
        by_pair = replace(labels, item=is_new.cumsum() - 1, item_ids=ids, further={}, gold=None, content=None)
        return cls(labels.item[is_new], labels.further["right"][is_new], by_pair, labels.n_items)

    def __len__(self) -> int:
        return len(self.left)

    @cached_property
    def difference(self) -> sparse.csr_array:
        """(P, N) the matrix that takes the items' scores to left − right."""
        columns, starts = np.c_[self.left, self.right].ravel(), np.arange(0, 2 * len(self) + 1, 2)
        return sparse.csr_array((np.tile([1.0, -1.0], len(self)), columns, starts), (len(self), self.n_items))

    def laplacian(self, weight: np.ndarray) -> sparse.csr_array:
        """(N, N) the precision of the scores when each pair's difference is measured with the precision `weight`."""
        return sparse.csr_array(self.difference.T @ (self.difference * weight[:, None]))

    def per_item(self, values: np.ndarray) -> np.ndarray:
        """Sums over each item's pairs: (P,) -> (N,)."""
        return np.bincount(self.left, values, self.n_items) + np.bincount(self.right, values, self.n_items)

    @cached_property
    def n_labels(self) -> np.ndarray:
        """(N,) how many comparisons each item took part in."""
        return self.per_item(np.bincount(self.labels.item)).astype(np.int64)

    @cached_property
    def record(self) -> np.ndarray:
        """(N, 3) each item's wins, ties and losses."""
        counts = np.bincount(3 * self.labels.item + self.labels.label, minlength=3 * len(self)).reshape(-1, 3)
        record = np.zeros((self.n_items, 3), dtype=np.int64)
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


def gold_scores(labels: Annotations) -> np.ndarray | None:
    """(N,) the true scores that were given, NaN where unknown."""
    return None if labels.gold is None else labels.gold.reindex(labels.item_ids).to_numpy(float)


def runs_against(score: np.ndarray, gold: np.ndarray | None) -> bool:
    """Whether the higher gold scores go to the items that the crowd puts lower, beyond luck."""
    # Imported here because it takes a second, and reading labels has no use for it.
    from scipy.stats import pearsonr

    if gold is None or (known := ~np.isnan(gold)).sum() < 4 or not np.ptp(gold[known]) * np.ptp(score[known]):
        return False
    return bool(pearsonr(score[known], gold[known], alternative="less").pvalue < 0.01)
