"""Newton's method for the scores: where SVI starts, and draws of the scores that keep their correlations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.models.label_model import Values
from pplcrowd.tasks.pairwise.design import clusters, design_effect
from pplcrowd.tasks.pairwise.difference_loss import DifferenceLoss
from pplcrowd.tasks.pairwise.model import BLEND_DOUBT, ComparisonModel, ExpertModel
from pplcrowd.tasks.pairwise.pairs import LEFT, RIGHT, SPREAD, TIE, Pairs, centred

_NEWTON_STEPS, _SETTLED = 8, 0.01  # the last step, in standard deviations
_SOLVED_VALUES = 4_000_000  # noise values in one block of draws


@dataclass(frozen=True)
class Mode:
    """The mode of Bradley-Terry's scores, with Rao and Kupper's margin for ties."""

    pairs: Pairs
    score: np.ndarray
    precision: np.ndarray
    """(N,) of each score, were the others known."""
    margin: float

    @classmethod
    def of(
        cls, pairs: Pairs, weight: np.ndarray | None = None, prior_mean: Any = 0.0, near: "Mode | None" = None
    ) -> "Mode":
        counts, prior = pairs.counts(weight), SPREAD**-2
        unbeaten = counts[:, [LEFT, RIGHT]].T + counts[:, TIE]
        margin = 2 * np.arctanh(counts[:, TIE].sum() / (counts.sum() + 1))
        score, margin = (np.zeros(pairs.n_items), margin) if near is None else (near.score, near.margin)
        for _ in range(_NEWTON_STEPS):
            missed = expit(margin - np.outer([1, -1], pairs.difference @ score))
            margin = -np.log1p(-min(2 * counts[:, TIE].sum() / (unbeaten * missed).sum(), 0.99)) / 2
            matrix = pairs.laplacian((unbeaten * missed * (1 - missed)).sum(0), prior)
            slope = pairs.difference.T @ np.subtract(*(unbeaten * missed))
            step = solve(matrix, slope - prior * (score - prior_mean))
            score = score + step
            if np.mean(step**2 * matrix.diagonal()) < _SETTLED**2:
                break
        return cls(pairs, score, matrix.diagonal(), margin)

    def evidence(self) -> tuple[np.ndarray, np.ndarray]:
        """(L,) the slope of each label's log likelihood in left − right, and its curvature."""
        labels = self.pairs.labels
        missed = expit(self.margin - np.outer([1, -1], self.pairs.difference @ self.score))[:, labels.item]
        missed *= [labels.label != RIGHT, labels.label != LEFT]
        return missed[0] - missed[1], (missed * (1 - missed)).sum(0)

    def held_out(self, weight: np.ndarray) -> np.ndarray:
        """(L,) left − right without that label. Labels of a pair that had only one order are left out together."""
        pairs, (slope, curvature) = self.pairs, self.evidence()
        pair, size = pairs.labels.item, pairs.n_items
        has_mirror = np.isin(pairs.right * size + pairs.left, pairs.left * size + pairs.right)[pair]
        slope, curvature = (
            np.where(has_mirror, each, np.bincount(pair, weight * each)[pair]) for each in (slope, curvature)
        )
        rest = (self.precision[[pairs.left[pair], pairs.right[pair]]] - curvature).clip(min=SPREAD**-2)
        return (pairs.difference @ self.score)[pair] - slope * (1 / rest).sum(0)


class Evidence(NamedTuple):
    """What the labels say of the scores, once their dependence is allowed for."""

    data: CrowdData
    """With the weights that do so."""
    design_effect: float
    slope: np.ndarray
    information: np.ndarray
    """(P,) each, of the log likelihood in a pair's left − right."""
    excess: np.ndarray
    """(P,) the part of the slope that the guide had, and these weights take away."""


