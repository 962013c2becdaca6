"""The estimates of a classification fit."""

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.summary import Reliability, fixed_classifier, label_cost, true_label_posterior
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.results.export import ENOUGH_DRAWS, Export, at_most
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
    annotations, sizes = data.annotations, data.sizes
    with isolated(data.device), torch.no_grad(), fixed_classifier(model, data) as labels:
        if probabilities is None:
            cost = annotations.n_labels * label_cost(model, data) + sizes.n_annotators * sizes.n_classes**2
            thinned = at_most(draws, min(_ITEM_WORK // cost, _ITEM_DRAWS))
            probabilities = with_gold(true_label_posterior(model, labels, thinned), data.labels.gold)
        reliability = Reliability(model, labels, probabilities)
        if len(draws) == 1:
            confusions, accuracy = reliability(next(iter(draws)))
            return _estimates(annotations, probabilities, confusions, accuracy[None])
        export = Export(model, labels, reliability, inference)
        found = export.annotators(draws)
        groups = export.groups(draws, found.group)
    estimates = _estimates(annotations, probabilities, found.confusions, found.accuracy, groups)
    if len(found.accuracy) < ENOUGH_DRAWS:
        estimates.annotators[["accuracy_low", "accuracy_high"]] = _interval_from_few(found.accuracy).T
    return estimates


def _interval_from_few(accuracy: Tensor) -> np.ndarray:
    """(2, R) from draws (S, R) too few for quantiles, which would be too narrow: Student's t on the logit scale."""
    logits = accuracy.cpu().double().logit(1e-7).numpy()
    steps = stats.t.ppf(INTERVAL, max(1, len(logits) // 2))  # a pair of opposite draws counts once
    return special.expit(logits.mean(0) + steps[:, None] * logits.std(0))


def _estimates(
    annotations: Annotations,
    probabilities: Tensor,
    confusions: Tensor,
    accuracy: Tensor,
    groups: dict | None = None,
) -> Estimates:
    matrices = np.ascontiguousarray(confusions.cpu().numpy())
    return Estimates(
        items=item_table(annotations, probabilities.cpu().numpy()),
        annotators=annotator_table(annotations, matrices, accuracy.cpu().numpy()),
        confusions=confusion_array(annotations, matrices),
        posterior=groups,
    )
