"""Squared losses for ratings in standard units. Each maps a batch to the mean loss per item."""

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.losses import Squared as Squared
from pplcrowd.inference.scope import isolated


def mean_loss(objective: nn.Module, data: CrowdData, rows: np.ndarray, batch_size: int) -> float:
    with isolated(data.device), torch.no_grad():
        total = sum(len(batch) * objective.eval()(batch) for batch in data.batches(batch_size, rows=rows))
    return float(total) / len(rows)


def gold_or(value: Tensor, batch: Batch) -> Tensor:
    return value if batch.gold is None else torch.where(batch.gold.isnan(), value, batch.gold)


def gold_loss(value: Tensor, batch: Batch) -> Tensor | float:
    """Gold weighs as much as an item's ratings do on average."""
    if batch.gold is None:
        return 0.0
    n_ratings = len(batch.item) if batch.weight is None else batch.weight.sum()
    return (value - gold_or(value, batch)).square().mean() * n_ratings / len(batch)
