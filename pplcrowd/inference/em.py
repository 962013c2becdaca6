"""Majority vote and Dawid-Skene EM."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.data.limits import check_parameters
from pplcrowd.inference.relabel import relabel, with_gold
from pplcrowd.models.crowd import clamp
from pplcrowd.models.priors import DEFAULT_ACCURACY, PerAnnotator, stated_prior

_ABILITY_STRENGTH = 5.0  # labels that the crowd's accuracy counts for in an annotator's
_ROW_STRENGTH = 1.0  # labels that the annotator's overall accuracy counts for in each row
_TINY = 1e-30


def vote_shares(data: CrowdData) -> Tensor:
    """(N, C) each item's share of votes per class; certain for gold items."""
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
        n_cells = self.sizes.n_annotators * self.sizes.n_classes
        check_parameters(n_cells * self.sizes.n_classes, "the confusion matrices")
        accuracy, strength = stated_prior(prior_accuracy, prior_strength, data.sizes)
        self.smoothed = not (strength == 0).all()
        self.stated = to_device(accuracy, data.device)
        self.strength = to_device(np.nan_to_num(strength, nan=_ABILITY_STRENGTH), data.device)
        self.row_strength = to_device(
            np.nan_to_num(strength / self.sizes.n_classes, nan=_ROW_STRENGTH), data.device
        ).view(-1, 1, 1)
        self.cell = (labels.annotator * self.sizes.n_classes + _answers(data)).int()
        self.item_starts = to_device(data.starts, data.device).int()
        by_cell, order = self.cell.sort(stable=True)
        self.items_by_cell = labels.item[order].int()
        self.cell_starts = torch.searchsorted(by_cell, torch.arange(n_cells, device=data.device).int()).int()
        self.weight = labels.weight
        self.weight_by_cell = None if labels.weight is None else labels.weight[order]
        self.equal_shares = self.smoothed and (data.unchecked or data.undisputed)
        self.alone = None if data.counts.min() > 1 else to_device(data.counts == 1, data.device)

    def evidence(self, confusions: Tensor) -> Tensor:
        """(N, C) Σ_r log π_r[t, y_r]."""
        by_answer = confusions.clamp(min=_TINY).log().transpose(1, 2).flatten(0, 1).contiguous()
        return embedding_bag(
            self.cell, by_answer, self.item_starts, mode="sum", per_sample_weights=self.weight
        )

    def counts(self, probabilities: Tensor) -> Tensor:
        """(R, C, C) how often each annotator is expected to have given answer j to class i."""
        by_answer = embedding_bag(
            self.items_by_cell,
            probabilities.contiguous(),
            self.cell_starts,
            mode="sum",
            per_sample_weights=self.weight_by_cell,
        )
        return by_answer.view(self.sizes.n_annotators, -1, self.sizes.n_classes).transpose(1, 2)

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
    """EM from vote shares or `start`, until an iteration gains under `tolerance` nats an item."""
    counts, gold = Counts(data, prior_accuracy, prior_strength), data.labels.gold
    if start is None:
        start = vote_shares(data.replace(gold=None))
        if gold is not None:
            blind = _iterate(counts, start, None, iterations, tolerance).probabilities
            renamed = relabel(blind, gold)
            start = start if renamed is None else renamed
    return _iterate(counts, with_gold(start, gold), gold, iterations, tolerance)


def _iterate(
    counts: Counts, probabilities: Tensor, gold: Tensor | None, iterations: int, tolerance: float
) -> DawidSkene:
    losses: list[Tensor] = []
    for iteration in range(1, iterations + 1):
        confusions = counts.confusions(counts.checked(probabilities, gold))
        prevalence = probabilities.sum(0) + (1 / probabilities.shape[1] if counts.smoothed else _TINY)
        prevalence = torch.ones_like(prevalence) if counts.equal_shares else prevalence
        prevalence = prevalence / prevalence.sum()
        log_joint = clamp(counts.evidence(confusions).add_(prevalence.log()), gold)
        top = log_joint.amax(1, keepdim=True)
        probabilities = log_joint.sub_(top).clamp_(min=-69).exp_()  # subnormal numbers are slow
        total = probabilities.sum(1, keepdim=True)
        probabilities /= total
        losses.append(-(top + total.log()).mean())
        if iteration % 5 == 0 and abs(losses[-2] - losses[-1]) < tolerance:  # reading waits for the device
            break
    return DawidSkene(with_gold(probabilities, gold), confusions, prevalence, torch.stack(losses).tolist())
