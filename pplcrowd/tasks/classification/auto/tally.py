"""Sums over the labels, each one sparse product. Nothing here makes annotators × classes² numbers unasked."""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pplcrowd.data.batch import CrowdData, to_device


class Tally:
    """The labels, each with a `weight` (L,), summed by item."""

    def __init__(self, data: CrowdData, weight: Tensor) -> None:
        labels = data.labels
        assert labels.label is not None
        self.sizes, self.weight = data.sizes, weight
        self.annotator, self.answer = labels.annotator.int(), labels.label.int()
        self.vote = labels.item * self.sizes.n_classes + labels.label
        self.starts = to_device(data.starts, data.device).int()

    def of_annotators(self, table: Tensor) -> Tensor:
        """(N, K) the sum of each label's annotator's row of `table` (R, K)."""
        return self._sum(self.annotator, table)

    def of_cells(self, matrices: Tensor) -> Tensor:
        """(N, C) the sum of `matrices[annotator, :, answer]`."""
        cell = self.annotator * self.sizes.n_classes + self.answer
        return self._sum(cell, matrices.transpose(1, 2).flatten(0, 1))

    def add_votes(self, totals: Tensor, values: Tensor) -> Tensor:
        """Add each label's value, (L,), to the cell of `totals` (N, C) that it votes for."""
        totals.view(-1).scatter_add_(0, self.vote, values * self.weight)
        return totals

    def _sum(self, picks: Tensor, table: Tensor) -> Tensor:
        return embedding_bag(
            picks, table.contiguous(), self.starts, mode="sum", per_sample_weights=self.weight
        )


class Lookups:
    """Several sums by item in one pass, as writing items × classes numbers takes longer than adding to them.

    Each term is the number of rows of a table, the row (L,) that each label picks, and that row's weight (L,).
    """

    def __init__(self, tally: Tally, *terms: tuple[int, Tensor, Tensor]) -> None:
        n_rows, picks, weights = zip(*terms, strict=True)
        offsets = accumulate(n_rows[:-1], initial=0)
        self.picks = torch.stack(
            [each + offset for each, offset in zip(picks, offsets, strict=True)], 1
        ).flatten()
        self.weights, self.starts = torch.stack(weights, 1).flatten(), tally.starts * len(terms)

    def __call__(self, *tables: Tensor) -> Tensor:
        """(N, K) from a table with K columns for each term."""
        return embedding_bag(
            self.picks, torch.cat(tables), self.starts, mode="sum", per_sample_weights=self.weights
        )


class Grouping:
    """The labels, each with a `weight` (L,), summed by a `key` (L,) below `size`, such as the annotator."""

    def __init__(self, data: CrowdData, key: np.ndarray, size: int, weight: Tensor) -> None:
        order = np.argsort(key.astype(np.min_scalar_type(size)), kind="stable")
        counts, labels = np.bincount(key, minlength=size), data.annotations
        self.starts = to_device(np.cumsum(counts) - counts, data.device)
        self.item = to_device(labels.item[order].astype(np.int64), data.device)
        self.vote = self.item * labels.n_classes + to_device(labels.label[order], data.device)
        self.weight = weight.index_select(0, to_device(order, data.device))

    def beliefs(self, beliefs: Tensor) -> Tensor:
        """(size, C) how many labels were given to items of each class, under `beliefs` (N, C)."""
        return self._sum(self.item, beliefs)

    def right(self, values: Tensor) -> Tensor:
        """(size,) the sum of the cells of `values` (N, C) that the labels vote for."""
        return self._sum(self.vote, values.reshape(-1, 1)).squeeze(1)

    def _sum(self, picks: Tensor, table: Tensor) -> Tensor:
        return embedding_bag(
            picks, table.contiguous(), self.starts, mode="sum", per_sample_weights=self.weight
        )


def normalise(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The softmax of `logits` (N, C), which it overwrites, and their (N, 1) log-sum-exp."""
    top = logits.amax(1, keepdim=True)
    probabilities = logits.sub_(top).clamp_(min=-60).exp_()  # subnormal numbers are slow
    total = probabilities @ torch.ones_like(probabilities[:1].T)
    return probabilities.div_(total), top + total.log()
