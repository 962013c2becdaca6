"""The approximate posterior that MAP and SVI fit, and draws from it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.infer.autoguide.initialization import InitMessenger, init_to_mean
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn
from torch.distributions import IndependentTransform, StickBreakingTransform, biject_to, constraints
from torch.nn.functional import logsigmoid, pad

from pplcrowd.data.batch import Batch
from pplcrowd.data.shards import item_noise
from pplcrowd.errors import InputError
from pplcrowd.models.label_model import Values, is_per_item

_START_SCALE = 0.2


class Guide(nn.Module):
    """A mean-field normal over a model's latents in unconstrained space. It starts at the priors' means.

    Item-level latents have a row for every item, and a batch reads only its own.

    Args:
        model: a `LabelModel`. A `CrowdModel` needs `collapsed=True`.
        batch: any batch of its data, from which the guide learns the latents' names and shapes.
        point: fit one point, for MAP. It is the mode in unconstrained space, so the Jacobian counts. That keeps it
            off the boundary: under a Dirichlet it is the posterior mean, whatever the concentration.
    """

    def __init__(self, model: nn.Module, batch: Batch, point: bool = False) -> None:
        super().__init__()
        self.point, self.calls = point, 0
        self.names: list[str] = []
        self.per_item: set[str] = set()
        self.transforms: dict[str, Any] = {}
        self.locs, self.log_scales = nn.ParameterList(), nn.ParameterList()
        was_training = model.training
        with torch.no_grad():
            trace = poutine.trace(InitMessenger(init_to_mean)(model.eval())).get_trace(batch)
        model.train(was_training)
        for name, site in trace.iter_stochastic_nodes():
            if not site_is_subsample(site):
                self._add(name, site, batch.sizes.n_items)

    def _add(self, name: str, site: dict[str, Any], n_items: int) -> None:
        support = site["fn"].support
        if support.is_discrete:
            raise InputError(f"The latent {name!r} is discrete. Sum it out inside log_prob.")
        loc = site["value"].detach()
        if _base(support) is not constraints.real:
            self.transforms[name] = _bijection(support)
            loc = self.transforms[name].inv(loc)
        if is_per_item(site):
            self.per_item.add(name)
            loc = loc[:1].expand(n_items, *loc.shape[1:])
        self.names.append(name)
        self.locs.append(nn.Parameter(loc.clone(memory_format=torch.contiguous_format)))
        if not self.point:
            self.log_scales.append(nn.Parameter(torch.full_like(self.locs[-1], math.log(_START_SCALE))))
            if name not in self.per_item:
                self.register_buffer(f"noise_{len(self.names) - 1}", torch.zeros_like(self.locs[-1]))

    def forward(self, batch: Batch) -> tuple[Values, Any]:
        """One draw for this batch, and the guide's entropy (up to a constant) with the Jacobian's log."""
        values: dict[str, Tensor] = {}
        entropy: Any = 0.0
        self._renew_noise()
        for position, (name, free) in enumerate(zip(self.names, self.locs, strict=True)):
            local = name in self.per_item
            scale = batch.scale if local else 1.0
            free = free[batch.index] if local else free
            if not self.point:
                log_scale = self.log_scales[position]
                log_scale = log_scale[batch.index] if local else log_scale
                noise = (
                    item_noise(torch.randn, free) if local else self.get_buffer(f"noise_{position}").clone()
                )
                free = torch.addcmul(free, log_scale.exp(), noise)
                entropy = entropy + scale * log_scale.sum()
            values[name] = self._constrain(name, free)
            if name in self.transforms:
                entropy = (
                    entropy + scale * self.transforms[name].log_abs_det_jacobian(free, values[name]).sum()
                )
        return values, entropy

    def _renew_noise(self) -> None:
        """Standard normal noise for the global latents; on every second call, the last one's opposite.

        The two cancel in the optimiser's momentum, so a fit ends as near its optimum as one five times as long.
        """
        self.calls += 1
        for noise in self.buffers(recurse=False):
            if self.calls % 2:
                noise.normal_()
            else:
                noise.neg_()

    def median(self) -> Values:
        return {
            name: self._constrain(name, loc.detach()) for name, loc in zip(self.names, self.locs, strict=True)
        }

    def move(self, name: str, value: Any, sd: Any = None) -> None:
        """Start a latent at `value`, with this standard deviation in unconstrained space. Call it under `no_grad`."""
        position = self.names.index(name)
        loc = self.locs[position]
        value = torch.as_tensor(value, dtype=loc.dtype, device=loc.device)
        loc.copy_(self.transforms[name].inv(value) if name in self.transforms else value)
        if sd is not None and not self.point:
            self.log_scales[position].copy_(torch.as_tensor(sd, dtype=loc.dtype, device=loc.device).log())

    def frozen(self) -> set[str]:
        """The latents that the current stage does not train, whose priors are therefore constants."""
        return set() if any(loc.requires_grad for loc in self.locs) else set(self.names)

    def draw(self, generator: torch.Generator) -> tuple[Values, Values]:
        """Two draws on opposite sides of the centre, which cancels most of the noise in their mean."""
        first, second = {}, {}
        for name, loc, log_scale in zip(self.names, self.locs, self.log_scales, strict=True):
            noise = torch.randn(loc.shape, generator=generator, dtype=loc.dtype, device=loc.device)
            step = log_scale.detach().exp() * noise
            first[name] = self._constrain(name, loc.detach() + step)
            second[name] = self._constrain(name, loc.detach() - step)
        return first, second

    def _constrain(self, name: str, free: Tensor) -> Tensor:
        return self.transforms[name](free) if name in self.transforms else free


class _StickBreaking(StickBreakingTransform):
    """Torch's map onto the simplex, in logs. Torch's own uses `cumprod`, whose gradient waits for the device."""

    def _call(self, x: Tensor) -> Tensor:
        x = x - torch.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()
        log_shares = pad(logsigmoid(x), [0, 1]) + pad(logsigmoid(-x).cumsum(-1), [1, 0])
        return log_shares.exp().clamp(min=torch.finfo(x.dtype).tiny)


def _bijection(support: Any) -> Any:
    if _base(support) is constraints.simplex:
        return IndependentTransform(_StickBreaking(), support.event_dim - 1)
    return biject_to(support)


def _base(constraint: Any) -> Any:
    return (
        _base(constraint.base_constraint) if isinstance(constraint, constraints.independent) else constraint
    )


class Draws:
    """Posterior draws that can be walked through again and again, chain after chain."""

    n_chains: int = 1
    n_draws: int
    """Per chain."""

    def __iter__(self) -> Iterator[Values]:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.n_chains * self.n_draws

    def numbers(self) -> np.ndarray:
        """Each draw's place in its chain before any thinning."""
        return np.arange(self.n_draws)

    def thinned(self, n_draws: int) -> "Draws":
        """At most `n_draws` a chain. Thinning twice to the same number gives the same draws."""
        raise NotImplementedError


class GuideDraws(Draws):
    """Draws from a guide. They are made anew from the seed on each walk, so they take no memory."""

    def __init__(self, guide: Guide, n_draws: int, seed: int) -> None:
        self.guide, self.seed = guide, seed
        self.n_draws = 1 if guide.point else n_draws

    def __iter__(self) -> Iterator[Values]:
        if self.guide.point or not self.guide.names:
            yield from [self.guide.median()] * self.n_draws
            return
        generator = torch.Generator(self.guide.locs[0].device).manual_seed(self.seed)
        for done in range(0, self.n_draws, 2):
            yield from self.guide.draw(generator)[: self.n_draws - done]

    def thinned(self, n_draws: int) -> "GuideDraws":
        return GuideDraws(self.guide, min(n_draws, self.n_draws), self.seed)
