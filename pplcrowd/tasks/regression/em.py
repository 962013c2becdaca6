"""EM for the rating model. It is fast enough to compare forms of the model with, and SVI starts from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.models import effects
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.tasks.regression.model import LOG_NORMAL_PRIORS, Form, Raters, RatingModel, Reference
from pplcrowd.tasks.regression.true_value import TAIL, Parameters, integrate, quantiles
from pplcrowd.tasks.regression.units import RatingUnits

BATCH_LABELS = 50_000
_WORK = 6_000_000  # ratings read in all iterations
_SHIFT_WITH_GOLD, _GAIN_WITH_GOLD = (
    0.5,
    0.25,
)  # how far the crowd's level and log scale may be from the truth's
_PRIOR_RATINGS = 3.0  # the crowd's typical noise counts as this many of an annotator's own ratings


@dataclass(frozen=True)
class RatingFit:
    form: Form
    raters: Parameters
    errors: Parameters
    """Rough standard errors; of the log, for what must be positive."""
    reference: Reference
    bias_spread: float
    scale_spread: float
    mean_value: Tensor
    losses: list[float]

    def model(
        self, units: RatingUnits, data: CrowdData, predicted: Tensor, own: AnnotatorModel | None = None
    ) -> RatingModel:
        """The model that was fitted, built, or the same with a user's `own` annotators."""
        form, spread = self.form, float(self.raters.spread) if self.form.unchecked else None
        annotators, has_gold = own or Raters(form, self.reference), data.labels.gold is not None
        model = RatingModel(annotators, predicted, units, form, self.reference, has_gold, spread)
        return model.build(data.sizes, data.device)

    def start(self) -> dict[str, tuple[Any, Any]]:
        """By site of that model, a value and its rough standard error."""
        raters, errors = self.raters, self.errors
        noise = (raters.noise**2 - self.form.floor**2).clamp(min=0.1 * self.form.floor**2).sqrt()
        among = (2 * len(noise) + 1) ** -0.5
        return {name: (getattr(raters, name), getattr(errors, name)) for name in Parameters._fields[3:]} | {
            "annotators.own_bias": (raters.bias, errors.bias),
            "annotators.own_scale": (raters.scale - 1, errors.scale),
            "annotators.own_noise": (noise, errors.noise),
            "annotators.bias_spread": (self.bias_spread, among),
            "annotators.scale_spread": (self.scale_spread, among),
            "annotators.typical_noise": (noise.log().mean().exp(), 0.5 * among),
            "annotators.noise_spread": (noise.log().std(correction=0).clamp(min=0.2), among),
        }


