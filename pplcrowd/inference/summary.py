"""What a fitted `CrowdModel` says about items and annotators."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData, to_device
from pplcrowd.inference.scope import isolated
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Given, Values
from pplcrowd.models.predictors.base import FixedPredictor, Predictor, Prevalence

_CELLS = 4_000_000  # numbers in the largest temporary of one evaluation batch
_STACKED_CELLS = 1_500_000  # the same over draws that are evaluated together
_AVERAGED_CELLS = 2_000_000  # transition cells that go into one draw's item-averaged confusions


def evaluation_batches(data: CrowdData, per_label: int) -> Iterator[Batch]:
    """The data in order, in batches sized for `per_label` numbers a label."""
    size = max(1, _CELLS * len(data) // (data.annotations.n_labels * per_label))
    if data.x is not None:
        size = min(size, max(2, _CELLS // 4 // max(1, int(np.prod(data.x.shape)))))
    return data.batches(size)


@contextmanager
def fixed_classifier(model: CrowdModel, data: CrowdData) -> Iterator[CrowdData]:
    """Run the classifier once and let its outputs stand in for it. Gives the data, less the features.

    A classifier with latents has other outputs for each draw, so it stays, and is handed each batch's features.
    """
    labels = data.replace(features=False)
    if data.x is None or isinstance(model.predictor, Prevalence | FixedPredictor):
        yield labels
        return
    if (fixed := _outputs(model.eval(), data)) is not None:
        with model.predicting_with(fixed):
            yield labels
        return

    def with_features(_: Predictor, given: tuple[Batch]) -> Batch:
        return replace(given[0], x=data.features(given[0].index.cpu().numpy()))

    with model.predictor.register_forward_pre_hook(with_features):
        yield labels


def _outputs(model: CrowdModel, data: CrowdData) -> FixedPredictor | None:
    """The predictor's outputs for all the items; None if it has latents."""
    log_probs, hidden = [], []
    with isolated(data.device), torch.no_grad():
        for batch in evaluation_batches(data, 1):
            with poutine.trace() as run:
                outputs = model.predictor(batch)
            if run.trace.stochastic_nodes:
                return None
            log_probs.append(outputs[0])
            if model.annotators.needs_features:
                hidden.append(outputs[1])
    return FixedPredictor(torch.cat(log_probs), torch.cat(hidden) if hidden else None)


def label_cost(model: CrowdModel, data: CrowdData) -> int:
    """About how many numbers `log_prob` makes for one label."""
    return data.sizes.n_classes ** (2 if model.annotators.varies_by_item else 1)


