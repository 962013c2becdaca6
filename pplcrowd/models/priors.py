"""Priors shared by the built-in models."""

import math
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from scipy.special import logit
from torch import Tensor, nn

from pplcrowd.data.batch import Sizes
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError, some

DEFAULT_ACCURACY = 0.7
"""Above chance for any number of classes, which is what tells a fit which class is which."""
_WEAKEST = 0.1  # labels; a flat prior has no posterior for an annotator who is never wrong

PerAnnotator: TypeAlias = float | Mapping[Any, float] | pd.Series | None


class StandardNormal(dist.Independent):
    """N(0, 1) over a whole tensor. It has a class of its own so that training can sum such priors at once."""

    def log_prob(self, value: Tensor) -> Tensor:
        squares = value * value
        if self.event_shape:
            squares = squares.sum(tuple(range(-len(self.event_shape), 0)))
        return -0.5 * (squares + self.event_shape.numel() * math.log(2 * math.pi))

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        return dist.Independent(self.base_dist, len(self.event_shape)).expand(batch_shape)


@lru_cache(maxsize=256)  # making a distribution takes longer than a small model's arithmetic
def _made_once(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> StandardNormal:
    with torch.inference_mode(False):
        zero = torch.zeros((), dtype=dtype, device=device)
        return StandardNormal(dist.Normal(zero, zero + 1).expand(shape), len(shape))


def _standard_normal(shape: tuple[int, ...], module: nn.Module) -> Any:
    like = next(module.buffers())
    make = _made_once.__wrapped__ if torch.jit.is_tracing() else _made_once
    return make(shape, like.dtype, like.device)


def standard_normal(*shape: int) -> PyroSample:
    """A N(0, 1) prior that follows `.to()`: it takes its device from the module's first buffer.

    Args:
        *shape: that of the latent. Leave it out for a scalar.

    Returns:
        A `PyroSample`, to set as an attribute of an `AnnotatorModel` that has at least one buffer.
    """
    return PyroSample(partial(_standard_normal, shape))


def symmetric_confusion(accuracy: float, n_classes: int, device: torch.device) -> Tensor:
    """(C, C) with `accuracy` on the diagonal, and the rest of each row spread evenly."""
    right = torch.eye(n_classes, device=device)
    return accuracy * right + (1 - accuracy) / (n_classes - 1) * (1 - right)


def stated_prior(
    accuracy: PerAnnotator, strength: PerAnnotator, sizes: Sizes
) -> tuple[np.ndarray, np.ndarray]:
    """Check a prior of the form "accuracy a, worth s labels", and spell it out for each annotator.

    Args:
        accuracy, strength: each a number, a mapping from annotator ids to numbers, or None.
        sizes: those of the data, with the annotators' ids.

    Returns:
        The accuracies and the strengths, each (R,), with NaN where nothing was stated.
    """
    stated = _per_annotator(accuracy, "prior_accuracy", sizes)
    worth = _per_annotator(strength, "prior_strength", sizes)
    if np.any((stated <= 0) | (stated >= 1)):
        raise InputError("prior_accuracy must lie strictly between 0 and 1.")
    if np.any((worth < 0) | np.isinf(worth)):
        raise InputError("prior_strength is a number of labels, so it must be finite and not negative.")
    return stated, worth


def accuracy_prior(accuracy: PerAnnotator, strength: PerAnnotator, sizes: Sizes) -> Tensor:
    """(R, 4) the centre and spread of each accuracy's logit, and for each of the two whether it was left unstated."""
    stated, worth = stated_prior(accuracy, strength, sizes)
    centre = np.where(np.isnan(stated), DEFAULT_ACCURACY, stated)
    # The Laplace approximation, on the logit scale, of a Beta prior worth that many labels.
    spread = np.nan_to_num((np.maximum(worth, _WEAKEST) * centre * (1 - centre)) ** -0.5, nan=1.0)
    prior = np.stack([logit(centre), spread, np.isnan(stated), np.isnan(worth)], axis=1)
    return torch.tensor(prior, dtype=torch.get_default_dtype())


def _per_annotator(value: PerAnnotator, name: str, sizes: Sizes) -> np.ndarray:
    filled = np.full(sizes.n_annotators, np.nan)
    if value is None:
        return filled
    try:
        if not isinstance(value, Mapping | pd.Series):
            return np.full(sizes.n_annotators, float(value))
        named = pd.Series(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, or a mapping from annotator ids to numbers.") from None
    known = pd.RangeIndex(sizes.n_annotators) if sizes.annotator_ids is None else sizes.annotator_ids
    position = match_ids(named.index, known)
    # Last month's table may name people who have left, but no match at all is a mistake.
    if len(named) and (position < 0).all():
        raise InputError(f"{name} names {some(named.index)}, but the annotators are {some(known)}.")
    filled[position[position >= 0]] = named.to_numpy()[position >= 0]
    return filled
