"""Reward models: f(x) fitted to the differences between compared items, with a held-out value for every item."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, cg
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.data.features.sources import FeatureSource, Rows
from pplcrowd.inference.ridge import Candidate
from pplcrowd.models.predictors.regressors import Regressor, Ridge
from pplcrowd.tasks.pairwise.pairs import Pairs

N_FOLDS = 5
_PENALTIES = np.logspace(1, -5, 7)  # times the weighted sum of the pairs' squared distances
_LANDMARKS = 400
_GRAM = 1000  # up to this many dense features, their products are worked out once for all the penalties
_CELLS = 4_000_000  # of one chunk of features


@dataclass(frozen=True)
class Differences:
    """What the labels say of each pair's s_left − s_right, with its weight, (P,); and each item's fold, (N,)."""

    pairs: Pairs
    target: np.ndarray
    weight: np.ndarray
    fold: np.ndarray

    def touches(self, number: int) -> np.ndarray:
        """(P,) whether either of the pair's items is in this fold."""
        return (self.fold[self.pairs.left] == number) | (self.fold[self.pairs.right] == number)

    def explained(self, values: np.ndarray, among: np.ndarray | bool = True) -> float:
        """The R² of the differences between `values`, (N,), after the best rescaling."""
        guess, weight = self.pairs.difference @ values, self.weight * among
        return float(
            max(weight @ (guess * self.target), 0) ** 2
            / ((weight @ guess**2) * (weight @ self.target**2) + 1e-30)
        )

    def scale(self, values: np.ndarray) -> float:
        """The factor that brings the differences between `values` nearest to the targets."""
        guess = self.pairs.difference @ values
        return float(self.weight @ (guess * self.target) / (self.weight @ guess**2))


def straight(x: FeatureSource, differences: Differences) -> Candidate:
    """Ridge regression on the features as they are."""
    network = Ridge(x.shape[0])
    held_out, coefficients, intercept = _ridge(
        _basis(network, x) if x.sparse is None else x.sparse, differences
    )
    return _candidate("ridge", network, held_out, coefficients, intercept)


def curved(x: FeatureSource, differences: Differences, rng: np.random.Generator) -> Candidate:
    """Ridge regression on a Gaussian kernel, by Nyström's approximation, with the better of two widths."""
    landmarks, tried = x.take(rng.permutation(len(x))[:_LANDMARKS]), []
    for sharpness in (0.3, 1.5):
        network = Ridge(x.shape[0], len(landmarks))
        network.landmarks.copy_(landmarks)
        network.sharpness.fill_(sharpness / (landmarks.var(0, correction=0).sum().item() + 1e-12))
        spectrum, axes = np.linalg.eigh(network.basis(network.landmarks).double().numpy())
        kept = spectrum > 1e-5 * spectrum[-1]
        whiten = (axes[:, kept] / np.sqrt(spectrum[kept])).astype(np.float32)
        held_out, coefficients, intercept = _ridge(_basis(network, x) @ whiten, differences)
        tried.append(_candidate("kernel ridge", network, held_out, whiten @ coefficients, intercept))
    return max(tried, key=lambda candidate: differences.explained(candidate.held_out))


def _basis(network: Ridge, x: FeatureSource) -> np.ndarray:
    n_chunks = -(-len(x) * max(x.shape[0], len(network.landmarks)) // _CELLS)
    return np.concatenate(
        [network.basis(x.take(rows)).numpy() for rows in np.array_split(np.arange(len(x)), n_chunks)]
    )


def _candidate(
    name: str, network: Ridge, held_out: np.ndarray, weight: np.ndarray, intercept: float
) -> Candidate:
    network.weight.copy_(torch.from_numpy(weight))
    network.intercept.fill_(intercept)
    return Candidate(name, [network], held_out)


def _ridge(basis: Any, differences: Differences) -> tuple[np.ndarray, np.ndarray, float]:
    """The held-out values under the best penalty, and the coefficients and intercept of a fit to all the pairs."""
    paths = [_path(basis, differences, ~differences.touches(number)) for number in range(N_FOLDS)]
    mean, rows = np.asarray(basis.mean(0)).ravel(), np.arange(basis.shape[0])
    best, n_better, most = np.zeros(len(rows)), 0, -1.0
    for number, fits in enumerate(zip(*paths, strict=True)):
        coefficients = np.stack(fits, 1)
        # Differences leave each fit's level open, so all are set to a mean of 0.
        held_out = (basis @ coefficients - mean @ coefficients)[rows, differences.fold]
        if (score := differences.explained(held_out)) > most:
            best, n_better, most = held_out, number, score
        elif score < 0.98 * most:
            break
    whole = _path(basis, differences, np.ones(len(differences.pairs), dtype=bool))
    final = next(fit for number, fit in enumerate(whole) if number == n_better)
    return best, final, -float(mean @ final)


def _path(basis: Any, differences: Differences, kept: np.ndarray) -> Iterator[np.ndarray]:
    """The coefficients that the pairs `kept` give under each penalty, the strongest first."""
    pairs, weight = differences.pairs, differences.weight * kept
    laplacian = pairs.laplacian(weight).astype(np.float32)
    pulled = laplacian @ basis
    size = max(float((basis.multiply(pulled) if sparse.issparse(basis) else basis * pulled).sum()), 1e-9)
    if sparse.issparse(basis) or basis.shape[1] > _GRAM:
        gram = aslinearoperator(basis.T) @ aslinearoperator(pulled)
    else:
        gram = aslinearoperator(basis.T @ pulled)
    pull = basis.T @ (pairs.difference.T @ (weight * differences.target)).astype(np.float32)
    coefficients = np.zeros_like(pull)
    identity = aslinearoperator(sparse.eye_array(len(pull), dtype=np.float32))
    for penalty in _PENALTIES:
        coefficients = cg(
            gram + identity * np.float32(size * penalty), pull, coefficients, rtol=1e-3, maxiter=100
        )[0]
        yield coefficients.copy()


class PairSource(FeatureSource):
    """For each pair, the features of its two items: (2, ...)."""

    def __init__(self, x: FeatureSource, left: np.ndarray, right: np.ndarray) -> None:
        self.x, self.left, self.right, self.shape = x, left, right, (2, *x.shape)

    def __len__(self) -> int:
        return len(self.left)

    def take(self, rows: Rows) -> Tensor:
        return torch.stack([self.x.take(side[np.asarray(rows)]) for side in (self.left, self.right)], 1)


class SquaredDifference(nn.Module):
    """f(x_left) − f(x_right) against `targets`, (P,), each with its weight, on batches of a `PairSource`."""

    def __init__(self, predictor: Regressor, targets: Tensor, weights: Tensor) -> None:
        super().__init__()
        self.model, self.targets, self.weights = nn.ModuleDict({"predictor": predictor}), targets, weights

    def forward(self, batch: Batch) -> Tensor:
        assert batch.x is not None
        left, right = self.model["predictor"].network(batch.x.flatten(0, 1)).view(-1, 2).unbind(1)  # type: ignore[operator]
        return (self.weights[batch.index] * (left - right - self.targets[batch.index]).square()).mean()
