"""A user's own Pyro guide and optimiser, in the shapes that the training loop takes."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.optim import PyroOptim
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn
from torch.distributions import constraints

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.errors import InputError
from pplcrowd.inference.predictive import latent_sites
from pplcrowd.inference.stored_draws import as_draws, centre_of, check_sites, own_store
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Values

_CENTRE_DRAWS = 50


class OwnGuide(nn.Module):
    """Any reparameterised guide of a batch, behind the interface of `Guide`. Make it inside `isolated`."""

    def __init__(self, guide: Any, model: CrowdModel, data: CrowdData, batch_size: int) -> None:
        super().__init__()
        if not callable(guide):
            raise InputError(
                f"guide takes a Pyro guide, such as AutoNormal(model), not {type(guide).__name__}."
            )
        # Kept out of this module's children, so that Pyro does not rename the guide's parameters.
        self._own, self.data = (guide(model) if isinstance(guide, type) else guide,), data
        batch = next(data.batches(batch_size))
        self.names = list(latent_sites(model, batch))
        sites = self._trace(batch).nodes
        _check_draws({name: site for name, site in sites.items() if site["type"] == "sample"}, self.names)
        leaves = {name: _leaf(site["value"]) for name, site in sites.items() if site["type"] == "param"}
        weights = {id(weight) for weight in model.parameters()}  # an autoguide's first call runs the model
        self.named = {name: leaf for name, leaf in leaves.items() if id(leaf) not in weights}

    @property
    def guide(self) -> Any:
        return self._own[0]

    def named_parameters(self, *_: Any, **__: Any) -> Iterator[Any]:
        return iter(self.named.items())

    def forward(self, batch: Batch) -> tuple[Values, Any]:
        """One draw for this batch, and minus its log density under the guide."""
        trace = self._trace(batch)
        return {name: trace.nodes[name]["value"] for name in self.names}, -trace.log_prob_sum()

    def frozen(self) -> set[str]:
        return set()

    def median(self) -> Values:
        """The guide's own median where it has one, and else the mean of some draws."""
        with pyro.settings.context(module_local_params=False):
            with own_store(self.guide), suppress(AttributeError, NotImplementedError):
                return {
                    name: value.detach() for name, value in self.guide.median().items() if name in self.names
                }
            whole = {
                name: site["value"].shape
                for name, site in self._trace(self.data.full()).nodes.items()
                if name in self.names
            }
            return centre_of(as_draws(self.guide, whole, self.data, _CENTRE_DRAWS, 0))

    def _trace(self, batch: Batch) -> Any:
        # The guide was made under Pyro's usual setting, and cannot run under the one that `isolated` takes.
        with pyro.settings.context(module_local_params=False), own_store(self.guide):
            return poutine.trace(self.guide).get_trace(batch)


def _leaf(value: Any) -> Tensor:
    """The tensor that an optimiser moves for a `pyro.param`, which may be constrained."""
    return value.unconstrained() if hasattr(value, "unconstrained") else value


def _check_draws(sites: dict[str, Any], latents: list[str]) -> None:
    if "true_label" in sites:
        raise InputError(
            'The true label is summed out, so hide it from the guide: poutine.block(model, hide=["true_label"]).'
        )
    check_sites(sites, latents)
    for name, site in sites.items():
        if not (site_is_subsample(site) or site["is_observed"] or site["fn"].has_rsample):
            raise InputError(
                f"The guide draws {name!r} without rsample, which fit_model needs. Train it with Pyro's SVI."
            )


class PyroOptimizer:
    """A `PyroOptim` with as much of the interface of torch's optimisers as the training loop uses."""

    def __init__(self, optim: PyroOptim, named: dict[str, Tensor], parameters: list[nn.Parameter]) -> None:
        self.optim, self.parameters = optim, parameters
        self.param_groups, self.state = [{"params": parameters}], dict[Tensor, Any]()
        self._store = {"params": named, "constraints": dict.fromkeys(named, constraints.real)}

    def step(self) -> None:
        # A PyroOptim looks a parameter's name up in the store, to find its settings.
        with pyro.get_param_store().scope(self._store):
            self.optim([each for each in self.parameters if each.grad is not None])


def check_optim(optim: Any) -> None:
    if isinstance(optim, torch.optim.Optimizer) or not callable(optim):
        raise InputError(
            'optim takes one of Pyro\'s optimisers, such as pyro.optim.Adam({"lr": 0.05}), or a function from '
            f"parameters to one of torch's, not {type(optim).__name__}."
        )
