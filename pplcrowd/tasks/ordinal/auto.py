"""`auto` for levels on a scale: an average of the two models in `models/levels.py`, and of the weighted votes."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pplcrowd.data.annotations import Annotations
from pplcrowd.inference.blend import build_blend
from pplcrowd.inference.dependence import dependence, describe_dependence, towards_votes
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.pooled import (
    fit_forms,
    fit_scores,
    new_probabilities,
    new_scores,
    stored_latents,
)
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.relabel import with_gold
from pplcrowd.models.predictors.scored import LevelPredictor
from pplcrowd.results.export import at_most
from pplcrowd.results.pooled import FittedForm, PooledExport, centre_latents, item_probabilities
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotator_table, confusion_array
from pplcrowd.tasks.ordinal.estimates import level_table, signal_to_noise, with_habits
from pplcrowd.tasks.ordinal.model import CutScale, DistinctLevels, LevelModel

FORMS = (DistinctLevels, CutScale)
_PREDICTOR_DRAWS = 20
_ABSORBED = 5
"""The measured correlation is multiplied by this, as an item's fitted value absorbs most of a shared error."""


def build(blueprint: Blueprint) -> nn.Module | None:
    if blueprint.example is None:
        return None
    return nn.ModuleDict({"predictor": LevelPredictor(build_blend(blueprint), blueprint.sizes.n_classes)})


def fit(problem: Problem) -> Fitted:
    data, labels = problem.data.replace(features=False), problem.data.annotations
    predictor = scores = blend = None
    if problem.data.x is not None:
        wrap = partial(LevelPredictor, n_levels=labels.n_classes)
        predictor, scores, blend = fit_scores(problem, DistinctLevels, partial(_mean_step, problem), wrap)
    forms = fit_forms(problem, FORMS, scores)
    with torch.no_grad():
        modelled, rho = item_probabilities(forms, data), dependence(forms, data)
        shares = with_gold(modelled, data.labels.gold).mean(0)
        groups, means = PooledExport(forms, data, shares, problem.inference).groups()
        if predictor is not None:
            predictor.table[:] = shares if scores is None else _predictions(forms, predictor.knots)
    vote_weight = signal_to_noise(means["confusion"], shares.cpu().numpy())
    without_gold = _towards_votes(labels, modelled, vote_weight, rho)
    probabilities = with_gold(without_gold, data.labels.gold)

    def draws(name: str) -> np.ndarray:
        return groups["posterior"][name].to_numpy().reshape(-1, labels.n_annotators)

    annotators = annotator_table(labels, means["confusion"], draws("accuracy"))
    assert labels.classes is not None
    weights = {kind.name: 0.0 for kind in FORMS} | {form.model.name: form.weight for form in forms}
    details: dict[str, Any] = {
        "summary": [_summary(weights), *describe_dependence(rho)],
        "forms": weights,
        "dependence": rho,
    }
    gold = data.labels.gold
    extras = {} if gold is None else {"without_gold": without_gold[gold >= 0].cpu().numpy()}
    extras["vote_weight"] = vote_weight
    if blend is not None and predictor is not None:
        held_out = predictor.from_scores(torch.zeros_like(probabilities[:, 0]) if scores is None else scores)
        extras["held_out"] = held_out.argmax(1).cpu().numpy()
        details["summary"].append(blend.summary)
        details["predictor"] = blend.scores
    estimates = Estimates(
        items=level_table(labels, probabilities.cpu().numpy()),
        annotators=with_habits(
            annotators, labels.classes, draws("bias"), draws("noise_sd"), means["threshold"]
        ),
        confusions=confusion_array(labels, np.ascontiguousarray(means["confusion"])),
        posterior=groups,
        details=details,
        extras=extras,
        latents=centre_latents(forms),
    )
    if predictor is None or blend is None:
        return Fitted(estimates, latents=stored_latents(forms))
    return Fitted(estimates, nn.ModuleDict({"predictor": predictor}), stored_latents(forms), blend.choices)


def _towards_votes(labels: Annotations, modelled: Tensor, weights: np.ndarray, rho: float) -> Tensor:
    if not rho:
        return modelled
    cells = labels.item.astype(np.int64) * labels.n_classes + labels.label
    votes = np.bincount(cells, weights[labels.annotator], modelled.numel()).reshape(modelled.shape)
    votes = votes / votes.sum(1, keepdims=True)
    return modelled.new_tensor(towards_votes(labels, modelled.cpu().numpy(), votes, min(1, _ABSORBED * rho)))


def _mean_step(problem: Problem, probabilities: np.ndarray) -> np.ndarray:
    """(N,) the expected position of each item's level, or that of its gold."""
    mean, gold = probabilities @ np.arange(probabilities.shape[1]), problem.data.labels.gold
    return mean if gold is None else np.where(gold.cpu().numpy() < 0, mean, gold.cpu().numpy())


def _predictions(forms: list[FittedForm], scores: Tensor) -> Tensor:
    parts = []
    for form in forms:
        assert isinstance(form.model, LevelModel)
        drawn = [form.model.predictions(values, scores) for values in at_most(form.draws, _PREDICTOR_DRAWS)]
        parts.append(form.weight * torch.stack(drawn).mean(0))
    return torch.stack(parts).sum(0)


def _summary(weights: dict[str, float]) -> str:
    return (
        "Each annotator has their own thresholds and noise. Two models were weighed by how well they explain the "
        f"labels: one in which the levels are distinct ({weights['distinct']:.0%}), and one in which they are "
        f"stretches of a continuous scale ({weights['continuous']:.0%})."
    )


def label_new(new: NewItems) -> pd.DataFrame:
    weights, scores = new.result.details["forms"], new_scores(new)
    parts = [
        weights[kind.name] * new_probabilities(new, kind(new.result.annotations, scores))
        for kind in FORMS
        if weights[kind.name]
    ]
    labels, vote_weight = new.data.annotations, new.by_annotator(new.result.extras["vote_weight"])
    blended = _towards_votes(labels, torch.stack(parts).sum(0), vote_weight, new.result.details["dependence"])
    return level_table(labels, with_gold(blended, new.data.labels.gold).cpu().numpy())
