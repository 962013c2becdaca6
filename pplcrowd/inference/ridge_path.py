"""Ridge regression, linear or on a kernel, with its penalty chosen on held-out items."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from torch import nn

from pplcrowd.data.features.sources import FeatureSource
from pplcrowd.inference.kernel_ridge import KernelRidge
from pplcrowd.inference.losses import Loss
from pplcrowd.models.predictors.regressors import Ridge

_EXACT = 2500  # leaving one out is cheap while the items or the features are no more than this
_CELLS, _WORK = 20_000_000, 8e9  # items × landmarks, and that × features
_FEWEST_LANDMARKS = 300
_PENALTIES = np.logspace(3, -3, 13)  # times the variance of a row of the basis, the strongest first

Fit = tuple[np.ndarray, Any]
"""Every item's held-out value, and a function that gives the coefficients and the intercept for new items."""


@dataclass(frozen=True)
class Candidate:
    """Fitted networks whose mean is one f(x), and its held-out value for each item."""

    name: str
    networks: list[nn.Module]
    held_out: np.ndarray


class RidgePath:
    """One basis, and its fits under each penalty. The penalty is chosen once, before a refit can leak into targets.

    Items are left out one at a time where that has a closed form, and otherwise by their `fold`.
    """

    def __init__(
        self, name: str, network: Ridge, x: FeatureSource, loss: Loss, fold: np.ndarray, order: np.ndarray
    ) -> None:
        self.name, self.network, self.x, self.fold = name, network, x, fold
        self.chosen: int | None = None
        self.exact: KernelRidge | None = None
        width, is_kernel = len(network.weight), bool(len(network.landmarks))
        self.rows = np.arange(len(x))
        if not loss.by_item or (not is_kernel and min(len(x), width) > _EXACT):
            self.basis = self._basis(self.rows)
            return
        self.rows = np.sort(order[: max(_EXACT, int(min(_WORK / width**2, _CELLS / width)))])
        basis, self.to_features = self._basis(self.rows), None
        if is_kernel:
            among = network.basis(network.landmarks).numpy()
        elif width > len(self.rows):  # the items' products are the smaller matrix
            self.to_features, basis = basis.T, basis @ basis.T
            among = basis = _dense(basis)
        else:
            among = np.eye(width)
        weight = loss.weight[self.rows] / loss.weight[self.rows].mean()
        exact = [torch.from_numpy(_dense(each)).double() for each in (basis, among, weight)]
        self.exact = KernelRidge(exact[0], exact[1], exact[2])

    @classmethod
    def all(
        cls, x: FeatureSource, loss: Loss, fold: np.ndarray, rng: np.random.Generator
    ) -> list["RidgePath"]:
        """The linear one and, on dense features, the loss's kernels, by Nyström's approximation."""
        order, n_features = rng.permutation(len(x)), x.shape[0]
        paths = [cls("ridge", Ridge(n_features, 0, loss.outputs), x, loss, fold, order)]
        affordable = int(min(_CELLS, _WORK / n_features) / len(x))
        landmarks = (
            x.take(order[: min(loss.n_landmarks, max(_FEWEST_LANDMARKS, affordable))])
            if x.sparse is None
            else None
        )
        for norm, decay in () if landmarks is None else loss.kernels:
            network = Ridge(n_features, len(landmarks), loss.outputs, norm)  # type: ignore[arg-type]
            network.place(landmarks, decay)  # type: ignore[arg-type]
            name = f"{'Gaussian' if norm == 2 else 'Laplace'} kernel ridge{' (narrow)' * (decay > 1)}"
            paths.append(cls(name, network, x, loss, fold, order))
        return paths

    def fit(self, loss: Loss) -> Candidate:
        most, n_worse = -np.inf, 0
        by_penalty = self._by_folds(loss) if self.exact is None else self._leaving_one_out(loss, self.exact)
        for number, fit in by_penalty:
            if self.chosen is not None:
                best = fit
            elif (
                score := loss.score(fit[0], loss.touches(np.isin(np.arange(len(self.x)), self.rows)))
            ) > most + 1e-9:
                most, best, chosen, n_worse = score, fit, number, 0
            elif (n_worse := n_worse + 1) == 3:
                break
        self.chosen = chosen if self.chosen is None else self.chosen
        held_out, network = best[0], copy.deepcopy(self.network)
        for part, value in zip((network.weight, network.intercept), best[1](), strict=True):
            part.copy_(torch.as_tensor(value).reshape(part.shape))
        if len(rest := np.setdiff1d(np.arange(len(self.x)), self.rows)):  # the fit did not use them
            for rows in np.array_split(rest, -(-len(rest) * len(network.weight) // _CELLS)):
                held_out[rows] = self._basis(rows) @ network.weight.numpy() + network.intercept.numpy()
        return Candidate(self.name, [network], held_out)

    def _basis(self, rows: np.ndarray) -> Any:
        if self.x.sparse is not None:
            return self.x.sparse[rows]
        parts = np.array_split(
            rows, -(-len(rows) * max(self.x.shape[0], len(self.network.weight)) * 5 // _CELLS)
        )
        return np.concatenate([self.network.basis(self.x.take(part)).numpy() for part in parts])

    def _leaving_one_out(self, loss: Loss, ridge: KernelRidge) -> Iterator[tuple[int, Fit]]:
        target = torch.from_numpy(loss.target[self.rows].reshape(len(self.rows), -1)).double()
        size = max(float(ridge.spectrum.sum()) / len(self.rows), 1e-9)
        for number in range(len(_PENALTIES)) if self.chosen is None else [self.chosen]:
            coefficients, intercept, found = (
                part.numpy() for part in ridge.fit(target, size * _PENALTIES[number])
            )
            held_out = np.zeros((len(self.x), *loss.outputs))
            held_out[self.rows] = found.reshape(-1, *loss.outputs)

            def final(coefficients: np.ndarray = coefficients, intercept: np.ndarray = intercept) -> Any:
                return (
                    coefficients if self.to_features is None else self.to_features @ coefficients,
                    intercept,
                )

            yield number, (held_out, final)

    def _by_folds(self, loss: Loss) -> Iterator[tuple[int, Fit]]:
        basis, folds = self.basis, [self.fold == number for number in range(self.fold.max() + 1)]
        mean = np.asarray(basis.mean(0)).ravel()
        size = max(
            float((basis.multiply(basis) if sparse.issparse(basis) else basis**2).sum()) / basis.shape[0]
            - mean @ mean,
            1e-9,
        )
        level = np.average(loss.target, 0, loss.weight) if loss.by_item else 0.0
        solvers = [_Solver(basis, loss, loss.weight * ~loss.touches(own)) for own in folds]
        for number in range(len(_PENALTIES)) if self.chosen is None else [self.chosen]:
            penalty, held_out = size * _PENALTIES[number], np.zeros((len(self.x), *loss.outputs))
            for own, solver in zip(folds, solvers, strict=True):
                coefficients = solver.solve(penalty)
                held_out[own] = (basis[own] @ coefficients - mean @ coefficients).reshape(
                    -1, *loss.outputs
                ) + level

            def final(penalty: float = penalty) -> Any:
                coefficients = _Solver(basis, loss, loss.weight).solve(penalty)
                return coefficients, level - mean @ coefficients

            yield number, (held_out, final)


class _Solver:
    """Conjugate gradients on the normal equations of the rows that have `weight`. Each solution starts the next."""

    def __init__(self, basis: Any, loss: Loss, weight: np.ndarray) -> None:
        def normal(by_row: np.ndarray) -> np.ndarray:
            return basis.T @ loss.pulled(weight[:, None] * loss.centred(by_row, weight)).astype(basis.dtype)

        self.pull = normal(loss.target.reshape(len(weight), -1))
        self.times = lambda coefficients: normal(loss.measured(basis @ coefficients))
        if not sparse.issparse(basis) and basis.shape[1] <= _EXACT // 2:
            parts = np.array_split(np.arange(basis.shape[1]), -(-len(weight) * basis.shape[1] // _CELLS))
            self.times = np.hstack([normal(loss.measured(basis[:, part])) for part in parts]).__matmul__
        self.solution = np.zeros_like(self.pull)

    def solve(self, penalty: float) -> np.ndarray:
        shape, kind = self.pull.shape, self.pull.dtype

        def product(flat: np.ndarray) -> np.ndarray:
            return self.times(flat.reshape(shape)).ravel() + kind.type(penalty) * flat

        operator = LinearOperator((self.pull.size,) * 2, product, dtype=kind)
        self.solution = cg(operator, self.pull.ravel(), self.solution.ravel().copy(), rtol=1e-3, maxiter=100)[
            0
        ].reshape(shape)
        return self.solution


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
