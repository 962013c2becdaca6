"""Choosing the rating model's form on held-out ratings, and its posterior."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.loop import Group
from pplcrowd.inference.ratings_em import RatingFit, fit_em, rating_batches, soundness, typical_disagreement
from pplcrowd.models.ratings import LOG_NORMAL_PRIORS, Form, RatingModel
from pplcrowd.models.true_value import Raters, integrate

_SEARCH_LABELS = 60_000
_ROUNDS = 5
_WILDEST = 4.0  # standard units: a typo among the held-out ratings counts for no more


def choose_form(data: CrowdData, predicted: Tensor, rounding: float) -> tuple[RatingFit, dict[str, Any]]:
    """Start from a bias and a noise each, and change that only where held-out ratings are clearly for it.

    Where errors are far from normal, as with many zeros and a few high ratings, the likelihood comes to trust
    those who nearly always give the same answer. The cure that is tried first is to trust nobody more than the
    crowd as a whole. Otherwise a scale for each annotator is tried.
    """
    stride = -(-data.annotations.n_labels // _SEARCH_LABELS)
    rows = None if stride == 1 else np.sort(np.random.default_rng(0).permutation(len(data))[::stride])
    usual = fit_em(data, Form(floor=rounding), predicted, rows=rows)
    errors = {"bias and noise": _held_out_errors(data, usual, predicted, rows)}
    chosen, best = "bias and noise", usual
    cautious = Form(floor=max(rounding, typical_disagreement(data)))
    for name, form, start in (
        ("bias and bounded noise", cautious, None),
        ("bias, scale and noise", replace(usual.form, scale=True), usual),
    ):
        other = fit_em(data, form, predicted, start, rows)
        errors[name] = _held_out_errors(data, other, predicted, rows)
        gain = errors[chosen] - errors[name]
        # Parameters saw the held-out ratings, so each further one gains twice the mean error by luck alone.
        luck = 2 * _free_parameters(other) * errors[name].mean() if form.scale else 0.0
        if len(gain) > 1 and gain.sum() - luck > 2 * gain.std() * math.sqrt(len(gain)):
            chosen, best = name, other
            break
    if rows is not None:
        best = fit_em(data, best.form, predicted, best)
    return best, {"form": chosen, "held_out_rmse": {name: float(e.mean().sqrt()) for name, e in errors.items()}}


def _free_parameters(fit: RatingFit) -> Tensor:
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
        total, precision = total + pull * (labels.gold.nan_to_num() - raters.shift), precision + pull * raters.gain
    return total / precision, 1 / precision


def started_guide(model: RatingModel, data: CrowdData, fit: RatingFit, point: bool) -> tuple[Guide, list[Group]]:
    """A guide that starts at an EM fit, and learning rates in proportion to what is left to learn."""
    guide = Guide(model, data.batch(np.arange(min(2, len(data)))), point)
    starts = starting_point(fit)
    groups = [Group(list(guide.log_scales), 0.03, anneal=True, adaptive=True)]
    unseen = () if data.labels.gold is not None else ("shift", "gain")  # their posterior is their prior
    with torch.no_grad():
        for position, name in enumerate(guide.names):
            loc, (value, error) = guide.locs[position], starts[name]
            value, error = (torch.as_tensor(part, dtype=loc.dtype, device=loc.device) for part in (value, error))
            loc.copy_(value.log() if name in guide.transforms else value)
            if not point:
                guide.log_scales[position].copy_(error.log())
            if name not in unseen:
                rate = 0.03 if name in (*LOG_NORMAL_PRIORS, "own_noise") else 0.3 * float(error.quantile(0.25))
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
