"""Running a fitted model over all the items and many draws."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.scope import isolated
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import LabelModel, Values
from pplcrowd.models.predictors.base import FixedPredictor, Predictor, Prevalence

_CELLS = 4_000_000  # numbers in the largest temporary of one evaluation batch
_STACKED_CELLS = 1_500_000  # the same over draws that are evaluated together


def evaluation_batches(data: CrowdData, per_label: int) -> Iterator[Batch]:
    """The data in order, in batches sized for `per_label` numbers a label."""
    size = max(1, _CELLS * len(data) // (data.annotations.n_labels * per_label))
    if data.x is not None:
        size = min(size, max(2, _CELLS // 4 // max(1, int(np.prod(data.x.shape)))))
    return data.batches(size)


@contextmanager
def fixed_classifier(model: LabelModel, data: CrowdData) -> Iterator[CrowdData]:
    """Run the classifier once and let its outputs stand in for it. Gives the data, less the features.

    A classifier with latents has other outputs for each draw, so it stays, and is handed each batch's features.
    """
    labels = data.replace(features=False)
    if (
        data.x is None
        or not isinstance(model, CrowdModel)
        or isinstance(model.predictor, Prevalence | FixedPredictor)
    ):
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


def over_draws(
    function: Callable[[Values], Mapping[str, Tensor]], draws: Iterable[Values], cost: int
) -> Iterator[tuple[Values, Mapping[str, Tensor]]]:
    """Runs of draws, stacked, each with `function`'s outputs for them, stacked; a draw makes `cost` numbers.

    On small data nearly all the time would go to Python, so a run goes through `torch.vmap` at once
    where the model's code allows it.
    """
    walk, size = iter(draws), min(250, max(1, _STACKED_CELLS // cost))
    together = size >= 4
    while run := list(islice(walk, size)):
        values = _stack(run)
        if together and len(run) > 1:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "There is a performance drop")
                    outputs = torch.vmap(function, randomness="different")(values)
            except Exception:  # such as writing in place; a real fault is raised again by the loop below
                together = False
        if not (together and len(run) > 1):
            outputs = _stack([function(draw) for draw in run])
        yield values, outputs
        del run, values, outputs


def _stack(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {
        name: first[None] if len(parts) == 1 else torch.stack([part[name] for part in parts])
        for name, first in parts[0].items()
    }


def true_label_posterior(model: LabelModel, data: CrowdData, draws: Iterable[Values]) -> Tensor:
    """The posterior of each item's true label, averaged over draws of the latents.

    Args:
        model, data: as they were given to `fit_model`.
        draws: dicts from the latents' site names to values, such as `[guide.median()]` or what `sample_nuts` gave.

    Returns:
        For classes, (N, C) p(t | x, labels).
    """
    draws, parts = draws if isinstance(draws, Sized) else list(draws), []
    with isolated(data.device), torch.no_grad(), fixed_classifier(model, data) as labels:
        if model.sizes is None:
            model.build(data.sizes, data.device)
        n_latents = sum(value.numel() for value in next(iter(draws)).values())
        for batch in evaluation_batches(labels, model.cost):

            def posterior(values: Values, batch: Batch = batch) -> dict[str, Tensor]:
                return {"true": model.at(values, model.posterior, batch)}

            walk = over_draws(posterior, draws, max(1, len(batch.item) * model.cost + n_latents))
            parts.append(sum(found["true"].sum(0) for _, found in walk) / len(draws))  # type: ignore[arg-type]
    return torch.cat(parts) if len(parts) > 1 else parts[0]  # type: ignore[arg-type, return-value]
