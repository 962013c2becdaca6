"""New items' classes from their votes, with the annotators as they were fitted:

p(t | x, votes) ∝ p(t | x) Π_r π_r[t, y_r]
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.data.sparse import sum_rows
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.predictive import NODES, Quantiles
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.summary import evaluation_batches, fixed_classifier
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Given
from pplcrowd.models.predictors.base import FixedPredictor
from pplcrowd.results.tables import item_table

_TINY = 1e-30


def label_new(new: NewItems) -> pd.DataFrame:
    prior, votes, details = log_prior(new), evidence(new), new.result.details
    # Only a format-1 run of `auto` has these details. Its n votes counted as n / (1 + ρ (n − 1)).
    rho = details.get("dependence", 0.0)
    redundancy = 1 + rho * (to_device(new.data.counts, new.data.device).unsqueeze(1) - 1)
    if new.data.x is None or details.get("features_ignored"):
        logits = (_log_shares(new) + votes) / redundancy
    else:  # such a fit's classifier is already divided by 1 + ρ / 2
        logits = (prior * (1 + rho / 2) + votes / redundancy) / (1 + 2 * rho)
    return table_of(new, (logits / details.get("gold_temperature", 1.0)).softmax(1))


def table_of(new: NewItems, probabilities: Tensor) -> pd.DataFrame:
    """The columns of `items_` from (N, C) probabilities. An item with gold keeps it."""
    return item_table(new.data.annotations, with_gold(probabilities, new.data.labels.gold).cpu().numpy())


def log_prior(new: NewItems) -> Tensor:
    """(N, C) log p(t | x) from the classifier where there are features, and else the fit's class shares."""
    if new.data.x is None:
        return _log_shares(new)
    return new.over_features(lambda x: new.predictor.classify(x)[0])


def _log_shares(new: NewItems) -> Tensor:
    shares = new.latents.get("predictor.prevalence")
    if shares is None:
        shares = to_device(new.result.probabilities.to_numpy().mean(0), new.data.device)
    return shares.clamp(min=_TINY).log().expand(new.data.sizes.n_items, -1)


def evidence(new: NewItems) -> Tensor:
    """(N, C) Σ_r log p(y_r | t, x), weighted by the labels' weights. A newcomer has the crowd's mean confusions."""
    data, labels = new.data, new.data.labels
    assert new.result.confusions is not None and labels.label is not None
    confusions = to_device(new.by_annotator(new.result.confusions.to_numpy()), data.device)
    by_answer = confusions.clamp(min=_TINY).log().transpose(1, 2).flatten(0, 1).contiguous()
    cell = labels.annotator * data.sizes.n_classes + labels.label
    if not _needs_model(new):
        return sum_rows(by_answer, cell, labels.item, len(labels), labels.weight)
    weight = by_answer.new_ones(len(cell)) if labels.weight is None else labels.weight
    is_known = labels.annotator < new.n_known
    of_newcomers = sum_rows(by_answer, cell, labels.item, len(labels), weight * ~is_known)
    return of_newcomers + _model_evidence(new, weight * is_known)


def _needs_model(new: NewItems) -> bool:
    """Whether the annotator model says more of these labels than the mean confusions do."""
    if not isinstance(new.model, CrowdModel):
        return False
    annotators = new.model.annotators
    if annotators.needs_features:
        return new.data.x is not None
    return bool(annotators.item_priors()) or new.data.labels.previous is not None


def _model_evidence(new: NewItems, weight: Tensor) -> Tensor:
    """An item's own latents, such as GLAD's difficulty, are averaged over their prior."""
    model, data = new.model, new.data
    assert isinstance(model, CrowdModel)
    # The model has no row for a newcomer, whose labels have weight 0 here.
    known = replace(data.annotations, annotator=np.minimum(data.annotations.annotator, new.n_known - 1))
    x = data.x if model.annotators.needs_features else None
    data = CrowdData(known, x, lengths=data.lengths, device=data.device).replace(
        weight=weight, previous=data.labels.previous
    )
    own = model.annotators.item_priors()
    shared, nodes = {name: v for name, v in new.latents.items() if name not in own}, NODES if own else 1
    flat = FixedPredictor(weight.new_zeros(data.sizes.n_items, data.sizes.n_classes))
    parts = []
    with (
        model.predicting_with(flat if x is None else model.predictor),
        fixed_classifier(model, data) as labels,
    ):
        for batch in evaluation_batches(labels if x is None else data, model.cost):
            terms = []
            for node in range(nodes):
                with Given(shared), Quantiles(node, nodes):
                    terms.append(model.evidence(model.before_labels(batch)[1]))
            parts.append(torch.stack(terms).logsumexp(0) - math.log(nodes))
    return torch.cat(parts)
