"""How `auto` fits the annotators, and the two richer models of them that it tries."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.inference.folds import over_items
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.scope import Given
from pplcrowd.inference.summary import evaluation_batches, label_cost
from pplcrowd.inference.two_stage import fit_model
from pplcrowd.methods.shared.likelihood import guide_inference
from pplcrowd.methods.shared.problem import Blueprint, Problem
from pplcrowd.models.annotators.hierarchical import Hierarchical, LocalSkill
from pplcrowd.models.annotators.subtypes import Subtypes
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.base import FixedPredictor, Predictor, Prevalence
from pplcrowd.models.predictors.ensemble import KernelComponents

PROBABLY, CLEARLY = 2, 3  # standard errors
_LOCAL_SKILL_GAIN = 0.02  # nats a label; real but smaller gains do not repay the extra parameters
_FEWEST_ITEMS = 128  # to hold out a quarter and still measure a gain
_OVERVIEW = (256, 32)  # landmarks, components
_LOCAL_SKILL_CELLS = 20_000_000  # labels × classes²
_SUBTYPE_LABELS = 2_000_000


@dataclass(frozen=True)
class Crowd:
    """Annotators fitted under one belief about p(t | x)."""

    model: CrowdModel
    guide: Guide
    log_prior: Tensor
    """(N, C)"""
    evidence: Tensor
    """(N, C), without the gold."""

    @property
    def log_joint(self) -> Tensor:
        return self.log_prior + self.evidence


def crowd_model(blueprint: Blueprint, predictor: Predictor, subtypes: bool = False) -> CrowdModel:
    kind = Subtypes if subtypes else LocalSkill if predictor.n_hidden else Hierarchical
    annotators = kind(blueprint.settings.prior_accuracy, blueprint.settings.prior_strength)
    return CrowdModel(predictor, annotators, collapsed=True).build(blueprint.sizes, blueprint.settings.device)


def fit_crowd(
    problem: Problem,
    name: str,
    predictor: Predictor,
    start: Tensor | None,
    final: bool = False,
    data: CrowdData | None = None,
    subtypes: bool = False,
) -> Crowd:
    """Fit the annotators to `data` (default: the problem's), and weigh all of the problem's labels with them."""
    model, schedule = crowd_model(problem.blueprint, predictor, subtypes), problem.schedule(network=False)
    if start is not None and not final:
        schedule = replace(schedule, epochs=max(3, schedule.epochs // 2))
    guide_inference(problem, model)  # refuses what NUTS cannot do
    trainer, first = problem.trainer, len(problem.trainer.history)
    guide = fit_model(model, data or problem.data, "svi", schedule=schedule, trainer=trainer, start=start)
    for record in trainer.history[first:]:
        record["stage"] = name if record["stage"] == "fit" else f"{name} ({record['stage']})"
    log_priors, evidence = [], []
    with torch.no_grad(), Given(guide.median()):
        for batch in evaluation_batches(problem.data, label_cost(model, problem.data)):
            log_prior, context = model.before_labels(batch)
            log_priors.append(log_prior)
            evidence.append(model.evidence(context))
    return Crowd(model, guide, torch.cat(log_priors), torch.cat(evidence))


def try_local_skill(
    problem: Problem, shuffled: np.ndarray, crowd: Crowd, details: dict[str, Any]
) -> tuple[KernelComponents | None, Tensor | None, Crowd]:
    """Let skill depend on the item if that clearly predicts held-out items' labels better than `crowd` does.

    `crowd` has seen those items, so the test leans towards the simpler model.
    """
    data, labels = problem.data, problem.without_features()
    assert data.x is not None
    if len(data) < _FEWEST_ITEMS or data.annotations.n_labels * data.sizes.n_classes**2 > _LOCAL_SKILL_CELLS:
        return None, None, crowd
    landmarks = shuffled[: _OVERVIEW[0]]
    overview = KernelComponents(len(landmarks), data.x.shape[0], _OVERVIEW[1]).to(data.device)
    overview.place(data.features(landmarks))  # type: ignore[arg-type]
    hidden = over_items(overview, data)
    held_out, rest = _hold_out(labels.data, shuffled)
    predictor, start = FixedPredictor(crowd.log_prior, hidden), crowd.log_joint.softmax(1)
    local = fit_crowd(labels, "skill by kind of item", predictor, start, data=rest)
    gain, error = _gain(local, crowd, held_out, data)
    used = gain > max(_LOCAL_SKILL_GAIN, CLEARLY * error)
    details["local_skill"] = {"used": used, "gain": gain, "standard_error": error}
    return (overview, hidden, local) if used else (None, None, crowd)


def try_subtypes(problem: Problem, details: dict[str, Any]) -> Crowd | None:
    """A second opinion on two classes, if subtypes predict held-out items' labels better than `Hierarchical`.

    With more classes a subtype of one can take over the next, and still predict the labels better.
    """
    data = problem.data
    if data.sizes.n_classes != 2 or len(data) < _FEWEST_ITEMS or data.annotations.n_labels > _SUBTYPE_LABELS:
        return None
    shuffled = np.random.default_rng(problem.trainer.next_seed()).permutation(len(data))
    held_out, rest = _hold_out(data, shuffled)
    whole = fit_crowd(problem, "trial without subtypes", Prevalence(2), None, data=rest)
    split = fit_crowd(problem, "trial with subtypes", Prevalence(2), None, data=rest, subtypes=True)
    gain, error = _gain(split, whole, held_out, data)
    used = gain > PROBABLY * error
    details["subtypes"] = {"used": used, "gain": gain, "standard_error": error}
    return fit_crowd(problem, "subtypes", Prevalence(2), None, subtypes=True) if used else None


def _hold_out(data: CrowdData, shuffled: np.ndarray) -> tuple[Tensor, CrowdData]:
    """(N,) a quarter of the items, and the data in which their labels count for nothing."""
    held_out = to_device(np.argsort(shuffled) % 4 == 0, data.device)
    weight = (~held_out)[data.labels.item] * (1.0 if data.labels.weight is None else data.labels.weight)
    return held_out, data.replace(weight=weight)


def _gain(richer: Crowd, plain: Crowd, held_out: Tensor, data: CrowdData) -> tuple[float, float]:
    """How much better `richer` predicts held-out items' labels, in nats a label; and the standard error."""
    gains = (richer.log_joint.logsumexp(1) - plain.log_joint.logsumexp(1))[held_out]
    per_label = len(data) / data.annotations.n_labels
    return float(gains.mean()) * per_label, float(gains.std()) / len(gains) ** 0.5 * per_label
