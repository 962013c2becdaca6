"""The graphical model for ratings: x → u → y_r, with the value u integrated out."""

import math
from dataclasses import dataclass
from typing import Any, Self

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData, Sizes, widest
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.effects import log_normal, normal, one_label_each, student
from pplcrowd.models.label_model import LabelModel, Summary, Values
from pplcrowd.tasks.regression.true_value import (
    N_NODES,
    SLIP_CHANCE,
    SLIP_WIDTH,
    TAIL,
    Integral,
    Parameters,
    integrate,
    integrate_any,
    value_prior,
)
from pplcrowd.tasks.regression.units import RatingUnits

HABITS = ("bias", "noise_sd", "scale")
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
class Reference:
    """Ratings alone cannot tell the crowd's level or scale from the truth's.

    So u is defined by a mean over annotators, with these weights (R,), having bias 0 and scale 1. The doubts
    say how far that mean may be from the truth.
    """

    bias_weights: Tensor
    scale_weights: Tensor
    shift_doubt: float
    gain_doubt: float


class Raters(AnnotatorModel):
    """y_r ~ N(bias_r + scale_r · u, noise_r²), each drawn from a distribution that is learned from the crowd."""

    def __init__(self, form: Form, reference: Reference) -> None:
        super().__init__()
        self.form, self.reference = form, reference

    def build(self, sizes: Sizes) -> None:
        size = sizes.n_annotators
        for name in ("bias_spread", "typical_noise", "noise_spread", *["scale_spread"] * self.form.scale):
            setattr(self, name, log_normal(*LOG_NORMAL_PRIORS[name]))
        self.own_bias: Any = student(size, lambda self: (0.0, self.bias_spread))
        self.own_scale: Any = (
            student(size, lambda self: (0.0, self.scale_spread)) if self.form.scale else torch.zeros(size)
        )
        self.own_noise: Any = PyroSample(
            lambda self: dist.LogNormal(self.typical_noise.log().expand(size), self.noise_spread).to_event(1)
        )

    def habits(self) -> tuple[Tensor, Tensor, Tensor]:
        """(R,) bias, scale and noise."""
        return (
            self.own_bias - self.own_bias @ self.reference.bias_weights,
            1 + self.own_scale - self.own_scale @ self.reference.scale_weights,
            (self.own_noise.square() + self.form.floor**2).sqrt(),
        )

    def answers(self, true: Tensor, context: Context) -> Any:
        bias, scale, noise = (part.index_select(0, context.annotator) for part in self.habits())
        return dist.Normal(bias + scale * true, noise)


