"""Squared losses for ratings in standard units. Each maps a batch to the mean loss per item."""

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.scope import isolated
from pplcrowd.models.regressors import Heads, Regressor

_CELLS = 1_000_000


class Squared(nn.Module):
    """f(x) against `targets`, (N,), each with its weight."""

    def __init__(self, predictor: Regressor, targets: Tensor, weights: Tensor | None = None) -> None:
        super().__init__()
        self.model = nn.ModuleDict({"predictor": predictor})
        self.targets, self.weights = targets, torch.ones_like(targets) if weights is None else weights

    def forward(self, batch: Batch) -> Tensor:
        error = self.model["predictor"](batch) - self.targets[batch.index]
        return (self.weights[batch.index] * error.square()).mean()


class CrowdLayer(nn.Module):
    """Each rating against scale_r · f(x) + bias_r, of which either may stand still (Rodrigues and Pereira 2018)."""

    def __init__(self, predictor: Regressor, shares: Tensor, scale: bool, bias: bool) -> None:
        super().__init__()
        self.model, self.shares = nn.ModuleDict({"predictor": predictor}), shares
        self.scale = nn.Parameter(torch.zeros_like(shares), requires_grad=scale)
        self.bias = nn.Parameter(torch.zeros_like(shares), requires_grad=bias)

    def annotators(self, has_gold: bool) -> tuple[Tensor, Tensor]:
        """Bias and scale. Without gold they would drift against f(x), so the average rating's are 0 and 1."""
        if has_gold:
            return self.bias, 1 + self.scale
        return self.bias - self.bias @ self.shares, 1 + self.scale - self.scale @ self.shares

    def forward(self, batch: Batch) -> Tensor:
        value, (bias, scale) = self.model["predictor"](batch), self.annotators(batch.gold is not None)
        assert batch.label is not None
        heard = _with_gold(value, batch)[batch.item]
        error = scale[batch.annotator] * heard + bias[batch.annotator] - batch.label
        return error.square().sum() / len(batch) + _gold_loss(value, batch)


class DoctorNet(nn.Module):
    """Each rating against its annotator's own head (Guan et al. 2018)."""

    def __init__(self, predictor: Regressor) -> None:
        super().__init__()
        self.model = nn.ModuleDict({"predictor": predictor})

    def forward(self, batch: Batch) -> Tensor:
        network = self.model["predictor"].network
        assert isinstance(network, Heads) and batch.x is not None and batch.label is not None
        hidden, heads = network.hidden(batch.x), network.heads
        own = (hidden[batch.item] * heads.weight[batch.annotator]).sum(1) + heads.bias[batch.annotator]
        loss = (own - batch.label).square().sum() / len(batch)
        return loss if batch.gold is None else loss + _gold_loss(heads(hidden) @ network.mixing, batch)


class DoctorWeights(nn.Module):
    """The weighted heads of those who did not rate an item against the mean of those who did, `targets`."""

    def __init__(self, network: Heads, targets: Tensor) -> None:
        super().__init__()
        self.network, self.targets = network, targets
        self.logits = nn.Parameter(torch.zeros_like(network.mixing))

    def forward(self, batch: Batch) -> Tensor:
        assert batch.x is not None
        with torch.no_grad():
            heads = self.network.heads(self.network.eval().hidden(batch.x))
            rated = torch.zeros_like(heads, dtype=torch.bool)
            rated[batch.item, batch.annotator] = True
            rated &= ~rated.all(1, keepdim=True)  # where everyone rated it, all heads speak
        mixed = (self.logits.masked_fill(rated, -1e9).softmax(1) * heads).sum(1)
        return (mixed - self.targets[batch.index]).square().mean()


def predictions(network: nn.Module, data: CrowdData, rows: np.ndarray | None = None) -> Tensor:
    """f(x) of the items `rows`; of all by default."""
    assert data.x is not None
    size = max(8, _CELLS // int(np.prod(data.x.shape)))
    with isolated(data.device), torch.no_grad():
        return torch.cat([network.eval()(data.features(part)) for part in data.split(size, rows=rows)])


def mean_loss(objective: nn.Module, data: CrowdData, rows: np.ndarray, batch_size: int) -> float:
    with isolated(data.device), torch.no_grad():
        total = sum(len(batch) * objective.eval()(batch) for batch in data.batches(batch_size, rows=rows))
    return float(total) / len(rows)


def _with_gold(value: Tensor, batch: Batch) -> Tensor:
    return value if batch.gold is None else torch.where(batch.gold.isnan(), value, batch.gold)


def _gold_loss(value: Tensor, batch: Batch) -> Tensor | float:
    """Gold weighs as much as an item's ratings do on average."""
    if batch.gold is None:
        return 0.0
    return (value - _with_gold(value, batch)).square().mean() * len(batch.item) / len(batch)
