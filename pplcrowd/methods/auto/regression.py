"""`auto` for ratings: one model, whose form and f(x) are chosen on held-out ratings."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.data.rating_units import RatingUnits
from pplcrowd.errors import InputError
from pplcrowd.inference.folds import Folds, over_items
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.rating_objectives import Squared
from pplcrowd.inference.ratings import choose_form, describe, item_targets, started_guide
from pplcrowd.inference.ratings_em import RatingFit, batch_size, fit_em
from pplcrowd.inference.ridge import Candidate, curved, explained, straight
from pplcrowd.inference.training.loop import Stage
from pplcrowd.methods.shared.problem import Blueprint, Fitted, Method, Problem
from pplcrowd.methods.shared.ratings import posterior_estimates, set_output
from pplcrowd.models.predictors.regressors import Blend, Heads, Regressor, Ridge
from pplcrowd.models.ratings import FixedValues, RatingModel
from pplcrowd.results.ratings import RatingSummary
from pplcrowd.results.result import Estimates

_SVI_STEPS = 150
_NUTS_LABELS = 50_000
_FEWEST_ITEMS = 8  # below this nothing can be held out, and f(x) is a constant
_BEYOND_LUCK = 10  # an F statistic that the best of many useless fits seldom reaches
_FOLDS, _CHECKS = 4, 6
_NETWORK_ITEMS = 50_000
_HIDDEN, _DROPOUT = (128, 64), 0.1


def build(blueprint: Blueprint) -> nn.Module | None:
    if blueprint.example is None:
        return None
    n_inputs = blueprint.example[0].numel()
    networks = [
        _network(blueprint) if size is None else Ridge(n_inputs, size)
        for size in blueprint.choices["landmarks"]
    ]
    return nn.ModuleDict({"predictor": Regressor(Blend(networks))})


def fit(problem: Problem) -> Fitted:
    if problem.inference == "nuts" and problem.data.annotations.n_labels > _NUTS_LABELS:
        raise InputError(
            f"NUTS takes at most {_NUTS_LABELS:,} ratings, and there are {problem.data.annotations.n_labels:,}. "
            "Use the inference svi, which also gives intervals."
        )
    units = RatingUnits.of(problem.data.annotations.label)
    data = units.standardise(problem.data, discount_repeats=True)
    predicted = torch.zeros(len(data), device=data.device)
    em, forms = choose_form(data, predicted, units.rounding)
    details: dict[str, Any] = {}
    if data.x is not None:
        if data.annotations.n_labels < 3 * len(data) and _takes_ridge(problem):
            # With so few ratings an item, much of what can be known of annotators comes through the features.
            predicted = _blend(problem, units, data, em, predicted, straight_only=True)[1]
            em, forms = choose_form(data, predicted, units.rounding)
        blend, predicted, details = _blend(problem, units, data, em, predicted)
        em = fit_em(data, em.form, predicted, em)
    for loss in em.losses:
        problem.trainer.record("EM", loss)

    if problem.inference == "em":
        estimates = RatingSummary(problem.data.annotations, units, data, em, predicted).point()
    else:
        model, labels = RatingModel(FixedValues(predicted), em.form, em.anchor), data.replace(features=False)
        guide, groups = started_guide(model, labels, em)
        size = (problem.settings.batch_size if data.x is None else None) or batch_size(data)
        epochs = max(2, _SVI_STEPS // len(labels.split(size)))
        if (stated := problem.settings.epochs) is not None:
            epochs = stated if data.x is None else min(stated, epochs)
        if data.x is None and (rate := problem.settings.learning_rate) is not None:
            groups = [replace(group, learning_rate=rate) for group in groups]
        problem.trainer.run(Elbo(model, guide), labels, Stage("annotators", epochs, size, groups))
        em, estimates = posterior_estimates(problem, units, data, em, guide, predicted)

    held_out = {name: units.unit * error for name, error in forms.items()}
    details = {"annotators": describe(em.form), "held_out_rmse": held_out} | details
    estimates = replace(estimates, details={"summary": _summary(details)} | details)
    _explain(problem, em, estimates)
    if data.x is None:
        return Fitted(estimates)
    predictor = Regressor(blend)
    set_output(predictor, units, em, float(em.raters.spread) * em.form.spread_to_sd)
    choices = {
        "landmarks": [len(part.landmarks) if isinstance(part, Ridge) else None for part in blend.parts]
    }
    return Fitted(estimates, nn.ModuleDict({"predictor": predictor}).to(data.device), choices=choices)


def _summary(details: dict[str, Any]) -> list[str]:
    sentences = [f"Each annotator has their own {details['annotators']}, chosen on held-out ratings."]
    used = [name for name, scores in details.get("predictor", {}).items() if scores["weight"] > 0]
    if used:
        sentences.append(f"The model for new items is what predicted held-out items best: {', '.join(used)}.")
    elif "predictor" in details:
        sentences.append("No model predicted held-out items from their features, so new items get the mean.")
    return sentences


def _explain(problem: Problem, em: RatingFit, estimates: Estimates) -> None:
    if n_slips := len(estimates.extras["slips"]):
        problem.notes.append(
            f"Ratings set aside as slips, being far from all else known of the item: {n_slips:,}."
        )
    if em.form.bounded:
        problem.notes.append(
            "The errors are far from normal, so nobody's noise_sd is taken to be below the crowd's typical "
            "disagreement, and the items' sd is only rough."
        )
    if problem.earlier is not None:
        problem.notes.append("The earlier run was not needed: auto solves for its own starting point.")


def _takes_ridge(problem: Problem) -> bool:
    settings, x = problem.settings, problem.data.x
    return x is not None and len(x.shape) == 1 and settings.network is None and settings.hidden is None


def _blend(
    problem: Problem,
    units: RatingUnits,
    data: CrowdData,
    em: RatingFit,
    before: Tensor,
    straight_only: bool = False,
) -> tuple[Blend, Tensor, dict[str, Any]]:
    """f(x), its held-out value for each item, and how each candidate did. Its level is left to `centre`."""
    assert data.x is not None
    value, variance = item_targets(data, em, before)
    target = value.cpu().double().numpy()
    weight = 1 / (variance + 0.5 * em.raters.spread**2).cpu().double().numpy()
    weight /= weight.mean()
    order = np.random.default_rng(problem.trainer.next_seed()).permutation(len(data))
    candidates: list[Candidate] = []
    if len(data) >= _FEWEST_ITEMS and not _takes_ridge(problem):
        candidates += _cross_fit(problem, units, data, target, weight, order, rivals=[])
    elif len(data) >= _FEWEST_ITEMS:
        candidates.append(straight(data.x, target, weight, order))
        if data.x.sparse is None and not straight_only:
            candidates.append(curved(data.x, target, weight, order))
            if len(data) >= 200:
                candidates += _cross_fit(problem, units, data, target, weight, order, rivals=candidates)
    if not candidates:
        return Blend([]), torch.zeros_like(before), {"predictor": {}}

    held_out = np.stack([candidate.held_out for candidate in candidates], 1)
    centred, root = held_out - weight @ held_out / len(data), np.sqrt(weight)
    r2 = np.array([explained(column, target, weight) for column in held_out.T])
    real = r2 * weight.sum() ** 2 / (weight**2).sum() > _BEYOND_LUCK * (1 - r2)
    shares = nnls(centred * real * root[:, None], (target - np.average(target, weights=weight)) * root)[0]
    used = [(candidate, share) for candidate, share in zip(candidates, shares, strict=True) if share > 0]
    blend = Blend([network for candidate, _ in used for network in candidate.networks])
    blend.weights.copy_(
        torch.tensor([share / len(each.networks) for each, share in used for _ in each.networks])
    )
    scores = {
        candidate.name: {"held_out_r2": float(score), "weight": float(share)}
        for candidate, score, share in zip(candidates, r2, shares, strict=True)
    }
    if not used and not straight_only:
        problem.warn("The features do not predict the held-out ratings, so every prediction is the same.")
    return blend, to_device(held_out @ shares, data.device), {"predictor": scores}


def _network(blueprint: Blueprint) -> Heads:
    return Heads(*blueprint.extractor(_HIDDEN, _DROPOUT))


def _cross_fit(
    problem: Problem,
    units: RatingUnits,
    data: CrowdData,
    target: np.ndarray,
    weight: np.ndarray,
    order: np.ndarray,
    rivals: list[Candidate],
) -> list[Candidate]:
    """A network for each fold, stopped where its fold is best predicted. Given up if the first loses to a rival."""
    schedule = problem.schedule(learning_rate=3e-3, weight_decay=0.1) if rivals else problem.schedule()
    held_out, networks = np.empty(len(data)), []
    checks = min(_CHECKS, schedule.epochs)
    folds, most = (
        Folds(data, problem.trainer, order, np.arange(len(order)) % _FOLDS),
        _NETWORK_ITEMS if rivals else None,
    )
    for fold in range(_FOLDS):
        held = folds.held_out(fold)
        predictor = Regressor(_network(problem.blueprint)).to(data.device)
        predictor.offset, predictor.gain = units.centre, units.unit
        objective = Squared(predictor, to_device(target, data.device), to_device(weight, data.device))
        least, best = np.inf, predictor.network
        for epochs in map(len, np.array_split(np.arange(schedule.epochs), checks)):
            folds.train("network", fold, objective, replace(schedule, epochs=epochs), anneal=True, most=most)
            guess = over_items(predictor.network.eval(), data, held).cpu().double().numpy()
            error = np.average((guess - target[held]) ** 2, weights=weight[held])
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


_INFERENCE = ("svi", "em", "nuts")
METHODS = [
    Method(
        "auto",
        "pooled bias, noise and scale; slips set aside; an sd on every value",
        fit,
        build,
        _INFERENCE,
        _INFERENCE,
        task="regression",
    )
]
