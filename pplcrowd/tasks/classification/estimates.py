"""The estimates of a classification fit."""

from dataclasses import replace

import numpy as np
from scipy import special, stats
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.relabel import with_gold
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.results.export import ENOUGH_DRAWS, sum_up
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import INTERVAL, annotator_table, confusion_array, item_table


def point_estimates(annotations: Annotations, probabilities: Tensor, confusions: Tensor) -> Estimates:
    """From the true labels' probabilities (N, C) and one estimate of the confusions (R, C, C)."""
    accuracy = confusions.diagonal(dim1=1, dim2=2) @ probabilities.mean(0)
    return _estimates(
        annotations,
        probabilities,
        np.ascontiguousarray(confusions.cpu().numpy()),
        accuracy[None].cpu().numpy(),
    )


def model_estimates(
    model: CrowdModel, data: CrowdData, draws: Draws, inference: str, probabilities: Tensor | None = None
) -> Estimates:
    """From draws of a model's latents: one for a point estimate. `probabilities` replaces the model's own."""
    found = sum_up(model, data, draws, inference, true_values=probabilities)
    accuracy, probabilities = found.draws["accuracy"], with_gold(found.true_values, data.labels.gold)
    estimates = _estimates(data.annotations, probabilities, found.means["confusion"], accuracy)
    if 1 < len(accuracy) < ENOUGH_DRAWS:
        estimates.annotators[["accuracy_low", "accuracy_high"]] = _interval_from_few(accuracy).T
    return replace(estimates, posterior=found.posterior, latents=found.latents)


def _interval_from_few(accuracy: np.ndarray) -> np.ndarray:
    """(2, R) from draws (S, R) too few for quantiles, which would be too narrow: Student's t on the logit scale."""
    logits = special.logit(accuracy.astype(float).clip(1e-7, 1 - 1e-7))
    steps = stats.t.ppf(INTERVAL, max(1, len(logits) // 2))  # a pair of opposite draws counts once
    return special.expit(logits.mean(0) + steps[:, None] * logits.std(0))


def _estimates(
    annotations: Annotations, probabilities: Tensor, matrices: np.ndarray, accuracy: np.ndarray
) -> Estimates:
    return Estimates(
        items=item_table(annotations, probabilities.cpu().numpy()),
        annotators=annotator_table(annotations, matrices, accuracy),
        confusions=confusion_array(annotations, matrices),
    )
