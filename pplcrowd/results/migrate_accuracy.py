"""Giving the posterior's draws of accuracy the distribution that annotators.csv reports, where that was recounted."""

import numpy as np
import xarray as xr
from scipy.special import betaincinv, ndtr, ndtri

_KNOTS = 41  # quantiles that are worked out exactly, as that takes too long for every draw


def with_accuracy(posterior: xr.Dataset, beta: np.ndarray) -> xr.Dataset:
    """Each draw of `accuracy` moves to the quantile of its rank in the beta distribution `beta` (2, R).

    Keeping the ranks keeps the chains' diagnostics and the draws' ties to the model's latents.
    """
    if "accuracy" not in posterior:
        return posterior
    draws = posterior["accuracy"]
    ranks = draws.to_numpy().reshape(-1, beta.shape[1]).argsort(0, kind="stable").argsort(0)
    scores = ndtri((np.arange(len(ranks)) + 0.5) / len(ranks))
    knots = np.linspace(scores[0], scores[-1], _KNOTS)
    exact = betaincinv(beta[0], beta[1], ndtr(knots)[:, None])
    place = np.interp(scores, knots, np.arange(_KNOTS))
    below = np.minimum(place.astype(int), _KNOTS - 2)
    quantiles = exact[below] + (place - below)[:, None] * (exact[below + 1] - exact[below])
    moved = np.take_along_axis(quantiles, ranks, 0).reshape(draws.shape).astype(draws.dtype)
    return posterior.assign(accuracy=draws.copy(data=moved))
