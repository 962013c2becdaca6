"""Majority vote and Dawid-Skene EM."""

import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.data.limits import check_confusions
from pplcrowd.inference.relabel import random_gold, relabel, with_gold
from pplcrowd.models.crowd import clamp
from pplcrowd.models.priors import DEFAULT_ACCURACY, PerAnnotator, stated_prior

_ABILITY_STRENGTH = 5.0  # labels that the crowd's accuracy counts for in an annotator's
_ROW_STRENGTH = 1.0  # labels that the annotator's overall accuracy counts for in each row
_TINY = 1e-30
_LEAST_BITS = math.log2(_TINY)  # Arithmetic on smaller numbers, which are nearly subnormal, is slow.
_MANY_LABELS = 200_000  # With fewer, even a hundred iterations take only a few tenths of a second.
_MOMENTUM = 0.85
_PLAIN_ITERATIONS = 3  # The first steps are long, and go in changing directions.


def vote_shares(data: CrowdData) -> Tensor:
    """Each item's share of the votes for each class.

    Args:
        data: the labels. An item that has gold gets all of its share there.

    Returns:
        (N, C) shares, each row of which sums to 1.
    """
    labels, n_classes = data.labels, data.sizes.n_classes
    weight = torch.ones(len(labels.item), device=data.device) if labels.weight is None else labels.weight
    votes = weight.new_zeros(len(labels) * n_classes).index_add_(
        0, labels.item * n_classes + _answers(data), weight
    )
    votes = votes.view(-1, n_classes)
    return with_gold(votes / votes.sum(1, keepdim=True), labels.gold)


def _answers(data: CrowdData) -> Tensor:
    assert data.labels.label is not None
    return data.labels.label


class Counts:
    """The two steps of EM for confusion matrices, each one sparse product over the labels.

    A row of a matrix is smoothed towards its annotator's overall accuracy, and that towards the crowd's
    or the stated prior. `prior_strength=0` gives Dawid and Skene's unsmoothed estimate.
    """

    def __init__(
        self, data: CrowdData, prior_accuracy: PerAnnotator = None, prior_strength: PerAnnotator = None
    ) -> None:
        labels, self.sizes = data.labels, data.sizes
        check_confusions(self.sizes.n_annotators, self.sizes.n_classes)
        accuracy, strength = stated_prior(prior_accuracy, prior_strength, data.sizes)
        self.smoothed = not (strength == 0).all()
        self.stated = to_device(accuracy, data.device)
        self.strength = to_device(np.nan_to_num(strength, nan=_ABILITY_STRENGTH), data.device)
        self.row_strength = to_device(
            np.nan_to_num(strength / self.sizes.n_classes, nan=_ROW_STRENGTH), data.device
        ).view(-1, 1, 1)
        self.cell = (labels.annotator * self.sizes.n_classes + _answers(data)).int()
        self.item_starts = to_device(data.starts, data.device).int()
        self.item, self.weight, self.most_labels = labels.item, labels.weight, int(data.counts.max())
        self.equal_shares = self.smoothed and (data.unchecked or data.undisputed)
        self.alone = None if data.counts.min() > 1 else to_device(data.counts == 1, data.device)

    def evidence(self, confusions: Tensor) -> Tensor:
        """(N, C) Σ_r log π_r[t, y_r]."""
        return self.summed(confusions.clamp(min=_TINY).log())

    def summed(self, by_cell: Tensor) -> Tensor:
        """(N, K) Σ_r by_cell[r, k, y_r], from a table (R, K, C) over any K hidden states."""
        by_answer = by_cell.transpose(1, 2).flatten(0, 1).contiguous()
        return embedding_bag(
            self.cell, by_answer, self.item_starts, mode="sum", per_sample_weights=self.weight
        )

    def counts(self, probabilities: Tensor) -> Tensor:
        """(R, C, C) how often each annotator is expected to have given answer j to class i."""
        # One thread is twice as fast reading the items in order, as scipy does. Torch's way can use many.
        if probabilities.is_cpu and len(self.cell) >= _MANY_LABELS and torch.get_num_threads() <= 2:
            by_answer = torch.from_numpy(self._cells_by_item @ probabilities.numpy())
        else:
            items, starts, weight = self._items_by_cell
            by_answer = embedding_bag(
                items, probabilities.contiguous(), starts, mode="sum", per_sample_weights=weight
            )
        return by_answer.view(self.sizes.n_annotators, self.sizes.n_classes, -1).transpose(1, 2)

    @cached_property
    def _cells_by_item(self) -> csc_array:
        entries = torch.ones(len(self.cell)) if self.weight is None else self.weight
        starts = np.append(self.item_starts.numpy(), np.int32(len(self.cell)))
        shape = (self.sizes.n_annotators * self.sizes.n_classes, self.sizes.n_items)
        return csc_array((entries.numpy(), self.cell.numpy(), starts), shape)

    @cached_property
    def _items_by_cell(self) -> tuple[Tensor, Tensor, Tensor | None]:
        by_cell, order = self.cell.sort(stable=True)
        cells = torch.arange(self.sizes.n_annotators * self.sizes.n_classes, device=order.device).int()
        weight = None if self.weight is None else self.weight[order]
        return self.item[order].int(), torch.searchsorted(by_cell, cells).int(), weight

    def posterior(self, confusions: Tensor, prevalence: Tensor, gold: Tensor | None) -> tuple[Tensor, Tensor]:
        """The E-step: the true labels' probabilities, (N, C), and each item's log-likelihood, (N,)."""
        # On a CPU, powers of 2 are three times as fast as powers of e.
        bits = self.summed(confusions.clamp(min=_TINY).log2()).add_(prevalence.log2())
        bits = clamp(bits, gold)
        top: Tensor | float = 0.0
        if not self._cannot_underflow(confusions, prevalence):
            top = bits.amax(1)
            bits.sub_(top.unsqueeze(1)).clamp_(min=_LEAST_BITS)
        joint = bits.exp2_()
        total = joint @ torch.ones_like(prevalence)  # A product sums short rows faster than `sum` does.
        return joint.div_(total.unsqueeze(1)), total.log() + top * math.log(2)

    def _cannot_underflow(self, confusions: Tensor, prevalence: Tensor) -> bool:
        """Then an E-step saves a third of its time. On a GPU, finding out would cost more than that."""
        if not confusions.is_cpu or self.weight is not None:
            return False
        return bool(self.most_labels * confusions.min().log2() + prevalence.min().log2() > _LEAST_BITS)

    def confusions(self, probabilities: Tensor) -> Tensor:
        """(R, C, C) the M-step. Each row is divided by its own annotator's labels only."""
        counts, n_classes = self.counts(probabilities), self.sizes.n_classes
        right, total = counts.diagonal(dim1=1, dim2=2).sum(1), counts.sum((1, 2))
        crowd = (right.sum() + _ABILITY_STRENGTH * DEFAULT_ACCURACY) / (total.sum() + _ABILITY_STRENGTH)
        prior = torch.where(self.stated.isnan(), crowd, self.stated)
        strength = self.strength + _TINY
        accuracy = ((right + strength * prior) / (total + strength)).view(-1, 1, 1)
        diagonal = torch.eye(n_classes, dtype=torch.bool, device=counts.device)
        one_coin = torch.where(diagonal, accuracy, (1 - accuracy) / (n_classes - 1))
        counts = counts + (self.row_strength + _TINY) * one_coin
        return counts / counts.sum(-1, keepdim=True)

    def checked(self, probabilities: Tensor, gold: Tensor | None) -> Tensor:
        """`probabilities` with zero rows for items that have one label and no gold.

        Without features such a label can only agree with itself, and would make its annotator look perfect.
        """
        if self.alone is None or not self.smoothed:
            return probabilities
        alone = self.alone if gold is None else self.alone & (gold < 0)
        return probabilities.masked_fill(alone.unsqueeze(-1), 0)


