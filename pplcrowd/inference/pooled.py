"""Fitting `PooledModel`s by SVI, with f(x) from the features, and averaging over them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import pad

from pplcrowd.data.batch import CrowdData, to_host
from pplcrowd.inference.blend import FittedBlend, fit_blend
from pplcrowd.inference.draws import FEWER_DRAWS, check_nuts_size, posterior_draws
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.label_model import Values
from pplcrowd.models.pooled import PooledModel
from pplcrowd.models.predictors.scored import Scored
from pplcrowd.results.folder import under
from pplcrowd.results.pooled import FittedForm, by_item, item_probabilities

INFERENCE = ("svi", "nuts")
EVIDENCE_ITEMS = 20
"""Forms are weighed as if by this many items. Every form is wrong, and in full the evidence would always pick one."""
_LEAST_WEIGHT = 0.02
_STEPS, _FEWEST_EPOCHS, _RATE = 200, 6, 0.1
_BATCH_CELLS = 2_000_000


Predictor = TypeVar("Predictor", bound=Scored)


def fit_forms(
    problem: Problem, kinds: Sequence[type[PooledModel]], scores: Tensor | None = None, steps: int = _STEPS
) -> list[FittedForm]:
    """Each kind of model that the labels support, with its weight. NUTS samples only the best."""
    data = problem.data.replace(features=False)
    check_nuts_size(problem, "labels here")
    models = [kind(data.annotations, scores).to(data.device) for kind in kinds]
    guides = [_train(problem, model, data, steps) for model in models]
    weights = np.ones(1)
    if len(models) > 1:
        evidence = [_elbo(problem, model, guide, data) for model, guide in zip(models, guides, strict=True)]
        weights = softmax(np.array(evidence) * min(1, EVIDENCE_ITEMS / len(data)))
        if problem.inference == "nuts":
            weights *= np.arange(len(models)) == weights.argmax()
        else:
            weights *= weights > _LEAST_WEIGHT
    return [
        FittedForm(
            model, guide.median(), posterior_draws(problem, model, guide, data, FEWER_DRAWS), float(weight)
        )
        for model, guide, weight in zip(models, guides, weights / weights.sum(), strict=True)
        if weight
    ]


def _train(problem: Problem, model: PooledModel, data: CrowdData, steps: int) -> Guide:
    """With features, the user's epochs, batch size and rate are the network's."""
    size = max(1, len(data) * _BATCH_CELLS // (data.annotations.n_labels * model.cost))
    blueprint, rate, epochs = problem.blueprint, _RATE, None
    if not problem.has_network:
        size, epochs = blueprint.stated("batch_size") or size, blueprint.stated("epochs")
        rate = blueprint.setting("learning_rate", _RATE)
    if epochs is None:
        epochs = max(_FEWEST_EPOCHS, -(-steps // len(data.split(size))))
    guide = Guide(model, data.batch(np.arange(1)))
    latents = Group(list(guide.parameters()), rate, anneal=True, adaptive=True)
    name = f"annotators, {model.name} levels" if model.name else "annotators"
    name += "" if model.scores is None else ", with features"
    problem.trainer.run(Elbo(model, guide), data, Stage(name, epochs, size, [latents]))
    return guide


@torch.no_grad()
def _elbo(problem: Problem, model: PooledModel, guide: Guide, data: CrowdData) -> float:
    """A lower bound on log p(labels). The guide and the priors are normal in one space, so their part is exact."""
    draws = GuideDraws(guide, 2 if data.annotations.n_labels > 100_000 else 8, problem.trainer.next_seed())
    totals = [by_item(model, data, partial(model.log_likelihood, values)).sum() for values in draws]
    total = sum(totals) / len(draws)
    for name, loc, log_scale in zip(guide.names, guide.locs, guide.log_scales, strict=True):
        prior = Normal(model.zero + model.priors[name].centre, model.zero + model.priors[name].sd)
        total = total - kl_divergence(Normal(loc, log_scale.exp()), prior).sum()
    return float(total)


def fit_scores(
    problem: Problem,
    kind: type[PooledModel],
    target_of: Callable[[np.ndarray], np.ndarray],
    wrap: Callable[[nn.Module], Predictor],
) -> tuple[Predictor, Tensor | None, FittedBlend]:
    """f(x), fitted to `target_of` the probabilities that a model of the labels alone gives.

    Returns the predictor, and the items' held-out scores, or None if the features predict nothing.
    """
    data = problem.data
    forms = fit_forms(
        replace(problem, inference="svi", blueprint=replace(problem.blueprint, resolved={})), [kind]
    )
    with torch.no_grad():
        target = target_of(to_host(item_probabilities(forms, data.replace(features=False))))
    target = (target - target.mean(0)) / np.maximum(target.std(0), 1e-3)
    blend = fit_blend(problem, data, target, np.ones(len(data)), wrap)
    predictor = wrap(blend.network).to(data.device)
    return predictor, predictor.standardise(blend.held_out) if blend.used else None, blend


def stored_latents(forms: Sequence[FittedForm]) -> Values:
    """For `Fitted.latents`."""
    return {f"{form.model.name}/{site}": value for form in forms for site, value in form.centre.items()}


def new_probabilities(new: NewItems, model: PooledModel) -> Tensor:
    """(N, C) for later items, with the latents at their centres. A newcomer is the typical annotator."""
    latents = under(f"{model.name}/", new.latents)
    n_new = new.data.sizes.n_annotators - new.n_known
    for site, value in latents.items():
        if model.priors[site].dims[:1] == ("annotator",):
            latents[site] = pad(value, (0, 0) * (value.dim() - 1) + (0, n_new))
    model = model.to(new.data.device)
    return by_item(model, new.data.replace(features=False), partial(model.probabilities, latents))


def new_scores(new: NewItems) -> Tensor | None:
    """f(x) of later items, if they have features and the fit used features."""
    if new.data.x is None or not any(name.endswith("/gain") for name in new.latents):
        return None
    return new.over_features(new.predictor.scores)
