"""What is settled before the rating model is fitted: its form, the ratings' weights, and who was given which items."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, cg
from scipy.special import pdtr
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.inference.weights import Weighing
from pplcrowd.tasks.regression.em import RatingFit, fit_em, rating_batches, soundness, typical_disagreement
from pplcrowd.tasks.regression.model import Form
from pplcrowd.tasks.regression.true_value import integrate

_SEARCH_LABELS = 60_000
_BUSIEST = 300  # annotators, among whom copies are sought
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


def weigh_ratings(labels: Annotations) -> Weighing:
    """Annotators are also copies if they give the very same number far more often than the crowd does.

    Equal errors would pass for no error. If both are in truth exact, their small noise makes up for counting once.
    """
    weighing, who = Weighing.of(labels), labels.annotator
    busy = np.isin(who, np.argsort(-np.bincount(who), kind="stable")[:_BUSIEST]).astype(float)
    answer = pd.factorize(labels.item + labels.n_items * pd.factorize(labels.label)[0])[0]
    given, said = (sparse.csr_array((busy, (row, who))).sign() for row in (labels.item, answer))
    first, second, shared = sparse.find(sparse.triu(given.T @ given, 1))
    if not len(shared):
        return weighing
    differed = (shared - (said.T @ said).tocsr()[first, second]).clip(0)
    copied = pdtr(differed, shared * differed.sum() / shared.sum() / 3) < 1e-3
    same = sparse.csr_array((1.0 * copied, (first, second)), weighing.same.shape)
    return replace(weighing, same=weighing.same.maximum(same + same.T))


def pile_means(data: CrowdData, predicted: Tensor) -> Tensor:
    """(N,) what an item's annotators say of its value, beyond f(x), by the other items that they were given.

    Where teams rate stronger and weaker piles, one prior for all items would explain the difference as their bias.
    Biases that come only from disagreement on the same item are free of that. With those taken off, this regresses
    an item's value on the mean of its annotators' other items. Where work was handed out at random, it is near 0.
    """
    labels, prediction = data.annotations, to_host(predicted)
    item, who, rating = labels.item, labels.annotator, labels.label
    weight = np.ones(len(item)) if data.labels.weight is None else to_host(data.labels.weight)
    if data.labels.gold is not None:  # gold links teams as one more annotator would
        known = np.flatnonzero(np.isfinite(gold := to_host(data.labels.gold)))
        item, who = np.r_[item, known], np.r_[who, 0 * known + labels.n_annotators]
        rating, weight = np.r_[rating, gold[known]], np.r_[weight, 0 * known + 1]
    rating, given = rating.clip(-_WILDEST, _WILDEST), sparse.csr_array((weight, (item, who)))
    n_ratings, n_given = given.sum(1), given.sum(0) + 1
    mean, averaging = np.bincount(item, weight * rating) / n_ratings, given / n_ratings[:, None]
    within = aslinearoperator(sparse.diags_array(n_given)) - aslinearoperator(given.T) @ aslinearoperator(
        averaging
    )
    bias = cg(within, np.bincount(who, weight * (rating - mean[item])), maxiter=200)[0]
    value = mean - averaging @ bias - prediction
    # With one annotator an item, only the features can show that the piles differ.
    source = prediction if given.nnz == len(mean) and prediction.any() else value
    source = source - source.mean()
    others = ((given.T @ source)[who] - weight * source[item]) / (n_given[who] - weight)
    pile = np.bincount(item, weight * others) / n_ratings
    pile -= pile.mean()
    return to_device(pile * np.clip(pile @ value / (pile @ pile + 1e-12), 0, 2), data.device)
