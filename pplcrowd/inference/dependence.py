"""Errors that annotators share, which a `PooledModel` takes to be absent.

A shared error does not average out, so the more labels an item has, the surer the model is of it. The default
methods therefore measure how far errors correlate, and draw the model's probabilities that far towards the votes.
"""

from collections.abc import Sequence

import numpy as np

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import Batch, CrowdData, to_host
from pplcrowd.models.pooled import PooledModel
from pplcrowd.results.pooled import FittedForm

_SAMPLE_CELLS = 2_000_000


def sample_of(model: PooledModel, data: CrowdData) -> Batch:
    """All the items or, if the model would take long over them, every nth."""
    step = -(-data.annotations.n_labels * model.cost // _SAMPLE_CELLS)
    return data.batch(np.arange(0, len(data), step))


def dependence(forms: Sequence[FittedForm], data: CrowdData) -> float:
    """ρ, the correlation between two annotators' errors on one item, less its standard error."""
    total = 0.0
    for form in forms:
        moments = form.model.error_moments(form.centre, sample_of(form.model, data))
        products, squares = to_host(moments).T
        if squares.any():
            rho = products.sum() / squares.sum()
            total += form.weight * (rho - np.linalg.norm(products - rho * squares) / squares.sum())
    return float(np.clip(total, 0, 1))


def towards_votes(labels: Annotations, modelled: np.ndarray, votes: np.ndarray, rho: float) -> np.ndarray:
    """(N, C) the model's probabilities with the weight 1 / (1 + ρ (n − 1)), and the votes' shares with the rest."""
    trust = 1 / (1 + rho * (np.bincount(labels.item) - 1))[:, None]
    return (trust * modelled + (1 - trust) * votes).astype(modelled.dtype)


def describe_dependence(rho: float) -> list[str]:
    if rho < 0.005:
        return []
    return [
        f"Annotators' mistakes on an item have a correlation of {rho:.2f}, so the probabilities of items with many "
        "labels were drawn towards the weighted votes."
    ]
