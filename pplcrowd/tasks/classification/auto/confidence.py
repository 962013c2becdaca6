"""From a model that takes annotators for independent, to confidence that allows for their not being so."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.tasks.classification.auto.tally import Tally
from pplcrowd.tasks.classification.auto.voices import Voices

USUAL_DEPENDENCE = 0.5
"""ρ of equally good annotators whose errors plainly overlap, each of whom sees few of the items."""
PLAIN_CORRELATION = 0.13
"""The residual correlation from which errors count as plainly overlapping. Real crowds have about this much."""
CLASSIFIER_TEMPERATURE = 1.15
"""Divides the classifier's logits for new items, as it predicts the crowd's verdict and not quite the truth."""
_INDEPENDENT = 0.15  # the prior probability that a crowd's errors do not overlap at all
_REFUTING_ODDS = 3.0


@dataclass(frozen=True)
class Overlap:
    """What a fit shows of how far its annotators err together."""

    correlation: float
    """Of two annotators being right on one item, given its class. It is 0 if the model is right."""
    error: float
    """Its standard error; infinite if no item has two voices."""
    visible: float
    """The share of it that shows: (n − 2)² / n², as a fit absorbs all that an item's only two labels share."""
    evenness: float
    """The effective number of equally informative annotators, as a share of their number."""
    coverage: float
    """The share of all items that a label's annotator labelled, on average."""

    @classmethod
    def of(cls, data: CrowdData, voices: Voices, recall: Tensor, beliefs: Tensor) -> "Overlap":
        """From each annotator's `recall` (R, C) and the `beliefs` (N, C) about the true labels. Rules are left out."""
        labels = data.annotations
        counted = voices.first & ~voices.rule[labels.annotator]
        n = np.bincount(labels.item, counted)
        n_pairs = n @ (n - 1) / 2
        if n_pairs == 0:
            return cls(0.0, math.inf, 0.0, 1.0, 0.0)
        information = _information(recall, beliefs.mean(0))
        correlation, error = _residual_correlation(data, counted, recall, information, beliefs)
        work = np.bincount(labels.annotator, voices.weight * ~voices.rule[labels.annotator])
        each = information.cpu().double().numpy()
        return cls(
            correlation,
            max(error, (2 * n_pairs) ** -0.5),
            float(((n - 1) * (n - 2)) @ (n > 0) / 2 / n_pairs) ** 2,
            float((work @ each) ** 2 / (work @ each**2) / work.sum()),
            float(work @ np.minimum(1, np.bincount(labels.annotator) / labels.n_items) / work.sum()),
        )

    def strength(self) -> float:
        """From 0 for independent errors to 1 for errors that plainly overlap.

        It is the posterior mean of the correlation in full, over `PLAIN_CORRELATION`, under a prior that mixes
        a spike at 0 with N(1, 0.5²). The prior decides where few labels overlap.
        """
        if math.isinf(self.error):
            return 1.0
        chance, mean, _ = self._posterior()
        return chance * mean

    def relative_sd(self) -> float:
        """The posterior sd of the strength, over its mean."""
        chance, mean, variance = (1 - _INDEPENDENT, 1, 0.25) if math.isinf(self.error) else self._posterior()
        return math.sqrt((1 + variance / max(mean, 0.01) ** 2) / max(chance, 0.01) - 1)

    def _posterior(self) -> tuple[float, float, float]:
        """The probability that errors overlap at all, and the strength's mean and variance if they do."""
        seen, noise = self.correlation / PLAIN_CORRELATION, (self.error / PLAIN_CORRELATION) ** 2
        spread = noise + self.visible**2 / 4
        log_odds = (seen**2 / noise - (seen - self.visible) ** 2 / spread + math.log(noise / spread)) / 2
        mean = np.clip(1 + self.visible / 4 / spread * (seen - self.visible), 0, 1)
        return float(expit(log_odds - logit(_INDEPENDENT))), float(mean), noise / spread / 4

    def is_measured(self) -> bool:
        """Whether the labels say more about the strength than its prior does."""
        return self.visible / 2 > self.error / PLAIN_CORRELATION

    def dependence(self) -> float:
        """ρ: an item's log odds are divided by 1 + ρ n, for n voices."""
        return (
            0.0
            if math.isinf(self.error)
            else USUAL_DEPENDENCE * self.strength() * self.evenness * (1 + self.coverage)
        )


