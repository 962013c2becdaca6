"""What `CrossFit` fits f(x) to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData, to_device
from pplcrowd.models.predictors.regressors import Regressor

_BEYOND_LUCK = 10  # an F statistic that the best of many useless fits seldom reaches


@dataclass(frozen=True)
class Loss:
    """Weighted squared error against a target of about unit variance. A subclass may judge f(x) in another way.

    Attributes:
        target: (P,) or (P, K), a row for each item unless `measured` says otherwise.
        weight: (P,), with a mean of 1.
        predictor: makes the task's predictor around a network, so that a callback can predict while it trains.
    """

    target: np.ndarray
    weight: np.ndarray
    predictor: Callable[[nn.Module], Any] = Regressor

    score_name: ClassVar[str] = "held_out_r2"
    kernels: ClassVar[tuple[tuple[int, float], ...]] = ((2, 0.3), (2, 1.5))
    """For each kernel, its norm and its rate of decay over the typical distance between two items."""
    n_landmarks: ClassVar[int] = 600
    layers: ClassVar[Any] = None
    """The network's default widths and dropout, if not those for numbers."""
    by_item: ClassVar[bool] = True
    """Whether the rows are the items, each of which can then be left out in closed form."""

    @property
    def outputs(self) -> tuple[int, ...]:
        return self.target.shape[1:]

    # How the rows relate to the items

    def measured(self, values: Any) -> Any:
        """What the target measures of values by item: (N, ...) -> (P, ...)."""
        return values

    def pulled(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `measured`: (P, K) -> (N, K)."""
        return values

    def touches(self, items: np.ndarray) -> np.ndarray:
        """(P,) whether a row concerns any item of this mask."""
        return items

    def deal(self, n_items: int, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """(N,) each item's fold."""
        return rng.permutation(n_items) % n_folds

    def centred(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Values by row, less the level that an intercept explains."""
        return values - np.average(values, 0, weight + 1e-30) if self.by_item else values

    # Training a network

    def training_data(self, data: CrowdData) -> CrowdData:
        """Data with an item for each row."""
        return data

    def objective(self, network: nn.Module, device: torch.device) -> nn.Module:
        weight = self.weight.reshape(-1, *[1] * len(self.outputs))
        return Squared(
            self.predictor(network).to(device), to_device(self.target, device), to_device(weight, device)
        )

    def predicted(self, network: Any, apply: Callable[..., np.ndarray], held: np.ndarray) -> np.ndarray:
        """(N, ...) a network's values, from `apply(network, items)`, wherever the score of `held` needs them."""
        values = np.zeros((len(held), *self.outputs))
        values[held] = apply(network, np.flatnonzero(held))
        return values

    # Judging held-out values, (N, ...)

    def score(self, values: np.ndarray, among: np.ndarray | bool = True) -> float:
        """R² on some rows after the best rescaling, as the penalty that ranks items best shrinks them too much."""
        weight = self.weight * among
        guess, true = (self.centred(each, weight) for each in (self.measured(values), self.target))
        covariance, own, whole = (weight @ (a * b) for a, b in ((guess, true), (guess, guess), (true, true)))
        return float(np.mean(np.maximum(covariance, 0) ** 2 / (own * whole + 1e-30)))

    def combine(self, held_out: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The candidates' weights, which are 0 for any that may have scored by luck, and the outputs' offsets."""
        if not held_out:
            return np.zeros(0), np.zeros(self.outputs)
        r2 = np.array([self.score(each) for each in held_out])
        # Luck averages out over several outputs.
        worth = (
            min(len(held_out[0]), self.weight.sum() ** 2 / (self.weight**2).sum())
            * self.target[0].size ** 0.5
        )
        target, *columns = (
            (self.centred(each, self.weight).T * np.sqrt(self.weight)).ravel()
            for each in (self.target, *map(self.measured, held_out))
        )
        return nnls(np.stack(columns, 1) * (r2 * worth > _BEYOND_LUCK * (1 - r2)), target)[0], np.zeros(
            self.outputs
        )


class Squared(nn.Module):
    """f(x) against `targets`, (N, ...), each with its weight."""

    def __init__(self, predictor: nn.Module, targets: Tensor, weights: Tensor | None = None) -> None:
        super().__init__()
        self.model = nn.ModuleDict({"predictor": predictor})
        self.targets, self.weights = targets, torch.ones_like(targets) if weights is None else weights

    def forward(self, batch: Batch) -> Tensor:
        error = self.model["predictor"](batch) - self.targets[batch.index]
        return (self.weights[batch.index] * error.square()).mean()
