"""What the models of levels and of tag sets share: x → t → y_r, with the true value t summed out.

Annotators are pooled without centring. An annotator's parameter is the crowd's plus a learned spread times their own
standard normal deviate, so a newcomer is someone whose deviates are 0.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import Batch
from pplcrowd.models.label_model import item_plate

Latents = Mapping[str, Tensor]


@dataclass(frozen=True)
class Prior:
    """A normal prior on a latent, or on its log if it is `positive`."""

    centre: float = 0.0
    sd: float = 1.0
    dims: tuple[str, ...] = ()
    positive: bool = False


def log_normal(median: float, sd: float, *dims: str) -> Prior:
    return Prior(math.log(median), sd, dims, positive=True)


def deviates(*dims: str) -> Prior:
    return Prior(dims=dims)


class PooledModel(PyroModule):
    """Call it on a `Batch`. One without labels gets them simulated, at the sites "true_label" and "label".

    Args:
        labels: those that it is fitted to, which give the sizes and the centres of some priors.
        scores: f(x) of every item, standardised and from a fit that did not see the item; None without features.
    """

    name: ClassVar[str] = ""
    """Tells it from the other forms of its method, if there are any."""
    priors: ClassVar[Mapping[str, Prior]]
    """By site. "gain", which multiplies f(x), exists only with features."""
    coords: dict[str, Any]
    """The labels of the latents' axes."""
    cost: int
    """About how many numbers it works out for one label."""
    zero: Tensor
    scores: Tensor | None
    predictor = None  # f(x) is worked out beforehand

    def __init__(self, labels: Annotations, scores: Tensor | None = None) -> None:
        with pyro.settings.context(module_local_params=True):  # or it could never run under that setting
            super().__init__()
        self.coords = {"annotator": labels.annotator_ids}
        self.register_buffer("zero", torch.zeros(()), persistent=False)
        self.register_buffer("scores", scores, persistent=False)

    def keep(self, **arrays: Any) -> None:
        """Hold constants so that they follow `.to()`."""
        for name, array in arrays.items():
            tensor = torch.as_tensor(array)
            tensor = tensor.to(torch.get_default_dtype()) if tensor.is_floating_point() else tensor
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, batch: Batch) -> Tensor | None:
        latents = self.draw()
        if batch.label is None:
            return self.simulate(latents, batch)
        log_likelihood = self.log_likelihood(latents, batch)
        with item_plate(batch):
            pyro.factor("labels", log_likelihood)
        return None

    def draw(self) -> dict[str, Tensor]:
        """Sample every latent."""
        latents: dict[str, Tensor] = {}
        for name in self.priors:
            if name != "gain" or self.scores is not None:
                latents[name] = pyro.sample(name, self.distribution(name, latents).to_event())
        return latents

    def distribution(self, name: str, earlier: Latents) -> Any:
        """The prior of one latent, given those that come before it in `priors`."""
        prior = self.priors[name]
        shape = [len(self.coords[dim]) for dim in prior.dims]
        family = dist.LogNormal if prior.positive else dist.Normal
        return family((self.zero + prior.centre).expand(shape), self.zero + prior.sd)

    def scores_of(self, batch: Batch) -> Tensor | None:
        return None if self.scores is None else self.scores.index_select(0, batch.index)

    def log_likelihood(self, latents: Latents, batch: Batch) -> Tensor:
        """(B,) log p(labels, gold | x)."""
        raise NotImplementedError

    def probabilities(self, latents: Latents, batch: Batch) -> Tensor:
        """(B, C) the posterior of each level or tag. It does not read the batch's gold."""
        raise NotImplementedError

    def simulate(self, latents: Latents, batch: Batch) -> Tensor:
        """New true values for the batch's items, and its annotators' labels of them."""
        raise NotImplementedError

    def errors(self, latents: Latents, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """In parts, each label less its expectation under some true values (L, G), with their posterior (B, G)."""
        raise NotImplementedError

    def error_moments(self, latents: Latents, batch: Batch) -> Tensor:
        """(B, 2) sums over an item's pairs of labels: of the products of their errors, and of the squared errors."""
        products = squares = self.zero
        for error, weight in self.errors(latents, batch):
            own = batch.per_item(error**2)
            products = products + (weight * (batch.per_item(error) ** 2 - own)).sum(1)
            squares = squares + (weight * own).sum(1)
        others = batch.per_item(self.zero.new_ones(len(batch.item))) - 1
        return torch.stack([products, squares * others], 1)

    def observed(self, batch: Batch) -> Tensor:
        """The batch's labels in the form that `simulate` gives."""
        assert batch.label is not None
        return batch.label

    def summarise(self, latents: Latents, shares: Tensor) -> dict[str, tuple[tuple[str, ...], Tensor]]:
        """What a user wants to know of one draw, each with its axes. `shares`, (C,), are of the true values."""
        raise NotImplementedError
