"""The graphical model for comparisons: x → s, and (s_left, s_right) → y_r."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample, pyro_method
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData, Sizes
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.effects import TAIL, log_normal, normal, one_label_each, student
from pplcrowd.models.label_model import LabelModel, Summary, Values
from pplcrowd.tasks.pairwise.pairs import OUTCOMES, SPREAD, TIE

HABITS = ("accuracy", "reliability", "left_bias", "tie_rate")
BLEND_DOUBT = 0.7
"""The prior sd of the log of the factor on the scores' prior mean."""

# Where the scores are uncertain, SVI would shrink the spread of sharpness to nothing without a floor.
_FLOOR = 0.35
_LEAST_CHANCE = 1e-12
_STEP = 0.05  # in log odds, for derivatives by central differences, which any annotator model allows
_N_DISTANCES, _TYPICAL_LABELS = 16, 2000  # so many quantiles of the distances of so many labels stand for all


@dataclass(frozen=True)
class OrderedLogit:
    """Left, tie or right, as 0, 1 and 2: P(left) = σ(lead − margin) and P(right) = σ(−lead − margin).

    With the probability `guess`, `bias` takes the place of `lead`. Unlike a `Categorical`, it works out only the
    outcomes that are asked for.
    """

    lead: Tensor
    margin: Tensor | None
    bias: Tensor | None = None
    guess: Tensor | None = None

    def log_prob(self, label: Tensor) -> Tensor:
        sign = (TIE - label).to(self.lead.dtype)
        chance = self._chance(self.lead, sign)
        if self.bias is not None and self.guess is not None:
            chance = torch.lerp(chance, self._chance(self.bias, sign), self.guess)
        return (chance + _LEAST_CHANCE).log()

    def _chance(self, lead: Tensor, sign: Tensor) -> Tensor:
        if self.margin is None:
            return (sign * lead).sigmoid() * (sign != 0)
        win, behind = (sign * lead - self.margin).sigmoid(), -lead.abs()
        tie = (behind + self.margin).sigmoid() - (behind - self.margin).sigmoid()
        return win * (sign != 0) + tie * (sign == 0)


def _each(size: int, prior: Callable[[Any], dist.Distribution]) -> Any:
    return PyroSample(lambda module: prior(module).expand([size]).to_event(1))


class BradleyTerry(AnnotatorModel):
    """All annotators are alike. Ties, if there are any, follow Rao and Kupper."""

    def __init__(self, has_ties: bool) -> None:
        super().__init__()
        self.has_ties = has_ties

    def build(self, sizes: Sizes) -> None:
        self.typical_margin: Any = log_normal(0.3, 1.5) if self.has_ties else None

    def answers(self, true: Tensor, context: Context) -> OrderedLogit:
        return OrderedLogit(true, self.typical_margin)


class Judges(BradleyTerry):
    """Each annotator has a sharpness, a position bias, a rate of guessing and a margin for ties.

        lead = bias_r + sharpness_r · (s_left − s_right),  or bias_r alone when they guess

    All four are drawn from distributions that are learned from the crowd. The root mean square of sharpness over
    the labels is 1, which makes a score's unit a typical annotator's log odds.

    Args:
        has_ties: whether anybody gave one.
        share: (R,) each annotator's share of the labels.
        saw_sides: (R,) 0 where the sides were sorted after the verdict, which leaves no bias to see; else 1.
    """

    share: Tensor
    saw_sides: Tensor

    def __init__(self, has_ties: bool, share: Tensor, saw_sides: Tensor) -> None:
        super().__init__(has_ties)
        self.register_buffer("share", share, persistent=False)
        self.register_buffer("saw_sides", saw_sides, persistent=False)

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        size = len(self.share)
        self.sharpness_spread, self.bias_spread = log_normal(0.3, 1.0), log_normal(0.2, 1.0)
        self.guess_spread = log_normal(1.0, 0.7)
        self.typical_bias, self.typical_guess = normal(0.0, 0.5), normal(-2.0, 1.5)  # it guesses 1% to 60%
        self.own_sharpness: Any = student(
            size, lambda self: (1.0, (self.sharpness_spread**2 + _FLOOR**2).sqrt())
        )
        self.own_bias: Any = student(size, lambda self: (self.typical_bias, self.bias_spread))
        self.own_guess = _each(size, lambda self: dist.Normal(self.typical_guess, self.guess_spread))
        if self.has_ties:
            self.margin_spread = log_normal(0.5, 1.0)
            self.own_margin = _each(
                size, lambda me: dist.LogNormal(me.typical_margin.log(), me.margin_spread)
            )

    def answers(self, true: Tensor, context: Context) -> OrderedLogit:
        sharpness = self.own_sharpness * (self.own_sharpness.square() @ self.share + 1e-12).rsqrt()
        parts = sharpness, self.own_bias * self.saw_sides, self.own_guess.sigmoid()
        sharpness, bias, guess = (part.index_select(0, context.annotator) for part in parts)
        margin = self.own_margin.index_select(0, context.annotator) if self.has_ties else None
        return OrderedLogit(torch.addcmul(bias, sharpness, true), margin, bias, guess)


