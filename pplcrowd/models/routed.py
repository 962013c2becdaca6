"""What the models of levels and of tag sets share: a prior that depends on f(x) and on who labelled the item.

Work is often routed, so that each team sees items of one kind. A model that ignores this takes the team with the
better items to be lenient. Annotators' effects are not centred: each is the crowd's value plus a learned spread times
a standard normal deviate, so a newcomer is someone whose deviates are 0.
"""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample, pyro_method
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import Batch, CrowdData, Sizes
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.label_model import LabelModel


def normal(mean: float, sd: float, *shape: int) -> PyroSample:
    return PyroSample(dist.Normal(torch.full(shape, float(mean)), torch.tensor(float(sd))).to_event())


def log_normal(median: float, sd: float, *shape: int) -> PyroSample:
    centre = torch.full(shape, math.log(median))
    return PyroSample(dist.LogNormal(centre, torch.tensor(float(sd))).to_event())


def some_items(data: CrowdData, most: int) -> Batch:
    """All the items or, if there are more than `most`, a sample that is the same each time."""
    return data.batch(np.sort(np.random.default_rng(0).permutation(len(data))[: max(1, most)]))


class RoutedModel(LabelModel):
    """A subclass also writes `set_priors` and `errors`. Its `posterior` is (B, C), and does not read the gold.

    Args:
        labels: those that it is fitted to, which give the centres of some priors.
        routes: (N, C) how much more often each level or tag is given to the other items of an item's annotators, in
            logs. Its weight is the latent `routing`. None leaves it out.
        scores: f(x) of every item, standardised and from a fit that did not see the item. Its weight is the latent
            `gain`. None leaves it out.
        annotators: p(y | t, x, r), where that is a part of its own.
    """

    name = ""
    """Tells it from the other models of its method."""
    outputs: tuple[int, ...] = ()
    """The shape of one item's f(x), and of `gain` and `routing`."""
    routes: Tensor | None
    scores: Tensor | None

    def __init__(
        self,
        labels: Annotations,
        routes: Tensor | None = None,
        scores: Tensor | None = None,
        annotators: AnnotatorModel | None = None,
    ) -> None:
        super().__init__(annotators)
        self.labels = labels
        self.register_buffer("routes", routes, persistent=False)
        self.register_buffer("scores", scores, persistent=False)

    def build(self, sizes: Sizes, device: torch.device | str = "cpu") -> Self:
        with torch.device(device):
            self.set_priors(sizes)
            if self.routes is not None:
                self.routing = log_normal(1, 1, *self.outputs)
            if self.scores is not None:
                self.gain = log_normal(1, 1, *self.outputs)
        return super().build(sizes, device)

    def keep(self, name: str, array: Any) -> None:
        """Hold a constant so that it follows `.to()`."""
        self.register_buffer(name, torch.as_tensor(array, dtype=torch.get_default_dtype()), persistent=False)

    def set_priors(self, sizes: Sizes) -> None:
        raise NotImplementedError

    def read(self, labels: Annotations) -> None:
        """Take batches to be of these later labels."""

    def errors(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """In parts, each label less its expectation under some true values (L, G), with their posterior (B, G)."""
        raise NotImplementedError

    @pyro_method
    def error_moments(self, batch: Batch) -> Tensor:
        """(B, 2) sums over an item's pairs of labels: of the products of their errors, and of the squared errors."""
        weight = (
            torch.ones(len(batch.item), device=batch.item.device) if batch.weight is None else batch.weight
        )
        total, moments = batch.per_item(torch.ones_like(weight))[:, None], []
        for error, chance in self.errors(batch):
            own = batch.per_item(weight[:, None] * error**2)
            parts = batch.per_item(error) ** 2 - own, total * batch.per_item(error**2) - own
            moments.append(torch.stack([(chance * part).sum(1) for part in parts], 1))
        return torch.stack(moments).sum(0)
