"""Choosing the rating model's form on held-out ratings, and its posterior."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.tasks.regression.em import RatingFit, fit_em, rating_batches, soundness, typical_disagreement
from pplcrowd.tasks.regression.model import LOG_NORMAL_PRIORS, Form, RatingModel
from pplcrowd.tasks.regression.true_value import Raters, integrate

_SEARCH_LABELS = 60_000
_ROUNDS = 5
_WILDEST = 4.0  # standard units: a typo among the held-out ratings counts for no more


def plain_form(data: CrowdData, rounding: float, robust: bool = True) -> Form:
    """A bias and a noise each. Noise is at least the ratings' `rounding`, unless the crowd agrees better than that."""
    item, who = data.annotations.item, data.annotations.annotator
    compared = bool(((item[1:] == item[:-1]) & (who[1:] != who[:-1])).any())
    floor = min(rounding, typical_disagreement(data)) if compared else rounding
    return Form(
        robust=robust, floor=max(floor, Form.floor), unchecked=not compared and data.labels.gold is None
    )


def choose_form(data: CrowdData, predicted: Tensor, rounding: float) -> tuple[RatingFit, dict[str, float]]:
    """Start from the plain form, and change it only where held-out ratings are clearly for that.

    Where errors are far from normal, as with many zeros and a few high ratings, the likelihood comes to trust
    those who nearly always give the same answer. So the first change tried is to trust nobody more than the
    crowd as a whole. The second is a scale for each annotator. Also gives each form's held-out RMSE.
    """
    stride = -(-data.annotations.n_labels // _SEARCH_LABELS)
    rows = None if stride == 1 else np.sort(np.random.default_rng(0).permutation(len(data))[::stride])
    plain = plain_form(data, rounding)
    bounded = replace(plain, floor=typical_disagreement(data), bounded=True)
    best = fit_em(data, plain, predicted, rows=rows)
    least = _held_out_errors(data, best, predicted, rows)
    tried = {describe(plain): float(least.mean().sqrt())}
    for form in (bounded, replace(bounded, scale=True), replace(plain, scale=True)):
        if form.bounded and (form.floor <= plain.floor or (form.scale and not best.form.bounded)):
            continue
        other = fit_em(data, form, predicted, rows=rows)
        errors = _held_out_errors(data, other, predicted, rows)
        tried[describe(form)] = float(errors.mean().sqrt())
        # The parameters saw the held-out ratings, so each further one gains a few mean errors by luck alone.
        luck = 3 * _free_scales(other) * errors.mean() if form.scale and not best.form.scale else 0.0
        gain = least - errors
        if len(gain) > 1 and gain.sum() - luck > 2 * gain.std() * math.sqrt(len(gain)):
            best, least = other, errors
    if rows is not None:
        best = fit_em(data, best.form, predicted, best)
    return best, tried


def describe(form: Form) -> str:
    return f"bias{', scale' * form.scale} and {'bounded ' * form.bounded}noise"


def _free_scales(fit: RatingFit) -> Tensor:
    return (1 - (fit.errors.scale / fit.scale_spread) ** 2).clamp(min=0).sum()


@torch.no_grad()
def _held_out_errors(data: CrowdData, fit: RatingFit, predicted: Tensor, rows: np.ndarray | None) -> Tensor:
    """The squared error of each rating, predicted from its item's features and other annotators' ratings."""
    raters, parts = fit.raters, []
    for batch in rating_batches(data, rows):
        assert batch.label is not None
        who, weight = batch.annotator, 1 if batch.weight is None else batch.weight
        is_new = (who != who.roll(1)) | (batch.item != batch.item.roll(1))
        turn, value = is_new.cumsum(0) % _ROUNDS, torch.empty_like(batch.label)
        for held in range(_ROUNDS):
            keep = turn != held
            rest = replace(
                batch,
                item=batch.item[keep],
                annotator=who[keep],
                label=batch.label[keep],
                weight=None if batch.weight is None else batch.weight[keep],
            )
            mean, _ = integrate(raters, predicted[batch.index], rest, fit.form.robust).moments()
            value[~keep] = mean[batch.item[~keep]]
        error = batch.label - raters.bias[who] - raters.scale[who] * value
        parts.append(weight * error.clamp(-_WILDEST, _WILDEST) ** 2)
    return torch.cat(parts)


@torch.no_grad()
def item_targets(data: CrowdData, fit: RatingFit, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """(N,) what each item's own ratings and gold say its u is, unshrunk, and that estimate's variance."""
    raters, labels = fit.raters, data.labels
    assert labels.label is not None
    bias, scale, noise = (part[labels.annotator] for part in raters[:3])
    pull = soundness(data, raters, predicted, fit.form.robust) * scale / noise**2
    total, precision = labels.per_item(pull * (labels.label - bias)), labels.per_item(pull * scale) + 1e-6
    if labels.gold is not None:
        pull = labels.gold.isfinite() * raters.gain / raters.shared**2
        total = total + pull * (labels.gold.nan_to_num() - raters.shift)
        precision = precision + pull * raters.gain
    return total / precision, 1 / precision


def started_guide(model: RatingModel, data: CrowdData, fit: RatingFit) -> tuple[Guide, list[Group]]:
    """A guide that starts at an EM fit, and learning rates in proportion to what is left to learn."""
    guide = Guide(model, data.batch(np.arange(min(2, len(data)))))
    starts = starting_point(fit)
    groups = [Group(list(guide.log_scales), 0.03, anneal=True, adaptive=True)]
    unseen = () if data.labels.gold is not None else ("shift", "gain")  # their posterior is their prior
    with torch.no_grad():
        for position, name in enumerate(guide.names):
            loc, (value, error) = guide.locs[position], starts[name]
            value, error = (
                torch.as_tensor(part, dtype=loc.dtype, device=loc.device) for part in (value, error)
            )
            loc.copy_(value.log() if name in guide.transforms else value)
            guide.log_scales[position].copy_(error.log())
            if name not in unseen:
                rate = (
                    0.03 if name in (*LOG_NORMAL_PRIORS, "own_noise") else 0.3 * float(error.quantile(0.25))
                )
                groups.append(Group([loc], rate, anneal=True, adaptive=True))
    return guide, groups


def starting_point(fit: RatingFit) -> dict[str, tuple[Any, Any]]:
    """Each site's value and rough standard error."""
    raters, errors = fit.raters, fit.errors
    own_noise = (raters.noise**2 - fit.form.floor**2).clamp(min=0.1 * fit.form.floor**2).sqrt()
    among = (2 * len(own_noise) + 1) ** -0.5
    return {
        **{name: (getattr(raters, name), getattr(errors, name)) for name in Raters._fields[3:]},
        "own_bias": (raters.bias, errors.bias),
        "own_scale": (raters.scale - 1, errors.scale),
        "own_noise": (own_noise, errors.noise),
        "bias_spread": (fit.bias_spread, among),
        "scale_spread": (fit.scale_spread, among),
        "typical_noise": (own_noise.log().mean().exp(), 0.5 * among),
        "noise_spread": (own_noise.log().std(correction=0).clamp(min=0.2), among),
    }