@dataclass(frozen=True)
class ComparisonFit:
    """A model with its fitted guide. `data` holds `pairs.labels`, and `counted` may hold them as counts."""

    model: ComparisonModel
    guide: Guide
    labels: Annotations
    pairs: Pairs
    data: CrowdData
    counted: CrowdData

    @cached_property
    def centre(self) -> Values:
        return self.guide.median()

    @torch.no_grad()
    def read(self, name: str, values: Values | None = None) -> np.ndarray:
        """A latent of the model, or what one of its methods gives; by default at the guide's centre."""

        def found() -> Any:
            return member() if callable(member := getattr(self.model, name)) else member

        return to_host(torch.as_tensor(self.model.at(values or self.centre, found)))

    @cached_property
    def around(self) -> list[Values]:
        """A few draws of the scores, with the other latents at their centres."""
        return [{**self.centre, "score": each["score"]} for each in GuideDraws(self.guide, 8, 0)]

    @cached_property
    def evidence(self) -> Evidence:
        """Verdicts on one prompt, or from one ranking, say much of the annotators and less of the scores.

        So the guide is fitted to them in full, and here they count by the inverse of their design effect.
        """
        data = self.data if (found := clusters(self.labels)) else self.counted
        with torch.no_grad():
            total = sum(
                to_host(self.model.at(each, self.model.evidence, data.labels)) for each in self.around
            )
        (slope, information), pair = np.asarray(total) / len(self.around), data.annotations.item
        own = np.ones(len(pair)) if data.labels.weight is None else to_host(data.labels.weight)
        weight = np.min(
            [own, *(1 / design_effect(self.labels, each, slope, information) for each in found)], 0
        )
        sums = (
            np.bincount(pair, each) for each in (weight * slope, weight * information, (own - weight) * slope)
        )
        return Evidence(data.replace(weight=to_device(weight, data.device)), own.sum() / weight.sum(), *sums)

    def differences(self) -> DifferenceLoss:
        """Each pair's labels as one noisy measurement of its difference, by a Newton step from the fit."""
        pairs, (_, _, slope, information, _) = self.pairs, self.evidence
        information, n_pairs = information.clip(min=1e-6), pairs.per_item(np.ones(len(pairs)))
        # What f(x) cannot explain of an item is the same in all its pairs, so each of k pairs counts it k times.
        unexplained = self.read("spread") ** 2 * (n_pairs[pairs.left] + n_pairs[pairs.right]) / 2
        target = pairs.difference @ self.read("score") + slope / information
        weight = 1 / (1 / information + unexplained)
        return DifferenceLoss(target, weight / weight.mean(), pairs=pairs)

    def laplace(
        self, group: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """(N,) the scores, and (N, n_draws) draws of their errors, each group's mean taken off.

        The guide takes each score's neighbours as known, which is far too sure of a chain of comparisons. The normal
        whose precision H is the Fisher information is not. H⁻¹ε with ε ~ N(0, H) is a draw.
        """
        pairs, (*_, information, excess) = self.pairs, self.evidence
        prior = np.mean([self.read("prior_precision", each) for each in self.around], 0)
        precision, width = pairs.laplacian(information, prior), max(1, _SOLVED_VALUES // len(pairs))
        errors, squares = np.empty((pairs.n_items, n_draws), np.float32), np.zeros(pairs.n_items)
        for first in range(0, n_draws, width):
            n = min(width, n_draws - first)
            noise = pairs.difference.T @ (
                np.sqrt(information)[:, None] * rng.standard_normal((len(pairs), n))
            )
            noise += np.sqrt(prior)[:, None] * rng.standard_normal(noise.shape)
            errors[:, first : first + n] = solve(precision, noise)
            squares += (noise**2).sum(1)
        # The noise's variance is known, and holding each item to it takes most of the luck out of its sd.
        errors = centred(errors, group) * np.sqrt(n_draws * precision.diagonal() / squares)[:, None]
        if isinstance(self.model, ExpertModel):  # the factor `blend` is uncertain too, and moves every score
            mean = self.read("prior_mean")
            lever = solve(precision, prior * mean)
            doubt = (BLEND_DOUBT**-2 + (prior * mean) @ (mean - lever)) ** -0.5
            errors += np.outer(centred(lever, group), doubt * rng.standard_normal(n_draws))
        return self.read("score") - solve(precision, pairs.difference.T @ excess), errors


def solve(matrix: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """matrix⁻¹ columns, for a positive definite matrix, by conjugate gradients on all the columns at once."""
    shape, diagonal = (columns.size,) * 2, np.repeat(matrix.diagonal(), columns.size // len(columns))
    product = LinearOperator(shape, lambda flat: (matrix @ flat.reshape(columns.shape)).ravel(), dtype=float)
    scaling = LinearOperator(shape, lambda flat: flat / diagonal, dtype=float)
    return cg(product, columns.ravel(), rtol=1e-4, maxiter=300, M=scaling)[0].reshape(columns.shape)