def over_draws(
    function: Callable[[Values], tuple[Tensor, ...]], draws: Iterable[Values], cost: int
) -> Iterator[tuple[Values, tuple[Tensor, ...]]]:
    """Runs of draws, stacked, each with `function`'s outputs for them, stacked; a draw makes `cost` numbers.

    On small data nearly all the time would go to Python, so a run goes through `torch.vmap` at once
    where the model's code allows it.
    """
    walk, size = iter(draws), min(250, max(1, _STACKED_CELLS // cost))
    together = size >= 4
    while run := list(islice(walk, size)):
        values = {name: _stack([draw[name] for draw in run]) for name in run[0]}
        if together and len(run) > 1:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "There is a performance drop")
                    outputs = torch.vmap(function, randomness="different")(values)
            except Exception:  # such as writing in place; a real fault is raised again by the loop below
                together = False
        if not (together and len(run) > 1):
            outputs = tuple(map(_stack, zip(*map(function, run), strict=True)))
        yield values, outputs
        del run, values, outputs


def _stack(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0][None] if len(tensors) == 1 else torch.stack(list(tensors))


def log_joints(model: CrowdModel, data: CrowdData, values: Values) -> Tensor:
    """(N, C) log p(t, labels | x) under the joint likelihood, for one draw of the latents."""
    with isolated(data.device), torch.no_grad():
        return torch.cat(list(_log_joints(model, data, values)))


def _log_joints(model: CrowdModel, data: CrowdData, values: Values) -> Iterator[Tensor]:
    for batch in evaluation_batches(data, label_cost(model, data)):
        with Given(values, batch.index):
            log_joint = model.log_joint(*model.before_labels(batch))
        yield log_joint


def true_label_posterior(model: CrowdModel, data: CrowdData, draws: Iterable[Values]) -> Tensor:
    """The posterior of each item's true label, averaged over draws of the latents.

    Args:
        model, data: as they were given to `fit_model`.
        draws: dicts from the latents' site names to values, such as `[guide.median()]` or what `sample_nuts` gave.

    Returns:
        (N, C) p(t | x, labels).
    """
    sizes = data.sizes
    total = torch.zeros(sizes.n_items, sizes.n_classes, device=data.device)
    cost = data.annotations.n_labels * label_cost(model, data) + sizes.n_annotators * sizes.n_classes**2
    with isolated(data.device), torch.no_grad(), fixed_classifier(model, data) as labels:
        if cost <= _STACKED_CELLS:
            for _, (joints,) in over_draws(lambda values: (log_joints(model, labels, values),), draws, cost):
                total += joints.softmax(-1).sum(0)
        else:  # batch by batch, so that there is never a second (N, C) tensor
            for values in draws:
                done = 0
                for part in _log_joints(model, labels, values):
                    total[done : done + len(part)] += part.softmax(-1)
                    done += len(part)
    return total.div_(total.sum(1, keepdim=True))


class Reliability:
    """Turns one draw of the latents into each annotator's confusion matrix and accuracy.

    Accuracy is the diagonal weighted by the classes' prevalence. Where transitions differ between
    items, both are averages over the items that the annotator labelled (a fixed sample of them, on large
    data), row i weighted by the chance that the item is of class i. Use it under `fixed_classifier`.
    """

    def __init__(self, model: CrowdModel, data: CrowdData, probabilities: Tensor) -> None:
        self.model, self.device, self.sizes = model, data.device, data.sizes
        self.averaged = model.annotators.varies_by_item
        self.prevalence = probabilities.mean(0)
        cells = data.sizes.n_classes**2
        most = max(1, _AVERAGED_CELLS // (cells * data.sizes.n_annotators)) if self.averaged else 1
        takes_all = self.averaged and len(data.labels.item) * cells <= _AVERAGED_CELLS
        picks = _some_of_each(data.annotations.annotator, None if takes_all else most)
        parts = np.array_split(picks, -(-len(picks) * cells // _CELLS))
        self.batches = [
            pairs(data, data.annotations.item[p], data.annotations.annotator[p]) for p in parts if len(p)
        ]
        # The floor gives a row to classes that an annotator never met.
        self.weights = [probabilities[batch.index] + 1e-6 for batch in self.batches]
        self.cost = len(picks) * cells

    def __call__(self, values: Values) -> tuple[Tensor, Tensor]:
        """(R, C, C) and (R,)."""
        if not self.averaged:
            parts = [transitions(self.model, batch, values) for batch in self.batches]
            confusions = parts[0] if len(parts) == 1 else torch.cat(parts)
            prevalence = values.get("predictor.prevalence", self.prevalence)
            return confusions, confusions.diagonal(dim1=1, dim2=2) @ prevalence
        n_classes = self.sizes.n_classes
        counts = self.prevalence.new_zeros(self.sizes.n_annotators, n_classes, n_classes)
        for batch, weight in zip(self.batches, self.weights, strict=True):
            counts = counts.index_add(
                0, batch.annotator, weight.unsqueeze(-1) * transitions(self.model, batch, values)
            )
        accuracy = counts.diagonal(dim1=1, dim2=2).sum(1) / counts.sum((1, 2))
        return counts / counts.sum(-1, keepdim=True), accuracy


def pairs(data: CrowdData, items: np.ndarray, annotators: np.ndarray) -> Batch:
    """A batch without answers that has one row for each (item, annotator) pair, labelled or not."""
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
    )


def transitions(model: CrowdModel, batch: Batch, values: Values) -> Tensor:
    """(L, C, C) p(y = j | t = i, x, r) for the batch's pairs. Call it inside `isolated`."""
    with torch.no_grad(), Given(values, batch.index):
        return model.annotators.log_transition(model.before_labels(batch)[1]).exp()


def _some_of_each(annotator: np.ndarray, most: int | None) -> np.ndarray:
    """Positions of up to `most` labels of each annotator, evenly spaced, in the annotators' order."""
    order = np.argsort(annotator.astype(np.min_scalar_type(annotator.max())), kind="stable")
    if most is None:
        return order
    counts = np.bincount(annotator)
    taken = np.minimum(counts, most)
    rank = np.arange(taken.sum()) - np.repeat(np.cumsum(taken) - taken, taken)
    first = np.repeat(np.cumsum(counts) - counts, taken)
    return order[first + rank * np.repeat(counts, taken) // np.repeat(taken, taken)]