def rating_batches(data: CrowdData, rows: np.ndarray | None = None) -> Iterator[Batch]:
    """The ratings without features, in order."""
    size = max(1, len(data) * BATCH_LABELS // data.annotations.n_labels)
    return data.replace(features=False).batches(size, rows=rows)


@torch.no_grad()
def soundness(data: CrowdData, raters: Parameters, predicted: Tensor, robust: bool) -> Tensor:
    """(L,) the chance that each rating is not a slip."""
    return torch.cat([_weigh(raters, predicted, batch, robust)[1].sum(1) for batch in rating_batches(data)])


@torch.no_grad()
def fit_em(
    data: CrowdData,
    form: Form,
    predicted: Tensor,
    start: RatingFit | None = None,
    rows: np.ndarray | None = None,
    iterations: int = 30,
) -> RatingFit:
    """Fit to ratings in standard units, given f(x) as `predicted`, (N,); on the items `rows`, if given."""
    raters = _first_guess(data, predicted) if start is None else start.raters
    # With no bias to learn from it, gold simply fixes the value.
    raters = raters._replace(noise=raters.noise.clamp(min=form.floor), shared=raters.shared * form.bias)
    if start is not None:  # another f(x) may have another level
        raters = raters._replace(centre=start.mean_value - predicted.mean())
    bias = _Effects(0.5 if start is None else start.bias_spread, "bias_spread")
    scale = _Effects(0.3 if start is None or not start.form.scale else start.scale_spread, "scale_spread")
    n_labels = data.counts.sum() if rows is None else data.counts[rows].sum()
    has_gold, losses = data.labels.gold is not None, []
    for _ in range(int(np.clip(_WORK // n_labels, min(2, iterations), iterations))):
        sums = _Sums.of(data, raters, predicted, form.robust, rows)
        losses.append(-sums.log_likelihood / sums.n_items)
        precision = raters.noise**-2
        centre = raters.centre + sums.off_centre / (sums.prior_weight + raters.spread**2)
        spread = ((sums.prior_squares + 0.3 * raters.spread) / (sums.n_items + 1)).sqrt().clamp(min=1e-3)
        if form.unchecked:
            spread = _assumed_spread(data, raters, predicted)
        new_bias, new_scale = raters.bias, raters.scale
        if form.scale:
            careful = (raters.scale > 0.5) * precision  # those who heed the item say what the scale is
            step = scale.step(
                raters.scale - 1, sums.tilt * precision, sums.tilt_information * precision, careful
            )
            mean = (1 + step @ scale.weights).clamp(min=0.5)
            new_scale, centre, spread = (1 + step) / mean, centre * mean, spread * mean
        if form.bias:
            step = bias.step(raters.bias, sums.error * precision, sums.information * precision)
            new_bias, centre = step - step @ bias.weights, centre + step @ bias.weights
        raters = raters._replace(bias=new_bias, scale=new_scale, centre=centre, spread=spread)
        raters = raters._replace(noise=_shrunk_noise(sums.squares, sums.count, raters.noise, form.floor))
        if has_gold and form.bias:
            raters = _calibrate(data, raters, predicted, form.robust)

    if has_gold and form.bias:
        doubts = _SHIFT_WITH_GOLD, _GAIN_WITH_GOLD
    else:
        doubts = bias.doubt() if form.bias else 0.0, scale.doubt() if form.scale else 0.0
    even = torch.full_like(raters.bias, 1 / len(raters.bias))
    n_gold = 0 if data.labels.gold is None else int(data.labels.gold.isfinite().sum())
    gold_error = (raters.shared**2 + sums.variance / sums.n_items) / max(n_gold, 1e-9)
    errors = Parameters(
        bias=bias.variance.sqrt() if form.bias else even,
        scale=scale.variance.sqrt() if form.scale else even,
        noise=(sums.information + 2 * _PRIOR_RATINGS).rsqrt(),
        centre=((raters.spread**2 + sums.variance / sums.n_items) / sums.n_items).sqrt(),
        spread=raters.spread.new_tensor((sums.n_items + 1) ** -0.5),
        shift=(1 / gold_error + max(doubts[0], 1e-6) ** -2).rsqrt(),
        gain=(1 / gold_error + max(doubts[1], 1e-6) ** -2).rsqrt(),
        shared=raters.spread.new_tensor(0.5),
    )
    reference = Reference(bias.weights if form.bias else even, scale.weights if form.scale else even, *doubts)
    mean = raters.centre + predicted.mean()
    return RatingFit(form, raters, errors, reference, bias.spread, scale.spread, mean, losses)


def typical_disagreement(data: CrowdData) -> float:
    """The sd of ratings within an item, leaving out wild ones; 0 if no item has two."""
    labels = data.labels
    away = _from_median(labels)
    tame = (away.abs() < 4).to(away.dtype)
    count, total, squares = labels.per_item(torch.stack([tame, tame * away, tame * away**2], 1)).unbind(1)
    return float(((squares - total**2 / count).sum().clamp(min=0) / (count - 1).sum().clamp(min=1)).sqrt())


class _Effects:
    """Annotators' offsets from the crowd under a Student-t prior whose scale is learned as they are."""

    weights: Tensor
    variance: Tensor

    def __init__(self, spread: float, name: str) -> None:
        self.spread, self.usual = spread, LOG_NORMAL_PRIORS[name][0]

    def step(
        self, offset: Tensor, gradient: Tensor, information: Tensor, trust: Tensor | None = None
    ) -> Tensor:
        """Half a Newton step, as two annotators who share their items would overshoot with a whole one each."""
        unsure = 1 / (information + self.spread**-2)
        pull = (effects.TAIL + 1) / (effects.TAIL * self.spread**2 + offset**2 + unsure)
        self.variance = 1 / (information + pull)
        offset = offset + 0.5 * self.variance * (gradient - pull * offset)
        squares = float((pull * (offset**2 + self.variance)).sum()) * self.spread**2
        self.spread = ((squares + self.usual * self.spread) / (len(offset) + 1)) ** 0.5

        # The reference leaves out anyone so far from the rest as to move it, and every item, by its standard error.
        known = information / (information + self.spread**-2) + 1e-6
        if trust is not None:
            known = known * (trust + 1e-6)
        away = (offset - _weighted_median(offset, known)).abs()
        sd = 1.5 * _weighted_median(away, known)
        known = known * ((away <= (sd * (known.sum() / known.norm()).clamp(min=3.5)).clamp(min=0.15)) + 1e-6)
        self.weights = known / known.sum()
        return offset

    def doubt(self) -> float:
        """The standard error of the reference, as an estimate of the mean of everyone who might have rated."""
        return 1.2 * self.spread * float(self.weights.norm())  # a Student-t's scale is 5/6 of a normal's sd


class _Sums(NamedTuple):
    """Expected sums over the sound ratings of each annotator, (R,), and then over items."""

    count: Tensor  # type: ignore[assignment]
    error: Tensor
    squares: Tensor
    tilt: Tensor
    information: Tensor
    """The count, less the part of each rating that went into placing the item."""
    tilt_information: Tensor
    n_items: float
    log_likelihood: float
    variance: float
    prior_weight: float
    off_centre: float
    prior_squares: float

    @classmethod
    def of(
        cls, data: CrowdData, raters: Parameters, predicted: Tensor, robust: bool, rows: np.ndarray | None
    ) -> "_Sums":
        by_annotator = raters.bias.new_zeros(len(raters.bias), 6)
        by_item = raters.bias.new_zeros(6)
        for batch in rating_batches(data, rows):
            assert batch.label is not None
            integral, sound = _weigh(raters, predicted, batch, robust)
            sound = sound if batch.weight is None else sound * batch.weight[:, None]
            _, variance = integral.moments()
            bias, scale, noise = (part[batch.annotator] for part in raters[:3])
            value = integral.nodes[batch.item]
            error = (batch.label - bias)[:, None] - scale[:, None] * value
            kept = (1 - variance[batch.item] * (scale / noise) ** 2).clamp(min=0.01)
            count, weighted = sound.sum(1), sound * error
            columns = [
                count,
                weighted.sum(1),
                (weighted * error).sum(1),
                (weighted * value).sum(1),
                count * kept,
            ]
            columns.append((sound * value**2).sum(1) * kept)
            by_annotator.index_add_(0, batch.annotator, torch.stack(columns, 1))

            away = integral.nodes - (raters.centre + predicted[batch.index])[:, None]
            weight = integral.log_mass.softmax(1)
            weight = weight * (TAIL + 1) / (TAIL + (away / raters.spread) ** 2) if robust else weight
            parts = (torch.ones_like(variance), integral.log_likelihood(), variance, weight, weight * away)
            by_item += torch.stack([part.sum() for part in (*parts, weight * away**2)])
        return cls._make([*by_annotator.unbind(1), *by_item.tolist()])


def _weigh(raters: Parameters, predicted: Tensor, batch: Batch, robust: bool) -> tuple:
    """The integral, and (L, K) the chance that u is at a node and the rating is sound."""
    integral = integrate(raters, predicted[batch.index], batch, robust, explain=True)
    chance = integral.log_mass.softmax(1)[batch.item]
    return integral, chance if integral.sound is None else chance * integral.sound


def _first_guess(data: CrowdData, predicted: Tensor) -> Parameters:
    """Noise starts high, so that an annotator who is far from the rest is learned, not written off as slips."""
    labels, n_annotators = data.labels, data.sizes.n_annotators
    away = quantiles(_from_median(labels).abs(), labels.annotator, n_annotators, (0.5,))[:, 0]
    enough = torch.bincount(labels.annotator, minlength=n_annotators) >= 3
    zero = predicted.new_zeros(())
    shared = zero + (0.0 if labels.gold is None else 0.1)
    noise = (1.5 * away * enough).clamp(min=0.7) if len(labels.item) > len(data) else zero * away + 0.3
    return Parameters(
        zero * away, 1 + zero * away, noise, -predicted.mean(), zero + 0.7, zero, zero + 1, shared
    )


def _assumed_spread(data: CrowdData, raters: Parameters, predicted: Tensor) -> Tensor:
    """The spread that leaves about a fifth of the unexplained variance to noise."""
    labels = data.labels
    assert labels.label is not None
    expected = raters.scale[labels.annotator] * (raters.centre + predicted[labels.item])
    error = labels.label - raters.bias[labels.annotator] - expected
    return (0.8 * error.clamp(-4, 4).square().mean().sqrt()).clamp(min=1e-3)


def _from_median(batch: Batch) -> Tensor:
    assert batch.label is not None
    return batch.label - quantiles(batch.label, batch.item, len(batch), (0.5,))[batch.item, 0]


def _shrunk_noise(squares: Tensor, count: Tensor, noise: Tensor, floor: float) -> Tensor:
    usual = LOG_NORMAL_PRIORS["typical_noise"][0]
    known = count / (count + _PRIOR_RATINGS)
    weight = 1 / (1 + count.sum())  # matters only with a handful of ratings
    typical = ((1 - weight) * (noise.log() @ known) / (known.sum() + 1e-9) + weight * np.log(usual)).exp()
    return ((squares + _PRIOR_RATINGS * typical**2) / (count + _PRIOR_RATINGS)).sqrt().clamp(min=floor)


def _calibrate(data: CrowdData, raters: Parameters, predicted: Tensor, robust: bool) -> Parameters:
    """Regress gold on what the ratings alone say about u: the crowd's common shift, gain and error."""
    assert data.labels.gold is not None
    rows = data.labels.gold.isfinite().nonzero()[:, 0].cpu().numpy()
    blind = next(rating_batches(data.replace(gold=None), rows))
    mean, variance = integrate(raters, predicted[blind.index], blind, robust).moments()
    design = torch.stack([torch.ones_like(mean), mean], 1)
    target, weight = data.labels.gold[blind.index] - mean, 1 / (variance + raters.shared**2)
    prior = torch.diag(mean.new_tensor([_SHIFT_WITH_GOLD, _GAIN_WITH_GOLD]) ** -2)
    line = torch.linalg.solve(design.T * weight @ design + prior, design.T * weight @ target)
    excess = ((target - design @ line) ** 2 - variance) @ weight**2 / weight.square().sum()
    shared = (excess * len(rows) / (len(rows) + 2)).clamp(min=0.02**2).sqrt()
    return raters._replace(shift=line[0], gain=(1 + line[1]).clamp(min=0.1), shared=shared)


def _weighted_median(values: Tensor, weights: Tensor) -> Tensor:
    """The mean of the lower and the upper one."""
    ordered, order = values.sort()
    below = weights[order].cumsum(0)
    places = torch.searchsorted(below, below[-1] * below.new_tensor([0.45, 0.55]))
    return ordered[places.clamp(max=len(values) - 1)].mean()
