"""The protocol that the model of every kind of label follows. Fitting and the ArviZ export know nothing else."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from inspect import isfunction
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import pyro
import torch
from pyro.nn import PyroModule, pyro_method
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData, Sizes
from pplcrowd.models.annotators.base import AnnotatorModel, Context

Values = Mapping[str, Tensor]
"""A value for each continuous latent, by site name. Item-level ones have a row for every item."""
_T = TypeVar("_T")


class Summary(NamedTuple):
    """What a user wants to know of one draw, such as each annotator's accuracy."""

    of: Callable[[Values], Mapping[str, Tensor]]
    """From a draw to tensors by name. `LabelModel.dims` names their axes."""
    cost: int = 0
    """About how many numbers it works out, if that is far more than it gives."""


class LabelModel(PyroModule):
    """x → t → y_r, with the true value t summed out. Call it on a `Batch`.

    A subclass writes `log_likelihood`, `posterior`, `simulate` and `summary`. Its latents are `PyroSample`s, its own
    or those of `annotators`. It then has MAP, SVI, NUTS and every ArviZ group.

    A run stores no code, so it makes a built-in model again from its arguments and its state dict. Keep each
    argument of the constructor in an attribute of the same name, as scikit-learn does.

    Args:
        annotators: p(y | t, x, r), where that is a part of its own, which a user may replace.
    """

    unit: ClassVar[str] = "item"
    """What is independent given the latents, and so the axis of `log_likelihood` in ArviZ."""
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The names of the axes of its own latents, of its summaries, and of "label" if that has more than one."""
    coords: Mapping[str, Any] = {}
    """The labels of any axes other than the items, the annotators and the classes."""
    predictor: Any
    """The model for new items, if it is trained together with the latents."""

    def __init_subclass__(cls) -> None:
        # Read outside a `pyro_method`, a PyroSample is silently drawn from its prior.
        super().__init_subclass__()
        for name in ("log_likelihood", "posterior", "simulate"):
            if isfunction(member := vars(cls).get(name)):
                setattr(cls, name, pyro_method(member))

    def __init__(self, annotators: AnnotatorModel | None = None) -> None:
        with pyro.settings.context(module_local_params=True):  # or it could never run under that setting
            super().__init__()
        self.annotators: Any = annotators
        self.sizes: Sizes | None = None

    def build(self, sizes: Sizes, device: torch.device | str = "cpu") -> Self:
        """Make the annotators' priors and weights. The first call on a batch does this if you have not."""
        self.sizes = replace(
            sizes, n_hidden=getattr(getattr(self, "predictor", None), "n_hidden", sizes.n_hidden)
        )
        if self.annotators is not None:
            self.annotators.sizes = self.sizes
            with torch.device(device):  # a prior made of plain tensors would ignore a later .to()
                self.annotators.build(self.sizes)
        return self.to(device)

    # What a subclass writes

    def log_likelihood(self, batch: Batch) -> Tensor:
        """(units,) log p(labels, gold | x), with each label counted by its weight."""
        raise NotImplementedError

    def posterior(self, batch: Batch) -> Tensor:
        """(B, ...) what the labels say of each true value, in a form that can be averaged over draws."""
        raise NotImplementedError

    def simulate(self, batch: Batch) -> Tensor:
        """(L, ...) new labels from the batch's annotators, at the site "label", for new true values."""
        raise NotImplementedError

    def summary(self, data: CrowdData, true_values: Tensor) -> Summary:
        """How to sum up a draw. `true_values` is `posterior` for all of `data`, averaged over the draws."""
        raise NotImplementedError

    # What it may override

    @property
    def cost(self) -> int:
        """About how many numbers `log_likelihood` works out for one label. Batches are sized by it."""
        return max(1, self.sizes.n_classes if self.sizes else 1)

    @property
    def simulation_cost(self) -> int | None:
        """The same for `simulate`; None if the model cannot."""
        return self.cost

    def observed(self, batch: Batch) -> Tensor:
        """The batch's labels in the form that `simulate` gives."""
        assert batch.label is not None
        return batch.label

    def statistic(self, label: Tensor, batch: Batch) -> Tensor | None:
        """(units,) one number for each unit's labels, for `az.loo_pit`. By default it is their mean."""
        if self.unit != "item":
            return None
        values = label.reshape(len(label), -1).sum(1).to(torch.get_default_dtype())
        plain = replace(batch, weight=None)
        return plain.per_item(values) / plain.per_item(torch.ones_like(values))

    # What it is given

    def forward(self, batch: Batch) -> Tensor | None:
        self.draw_priors(batch)
        if batch.label is None:
            return self.simulate(batch)
        pyro.factor("labels", batch.scale * self.log_likelihood(batch).sum())
        return None

    def create_plates(self, batch: Batch) -> Any:
        """The item plate. Pass this to an autoguide when the annotator model has item-level latents."""
        return item_plate(batch)

    @pyro_method
    def draw_priors(self, batch: Batch) -> None:
        """Read every `PyroSample` now. One first read inside the item plate would be expanded and scaled."""
        if self.sizes is None:
            self.build(batch.sizes, batch.index.device)
        for module in self.modules():
            for name in module.__dict__.get("_pyro_samples", ()):
                getattr(module, name)

    @pyro_method
    def draw_latents(self, batch: Batch) -> None:
        """Visit every latent, and nothing else."""
        self.draw_priors(batch)
        if self.annotators is not None:
            self.context(batch)

    def context(self, batch: Batch, hidden: Tensor | None = None, items: Any = None) -> Context:
        """What the batch's labels may depend on. It draws the annotator model's item-level latents."""
        device = batch.index.device
        with nullcontext() if device.type == "cpu" else torch.device(device):
            priors = self.annotators.item_priors()
        latents = {}
        if priors:
            with items or self.create_plates(batch):
                latents = {name: pyro.sample(name, prior) for name, prior in priors.items()}
        return Context(batch, hidden, latents)

    @pyro_method
    def at(self, values: Values, function: Callable[..., _T], batch: Batch | None = None) -> _T:
        """`function(batch)`, or `function()`, with the latents set to `values`."""
        with Given(values, None if batch is None else batch.index):
            if batch is not None:
                self.draw_priors(batch)
            return function() if batch is None else function(batch)


def item_plate(batch: Batch) -> Any:
    """The plate of all the items, of which the batch is a subsample."""
    return pyro.plate("items", round(batch.scale * len(batch)), subsample=batch.index, dim=-1)


def is_per_item(site: Mapping[str, Any]) -> bool:
    return any(frame.name == "items" for frame in site["cond_indep_stack"])


class Given(Messenger):
    """Runs a model with its latents set to `values`. Item-level ones are cut to the rows `index`, if given."""

    def __init__(self, values: Values, index: Tensor | None = None) -> None:
        super().__init__()
        self.values, self.index = values, index

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if msg["name"] in self.values:
            value = self.values[msg["name"]]
            msg["value"] = value if self.index is None or not is_per_item(msg) else value[self.index]
            msg["is_observed"] = True
