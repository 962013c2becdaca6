"""EM's result as a Pyro model, and as the normal approximation to that model's posterior."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.inference.guide import Guide
from pplcrowd.inference.problem import Blueprint
from pplcrowd.models.annotators.pooled import Pooled, PooledWithLocalSkill
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.assigned import Assigned
from pplcrowd.models.predictors.base import Predictor
from pplcrowd.tasks.classification.auto.em import AnchoredEM, Crowd


def empty_model(blueprint: Blueprint, predictor: Predictor) -> CrowdModel:
    kind = PooledWithLocalSkill if predictor.n_hidden else Pooled
    annotators = kind(blueprint.settings.prior_accuracy, blueprint.settings.prior_strength)
    return CrowdModel(predictor, annotators, collapsed=True).build(blueprint.sizes, blueprint.settings.device)


def fitted_model(em: AnchoredEM, crowd: Crowd, rho: float, predictor: Predictor | None = None) -> CrowdModel:
    """The model with EM's hyperparameters. Without a `predictor`, it has the class shares."""
    blueprint, departures = em.problem.blueprint, crowd.departures
    model = empty_model(blueprint, Assigned(blueprint.sizes) if predictor is None else predictor)
    if isinstance(model.predictor, Assigned):
        model.predictor.concentration = crowd.shares.clone()
        model.predictor.lean, model.predictor.choice = crowd.assignment
    annotators: Any = model.annotators
    annotators.prior, annotators.rule, annotators.work = em.prior, em.rule, departures.work.squeeze(1)
    annotators.log_matrix, annotators.spreads = (
        departures.log_matrix(),
        torch.stack(departures.variances).sqrt(),
    )
    annotators.voice.copy_(torch.from_numpy(em.voices.voice))
    annotators.dependence.fill_(rho)
    if crowd.local is not None:
        annotators.local_spread = crowd.local.variance.sqrt()
    return model


def laplace_guide(em: AnchoredEM, crowd: Crowd, model: CrowdModel) -> Guide:
    """A mean-field normal at EM's estimates, as wide as the curvature of the log density there allows."""
    guide = Guide(model, em.data.batch(np.arange(min(2, len(em.data)))))
    normals = {f"annotators.{name}": normal for name, normal in _annotator_normals(crowd).items()}
    if (transform := guide.transforms.get("predictor.prevalence")) is not None:
        counts = crowd.shares
        later = (
            counts.flip(0).cumsum(0).flip(0)[1:]
        )  # the guide breaks a stick: each class against the later ones
        normals["predictor.prevalence"] = (
            transform.inv(counts / counts.sum()),
            1 / (1 / counts[:-1] + 1 / later),
        )
    with torch.no_grad():
        for name, loc, log_scale in zip(guide.names, guide.locs, guide.log_scales, strict=True):
            loc.copy_(normals[name][0])
            log_scale.copy_(-0.5 * normals[name][1].log())
    return guide


def _annotator_normals(crowd: Crowd) -> dict[str, tuple[Tensor, Tensor]]:
    """The mean and the precision of each standard normal latent."""
    found, skill = crowd.departures, crowd.departures.skill

    def scaled(departure: Tensor, curvature: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return departure / variance.sqrt(), 1 + curvature * variance

    # Doubt about the true labels takes some of the information away (Louis 1982).
    known = (1 - crowd.doubt / found.curvatures["ability"].clamp(min=1e-6)).clamp(min=0.1)
    curvature, normals = known * found.curvatures["ability"], {}
    if (local := crowd.local) is not None:
        skill = skill + local.slopes[:, 0]
        normals["local_skill"] = scaled(local.slopes[:, 1:], local.curvature[:, 1:], local.variance)
    if found.mix_ups is not None:
        normals["mix_ups"] = scaled(found.mix_ups, found.curvatures["mix_ups"], found.variances[2])
    return normals | {
        "crowd": (found.crowd, 1 + curvature @ found.pooled),
        "ability": scaled(skill - found.centre - found.pooled * found.crowd, curvature, found.skill_variance),
        "habit": scaled(found.habit, known.unsqueeze(1) * found.curvatures["habit"], found.variances[1]),
    }


def accuracy_variance(crowd: Crowd, confusions: Tensor, shares: Tensor) -> Tensor:
    """(R,) of each annotator's accuracy under `laplace_guide`, to first order; `confusions` is (R, C, C)."""
    found, precision = crowd.departures, {name: each[1] for name, each in _annotator_normals(crowd).items()}
    recall = confusions.diagonal(dim1=1, dim2=2)
    right = shares * recall
    of_skill = found.skill_variance / precision["ability"] + found.pooled / precision["crowd"]
    by_habit = right - (right.unsqueeze(1) @ confusions).squeeze(1)
    of_rest = found.variances[1] * (by_habit.square() / precision["habit"]).sum(1)
    if found.mix_ups is not None:
        by_cell = right.diag_embed() - right.unsqueeze(2) * confusions
        of_rest = of_rest + found.variances[2] * (by_cell.square() / precision["mix_ups"]).sum((1, 2))
    return (right * (1 - recall)).sum(1).square() * of_skill + found.room.squeeze(1).square() * of_rest
