"""Allowing for the models being wrong: a small Bayesian logistic regression from what they say to the true class.

    kind ~ Categorical(chances)      weights ~ Normal(mean[kind], sd[kind])      t_i ~ softmax(terms_i · weights)

Each kind of crowd has a `Prior` of its own. Random gold updates the weights and the kind. A likelihood of the labels
would count a gold item as one among thousands, but here the gold is all the data, so it can talk the models round.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import linalg, sparse
from scipy.optimize import brentq, minimize_scalar
from scipy.special import log_softmax, softmax
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import Batch, CrowdData, to_device, to_host
from pplcrowd.inference.fit import fit_latents, posterior_draws
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.scope import isolated
from pplcrowd.models.label_model import LabelModel
from pplcrowd.models.priors import standard_normal

N_DRAWS = 200
_FOLDS, _FACTOR_SD = 10, 0.3
_GOLDEN = (5**0.5 - 1) / 2
_MOST_CELLS, _ENOUGH_ITEMS = 20_000, 300  # of items × classes that are learned from


@dataclass(frozen=True)
class Terms:
    """What each class's score is a weighted sum of."""

    inputs: np.ndarray
    """(N, C, F) numbers such as the models' log probabilities, each with one weight for all classes."""
    group: np.ndarray | None = None
    """(N,) numbers from 0. Each group of items has an offset for each class."""
    further: Sequence[sparse.csr_array] = ()
    """Blocks (N × C, Q) of terms whose weights are expected to be 0."""
    n_groups: int = 0
    """At least this many groups have offsets, whether or not they have items here."""

    @cached_property
    def blocks(self) -> list[sparse.csr_array]:
        n, n_classes, n_inputs = self.inputs.shape
        group = np.zeros(n, dtype=int) if self.group is None else self.group
        column = (group[:, None] * n_classes + np.arange(n_classes)).ravel()
        shape = (len(column), max(self.n_groups, group.max() + 1) * n_classes)
        offsets = sparse.csr_array(
            (np.ones(len(column), np.float32), column, np.arange(len(column) + 1)), shape
        )
        return [self.inputs.reshape(-1, n_inputs), offsets, *self.further]

    @property
    def widths(self) -> list[int]:
        return [block.shape[1] for block in self.blocks]

    def logits(self, weights: np.ndarray) -> np.ndarray:
        """(..., N, C) from `weights` (..., P)."""
        parts = np.split(weights.T.astype(np.float32), np.cumsum(self.widths)[:-1])
        total = self.blocks[0] @ parts[0]
        for block, part in zip(self.blocks[1:], parts[1:], strict=True):
            if block.nnz:
                total += block @ part
        return total.T.reshape(*weights.shape[:-1], *self.inputs.shape[:2])

    def take(self, rows: np.ndarray) -> "Terms":
        n_classes = self.inputs.shape[1]
        cells = (rows[:, None] * n_classes + np.arange(n_classes)).ravel()
        group = None if self.group is None else self.group[rows]
        further = [each[cells] for each in self.further]
        return Terms(self.inputs[rows], group, further, self.widths[1] // n_classes)

    def design(self) -> sparse.csr_array:
        """(N × C, P)"""
        return sparse.hstack([sparse.csr_array(block) for block in self.blocks], "csr", dtype=float)


@dataclass(frozen=True)
class Prior:
    """Independent normal priors on the weights, for one kind of crowd.

    Each other term is taken less the part of it that repeats the first input. So the first weight alone says how far
    the models are trusted, and the others say in which ways they are off.
    """

    mean: Sequence[float]
    sd: Sequence[float]
    """Both by input."""
    offset: float
    """The sd of the offsets."""
    further: Sequence[float] = ()
    """The sd in each further block."""
    chance: float = 1.0

    def spelled_out(self, terms: Terms) -> np.ndarray:
        """(3, P) each weight's mean and sd, and how much of the first input its term repeats."""
        rest = np.repeat([self.offset, *self.further], terms.widths[1:])
        first = terms.inputs[..., 0].astype(float)
        chances = softmax(terms.inputs @ np.asarray(self.mean, float), 1)
        own = (chances * (first - (chances * first).sum(1, keepdims=True))).ravel()
        repeated = np.concatenate([own @ block for block in terms.blocks]) / (own @ first.ravel() + 1e-6)
        return np.array([[*self.mean, *0 * rest], [*self.sd, *rest], [0, *repeated[1:]]])


def weights_at(normal: Any, departure: Any) -> Any:
    """(..., P) the weights that are `departure` sds from the mean of a prior that is spelled out, (..., 3, P)."""
    weights = normal[..., 0, :] + normal[..., 1, :] * departure
    weights[..., 0] -= (normal[..., 2, :] * normal[..., 1, :] * departure).sum(-1)
    return weights


class CalibrationModel(LabelModel):
    """The regression as a Pyro model, with the kind of crowd summed out. Its items are the gold items.

    Args:
        design: (n, C, P) their terms.
        normals: (K, 3, P) each kind's prior, spelled out.
        chances: (K,) of the kinds.
    """

    unit = "crowd"
    design: Tensor
    normals: Tensor
    chances: Tensor

    def __init__(self, design: Tensor, normals: Tensor, chances: Tensor) -> None:
        super().__init__()
        for name, value in (("design", design), ("normals", normals), ("chances", chances)):
            self.register_buffer(name, value)
        self.departure = standard_normal(design.shape[2])

    def log_joint(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """(K,) log p(kind, the gold classes), and (K, n, C) each kind's log probabilities."""
        assert batch.label is not None
        weights = weights_at(self.normals, self.departure)
        log_probs = (self.design[batch.index] @ weights.T).permute(2, 0, 1).log_softmax(2)
        return self.chances.log() + log_probs[:, batch.item, batch.label].sum(1), log_probs

    def log_likelihood(self, batch: Batch) -> Tensor:
        return self.log_joint(batch)[0].logsumexp(0, keepdim=True)

    def posterior(self, batch: Batch) -> Tensor:
        kinds, log_probs = self.log_joint(batch)
        return torch.tensordot(kinds.softmax(0), log_probs.exp(), 1)


@dataclass(frozen=True)
class Calibration:
    weights: np.ndarray
    """(P,) the posterior mean, scaled so that the confidences agree with the draws."""
    weight_draws: np.ndarray
    """(S, P)"""
    without_gold: np.ndarray | None = None
    """(n, C) for the gold items in order, from fits that did not see them. It is not stored."""

    def probabilities(self, terms: Terms) -> np.ndarray:
        """(N, C)"""
        return _softmax(terms.logits(self.weights))

    def draws(self, terms: Terms) -> np.ndarray:
        """(S, N, C)"""
        return _softmax(terms.logits(self.weight_draws))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"calibration": self.weights, "calibration_draws": self.weight_draws}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Calibration":
        return cls(arrays["calibration"], arrays["calibration_draws"])


def calibrate(
    terms: Terms, gold: np.ndarray, priors: Prior | Sequence[Prior], problem: Problem | None = None
) -> Calibration:
    """The posterior of the weights, by Laplace's approximation for each kind of crowd.

    Args:
        terms: of all N items.
        gold: (N,) the classes of the random gold items, and -1 for the others.
        priors: one for each kind of crowd.
        problem: if its inference is SVI or NUTS, that makes the draws.
    """
    priors, n_classes = [priors] if isinstance(priors, Prior) else priors, terms.inputs.shape[1]
    known, most = np.flatnonzero(gold >= 0), max(_ENOUGH_ITEMS, _MOST_CELLS // n_classes)
    rows = known[:: 1 + len(known) // most]
    sample = terms.take(np.arange(0, len(gold), 1 + len(gold) // most))
    normals = np.stack([each.spelled_out(sample) for each in priors])
    before = np.log([each.chance for each in priors])
    fits = [Regression(terms.take(rows), gold[rows], each) for each in normals] if len(rows) else []
    chances = softmax(before + ([fit.log_evidence for fit in fits] or 0))
    modes = np.stack([fit.mode for fit in fits]) if fits else 0 * normals[:, 0]

    # The draws come in opposite pairs, and any run of them has each kind in about its share.
    rng = np.random.default_rng(0)
    kinds = np.searchsorted(chances.cumsum(), (np.arange(N_DRAWS // 2) * _GOLDEN + 0.5) % 1)
    steps = rng.normal(size=(len(kinds), normals.shape[2]))
    for kind in np.unique(kinds) if fits else ():
        steps[kinds == kind] = linalg.solve_triangular(fits[kind].factor, steps[kinds == kind].T).T
    draws = weights_at(normals[kinds, None], modes[kinds, None] + np.stack([steps, -steps], 1)).reshape(
        N_DRAWS, -1
    )
    weights = chances @ weights_at(normals, modes)
    if fits and problem is not None and problem.inference in ("svi", "nuts"):
        draws = _sampled(problem, fits[chances.argmax()], normals, softmax(before), rng)
        weights = draws.mean(0)
    sharpness = _sharpness(sample, weights, draws)
    found = Calibration((sharpness * weights).astype(np.float32), draws.astype(np.float32))
    if not len(rows):
        return replace(found, without_gold=np.zeros((0, terms.inputs.shape[1]), np.float32))
    held_out = sharpness * np.mean([fits[kind].held_out for kind in kinds], 0)
    factor = _checked(held_out, gold[rows])
    found = Calibration(factor * found.weights, factor * found.weight_draws)
    without_gold = found.probabilities(terms.take(known))
    without_gold[np.isin(known, rows)] = _softmax(factor * held_out)
    return replace(found, without_gold=without_gold)


def _checked(held_out: np.ndarray, truth: np.ndarray) -> float:
    """The likeliest factor on all the weights, given the gold's held-out logits and a log-normal prior.

    A normal approximation in many dimensions has draws that fit the gold worse than the posterior's do, which would
    leave the labels underconfident and the annotators looking worse than they are.
    """

    def loss(log_factor: float) -> float:
        log_probs = log_softmax(np.exp(log_factor) * held_out, 1)[np.arange(len(truth)), truth]
        return (log_factor / _FACTOR_SD) ** 2 / 2 - log_probs.sum()

    return float(np.exp(minimize_scalar(loss, bounds=(-2, 2)).x))


class Regression:
    """The posterior mode under one prior, in units of its sd from its mean, by Newton's method."""

    def __init__(self, terms: Terms, truth: np.ndarray, normal: np.ndarray) -> None:
        self.terms, self.truth, self.normal, self.design = terms, truth, normal, terms.design()
        self.mode, everything = np.zeros(normal.shape[1]), np.ones(len(truth))
        for _ in range(50):
            step, self.factor = self._newton(everything)
            """The upper Cholesky factor of the posterior precision."""
            before = self._log_density(self.mode)
            while self._log_density(self.mode + step) < before - 1e-9:
                step /= 2
            self.mode = self.mode + step
            if self._log_density(self.mode) - before < 1e-2:
                break
        self.log_evidence = self._log_density(self.mode) - np.log(self.factor.diagonal()).sum()

    @cached_property
    def held_out(self) -> np.ndarray:
        """(n, C) each item's logits after one step from the mode without its fold."""
        fold, logits = np.arange(len(self.truth)) % _FOLDS, self._logits(self.mode)
        for each in np.unique(fold):
            logits[fold == each] = self._logits(self.mode + self._newton(fold != each)[0])[fold == each]
        return logits

    def _logits(self, departure: np.ndarray) -> np.ndarray:
        return (self.design @ weights_at(self.normal, departure)).reshape(len(self.truth), -1)

    def _log_density(self, departure: np.ndarray) -> float:
        log_probs = log_softmax(self._logits(departure), 1)
        return float(log_probs[np.arange(len(self.truth)), self.truth].sum() - departure @ departure / 2)

    def _newton(self, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = softmax(self._logits(self.mode), 1) * counted[:, None]
        (n, n_classes), weighted = chances.shape, (self.design * chances.reshape(-1, 1)).tocsr()
        by_item = sparse.csr_array(
            (np.ones(chances.size), np.arange(chances.size), np.arange(n + 1) * n_classes)
        )
        expected = (by_item @ weighted).toarray()
        curvature = self._by_departure(
            self._by_departure((self.design.T @ weighted).toarray() - expected.T @ expected).T
        )
        factor = linalg.cholesky(curvature + np.eye(len(curvature)))
        slope = self._by_departure(
            counted @ self.design[np.arange(n) * n_classes + self.truth] - expected.sum(0)
        )
        return linalg.cho_solve((factor, False), slope - self.mode), factor

    def _by_departure(self, slopes: np.ndarray) -> np.ndarray:
        """From derivatives by the weights, (..., P)."""
        return self.normal[1] * (slopes - slopes[..., :1] * self.normal[2])


def _sampled(
    problem: Problem, best: Regression, normals: np.ndarray, chances: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(S, P) the weights by SVI or NUTS, from the most probable kind's mode."""
    device, (n, n_classes) = problem.data.device, best.terms.inputs.shape[:2]
    gold = Annotations.from_wide(best.truth[:, None], classes=range(n_classes))
    design = best.terms.design().toarray().reshape(n, n_classes, -1)
    model = CalibrationModel(*(to_device(each, device) for each in (design, normals, chances)))
    data = CrowdData(gold, device=device)
    start = {"departure": (best.mode, 1 / linalg.norm(best.factor, axis=0))}
    guide = fit_latents(problem, model, data, name="SVI, calibration", steps=100, rate=0.03, start=start)
    walked, draws = list(posterior_draws(problem, model, guide, data)), []
    with isolated(device), torch.no_grad():
        for values in (walked[at] for at in np.linspace(0, len(walked) - 1, N_DRAWS).astype(int)):
            kind = np.argmax(
                to_host(model.at(values, model.log_joint, data.labels)[0]) + rng.gumbel(size=len(chances))
            )
            draws.append(weights_at(normals[kind], to_host(values["departure"])))
    return np.array(draws)


def _sharpness(terms: Terms, weights: np.ndarray, draws: np.ndarray) -> float:
    """The factor on the mean weights at which as many labels are wrong as in a typical draw.

    Unlike a mean over the draws, it leaves chance no part in any label, and keeps a tie a tie. The draws' numbers of
    wrong labels are skewed, so they are averaged on the square-root scale.
    """
    logits = terms.logits(weights)
    best = (np.arange(len(logits)), logits.argmax(1))
    right = np.concatenate(
        [_softmax(terms.logits(part))[:, *best].mean(1) for part in np.array_split(draws, 10)]
    )
    wrong = np.sqrt((1 - right).clip(0)).mean() ** 2

    def gap(factor: float) -> float:
        return float(wrong - 1 + _softmax(factor * logits)[best].mean())

    return 0.1 if gap(0.1) >= 0 else 1.0 if gap(1.0) <= 0 else brentq(gap, 0.1, 1.0, xtol=1e-5)


def _softmax(logits: np.ndarray) -> np.ndarray:
    """Over the last axis. Torch's is several times as fast as scipy's where that axis is short."""
    return torch.from_numpy(np.ascontiguousarray(logits)).softmax(-1).numpy()
