"""f(x) for targets that are numbers: a blend of ridge regressions and a network, chosen on held-out items.

A target is one number for each item, (N,), or several, (N, K). Every item also gets a prediction from a fit that
did not see it, which is what can be weighed against its labels.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.inference.folds import Folds, over_items
from pplcrowd.inference.problem import Blueprint, Problem
from pplcrowd.inference.rating_objectives import Squared
from pplcrowd.inference.ridge import Candidate, curved, explained, straight
from pplcrowd.models.predictors.regressors import Blend, Heads, Outputs, Regressor, Ridge

_FEWEST_ITEMS = 8  # below this nothing can be held out, and f(x) is a constant
BEYOND_LUCK = 10  # an F statistic that the best of many useless fits seldom reaches
_FOLDS, CHECKS = 4, 6
_NETWORK_ITEMS = 50_000
_HIDDEN, _DROPOUT = (128, 64), 0.1

Wrap = Callable[[nn.Module], Any]
"""Makes the task's predictor around a network, so that a callback can predict while the network trains."""


@dataclass(frozen=True)
class FittedBlend:
    network: Blend
    held_out: Tensor
    """f(x) of each item, in the target's shape. Its level is left to the caller's model."""
    scores: dict[str, dict[str, float]]
    """By candidate, its held-out R² and its weight."""

    @property
    def used(self) -> list[str]:
        return [name for name, scores in self.scores.items() if scores["weight"] > 0]

    @property
    def choices(self) -> dict[str, Any]:
        return blend_choices(self.network)

    @property
    def summary(self) -> str:
        if self.used:
            return f"The model for new items blends those that best predicted held-out items: {', '.join(self.used)}."
        return "No model predicted held-out items from their features, so new items get the mean."


def blend_of(used: Sequence[tuple[Candidate, float]], outputs: Sequence[int] = ()) -> Blend:
    """The candidates' sum, each times its share, which its networks split evenly."""
    blend = Blend([network for candidate, _ in used for network in candidate.networks], outputs)
    weights = [share / len(each.networks) for each, share in used for _ in each.networks]
    blend.weights.copy_(torch.tensor(weights))
    return blend


def blend_choices(blend: Blend) -> dict[str, Any]:
    """What `build_blend` needs to make it again."""
    return {"landmarks": [len(part.landmarks) if isinstance(part, Ridge) else None for part in blend.parts]}


def build_blend(blueprint: Blueprint, outputs: Sequence[int] = ()) -> Blend:
    """The untrained blend that `blend_choices` describes. `outputs` is the shape of one item's target."""
    assert blueprint.example is not None
    n_inputs = blueprint.example[0].numel()
    networks = [
        new_network(blueprint, outputs) if size is None else Ridge(n_inputs, size, outputs)
        for size in blueprint.choices["landmarks"]
    ]
    return Blend(networks, outputs)


def build_regressor(blueprint: Blueprint) -> nn.Module | None:
    """`Method.build` for a model whose predictor is a blend with one output."""
    if blueprint.example is None:
        return None
    return nn.ModuleDict({"predictor": Regressor(build_blend(blueprint))})


def takes_ridge(problem: Problem) -> bool:
    settings, x = problem.settings, problem.data.x
    return x is not None and len(x.shape) == 1 and settings.network is None and settings.hidden is None


def fit_blend(
    problem: Problem,
    data: CrowdData,
    target: np.ndarray,
    weight: np.ndarray,
    wrap: Wrap,
    straight_only: bool = False,
) -> FittedBlend:
    """To a target of about unit variance. The items' `weight`, (N,), has a mean of 1."""
    assert data.x is not None
    order = np.random.default_rng(problem.trainer.next_seed()).permutation(len(data))
    candidates: list[Candidate] = []
    problem.trainer.announce("model for new items")
    if len(data) >= _FEWEST_ITEMS and not takes_ridge(problem):
        candidates += _cross_fit(problem, wrap, data, target, weight, order, rivals=[])
    elif len(data) >= _FEWEST_ITEMS:
        candidates.append(straight(data.x, target, weight, order))
        if data.x.sparse is None and not straight_only:
            candidates.append(curved(data.x, target, weight, order))
            if len(data) >= 200:
                candidates += _cross_fit(problem, wrap, data, target, weight, order, rivals=candidates)
    if not candidates:
        return FittedBlend(Blend([], target.shape[1:]), to_device(np.zeros_like(target), data.device), {})

    def weighed(values: np.ndarray) -> np.ndarray:
        return ((values - np.average(values, 0, weight)).T * np.sqrt(weight)).ravel()

    held_out = [candidate.held_out for candidate in candidates]
    r2 = np.array([explained(each, target, weight) for each in held_out])
    # Luck averages out over several outputs.
    worth = weight.sum() ** 2 / (weight**2).sum() * np.sqrt(target[0].size)
    real = r2 * worth > BEYOND_LUCK * (1 - r2)
    shares = nnls(np.stack([weighed(each) for each in held_out], 1) * real, weighed(target))[0]
    used = [(candidate, share) for candidate, share in zip(candidates, shares, strict=True) if share > 0]
    blend = blend_of(used, target.shape[1:])
    scores = {
        candidate.name: {"held_out_r2": float(score), "weight": float(share)}
        for candidate, score, share in zip(candidates, r2, shares, strict=True)
    }
    if not used and not straight_only:
        problem.warn(
            "The features do not predict the labels, so every prediction is the same. "
            "Check that they belong to the right items, or try other features."
        )
    return FittedBlend(blend, to_device(np.stack(held_out, -1) @ shares, data.device), scores)


def new_network(blueprint: Blueprint, outputs: Sequence[int] = ()) -> Heads:
    return (Outputs if outputs else Heads)(*blueprint.extractor(_HIDDEN, _DROPOUT), *outputs)


def _cross_fit(
    problem: Problem,
    wrap: Wrap,
    data: CrowdData,
    target: np.ndarray,
    weight: np.ndarray,
    order: np.ndarray,
    rivals: list[Candidate],
) -> list[Candidate]:
    """A network for each fold, stopped where its fold is best predicted. Given up if the first loses to a rival."""
    schedule = problem.schedule(learning_rate=3e-3, weight_decay=0.1) if rivals else problem.schedule()
    held_out, networks = np.empty(target.shape), []
    checks = min(CHECKS, schedule.epochs)
    folds = Folds(data, problem.trainer, order, np.arange(len(order)) % _FOLDS)
    most = _NETWORK_ITEMS if rivals else None
    by_item = to_device(weight.reshape(-1, *[1] * (target.ndim - 1)), data.device)
    for fold in range(_FOLDS):
        held = folds.held_out(fold)
        predictor = wrap(new_network(problem.blueprint, target.shape[1:])).to(data.device)
        objective = Squared(predictor, to_device(target, data.device), by_item)
        least, best = np.inf, predictor.network
        for epochs in map(len, np.array_split(np.arange(schedule.epochs), checks)):
            folds.train("network", fold, objective, replace(schedule, epochs=epochs), anneal=True, most=most)
            guess = to_host(over_items(predictor.network.eval(), data, held))
            error = np.average((guess - target[held]) ** 2, 0, weight[held]).mean()
            if error < least:
                least, best, held_out[held] = error, copy.deepcopy(predictor.network), guess
            elif error > 1.02 * least:
                break
        networks.append(best)
        scores = [
            explained(each[held], target[held], weight[held])
            for each in (held_out, *(r.held_out for r in rivals))
        ]
        if fold == 0 and scores[0] < max(scores):
            return []
    return [Candidate("network", networks, held_out)]
