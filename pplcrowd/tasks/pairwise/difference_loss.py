"""Cross-fitting a reward model: f(x) is fitted to the differences between compared items."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData, to_device
from pplcrowd.data.features.sources import FeatureSource, Rows
from pplcrowd.inference.losses import Loss, Squared
from pplcrowd.tasks.pairwise.pairs import Pairs


@dataclass(frozen=True)
class DifferenceLoss(Loss):
    """The target is what the labels say of each pair's s_left − s_right."""

    pairs: Pairs = field(kw_only=True)

    by_item: ClassVar[bool] = False
    n_landmarks: ClassVar[int] = 400

    def measured(self, values: Any) -> Any:
        return self.pairs.difference @ values

    def pulled(self, values: np.ndarray) -> np.ndarray:
        return self.pairs.difference.T @ values

    def touches(self, items: np.ndarray) -> np.ndarray:
        return items[self.pairs.left] | items[self.pairs.right]

    def deal(self, n_items: int, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        return self.pairs.deal(5, rng)

    def training_data(self, data: CrowdData) -> CrowdData:
        assert data.x is not None
        return CrowdData(self.pairs.labels, _PairSource(data.x, self.pairs), device=data.device)

    def objective(self, network: nn.Module, device: torch.device) -> nn.Module:
        return _SquaredDifference(
            self.predictor(network), to_device(self.target, device), to_device(self.weight, device)
        )

    def predicted(self, network: Any, apply: Callable[..., np.ndarray], held: np.ndarray) -> np.ndarray:
        """Differences leave a network's level open, so it is set to a mean of 0."""
        values = apply(network, None)
        network.heads.bias.data -= values.mean()
        return values - values.mean()


class _PairSource(FeatureSource):
    """For each pair, the features of its two items: (2, ...)."""

    def __init__(self, x: FeatureSource, pairs: Pairs) -> None:
        self.x, self.sides, self.shape = x, (pairs.left, pairs.right), (2, *x.shape)

    def __len__(self) -> int:
        return len(self.sides[0])

    def take(self, rows: Rows) -> Tensor:
        return torch.stack([self.x.take(side[np.asarray(rows)]) for side in self.sides], 1)


class _SquaredDifference(Squared):
    def forward(self, batch: Batch) -> Tensor:
        assert batch.x is not None
        left, right = self.model["predictor"].network(batch.x.flatten(0, 1)).view(-1, 2).unbind(1)  # type: ignore[operator]
        return (self.weights[batch.index] * (left - right - self.targets[batch.index]).square()).mean()
