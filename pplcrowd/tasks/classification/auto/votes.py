"""The weighed labels, and what can be counted from them before any model is fitted."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import item_batches
from pplcrowd.inference.weights import FEW_ITEMS, UNCHECKED, Weighing, team_means
from pplcrowd.results.tables import winners


class Votes:
    """The labels of a fit, or later ones, given the fit's `extras`.

    A rule's agreement with others says only that they fire together, so its labels are not among those `judged`.
    """

    def __init__(self, labels: Annotations, extras: Mapping[str, np.ndarray]) -> None:
        self.labels, self.scales, weighing = labels, extras.get("score_scales"), Weighing.from_arrays(extras)
        self.order, self.weight = extras["order"], weighing.weights(labels)
        self.answer = np.argsort(self.order)[labels.label]
        """(L,) the classes that the labels stand for, which are others where gold shows that the crowd swaps them."""
        self.judged = self.weight * (1 - self.of_annotators(weighing.one_answer)[labels.annotator])
        self.of_people, self.of_rules = self.by_class(self.judged), self.by_class(self.weight - self.judged)
        self.n = np.bincount(labels.item, self.weight).astype(np.float32)[:, None]

    def of_annotators(self, fitted: np.ndarray) -> np.ndarray:
        """`fitted`, with a row of zeros for each newcomer."""
        return np.pad(fitted, [(0, self.labels.n_annotators - len(fitted))] + [(0, 0)] * (fitted.ndim - 1))

    def by_class(self, weight: np.ndarray) -> np.ndarray:
        """(N, C) the sum of `weight` (L,) over each item's labels of each class."""
        shape = self.labels.n_items, self.labels.n_classes
        cell = self.labels.item.astype(np.int64) * shape[1] + self.answer
        return np.bincount(cell, weight, np.prod(shape)).astype(np.float32).reshape(shape)

    @cached_property
    def shares(self) -> np.ndarray:
        """(N, C) of the votes. A judge who gave scores splits their vote."""
        if (scores := scores_of(self.labels)) is None or self.scales is None:
            return (self.of_people + self.of_rules) / self.n
        low, span = self.of_annotators(self.scales)[self.labels.annotator, :2].transpose(1, 0, 2)
        split = ((scores - low) / span.clip(min=1e-12)).clip(0, 1) * (span > 0)
        named = self.labels.label[:, None] == np.arange(self.labels.n_classes)
        split = np.where(split.sum(1, keepdims=True) > 0.5, split, named)[:, self.order]
        return np.add.reduceat(split * self.weight[:, None], self.starts).astype(np.float32) / self.n

    @property
    def starts(self) -> np.ndarray:
        return np.searchsorted(self.labels.item, np.arange(self.labels.n_items))

    def standardised(self) -> np.ndarray | None:
        """(L, C) each score in units of its judge's sd from their mean, and 0 for a label that is a class."""
        if (scores := scores_of(self.labels)) is None or self.scales is None:
            return None
        mean, sd = self.of_annotators(self.scales)[self.labels.annotator, 2:].transpose(1, 0, 2)
        return np.nan_to_num((scores - mean) / np.where(sd > 0, sd, np.nan))[:, self.order]

    @cached_property
    def accuracy(self) -> float:
        """That of equally good annotators who agree as often as these do."""
        n, own = (np.bincount(self.labels.item, self.judged**power) for power in (1, 2))
        pairs, chance = n**2 - own, 1 / self.labels.n_classes
        kappas = ((np.square(self.of_people).sum(1) - own) / pairs.clip(min=1e-3) - chance) / (1 - chance)
        usual, counted = ((UNCHECKED - chance) / (1 - chance)) ** 2, pairs.clip(max=1)
        kappa = (counted @ kappas + FEW_ITEMS * usual) / (counted.sum() + FEW_ITEMS)
        return float(chance + (1 - chance) * np.sqrt(kappa.clip(0.04, 0.998)))

    @cached_property
    def parts(self) -> sparse.csr_array:
        """(N, R) each annotator's part in each item."""
        labels = self.labels
        part = (self.judged / self.n[labels.item, 0].clip(min=1)).astype(np.float32)
        starts = np.append(self.starts, labels.n_labels)
        return sparse.csr_array((part, labels.annotator, starts), (labels.n_items, labels.n_annotators))

    @cached_property
    def leaders(self) -> np.ndarray:
        """(N, C) the majority vote, with ties split."""
        best = winners(self.shares).astype(np.float32)
        return best / best.sum(1, keepdims=True)

    def routing(self) -> tuple[np.ndarray, np.ndarray]:
        """How much commoner each class is in each item's batch (N, C), and in the work of each one's team (R, C)."""
        overall = (self.leaders.sum(0) + 1) / (len(self.leaders) + self.labels.n_classes)
        surplus = (self.leaders - self.leaders.mean(0)) / overall
        of_batch = batch_means(surplus, item_batches(self.labels))
        return of_batch, team_means(self.parts, self.n, surplus - of_batch)


def batch_means(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """(N, C) the mean of `values` over each item's batch, drawn a little towards that of all the items."""
    inside = sparse.csr_array((np.ones(len(batch), np.float32), batch, np.arange(len(batch) + 1)))
    return ((inside.T @ values + FEW_ITEMS * values.mean(0)) / (inside.sum(0)[:, None] + FEW_ITEMS))[batch]


def scores_of(labels: Annotations) -> np.ndarray | None:
    """(L, C) where judges gave scores, higher for a likelier class, and NaN for a label that is a class."""
    table, names = labels.label_table, [f"p_{name}" for name in np.asarray(labels.classes)]
    if table is None or not table.columns.isin(["score", *names]).any():
        return None
    if "score" not in table:
        return table.reindex(columns=names, fill_value=0).to_numpy(float)
    score = table["score"].to_numpy(float)
    given = np.unique(labels.label) if labels.n_classes > 2 else np.arange(2)  # gold may have added a class
    scores = np.zeros((labels.n_labels, labels.n_classes))
    scores[:, given[0]], scores[:, given[-1]] = -score, score
    return scores


def score_scales(labels: Annotations) -> dict[str, np.ndarray]:
    """For `extras`, where there are scores: (R, 4, C) each judge's lowest, their range, their mean and their sd."""
    if (scores := scores_of(labels)) is None:
        return {}
    by_judge = pd.DataFrame(scores).groupby(labels.annotator)
    low, span = by_judge.min().to_numpy(), (by_judge.max() - by_judge.min()).to_numpy()
    if labels.label_table is not None and "score" not in labels.label_table:  # probabilities need no scaling
        low, span = 0 * low, 0 * span + 1
    return {"score_scales": np.nan_to_num(np.stack([low, span, by_judge.mean(), by_judge.std(ddof=0)], 1))}