@dataclass(frozen=True)
class DawidSkene:
    probabilities: Tensor
    """(N, C)"""
    confusions: Tensor
    """(R, C, C)"""
    prevalence: Tensor
    """(C,)"""
    losses: list[float]
    """The negative log-likelihood per item after each iteration."""


def dawid_skene(
    data: CrowdData,
    *,
    iterations: int = 100,
    tolerance: float = 1e-6,
    prior_accuracy: PerAnnotator = None,
    prior_strength: PerAnnotator = None,
    start: Tensor | None = None,
) -> DawidSkene:
    """Dawid and Skene's EM, on tensors.

    On large data, unless `tolerance` is 0, each E-step takes the confusions some way further along their last
    change (Nesterov's momentum, on the log scale). That has EM's fixed points, and needs about a third as many
    iterations.

    Args:
        data: the labels, and any gold.
        iterations: the most iterations to run.
        tolerance: stop when an iteration gains fewer nats an item than this.
        prior_accuracy, prior_strength: pseudo-counts for the confusions, stated as for `CrowdClassifier`.
        start: (N, C) probabilities of the true labels to start from. By default, the shares of the votes.

    Returns:
        An object with the true labels' `probabilities` (N, C), `confusions` (R, C, C), `prevalence` (C,), and
        `losses`, the negative log-likelihood per item after each iteration.
    """
    counts, gold = Counts(data, prior_accuracy, prior_strength), data.labels.gold
    if start is None:
        start = vote_shares(data.replace(gold=None))
        if gold is not None:
            blind = _iterate(counts, start, None, iterations, tolerance).probabilities
            renamed = relabel(blind, random_gold(data))
            start = start if renamed is None else renamed
    return _iterate(counts, with_gold(start, gold), gold, iterations, tolerance)


def _iterate(
    counts: Counts, probabilities: Tensor, gold: Tensor | None, iterations: int, tolerance: float
) -> DawidSkene:
    hurried = tolerance > 0 and len(counts.cell) >= _MANY_LABELS
    losses: list[Tensor] = []
    estimates: deque[Tensor] = deque(maxlen=2)
    log_likelihoods: deque[Tensor] = deque(maxlen=3)
    for iteration in range(1, iterations + 1):
        estimates.append(confusions := counts.confusions(counts.checked(probabilities, gold)))
        if hurried and iteration > _PLAIN_ITERATIONS:
            change = (confusions / estimates[0].clamp(min=_TINY)).clamp_(0.5, 2)
            confusions = change.log_().mul_(_MOMENTUM).exp_().mul_(confusions)
            confusions /= confusions.sum(-1, keepdim=True)
        prevalence = probabilities.sum(0) + (1 / probabilities.shape[1] if counts.smoothed else _TINY)
        prevalence = torch.ones_like(prevalence) if counts.equal_shares else prevalence
        prevalence = prevalence / prevalence.sum()
        probabilities, log_likelihood = counts.posterior(confusions, prevalence, gold)
        losses.append(-log_likelihood.mean())
        log_likelihoods.append(log_likelihood)
        if iteration % 5 == 0:  # Reading waits for the device.
            # Subtracting item by item keeps the digits that the means have lost.
            gains = torch.stack(list(log_likelihoods)).diff(dim=0).mean(1).abs()
            # A step with momentum is worth 1 / (1 - momentum) plain ones, and its gain may pass through 0.
            if ((1 - _MOMENTUM) * gains.max() if hurried else gains[-1]) < tolerance:
                break
    return DawidSkene(with_gold(probabilities, gold), confusions, prevalence, torch.stack(losses).tolist())
