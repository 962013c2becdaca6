"""`auto` for sets of tags: `TagSetModel`, drawn towards the weighted votes where annotators err together."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from torch import Tensor, nn
from torch.autograd.functional import hessian

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_host
from pplcrowd.inference.blend import build_blend
from pplcrowd.inference.dependence import dependence, describe_dependence, sample_of, towards_votes
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.pooled import (
    fit_forms,
    fit_scores,
    new_probabilities,
    new_scores,
    stored_latents,
)
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.models.predictors.scored import TagPredictor
from pplcrowd.results.pooled import FittedForm, PooledExport, centre_latents, item_probabilities
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotators_from_draws
from pplcrowd.tasks.multi_label.estimates import RATES, chosen, item_table, tick_shares, with_gold_sets
from pplcrowd.tasks.multi_label.model import LARGEST_SIZE, TagSetModel
from pplcrowd.tasks.multi_label.tag_sets import tags_of, ticks_of

# The number of true tags trades off against the rate of missing them, and SVI is slow on that ridge.
_STEPS = 320
_LEAST_WEIGHT = 0.01  # so that an item whose annotators all guess still has a share of ticks


def build(blueprint: Blueprint) -> nn.Module | None:
    if blueprint.example is None:
        return None
    n_tags = blueprint.choices["n_tags"]
    return nn.ModuleDict({"predictor": _predictor(n_tags, build_blend(blueprint, (n_tags,)))})


def _predictor(n_tags: int, network: nn.Module) -> TagPredictor:
    return TagPredictor(network, n_tags, min(n_tags, LARGEST_SIZE) + 1)


def fit(problem: Problem) -> Fitted:
    data, labels = problem.data.replace(features=False), problem.data.annotations
    n_tags, fixed = len(tags_of(labels.classes)), partial(_with_gold, data)
    predictor = scores = blend = None
    if problem.data.x is not None:
        predictor, scores, blend = fit_scores(problem, TagSetModel, fixed, partial(_predictor, n_tags))
    forms = fit_forms(problem, [TagSetModel], scores, _STEPS)
    with torch.no_grad():
        modelled = item_probabilities(forms, data)
        if isinstance(forms[0].draws, GuideDraws):
            _widen(forms[0], forms[0].draws.guide, data)
        groups, _ = PooledExport(forms, data, modelled.mean(0), problem.inference).groups()
        rho = dependence(forms, data)
        if predictor is not None:
            _fill(predictor, forms[0])
    draws = {name: groups["posterior"][name].to_numpy().reshape(-1, labels.n_annotators) for name in RATES}
    annotators = annotators_from_draws(labels, draws)
    without_gold = _towards_votes(labels, modelled.cpu().numpy(), _weights(annotators), rho)
    probabilities = fixed(without_gold)

    size = float(probabilities.sum(1).mean())
    details: dict[str, Any] = {
        "summary": [_summary(size), *describe_dependence(rho)],
        "tags_per_item": size,
        "dependence": rho,
    }
    gold = data.labels.gold
    extras = {} if gold is None else {"without_gold": without_gold[gold.cpu().numpy() >= 0]}
    if blend is not None and predictor is not None:
        held_out = predictor.from_scores(torch.zeros_like(modelled) if scores is None else scores)
        extras["held_out"] = np.packbits(chosen(held_out.cpu().numpy()), axis=1)
        details["summary"].append(blend.summary)
        details["predictor"] = blend.scores
    estimates = Estimates(
        item_table(labels, probabilities),
        annotators,
        posterior=groups,
        details=details,
        extras=extras,
        latents=centre_latents(forms),
    )
    if predictor is None or blend is None:
        return Fitted(estimates, latents=stored_latents(forms))
    model = nn.ModuleDict({"predictor": predictor})
    return Fitted(estimates, model, stored_latents(forms), blend.choices | {"n_tags": n_tags})


def _with_gold(data: CrowdData, probabilities: np.ndarray) -> np.ndarray:
    gold = data.labels.gold
    return with_gold_sets(data.annotations, probabilities, None if gold is None else gold.cpu().numpy())


def _fill(predictor: TagPredictor, form: FittedForm) -> None:
    assert isinstance(form.model, TagSetModel)
    offset, predictor.size_weight = form.model.prior(form.centre, None)
    predictor.offset, predictor.gain = offset[0], form.centre.get("gain", 0 * offset[0])


def _widen(form: FittedForm, guide: Guide, data: CrowdData) -> None:
    """Give the crowd's two rates the doubt that a mean-field guide hides.

    More true tags that are missed more often explain the ticks almost as well, and a guide that holds the other
    latents still cannot see that. So the sds come from Laplace's approximation, in the few directions that move
    every tag at once, on a sample of the items.
    """
    model, centre = form.model, form.centre
    batch, names = sample_of(model, data), ("notice", "invent", "prevalence", "log_size_weight")

    def log_likelihood(shifts: Tensor) -> Tensor:
        moved = {
            name: centre[name] + shift for name, shift in zip(names, (*shifts[:3], shifts[3:]), strict=True)
        }
        return batch.scale * model.log_likelihood({**centre, **moved}, batch).sum()

    n_sizes = len(centre["log_size_weight"])
    with torch.enable_grad():
        curvature = -to_host(hessian(log_likelihood, model.zero.new_zeros(3 + n_sizes)))
    values, axes = np.linalg.eigh(curvature)
    prior = np.array([model.priors[name].sd for name in names]) ** -2.0 * [1, 1, len(centre["prevalence"]), 1]
    covariance = np.linalg.inv(
        (axes * values.clip(min=0)) @ axes.T + np.diag(prior.repeat([1, 1, 1, n_sizes]))
    )
    for name, variance in zip(names[:2], np.diag(covariance), strict=False):
        guide.log_scales[guide.names.index(name)].clamp_(min=np.log(variance) / 2)


def _weights(annotators: pd.DataFrame) -> np.ndarray:
    """(R,) the log odds ratio between ticking a tag that is present and one that is absent."""
    miss, invent = (annotators[name].to_numpy().clip(1e-4, 1 - 1e-4) for name in ("miss_rate", "invent_rate"))
    return np.maximum(-logit(miss) - logit(invent), _LEAST_WEIGHT)


def _towards_votes(labels: Annotations, modelled: np.ndarray, weights: np.ndarray, rho: float) -> np.ndarray:
    """An answer counts for less the more tags it ticks, as the unsure tick several (Allouche, Lang and Yger 2022)."""
    if not rho:
        return modelled
    shares = tick_shares(labels, weights[labels.annotator] / np.maximum(ticks_of(labels).sum(axis=1), 1))
    return towards_votes(labels, modelled, shares, rho)


def _summary(size: float) -> str:
    return f"Each annotator has their own rates of missing and inventing tags. An item has {size:.2f} tags on average."


def label_new(new: NewItems) -> pd.DataFrame:
    labels, result = new.data.annotations, new.result
    model = TagSetModel(result.annotations, new_scores(new), labels.classes)
    modelled = new_probabilities(new, model).cpu().numpy()
    weights = new.by_annotator(_weights(result.annotators))
    probabilities = _towards_votes(labels, modelled, weights, result.details["dependence"])
    return item_table(labels, _with_gold(new.data, probabilities))
