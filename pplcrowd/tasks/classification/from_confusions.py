"""New items' classes from their votes, with the annotators as they were fitted:

p(t | x, votes) ∝ p(t | x) Π_r π_r[t, y_r]
"""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro.infer.autoguide.initialization import InitMessenger, init_to_mean
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData, to_device
from pplcrowd.data.sparse import sum_rows
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.predictive import latent_sites, over_item_priors
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.summary import evaluation_batches, fixed_classifier
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.base import EqualShares, FixedPredictor
from pplcrowd.models.reliability import pairs, transitions
from pplcrowd.results.tables import item_table

_TINY = 1e-30


def label_new(new: NewItems) -> pd.DataFrame:
    return table_of(new, (log_prior(new) + evidence(new)).softmax(1))


def table_of(new: NewItems, probabilities: Tensor) -> pd.DataFrame:
    """The columns of `items_` from (N, C) probabilities. An item with gold keeps it."""
    return item_table(new.data.annotations, with_gold(probabilities, new.data.labels.gold).cpu().numpy())


def log_prior(new: NewItems) -> Tensor:
    """(N, C) log p(t | x) from the classifier where there are features, and else the fit's class shares."""
    if new.data.x is None:
        return log_shares(new)
    return new.over_features(lambda x: new.predictor.classify(x)[0])


def log_shares(new: NewItems) -> Tensor:
    shares = new.latents.get("predictor.prevalence")
    if shares is None:
        shares = to_device(new.result.probabilities.to_numpy().mean(0), new.data.device)
    return shares.clamp(min=_TINY).log().expand(new.data.sizes.n_items, -1)


def evidence(new: NewItems) -> Tensor:
    """(N, C) Σ_r log p(y_r | t, x), weighted by the labels' weights. A newcomer has the crowd's mean confusions."""
    data, labels = new.data, new.data.labels
    assert new.result.confusions is not None and labels.label is not None
    confusions = to_device(
        new.by_annotator(new.result.confusions.to_numpy(), _like_their_kind(new)), data.device
    )
    by_answer = confusions.clamp(min=_TINY).log().transpose(1, 2).flatten(0, 1).contiguous()
    cell = labels.annotator * data.sizes.n_classes + labels.label
    if not _needs_model(new):
        return sum_rows(by_answer, cell, labels.item, len(labels), labels.weight)
    weight = by_answer.new_ones(len(cell)) if labels.weight is None else labels.weight
    is_known = labels.annotator < new.n_known
    of_newcomers = sum_rows(by_answer, cell, labels.item, len(labels), weight * ~is_known)
    return of_newcomers + _model_evidence(new, weight * is_known)


def _like_their_kind(new: NewItems) -> np.ndarray | None:
    """(newcomers, C, C) what the model expects of people with their features; None if it reads no such features.

    A latent that has a row for each annotator is at its prior's mean, given the other latents.
    """
    model, sizes = new.model, new.data.sizes
    if not (
        isinstance(model, CrowdModel) and sizes.n_annotator_features and sizes.n_annotators > new.n_known
    ):
        return None
    if model.annotators.varies_by_item or list(model.annotators.parameters()):
        return None
    twin = CrowdModel(EqualShares(), copy.deepcopy(model.annotators)).build(sizes, new.data.device)
    who = np.arange(new.n_known, sizes.n_annotators)
    batch = pairs(new.data, 0 * who, who)
    shapes = {name: site["value"].shape for name, site in latent_sites(twin, batch).items()}
    shared = {name: value for name, value in new.latents.items() if value.shape == shapes.get(name)}
    with InitMessenger(init_to_mean):
        return transitions(twin, batch, shared).cpu().numpy()


def _needs_model(new: NewItems) -> bool:
    """Whether the annotator model says more of these labels than the mean confusions do."""
    if not isinstance(new.model, CrowdModel):
        return False
    annotators = new.model.annotators
    if annotators.needs_features:
        return new.data.x is not None
    labels = new.data.labels
    return bool(annotators.item_priors()) or labels.previous is not None or labels.label_features is not None


def _model_evidence(new: NewItems, weight: Tensor) -> Tensor:
    """An item's own latents, such as GLAD's difficulty, are averaged over their prior."""
    model, data = new.model, new.data
    assert isinstance(model, CrowdModel)
    # The model has no row for a newcomer, whose labels have weight 0 here.
    known = replace(data.annotations, annotator=np.minimum(data.annotations.annotator, new.n_known - 1))
    x = data.x if model.annotators.needs_features else None
    arrays: dict[str, Any] = data.arrays() | {"weight": weight.cpu().numpy()}
    data = CrowdData(known, x, **arrays, device=data.device)
    own = model.annotators.item_priors()
    shared = {name: value for name, value in new.latents.items() if name not in own}

    def of(batch: Batch) -> Tensor:
        return model.evidence(model.before_labels(batch)[1])

    flat = FixedPredictor(weight.new_zeros(data.sizes.n_items, data.sizes.n_classes))
    with (
        model.predicting_with(flat if x is None else model.predictor),
        fixed_classifier(model, data) as labels,
    ):
        batches = evaluation_batches(labels if x is None else data, model.cost)
        return torch.cat(
            [over_item_priors(partial(model.at, shared, of, batch), bool(own)) for batch in batches]
        )
