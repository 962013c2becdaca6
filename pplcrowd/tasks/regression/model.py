"""The graphical model for ratings: x → u → y_r, with the value u integrated out."""

import math
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.models.label_model import item_plate
from pplcrowd.tasks.regression.true_value import SLIP_CHANCE, SLIP_WIDTH, TAIL, Raters, integrate

PEOPLE_TAIL = 4.0
"""Degrees of freedom of biases and scales, so that one odd annotator does not loosen the pooling of the rest."""
SHIFT_WITH_GOLD, GAIN_WITH_GOLD = 0.5, 0.25
"""How far the whole crowd's level and log scale may be from the truth's, where gold can tell."""
LOG_NORMAL_PRIORS = {
    "spread": (0.6, 1.5),
    "bias_spread": (0.2, 1.0),
    "scale_spread": (0.1, 1.0),
    "typical_noise": (0.4, 1.5),
    "noise_spread": (0.4, 0.7),
    "shared": (0.05, 1.0),
}
"""The median, and the sd of the log, in standard units."""


@dataclass(frozen=True)
class Form:
    """Which parts the model has."""

    bias: bool = True
    scale: bool = False
    robust: bool = True
    """Slips in the ratings and heavy tails in the values; else everything is normal."""
    floor: float = 1e-3
    """No annotator's noise is lower."""
    bounded: bool = False
    """Whether that floor is the crowd's typical disagreement, and not just the rounding of the ratings."""
    unchecked: bool = False
    """No item has two annotators or gold, so noise cannot be told from the spread of the values."""

    @property
    def spread_to_sd(self) -> float:
        return math.sqrt(TAIL / (TAIL - 2)) if self.robust else 1.0


@dataclass(frozen=True)
class Anchor:
    """Ratings alone cannot tell the crowd's level or scale from the truth's.

    So u is defined by a mean over annotators, with these weights (R,), having bias 0 and scale 1. The doubts
    say how far that mean may be from the truth.
    """

    bias_weights: Tensor
    scale_weights: Tensor
    shift_doubt: float
    gain_doubt: float
    spread: float | None = None
    """The spread, where it must be assumed."""


class FixedValues(nn.Module):
    """f(x) of every item, worked out beforehand."""

    def __init__(self, values: Tensor) -> None:
        super().__init__()
        self.values = values

    def forward(self, batch: Batch) -> Tensor:
        return self.values.index_select(0, batch.index)


class RatingModel(PyroModule):
    """Call it on a `Batch` of ratings in standard units. `predictor(batch)` gives f(x), (B,).

        u    ~ centre + f(x) + spread · Student-t     the value that the crowd is rating
        y_r  ~ N(bias_r + scale_r · u, noise_r²)      or, rarely, a slip with a Cauchy error
        gold ~ N(shift + gain · u, shared²)           the true value; `shared` is the error that all make

    Bias, scale and log noise are drawn from distributions that are learned from the crowd. A batch without
    ratings gets them simulated, at the site "label".
    """

    def __init__(self, predictor: nn.Module, form: Form, anchor: Anchor) -> None:
        super().__init__()
        self.predictor, self.form, self.anchor = predictor, form, anchor
        # Made once, as making a Student-t copies a number to the device and waits for it.
        self.people = dist.StudentT(torch.full_like(anchor.bias_weights, PEOPLE_TAIL))

    def forward(self, batch: Batch) -> Tensor | None:
        raters, predicted = self.raters(batch.gold is not None), self.predictor(batch)
        if batch.label is None:
            return self.simulate(raters, predicted, batch)
        log_likelihood = integrate(raters, predicted, batch, self.form.robust).log_likelihood()
        with item_plate(batch):
            pyro.factor("labels", log_likelihood)
        return None

    def raters(self, has_gold: bool) -> Raters:
        """Draw every latent."""
        form, anchor = self.form, self.anchor
        zeros = torch.zeros_like(anchor.bias_weights)
        zero = zeros[0]

        def positive(name: str) -> Tensor:
            median, width = LOG_NORMAL_PRIORS[name]
            return pyro.sample(name, dist.LogNormal(zero + math.log(median), zero + width))

        def pooled(name: str, weights: Tensor) -> Tensor:
            stretch = dist.transforms.AffineTransform(zero, positive(f"{name}_spread"))
            prior = dist.TransformedDistribution(self.people, stretch)
            own = pyro.sample(f"own_{name}", prior.to_event(1))
            return own - own @ weights

        noise_prior = dist.LogNormal(zeros + positive("typical_noise").log(), positive("noise_spread"))
        return Raters(
            bias=pooled("bias", anchor.bias_weights) if form.bias else zeros,
            scale=1 + (pooled("scale", anchor.scale_weights) if form.scale else zeros),
            noise=(pyro.sample("own_noise", noise_prior.to_event(1)).square() + form.floor**2).sqrt(),
            centre=pyro.sample("centre", dist.Normal(zero, zero + 1)),
            spread=positive("spread") if anchor.spread is None else zero + anchor.spread,
            shift=pyro.sample("shift", dist.Normal(zero, zero + anchor.shift_doubt))
            if anchor.shift_doubt
            else zero,
            gain=pyro.sample("gain", dist.LogNormal(zero, zero + anchor.gain_doubt))
            if anchor.gain_doubt
            else zero + 1,
            shared=positive("shared") if has_gold else zero,
        )

    def simulate(self, raters: Raters, predicted: Tensor, batch: Batch) -> Tensor:
        """(L,) new values for the batch's items, and its annotators' ratings of them."""
        return simulate_ratings(raters, predicted, batch, self.form.robust)


def simulate_ratings(raters: Raters, predicted: Tensor, batch: Batch, robust: bool) -> Tensor:
    mean = raters.centre + predicted
    with item_plate(batch):
        prior = dist.StudentT(TAIL, mean, raters.spread) if robust else dist.Normal(mean, raters.spread)
        value = pyro.sample("true_value", prior)
    who = batch.annotator
    expected = raters.bias[who] + raters.scale[who] * value[batch.item]
    with pyro.plate("given", len(who), dim=-1):
        rating = dist.Normal(expected, raters.noise[who])
        if robust:
            slip = pyro.sample("slip", dist.Bernoulli(expected.new_tensor(SLIP_CHANCE))).bool()
            rating = dist.MaskedMixture(slip, rating, dist.Cauchy(expected, SLIP_WIDTH))
        return pyro.sample("label", rating)
