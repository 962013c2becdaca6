"""Each annotator's confusion matrix and accuracy under a `CrowdModel`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData, to_device
from pplcrowd.models.label_model import Given, Values

_CELLS = 4_000_000  # numbers in the largest temporary
_AVERAGED_CELLS = 2_000_000  # transition cells that go into one draw's item-averaged confusions


class Reliability:
    """Turns one draw of the latents into each annotator's confusion matrix and accuracy.

    Accuracy is the diagonal weighted by the classes' prevalence. Where transitions differ between
    items, both are averages over the items that the annotator labelled (a fixed sample of them, on large
    data), row i weighted by the chance that the item is of class i. Use it under `fixed_classifier`.
    """

    def __init__(self, model: Any, data: CrowdData, probabilities: Tensor) -> None:
        self.model = model
        self.averaged = model.annotators.varies_by_item or data.labels.label_features is not None
        self.prevalence = probabilities.mean(0)
        cells = data.sizes.n_classes**2
        most = max(1, _AVERAGED_CELLS // (cells * data.sizes.n_annotators)) if self.averaged else 1
        takes_all = self.averaged and len(data.labels.item) * cells <= _AVERAGED_CELLS
        picks = some_of_each(data.annotations.annotator, None if takes_all else most)
        parts = np.array_split(picks, -(-len(picks) * cells // _CELLS))
        self.batches = [
            pairs(data, data.annotations.item[p], data.annotations.annotator[p], p) for p in parts if len(p)
        ]
        # The floor gives a row to classes that an annotator never met.
        self.weights = [probabilities[batch.index] + 1e-6 for batch in self.batches]
        self.cost = len(picks) * cells

    def __call__(self, values: Values) -> dict[str, Tensor]:
        """`accuracy`, (R,), and `confusion`, (R, C, C)."""
        if not self.averaged:
            parts = [transitions(self.model, batch, values) for batch in self.batches]
            confusions = parts[0] if len(parts) == 1 else torch.cat(parts)
            prevalence = values.get("predictor.prevalence", self.prevalence)
            return {"accuracy": confusions.diagonal(dim1=1, dim2=2) @ prevalence, "confusion": confusions}
        return mean_confusions(self.model, self.batches, self.weights, values)


def mean_confusions(
    model: Any, batches: list[Batch], weights: list[Tensor], values: Values
) -> dict[str, Tensor]:
    """`accuracy` and `confusion` over the batches' rows, each of which has `weights`, (L, C), by true class."""
    counts = weights[0].new_zeros(model.sizes.n_annotators, *[model.sizes.n_classes] * 2)
    for batch, weight in zip(batches, weights, strict=True):
        counts = counts.index_add(
            0, batch.annotator, weight.unsqueeze(-1) * transitions(model, batch, values)
        )
    accuracy = counts.diagonal(dim1=1, dim2=2).sum(1) / counts.sum((1, 2))
    return {"accuracy": accuracy, "confusion": counts / counts.sum(-1, keepdim=True)}


def pairs(
    data: CrowdData, items: np.ndarray, annotators: np.ndarray, rows: np.ndarray | None = None
) -> Batch:
    """A batch without answers that has one row for each (item, annotator) pair, labelled or not.

    `rows` are the labels that they stand for. Without them, each label's own columns are at their mean.
    """
    if (own := data.labels.label_features) is not None:
        own = own.mean(0).expand(len(items), -1) if rows is None else own[to_device(rows, data.device)]
    return replace(
        data.labels,
        index=to_device(items, data.device),
        item=torch.arange(len(items), device=data.device),
        annotator=to_device(annotators, data.device),
        host_annotator=annotators,
        label=None,
        gold=None,
        weight=None,
        previous=None,
        label_features=own,
    )


def transitions(model: Any, batch: Batch, values: Values) -> Tensor:
    """(L, C, C) p(y = j | t = i, x, r) for the batch's pairs. Call it inside `isolated`."""
    with torch.no_grad(), Given(values, batch.index):
        return model.annotators.log_transition(model.before_labels(batch)[1]).exp()


def some_of_each(annotator: np.ndarray, most: int | None) -> np.ndarray:
    """Positions of up to `most` labels of each annotator, evenly spaced, in the annotators' order."""
    order = np.argsort(annotator.astype(np.min_scalar_type(annotator.max())), kind="stable")
    if most is None:
        return order
    counts = np.bincount(annotator)
    taken = np.minimum(counts, most)
    rank = np.arange(taken.sum()) - np.repeat(np.cumsum(taken) - taken, taken)
    first = np.repeat(np.cumsum(counts) - counts, taken)
    return order[first + rank * np.repeat(counts, taken) // np.repeat(taken, taken)]
