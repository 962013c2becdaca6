"""What the models of ratings and of comparisons share. Make the priors in `build`, which knows the device."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample

from pplcrowd.data.batch import Batch, CrowdData

TAIL = 4.0
"""Degrees of freedom of random effects, so that one odd member does not loosen the prior of the rest."""


def normal(mean: float, sd: float) -> PyroSample:
    return PyroSample(dist.Normal(torch.tensor(mean), torch.tensor(sd)))


def log_normal(median: float, sd: float) -> PyroSample:
    """`sd` is that of the log."""
    return PyroSample(dist.LogNormal(torch.tensor(math.log(median)), torch.tensor(sd)))


def student(size: int, centre_and_scale: Callable[[Any], tuple[Any, Any]]) -> PyroSample:
    """A vector of Student-t effects, whose centre and scale are worked out from the module."""
    # Made once, as making a Student-t copies a number to the device and waits for it.
    standard, stretch = dist.StudentT(torch.full((size,), TAIL)), dist.transforms.AffineTransform
    return PyroSample(
        lambda module: dist.TransformedDistribution(standard, stretch(*centre_and_scale(module))).to_event(1)
    )


def one_label_each(data: CrowdData) -> Batch:
    """A batch in which every annotator labels one item, with the average label features."""
    size, features = data.sizes.n_annotators, data.labels.label_features
    who = torch.arange(size, device=data.device)
    features = None if features is None else features.mean(0).expand(size, -1)
    return replace(
        data.sample(), item=0 * who, annotator=who, host_annotator=np.arange(size), label_features=features
    )
