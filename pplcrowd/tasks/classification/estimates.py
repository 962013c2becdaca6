"""The estimates of a classification fit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import xarray as xr
from scipy import special, stats
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.stored_draws import centre_of
from pplcrowd.inference.summary import Reliability, fixed_classifier, label_cost, true_label_posterior
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.results.export import ENOUGH_DRAWS, Export, at_most
from pplcrowd.results.latents import named_latents
from pplcrowd.results.packing import all_groups, posterior_of, unpacked_group
from pplcrowd.results.recipe import Recipe
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import INTERVAL, annotator_table, confusion_array, item_table

_ITEM_WORK = 100_000_000  # numbers computed over all draws for the items' probabilities
_ITEM_DRAWS = 200


def point_estimates(annotations: Annotations, probabilities: Tensor, confusions: Tensor) -> Estimates:
    """From the true labels' probabilities (N, C) and one estimate of the confusions (R, C, C)."""
    accuracy = confusions.diagonal(dim1=1, dim2=2) @ probabilities.mean(0)
    return _estimates(annotations, probabilities, confusions, accuracy[None])


def model_estimates(
    model: CrowdModel, data: CrowdData, draws: Draws, inference: str, probabilities: Tensor | None = None
) -> Estimates:
    """From draws of a model's latents: one for a point estimate. `probabilities` replaces the model's own."""
    annotations = data.annotations
    with isolated(data.device), torch.no_grad(), fixed_classifier(model, data) as labels:
        if probabilities is None:
            probabilities = item_probabilities(model, labels, draws)
        latents = named_latents(model, annotations, centre_of(draws))
        if len(draws) == 1:
            confusions, accuracy = Reliability(model, labels, probabilities)(next(iter(draws)))
            return replace(
                _estimates(annotations, probabilities, confusions, accuracy[None]), latents=latents
            )
        export = Export(model, labels, draws, inference, probabilities)
        found = export.annotators()
        posterior = (
            posterior_of(export, "classes", found) if type(model) is CrowdModel else all_groups(export)
        )
    estimates = _estimates(annotations, probabilities, found.confusions, found.accuracy)
    estimates = replace(estimates, posterior=posterior, latents=latents)
    if len(found.accuracy) < ENOUGH_DRAWS:
        estimates.annotators[["accuracy_low", "accuracy_high"]] = _interval_from_few(found.accuracy).T
    return estimates


def lazy_posterior(
    model: CrowdModel, data: CrowdData, draws: Draws, inference: str, probabilities: Tensor
) -> Mapping[str, xr.Dataset]:
    """The ArviZ groups alone, for a method that has its tables by other means. No draw is walked until one is read."""
    with isolated(data.device), torch.no_grad(), fixed_classifier(model, data) as labels:
        return posterior_of(Export(model, labels, draws, inference, probabilities), "classes")


def make_group(recipe: Recipe, labels: Annotations, name: str) -> xr.Dataset:
    return unpacked_group(recipe, labels, name, Export, partial(CrowdModel, collapsed=True))


def item_probabilities(model: CrowdModel, data: CrowdData, draws: Draws) -> Tensor:
    """(N, C) the true labels' posterior, over as many of the draws as there is time for."""
    sizes = data.sizes
    cost = data.annotations.n_labels * label_cost(model, data) + sizes.n_annotators * sizes.n_classes**2
    thinned = at_most(draws, min(_ITEM_WORK // cost, _ITEM_DRAWS))
    return with_gold(true_label_posterior(model, data, thinned), data.labels.gold)


def _interval_from_few(accuracy: Tensor) -> np.ndarray:
    """(2, R) from draws (S, R) too few for quantiles, which would be too narrow: Student's t on the logit scale."""
    logits = accuracy.cpu().double().logit(1e-7).numpy()
    steps = stats.t.ppf(INTERVAL, max(1, len(logits) // 2))  # a pair of opposite draws counts once
    return special.expit(logits.mean(0) + steps[:, None] * logits.std(0))


def _estimates(
    annotations: Annotations, probabilities: Tensor, confusions: Tensor, accuracy: Tensor
) -> Estimates:
    matrices = np.ascontiguousarray(confusions.cpu().numpy())
    return Estimates(
        items=item_table(annotations, probabilities.cpu().numpy()),
        annotators=annotator_table(annotations, matrices, accuracy.cpu().numpy()),
        confusions=confusion_array(annotations, matrices),
    )