class RatingModel(LabelModel):
    """Call it on a `Batch` of ratings in standard units.

        u    ~ centre + f(x) + spread · Student-t     the value that the crowd is rating
        y_r  ~ annotators.answers(u)                  or, rarely and only for `Raters`, a slip with a Cauchy error
        gold ~ N(shift + gain · u, shared²)           the true value; `shared` is the error that all make

    Args:
        annotators: p(y | u, r).
        predicted: (N,) f(x), unless a `predictor` is set and trained with the latents.
        units: the user's, in which it gives likelihoods, summaries and simulated ratings.
        form, reference: see those.
        has_gold: whether any batch has gold.
        fixed_spread: for a fit that cannot learn the spread.
    """

    dims = dict.fromkeys(HABITS, ("annotator",))
    predicted: Tensor

    def __init__(
        self,
        annotators: AnnotatorModel,
        predicted: Tensor,
        units: RatingUnits,
        form: Form,
        reference: Reference,
        has_gold: bool = False,
        fixed_spread: float | None = None,
    ) -> None:
        super().__init__(annotators)
        self.units, self.form, self.reference, self.predictor = units, form, reference, None
        self.has_gold, self.fixed_spread = has_gold, fixed_spread
        self.register_buffer("predicted", predicted, persistent=False)

    def build(self, sizes: Sizes, device: torch.device | str = "cpu") -> Self:
        shift, gain, spread = self.reference.shift_doubt, self.reference.gain_doubt, self.fixed_spread
        with torch.device(device):
            self.centre: Any = normal(0.0, 1.0)
            self.spread: Any = torch.tensor(spread) if spread else log_normal(*LOG_NORMAL_PRIORS["spread"])
            self.shift: Any = normal(0.0, shift) if shift else torch.tensor(0.0)
            self.gain: Any = log_normal(1.0, gain) if gain else torch.tensor(1.0)
            self.shared: Any = (
                log_normal(*LOG_NORMAL_PRIORS["shared"]) if self.has_gold else torch.tensor(0.0)
            )
        return super().build(sizes, device)

    @property
    def cost(self) -> int:
        return N_NODES if type(self.annotators) is Raters else 3 * N_NODES

    def point(self) -> Parameters:
        """The latents' present values. A user's own annotator model has no bias, scale or noise among them."""
        habits: Any = self.annotators.habits() if type(self.annotators) is Raters else (None,) * 3
        bias, scale, noise = habits
        return Parameters(bias, scale, noise, self.centre, self.spread, self.shift, self.gain, self.shared)

    def prediction(self, batch: Batch) -> Tensor:
        return (
            self.predicted.index_select(0, batch.index) if self.predictor is None else self.predictor(batch)
        )

    def integral(self, batch: Batch) -> Integral:
        if type(self.annotators) is Raters:
            return integrate(self.point(), self.prediction(batch), batch, self.form.robust)
        context, mean = self.context(batch), self.centre + self.prediction(batch)

        def log_density(nodes: Tensor) -> Tensor:
            given = self.annotators.answers(context.per_label(nodes).T, context).log_prob(batch.label)
            found = value_prior(nodes - mean[:, None], self.spread) + batch.per_item(given.T)
            if batch.gold is None:
                return found
            gold, true = batch.gold[:, None], dist.Normal(self.shift + self.gain * nodes, self.shared)
            return found + true.log_prob(gold.nan_to_num()) * gold.isfinite()

        return integrate_any(log_density, batch)

    def log_likelihood(self, batch: Batch) -> Tensor:
        n_values = batch.per_item(torch.ones_like(batch.item, dtype=self.predicted.dtype))
        n_values = n_values if batch.gold is None else n_values + batch.gold.isfinite()
        return self.integral(batch).log_likelihood() - n_values * math.log(self.units.unit)

    def posterior(self, batch: Batch) -> Tensor:
        """(B, 2) the mean and the mean square of the true value, in standard units."""
        mean, variance = map(widest, self.point().to_true(*self.integral(batch).moments()))
        return torch.stack([mean, variance + mean**2], 1)

    def simulate(self, batch: Batch) -> Tensor:
        """The site "label" is in standard units."""
        items, mean = self.create_plates(batch), self.centre + self.prediction(batch)
        context = self.context(batch, items=items)
        with items:
            prior = (
                dist.StudentT(TAIL, mean, self.spread) if self.form.robust else dist.Normal(mean, self.spread)
            )
            value = pyro.sample("true_value", prior)
        rating = self.annotators.answers(context.per_label(value), context)
        with pyro.plate("given", len(batch.item), dim=-1):
            if self.form.robust and type(self.annotators) is Raters:
                slip = pyro.sample("slip", dist.Bernoulli(value.new_tensor(SLIP_CHANCE))).bool()
                rating = dist.MaskedMixture(slip, rating, dist.Cauchy(rating.mean, SLIP_WIDTH))
            return self.units.centre + self.units.unit * widest(pyro.sample("label", rating))

    def observed(self, batch: Batch) -> Tensor:
        return self.units.centre + self.units.unit * widest(super().observed(batch))

    def summary(self, data: CrowdData, true_values: Tensor) -> Summary:
        """Each annotator's habits on an average item, in terms of the true value and the user's units."""
        mean = true_values[:, 0].to(self.predicted.dtype)
        everyone = one_label_each(data)
        unit = self.units.unit
        typical = mean.clamp(mean.median() - 10, mean.median() + 10).mean()
        around = (typical + mean.new_tensor([-0.5, 0, 0.5]))[:, None].expand(-1, len(everyone.item))

        def found(batch: Batch) -> dict[str, Tensor]:
            given = self.annotators.answers((around - self.shift) / self.gain, self.context(batch))
            low, middle, high = given.mean
            habits = unit * (middle - typical), unit * given.stddev[1], high - low
            spreads = {"item_sd": unit * self.gain * self.spread * self.form.spread_to_sd}
            spreads |= {"shared_sd": unit * self.shared} if self.has_gold else {}
            return dict(zip(HABITS, habits, strict=True)) | spreads

        def of(values: Values) -> dict[str, Tensor]:
            return self.at(values, found, everyone)

        return Summary(of)
