"""Priors shared by the built-in models."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
from pyro.nn import PyroSample
from torch import Tensor, nn

from pplcrowd.data.batch import Sizes
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError, some

DEFAULT_ACCURACY = 0.7
"""Above chance for any number of classes, which is what tells a fit which class is which."""

PerAnnotator = float | Mapping[Any, float] | pd.Series | None


class _StandardNormal(dist.Normal):
    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * (value.square() + math.log(2 * math.pi))  # a third of Normal's passes over memory


def _standard_normal(shape: tuple[int, ...], module: nn.Module) -> Any:
    zero = next(module.buffers()).new_zeros(())
    return _StandardNormal(zero, zero + 1).expand(shape).to_event(len(shape))


def standard_normal(*shape: int) -> PyroSample:
    """A N(0, 1) prior that follows `.to()`: it takes its device from the module's first buffer."""
    return PyroSample(partial(_standard_normal, shape))


def stated_prior(
    accuracy: PerAnnotator, strength: PerAnnotator, sizes: Sizes
) -> tuple[np.ndarray, np.ndarray]:
    """A prior "accuracy a, worth s labels" as two (R,) arrays, NaN where the user stated nothing."""
    stated = _per_annotator(accuracy, "prior_accuracy", sizes)
    worth = _per_annotator(strength, "prior_strength", sizes)
    if np.any((stated <= 0) | (stated >= 1)):
        raise InputError("prior_accuracy must lie strictly between 0 and 1.")
    if np.any((worth < 0) | np.isinf(worth)):
        raise InputError("prior_strength is a number of labels, so it must be finite and not negative.")
    return stated, worth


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
