"""Crowds simulated from an annotator model's own priors."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from pyro import poutine
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.data.simulate import simulate_confusions
from pplcrowd.errors import InputError, some
from pplcrowd.inference.predictive import latent_sites
from pplcrowd.inference.scope import isolated, seed_torch
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Given, Values
from pplcrowd.models.predictors.base import FixedPredictor

_N_FEATURES = 8


@dataclass(frozen=True)
class SimulatedCrowd:
    """Labels, and the truth behind them. Items, annotators and classes are numbered from 0."""

    labels: Annotations
    truth: pd.Series
    """Each item's true label."""
    X: np.ndarray | None
    """(N, 8) noisy features of the true label, where the model reads features; they were its h(x)."""
    accuracy: pd.Series
    """By annotator."""
    confusions: np.ndarray
    """(R, C, C)"""
    latents: dict[str, Tensor]
    """The values that were drawn, by site name."""


def simulate_crowd(
    annotators: AnnotatorModel,
    *,
    n_items: int = 500,
    n_annotators: int = 20,
    n_classes: int = 3,
    labels_per_item: int = 5,
    annotator_features: pd.DataFrame | None = None,
    latents: Values | None = None,
    random_state: int | None = None,
) -> SimulatedCrowd:
    """Draw the model's latents from their priors, and then labels for items of equally likely classes.

    Args:
        annotators: the model to draw from. It is copied, and its weights keep their initial values.
        n_items, n_annotators, n_classes: N, R and C.
        labels_per_item: how many annotators, chosen at random, label each item.
        annotator_features: a table with a row for each annotator, indexed from 0, for a model that reads them.
        latents: values at which to fix some latents, by attribute name, such as {"crowd": 0.0}.
        random_state: the seed.

    Returns:
        An object with the `labels`, each item's `truth`, each annotator's `accuracy`, their `confusions` (R, C, C),
        the `latents` that were drawn, and features `X` (N, 8) if the model reads any.

    Example:
        >>> crowd = pplcrowd.inference.simulate_crowd(pplcrowd.models.OneCoin(), n_items=100, random_state=0)
        >>> crowd.labels.n_labels, crowd.confusions.shape
        (500, (20, 3, 3))
    """
    rng = np.random.default_rng(random_state)
    with isolated(), torch.no_grad():
        seed_torch(int(rng.integers(2**31)), torch.device("cpu"))
        model, data, X = blank(annotators, n_items, n_annotators, n_classes, labels_per_item, rng)
        data = CrowdData(replace(data.annotations, annotator_table=annotator_features))
        model.build(data.sizes)
        values = _draw(model, data, latents or {})
        with poutine.trace() as run:
            label = model.at(values, model.simulate, data.labels)
        truth = run.trace.nodes["true_label"]["value"]
        found = model.summary(data, torch.eye(n_classes)[truth]).of(values)
        confusions, accuracy = found["confusion"], found["accuracy"]
    design = data.annotations
    return SimulatedCrowd(
        labels=replace(design, label=label.numpy().astype(design.label.dtype)),
        truth=pd.Series(truth.numpy(), index=design.item_ids, name="label"),
        X=X,
        accuracy=pd.Series(accuracy.numpy(), index=design.annotator_ids, name="accuracy"),
        confusions=confusions.numpy(),
        latents=values,
    )


def blank(
    annotators: AnnotatorModel,
    n_items: int,
    n_annotators: int,
    n_classes: int,
    labels_per_item: int,
    rng: np.random.Generator,
) -> tuple[CrowdModel, CrowdData, np.ndarray | None]:
    """A built copy of the model, random labels for it, and features if it reads any."""
    if not isinstance(annotators, AnnotatorModel):
        raise InputError(f"Give an annotator model, such as OneCoin(), not {annotators!r}.")
    if n_classes < 2 or n_items < 1 or not 1 <= labels_per_item <= n_annotators:
        raise InputError(
            "A crowd needs at least one item and two classes, and each item from 1 to n_annotators labels."
        )
    classes = rng.integers(n_classes, size=n_items)
    guessing = np.full((n_annotators, n_classes, n_classes), 1 / n_classes)
    data = CrowdData(simulate_confusions(classes, guessing, labels_per_item, random_state=rng))
    X, logits = None, torch.zeros(n_items, n_classes)
    if annotators.needs_features:
        centres = 0.5 * rng.normal(size=(n_classes, _N_FEATURES))
        X = centres[classes] + rng.normal(size=(n_items, _N_FEATURES))
        logits = logits + torch.tensor(X @ centres.T - (centres**2).sum(1) / 2).to(logits)
    hidden = None if X is None else torch.tensor(X).to(logits)
    model = CrowdModel(
        FixedPredictor(logits.log_softmax(-1), hidden), copy.deepcopy(annotators), collapsed=True
    )
    return model.build(data.sizes).eval(), data, X


def _draw(model: CrowdModel, data: CrowdData, fixed: Values) -> dict[str, Tensor]:
    drawn = latent_sites(model, data.labels)
    names = {name.removeprefix("annotators."): name for name in drawn} | {name: name for name in drawn}
    values = {}
    for name, value in fixed.items():
        if name not in names:
            raise InputError(f"The model has no latent {name!r}. It has {some(drawn, 10)}.")
        like = drawn[names[name]]["value"]
        try:
            values[names[name]] = torch.as_tensor(value).to(like).expand_as(like)
        except RuntimeError:
            raise InputError(f"The latent {name!r} has the shape {tuple(like.shape)}.") from None
    with Given(values):  # later priors may depend on these
        return {name: site["value"] for name, site in latent_sites(model, data.labels).items()} | values
