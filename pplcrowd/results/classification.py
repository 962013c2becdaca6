"""The findings of a classification fit."""

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.summary import Reliability, fixed_classifier, label_cost, true_label_posterior
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.results.posterior import classification_groups
from pplcrowd.results.result import Findings
from pplcrowd.results.tables import annotator_table, confusion_array, item_table

_WORK = 200_000_000  # numbers computed over all draws, for the items and again for the annotators


def point_findings(annotations: Annotations, probabilities: Tensor, confusions: Tensor) -> Findings:
    """From the true labels' probabilities (N, C) and one estimate of the confusions (R, C, C)."""
    accuracy = confusions.diagonal(dim1=1, dim2=2) @ probabilities.mean(0)
    return _findings(annotations, probabilities, confusions, accuracy[None])


def model_findings(
    model: CrowdModel, data: CrowdData, draws: Draws, inference: str, probabilities: Tensor | None = None
) -> Findings:
    """From draws of a model's latents: one for a point estimate. `probabilities` replaces the model's own."""
    annotations, sizes = data.annotations, data.sizes
    with isolated(data.device), fixed_classifier(model, data) as labels:
        if probabilities is None:
            cost = annotations.n_labels * label_cost(model, data) + sizes.n_annotators * sizes.n_classes**2
            probabilities = true_label_posterior(model, labels, _within(draws, cost, 2, 100))
            probabilities = with_gold(probabilities, data.labels.gold)
        reliability = Reliability(model, labels, probabilities)
        draws = _within(draws, reliability.cost, 100, len(draws))
        confusions, accuracy = torch.zeros((), device=data.device), []
        for values in draws:
            confusion, right = reliability(values)
            confusions = confusions + confusion
            accuracy.append(right)
        groups = (
            None if len(draws) == 1 else classification_groups(model, labels, draws, reliability, inference)
        )
    confusions = confusions / confusions.sum(-1, keepdim=True)
    return _findings(annotations, probabilities, confusions, torch.stack(accuracy), groups)


def _within(draws: Draws, cost: int, least: int, most: int) -> Draws:
    """As many draws as the work allows, at `cost` numbers each."""
    n_draws = max(least, min(_WORK // cost, most)) // draws.n_chains
    return draws.thinned(max(2, n_draws - n_draws % 2))


def _findings(
    annotations: Annotations,
    probabilities: Tensor,
    confusions: Tensor,
    accuracy: Tensor,
    groups: dict | None = None,
) -> Findings:
    matrices = np.ascontiguousarray(confusions.cpu().numpy())
    return Findings(
        items=item_table(annotations, probabilities.cpu().numpy()),
        annotators=annotator_table(annotations, matrices, accuracy.cpu().numpy()),
        confusions=confusion_array(annotations, matrices),
        posterior=groups,
    )