class ComparisonModel(LabelModel):
    """Call it on a `Batch` of `Pairs.labels`, whose items are pairs.

        s_i    ~ N(blend · f(x_i), spread²)
        y      ~ annotators.answers(s_left − s_right)
        gold_i ~ N(shift + gain · s_i, shared²)

    Args:
        annotators: p(y | s_left − s_right, r).
        sides: (2, P) each pair's left and right item.
        predicted: (N,) f(x), from a fit that did not see the item; 0 without features.
        gold: (N,) standardised, and NaN where unknown.
        fixed_spread: for a fit that cannot learn the spread.
    """

    unit = "given"
    dims = {"score": ("item",)} | dict.fromkeys(HABITS, ("annotator",))
    sides: Tensor
    predicted: Tensor
    gold: Tensor | None

    def __init__(
        self,
        annotators: AnnotatorModel,
        sides: Tensor,
        predicted: Tensor,
        gold: Tensor | None = None,
        fixed_spread: float | None = None,
    ) -> None:
        super().__init__(annotators)
        self.fixed_spread = fixed_spread
        for name, tensor in (("sides", sides), ("predicted", predicted), ("gold", gold)):
            self.register_buffer(name, tensor, persistent=False)

    def build(self, sizes: Sizes, device: torch.device | str = "cpu") -> Self:
        with torch.device(device):
            self.blend: Any = log_normal(1.0, BLEND_DOUBT) if self.predicted.any() else 1.0
            self.build_scores()
            if self.gold is not None:
                self.shift: Any = normal(0.0, 1.0)
                self.gain: Any = log_normal(0.6, 1.0)
                self.shared: Any = log_normal(0.3, 1.0)
        return super().build(sizes, device)

    def build_scores(self) -> None:
        """Set the priors of `spread` and `score`."""
        self.spread: Any = self.fixed_spread or log_normal(SPREAD, 1.0)
        self.score: Any = PyroSample(lambda self: dist.Normal(self.prior_mean(), self.spread).to_event(1))

    def prior_mean(self) -> Tensor:
        return self.blend * self.predicted

    def prior_precision(self) -> Tensor:
        """(N,) that of a normal which stands in for the scores' prior."""
        return torch.ones_like(self.score) / self.spread**2

    @pyro_method
    def forward(self, batch: Batch) -> Tensor | None:
        simulated = super().forward(batch)
        if self.gold is not None:
            expected = dist.Normal(self.shift + self.gain * self.score, self.shared)
            pyro.sample("gold", expected.mask(self.gold.isfinite()).to_event(1), obs=self.gold.nan_to_num())
        return simulated

    def posterior(self, batch: Batch) -> Tensor:
        """(B,) by how much each pair's left score is higher than its right one."""
        left, right = (self.score.index_select(0, side) for side in self.sides.index_select(1, batch.index))
        return left - right

    def log_likelihood(self, batch: Batch) -> Tensor:
        context = self.context(batch)
        answers = self.annotators.answers(context.per_label(self.posterior(batch)), context)
        given = answers.log_prob(batch.label)
        return given if batch.weight is None else given * batch.weight

    def simulate(self, batch: Batch) -> Tensor:
        context = self.context(batch)
        chances = self.chances(context.per_label(self.posterior(batch)), context)
        with pyro.plate("given", len(batch.item), dim=-1):
            return pyro.sample("label", dist.Categorical(chances.T))

    def chances(self, difference: Tensor, context: Context) -> Tensor:
        """(3, ..., L) the probability of each outcome."""
        outcomes = torch.arange(len(OUTCOMES), device=difference.device).view(-1, *[1] * difference.dim())
        return self.annotators.answers(difference, context).log_prob(outcomes).exp() + _LEAST_CHANCE

    def evidence(self, batch: Batch) -> Tensor:
        """(2, L) the slope of each label's log likelihood in left − right, and its Fisher information."""
        assert batch.label is not None
        context = self.context(batch)
        difference = context.per_label(self.posterior(batch))
        low, high = (self.chances(difference + step, context) for step in (-_STEP, _STEP))
        relative = (high - low) / (high + low) / _STEP
        information = (relative**2 * (high + low) / 2).sum(0)
        return torch.stack([relative.gather(0, batch.label[None])[0], information])

    def summary(self, data: CrowdData, true_values: Tensor) -> Summary:
        """The scores, and each annotator's habits on pairs as hard as the data's, with average label features.

        A draw's "true_score", if it has one, is its scores on the scale of the gold or of the experts.
        """
        pair, everyone = data.labels.item, one_label_each(data)
        typical = replace(data.labels, index=pair[:: 1 + len(pair) // _TYPICAL_LABELS])

        def of(values: Values) -> dict[str, Tensor]:
            found = {"score": values.get("true_score", values["score"])}
            if type(self.annotators) is BradleyTerry:
                return found
            return found | self.at(values, lambda batch: self._habits(batch, typical), everyone)

        return Summary(of, 8 * _N_DISTANCES * len(everyone.item) + _TYPICAL_LABELS)

    def _habits(self, everyone: Batch, typical: Batch) -> dict[str, Tensor]:
        distances, context = self.posterior(typical).abs().sort()[0], self.context(everyone)
        middles = 2 * torch.arange(_N_DISTANCES, device=distances.device) + 1
        distances = distances[middles * len(distances) // (2 * _N_DISTANCES)]

        def at(differences: Tensor) -> Tensor:
            return self.chances(differences[:, None].expand(-1, len(everyone.item)), context)

        right, tie, wrong = (at(distances) + at(-distances).flip(0)).mean(1) / 2
        left, even, other = at(distances.new_tensor([-_STEP, _STEP]))
        log_odds = ((left + even / 2) / (other + even / 2)).log()
        slope = (log_odds[1] - log_odds[0]) / (2 * _STEP)
        habits = right / (right + wrong), slope, (left / other).log().mean(0), tie
        return dict(zip(HABITS, habits, strict=True))


class ExpertModel(ComparisonModel):
    """The experts' comparisons, with the crowd's scores for a prior.

        s_i ~ blend · crowd_i + √(spread² + (blend · crowd_sd_i)²) · Student-t

    The spread is how far the crowd errs as a whole. Where it is small the crowd counts in full, and the heavy tail
    lets the experts overrule it on a single item. `crowd`, (N, 2), has the crowd's scores and their sds.
    """

    crowd: Tensor

    def __init__(self, annotators: AnnotatorModel, sides: Tensor, crowd: Tensor, gold: Tensor | None) -> None:
        super().__init__(annotators, sides, crowd[:, 0], gold)
        self.register_buffer("crowd", crowd, persistent=False)

    def build_scores(self) -> None:
        self.spread = log_normal(0.2, 1.0)
        self.score = student(len(self.crowd), lambda self: (self.prior_mean(), self.prior_variance().sqrt()))

    def prior_variance(self) -> Tensor:
        return self.spread**2 + (self.blend * self.crowd[:, 1]) ** 2

    def prior_precision(self) -> Tensor:
        return (TAIL + 1) / (TAIL * self.prior_variance() + (self.score - self.prior_mean()) ** 2)