def _information(recall: Tensor, shares: Tensor) -> Tensor:
    """(R,) the symmetric divergence between an annotator's answers to one class and to another, errors being even."""
    n_classes = len(shares)
    right = ((recall @ shares + recall.mean(1)) / 2).clamp(1e-4, 1 - 1e-4)
    wrong = (1 - right) / (n_classes - 1)
    return (right - wrong) * (right / wrong).log() + 1e-6


def _residual_correlation(
    data: CrowdData, counted: np.ndarray, recall: Tensor, information: Tensor, beliefs: Tensor
) -> tuple[float, float]:
    """The correlation and its standard error. Each of the `counted` (L,) labels weighs as much as it informs."""
    labels, tally = data.labels, Tally(data, to_device(counted, data.device).to(recall.dtype))
    assert labels.label is not None
    weight, weighted = information.index_select(0, labels.annotator), information.unsqueeze(1) * recall
    own = weighted.flatten().index_select(0, labels.annotator * recall.shape[1] + labels.label)
    # A sum over an item's pairs of labels is the square of the sum less the squares.
    shared = tally.add_votes(tally.of_annotators(-weighted), weight).square_()
    shared -= tally.add_votes(tally.of_annotators(weighted.square()), weight * (weight - 2 * own))
    shared = shared.mul_(beliefs).sum(1)
    sd = information * ((recall * (1 - recall)) @ beliefs.mean(0)).sqrt()
    sums, squares = tally.of_annotators(torch.stack([sd, sd.square()], 1)).unbind(1)
    possible = sums.square() - squares
    total = possible.sum().clamp(min=1e-20)
    correlation = shared.sum() / total
    return float(correlation), float((shared - correlation * possible).norm() / total)


def discounted(log_prior: Tensor, evidence: Tensor, n_people: Tensor, rho: float) -> Tensor:
    """(N, C) the final logits without features, for `n_people` (N, 1) voices. It changes no label."""
    return (log_prior + evidence).div_(1 + rho * n_people)


def with_classifier(
    log_prior: Tensor, evidence: Tensor, log_shares: Tensor, n_people: Tensor, rho: float
) -> Tensor:
    """The same where `log_prior` comes from a classifier that predicts the class shares `log_shares` (C,).

    What the features add to the shares is one opinion, and so is discounted less than the n votes are.
    """
    n_voices = n_people.clamp(min=1)
    return discounted(log_shares + n_voices.sqrt() * (log_prior - log_shares), evidence, n_voices, rho)


def keep_undisputed(logits: Tensor, evidence: Tensor, undisputed: Tensor, given: Tensor) -> Tensor:
    """`logits` (N, C), in which an `undisputed` (N,) item keeps its `given` (N,) label unless the annotator's own
    record, `evidence`, is clearly against it. Where it is kept so, it changes places with the class that led.

    Nothing shows how often such labels are right: they may be the easy items, which needed no second opinion.
    """
    if not undisputed.any():
        return logits
    given, leader = given.unsqueeze(1), logits.argmax(1, keepdim=True)
    refuted = evidence.amax(1, keepdim=True) - evidence.gather(1, given) > math.log(_REFUTING_ODDS)
    other = torch.where(undisputed.unsqueeze(1) & ~refuted, given, leader)
    return logits.scatter(1, other, logits.gather(1, leader)).scatter_(1, leader, logits.gather(1, other))
