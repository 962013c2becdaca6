"""Making a fitted model's latents read as their fitted values."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import getmembers_static
from typing import Any

import pyro.distributions as dist
from pyro.nn import PyroModule, PyroSample
from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor, nn


@dataclass(frozen=True)
class _Fitted:
    """Stands in for the prior of a `PyroSample`, which Pyro would draw from anew on each access."""

    prior: Any
    value: Tensor

    def __call__(self, module: nn.Module) -> Any:
        if not am_i_wrapped():
            return dist.Delta(self.value, event_dim=self.value.dim())
        return self.prior if hasattr(self.prior, "sample") else self.prior(module)


def hold_latents(model: nn.Module, values: Mapping[str, Tensor]) -> None:
    """From now on, reading a latent gives its value in `values`, which are by site.

    Under any effect handler, and so in SVI, MCMC, `Predictive` and `poutine.trace`, it keeps its prior.
    """
    for path, module in model.named_modules():
        if not isinstance(module, PyroModule):
            continue
        priors = module.__dict__["_pyro_samples"]
        for name, declared in getmembers_static(type(module), lambda member: isinstance(member, PyroSample)):
            # A latent that is written as a decorator would join only on its first use.
            priors.setdefault(name, declared.prior)
        for name, prior in priors.items():
            if (value := values.get(f"{path}.{name}".lstrip("."))) is not None:
                priors[name] = _Fitted(prior.prior if isinstance(prior, _Fitted) else prior, value.detach())
