"""The integral over an item's true value: for ratings, what the sum over classes is for labels.

Everything here is in standard units (see `RatingUnits`). With normal noise the integrand is normal, and
Gauss-Hermite quadrature at its mode is exact. With slips it has a bump for each group of ratings that agree,
so nodes are placed around the lowest, the middle and the highest rating, and for the case that all are slips.
An item whose ratings fall into more than three such groups may lose the bumps in between.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import Batch

SLIP_CHANCE = 0.002
"""Fixed, because a learned one explains skewed ratings as slips and turns the mean into the mode."""
SLIP_WIDTH = 2.0
"""The scale of a slip's Cauchy error."""
TAIL = 8.0
"""Degrees of freedom of true values. Three ratings far out are then believed, and a lone one is not."""
N_NODES = 20
"""The most nodes an item has."""

_FAR = 100.0
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_LOG_T = math.lgamma((TAIL + 1) / 2) - math.lgamma(TAIL / 2) - 0.5 * math.log(TAIL * math.pi)


class Parameters(NamedTuple):
    """One value of every parameter of the rating model. u is the value that the crowd is rating.

    u ~ centre + f(x) + spread·e,   y ~ N(bias_r + scale_r·u, noise_r²),   t ~ N(shift + gain·u, shared²)
    """

    bias: Tensor
    scale: Tensor
    noise: Tensor
    centre: Tensor
    spread: Tensor
    shift: Tensor
    gain: Tensor
    shared: Tensor

    def to_true(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of t, from those of u."""
        return self.shift + self.gain * mean, self.gain**2 * variance + self.shared**2


@dataclass(frozen=True)
class Integral:
    """K nodes for each of B items."""

    nodes: Tensor
    """(B, K) values of u."""
    log_mass: Tensor
    """(B, K) each node's part of p(ratings, gold | x)."""
    sound: Tensor | None = None
    """(L, K) the chance that a rating is not a slip, if u is at that node."""

    def log_likelihood(self) -> Tensor:
        return self.log_mass.logsumexp(-1)

    def moments(self) -> tuple[Tensor, Tensor]:
        """(B,) the posterior mean and variance of u."""
        chance = self.log_mass.softmax(-1)
        mean = (chance * self.nodes).sum(-1)
        return mean, (chance * (self.nodes - mean[:, None]).square()).sum(-1)


def integrate(
    raters: Parameters, predicted: Tensor, batch: Batch, robust: bool, explain: bool = False
) -> Integral:
    """Integrate u out, given f(x) as `predicted`, (B,). `explain` also works out which ratings are slips."""
    terms = _Terms.of(raters, predicted, batch)
    fixed = terms.detach()  # where the nodes lie does not change the integral, so they need no gradient
    mode, precision = _bumps(fixed, batch) if robust else _normal_mode(fixed, batch)
    points, log_weights = _hermite(5 if robust else 3, mode.device, mode.dtype)
    nodes = (mode[..., None] + points * precision.rsqrt()[..., None]).flatten(1)
    density = _normal(nodes[:, None, :] - mode[..., None], precision[..., None])
    error = terms.value - terms.slope * nodes.index_select(0, batch.item)
    right = _normal(error, terms.precision)
    gold = terms.has_gold * _normal(terms.gold - terms.gain * nodes, terms.gold_precision)
    if not robust:
        prior = _normal(nodes - terms.mean, terms.spread**-2)
        return Integral(nodes, log_weights - density[:, 0] + prior + gold + batch.per_item(right))

    prior = value_prior(nodes - terms.mean, terms.spread)
    slip = _slip(error)
    odds = right + math.log1p(-SLIP_CHANCE) - slip
    cut = 3 * len(points)
    # log Π(right + slip) - log Π slip. Less the one way in which all are slips, it belongs to the three bumps,
    # which share out any overlap in proportion to their densities.
    gain = batch.per_item(torch.nn.functional.softplus(odds[:, :cut].clamp(min=-15))).clamp(min=1e-7)
    bumps = gain + (-(-gain).expm1()).log() - density[:, :3, :cut].logsumexp(1)
    log_mass = torch.cat([bumps, -density[:, 3, cut:]], 1) + log_weights.repeat(4)
    log_mass = log_mass + prior + gold + batch.per_item(slip)
    if not explain:
        return Integral(nodes, log_mass)
    sound = (odds[:, :cut].sigmoid() / -(-gain).expm1().index_select(0, batch.item)).clamp(max=1)
    return Integral(nodes, log_mass, torch.nn.functional.pad(sound, (0, len(points))))


def integrate_any(log_density: Callable[[Tensor], Tensor], batch: Batch) -> Integral:
    """The same for any `log_density` from nodes (B, K) to (B, K), on an even grid that closes in on the mass."""
    assert batch.label is not None

    def on_grid(middle: Tensor, width: Tensor) -> Integral:
        nodes = middle[:, None] + width[:, None] * torch.linspace(-1, 1, N_NODES, device=middle.device)
        return Integral(nodes, log_density(nodes) + (2 * width / (N_NODES - 1)).log()[:, None])

    middle = quantiles(batch.label, batch.item, len(batch), (0.5,))[:, 0].clamp(-_FAR, _FAR)
    width = middle.abs() + 5
    with torch.no_grad():
        for _ in range(2):
            middle, variance = on_grid(middle, width).moments()
            width = 5 * variance.sqrt() + 2 * width / (N_NODES - 1)
    return on_grid(middle, width)


def value_prior(away: Tensor, spread: Tensor) -> Tensor:
    """The log density of a true value that lies so far `away` from its prediction."""
    return _LOG_T - spread.log() - (TAIL + 1) / 2 * ((away / spread) ** 2 / TAIL).log1p()


def quantiles(values: Tensor, group: Tensor, n_groups: int, shares: tuple[float, ...]) -> Tensor:
    """(G, Q) the members of each group's `values` that lie these shares of the way up."""
    order = values.argsort()
    ordered = torch.cat([values[order[group[order].argsort(stable=True)]], values.new_zeros(1)])
    counts = group.new_zeros(n_groups).index_add_(0, group, torch.ones_like(group))
    first, last = counts.cumsum(0) - counts, (counts - 1).clamp(min=0)
    return ordered[torch.stack([first + (last * share).long() for share in shares], 1)]


class _Terms(NamedTuple):
    """The factors of the integrand, each with a last axis of length 1 for the nodes."""

    value: Tensor
    slope: Tensor
    precision: Tensor
    mean: Tensor
    spread: Tensor
    has_gold: Tensor
    gold: Tensor
    gain: Tensor
    gold_precision: Tensor

    @classmethod
    def of(cls, raters: Parameters, predicted: Tensor, batch: Batch) -> "_Terms":
        assert batch.label is not None
        bias, scale, noise = (part.index_select(0, batch.annotator)[:, None] for part in raters[:3])
        gold = (torch.full_like(predicted, math.nan) if batch.gold is None else batch.gold)[:, None]
        return cls(
            batch.label[:, None] - bias,
            scale,
            noise**-2,
            (raters.centre + predicted)[:, None],
            raters.spread,
            (~gold.isnan()).to(gold.dtype),
            gold.nan_to_num() - raters.shift,
            raters.gain,
            raters.shared.clamp(min=1e-3) ** -2,
        )

    def detach(self) -> "_Terms":
        return _Terms(*(part.detach() for part in self))

    def pool(self, batch: Batch, weight: Tensor, prior_weight: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted least-squares estimate of u from ratings, gold and prior, and its precision."""
        pull, gold_pull = weight * self.slope, self.has_gold * self.gold_precision * self.gain
        precision = prior_weight + batch.per_item(pull * self.slope) + gold_pull * self.gain
        total = prior_weight * self.mean + batch.per_item(pull * self.value) + gold_pull * self.gold
        return total / precision, precision


def _normal_mode(terms: _Terms, batch: Batch) -> tuple[Tensor, Tensor]:
    return terms.pool(batch, terms.precision, terms.spread**-2)


def _bumps(terms: _Terms, batch: Batch) -> tuple[Tensor, Tensor]:
    """(B, 4) modes and precisions, by reweighted least squares from three ratings and from the prior."""
    implied = terms.value / torch.where(terms.slope.abs() < 0.3, 1.0, terms.slope)
    mode = torch.cat([quantiles(implied[:, 0], batch.item, len(batch), (0.0, 0.5, 1.0)), terms.mean], 1)
    may_be_right = torch.arange(4, device=mode.device) < 3
    for _ in range(3):
        error = terms.value - terms.slope * mode.index_select(0, batch.item)
        sound = (_normal(error, terms.precision) - _slip(error)).clamp(-30, 30).sigmoid() * may_be_right
        weight = sound * terms.precision + (1 - sound) * 2 / (SLIP_WIDTH**2 + error**2)
        prior_weight = (TAIL + 1) / (TAIL * terms.spread**2 + (mode - terms.mean) ** 2)
        mode, precision = terms.pool(batch, weight, prior_weight)
    return mode, precision


def _normal(error: Tensor, precision: Tensor) -> Tensor:
    return torch.addcmul(0.5 * precision.log() - _LOG_ROOT_2PI, error.square(), precision, value=-0.5)


def _slip(error: Tensor) -> Tensor:
    return math.log(SLIP_CHANCE * SLIP_WIDTH / math.pi) - (SLIP_WIDTH**2 + error.square()).log()


@cache
def _hermite(n_points: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Points, and logs of weights that sum to 1, for averages under a standard normal."""
    points, weights = np.polynomial.hermite_e.hermegauss(n_points)
    return (
        torch.tensor(points, dtype=dtype, device=device),
        torch.tensor(np.log(weights / weights.sum()), dtype=dtype, device=device),
    )
