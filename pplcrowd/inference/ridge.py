"""Ridge regression, straight and curved, with a prediction for every item from a fit that did not see it.

A target is (N,), or (N, K) for several outputs that share one penalty.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from sklearn import linear_model
from torch import nn

from pplcrowd.data.features.sources import FeatureSource
from pplcrowd.inference.kernel_ridge import KernelRidge
from pplcrowd.models.predictors.regressors import Ridge

_EXACT = 2500  # leaving one out is exact and cheap while the items or the features are no more than this
_WORK = 1e10  # items × features² in one dense fit
_CELLS = 20_000_000
_SPARSE_ITEMS = 100_000
_LANDMARKS = 600
_PENALTIES = np.logspace(-4, 3, 15)  # times the variance of a row


@dataclass(frozen=True)
class Candidate:
    """Fitted networks whose mean is one f(x), and its held-out value for each item."""

    name: str
    networks: list[nn.Module]
    held_out: np.ndarray


def explained(predicted: np.ndarray, target: np.ndarray, weight: np.ndarray) -> float:
    """R² after the best rescaling of each output. The penalty that ranks items best shrinks them far too much."""
    guess, true = (values - np.average(values, 0, weight) for values in (predicted, target))
    covariance, own, whole = (
        np.average(a * b, 0, weight) for a, b in ((guess, true), (guess, guess), (true, true))
    )
    return float(np.mean(np.maximum(covariance, 0) ** 2 / (own * whole + 1e-30)))


def straight(x: FeatureSource, target: np.ndarray, weight: np.ndarray, order: np.ndarray) -> Candidate:
    """On the features as they are. Where the items are too many, those first in `order` are used."""
    network = Ridge(x.shape[0], outputs=target.shape[1:])
    if x.sparse is None:
        rows = order[: _dense_rows(x.shape[0])]
        held_out, fit = _leave_one_out(x.take(rows).numpy(), target[rows], weight[rows])
    else:
        rows = order[:_EXACT]
        held_out, fit = _leave_one_out(x.sparse[rows], target[rows], weight[rows])
        if len(order) > _EXACT:
            rows = order[:_SPARSE_ITEMS]
            held_out, fit = _folds(x.sparse[rows], target[rows], weight[rows], fit.alpha_)
    return _finish("ridge", network, fit.coef_.T, fit.intercept_, x, rows, held_out)


def curved(x: FeatureSource, target: np.ndarray, weight: np.ndarray, order: np.ndarray) -> Candidate:
    """On a Gaussian kernel, by Nyström's approximation, with the best of three widths."""
    network = Ridge(x.shape[0], min(len(order), _LANDMARKS), target.shape[1:])
    network.landmarks.copy_(x.take(order[:_LANDMARKS]))
    unit = 1 / (network.landmarks.var(0, correction=0).sum().item() + 1e-12)

    def fit_on(sharpness: float, rows: np.ndarray) -> tuple[float, float, np.ndarray, np.ndarray, np.ndarray]:
        network.sharpness.fill_(sharpness * unit)
        similarity, among = (network.basis(each).double() for each in (x.take(rows), network.landmarks))
        ridge = KernelRidge(
            similarity, among, torch.from_numpy(weight[rows] / weight[rows].mean()), floor=1e-5
        )
        size = max(float(ridge.basis.var(0, correction=0).sum()), 1e-9)
        known = target[rows]
        fits = [
            ridge.fit(torch.from_numpy(known.reshape(len(rows), -1)), size * each)
            for each in _PENALTIES[::-1]
        ]
        scores = [explained(fit.held_out.numpy().reshape(known.shape), known, weight[rows]) for fit in fits]
        coefficients, intercept, held_out = (part.numpy() for part in fits[int(np.argmax(scores))])
        return max(scores), sharpness, held_out, coefficients, intercept

    rows = order[: 2 * _LANDMARKS]
    best = max((fit_on(sharpness, rows) for sharpness in (0.15, 0.6, 2.4)), key=lambda tried: tried[0])
    if len(order) > len(rows):
        rows = order[: _dense_rows(max(_LANDMARKS, x.shape[0]))]
        best = fit_on(best[1], rows)
    _, sharpness, held_out, coefficients, intercept = best
    network.sharpness.fill_(sharpness * unit)
    return _finish("kernel ridge", network, coefficients, intercept, x, rows, held_out)


def _dense_rows(n_features: int) -> int:
    return max(_EXACT, int(min(_WORK / n_features**2, _CELLS / n_features)))


def _leave_one_out(
    basis: np.ndarray | sparse.csr_matrix, target: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, linear_model.RidgeCV]:
    basis, weight = basis.astype(float), weight / weight.mean()
    squares = basis.multiply(basis) if isinstance(basis, sparse.csr_matrix) else basis**2
    size = squares.sum() / len(target) - np.square(np.asarray(basis.mean(0))).sum()

    def score(fitted: linear_model.RidgeCV, held_out: np.ndarray, *_: object, **__: object) -> float:
        return explained(held_out.reshape(target.shape), target, weight)

    penalties = max(size, 1e-9) * _PENALTIES[::-1]  # a tie goes to the strongest
    fit = linear_model.RidgeCV(penalties, scoring=score, store_cv_results=True).fit(basis, target, weight)
    return fit.cv_results_[..., np.abs(penalties - fit.alpha_).argmin()], fit


def _folds(
    basis: sparse.csr_matrix, target: np.ndarray, weight: np.ndarray, penalty: float
) -> tuple[np.ndarray, linear_model.Ridge]:
    ridge = linear_model.Ridge(penalty, solver="sparse_cg", tol=1e-3, max_iter=100)
    held_out, weight = np.empty_like(target), weight / weight.mean()
    for fold in range(5):
        held = np.arange(len(target)) % 5 == fold
        ridge.fit(basis[~held], target[~held], weight[~held])
        held_out[held] = ridge.predict(basis[held]).reshape(-1, *target.shape[1:])
    return held_out, ridge.fit(basis, target, weight)


def _finish(
    name: str,
    network: Ridge,
    coefficients: np.ndarray,
    intercept: float | np.ndarray,
    x: FeatureSource,
    rows: np.ndarray,
    held_out: np.ndarray,
) -> Candidate:
    """Items that the fit did not use are held out already."""
    outputs = tuple(network.intercept.shape)
    coefficients = coefficients.reshape(-1, *outputs)
    network.weight.copy_(torch.from_numpy(coefficients))
    network.intercept.copy_(torch.tensor(intercept).reshape(outputs))
    everyone = np.empty((len(x), *outputs))
    everyone[rows] = held_out.reshape(-1, *outputs)
    rest = np.setdiff1d(np.arange(len(x)), rows)
    if x.sparse is not None:
        everyone[rest] = x.sparse[rest] @ coefficients + intercept
    elif len(rest):
        for part in np.array_split(rest, -(-len(rest) * max(_LANDMARKS, x.shape[0]) // _CELLS)):
            everyone[part] = network(x.take(part)).numpy()
    return Candidate(name, [network], everyone)
