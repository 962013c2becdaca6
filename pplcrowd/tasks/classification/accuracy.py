"""Annotators' accuracies, counted against true labels that are themselves in doubt.

A model's own posterior takes the model for right, so it overrates annotators and is too sure. Here each label counts
as right by the final probability of its class, and the count is given an error that the whole crowd shares and one of
the annotator's own. Random gold measures both errors. docs/gold.md explains them.
"""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.gold import Gold
from pplcrowd.results.prediction_powered import MODEL_DOUBT

_CROWD_STRENGTH = 2.0, 30.0  # the fewest and most labels that the crowd's accuracy counts for in one person's
_TYPICAL_LABELS = 10  # as many of an annotator's own labels say as much about them as the crowd does


def accuracy_posterior(
    labels: Annotations,
    probabilities: np.ndarray,
    gold: Gold,
    least_variance: np.ndarray,
    stated: tuple[np.ndarray, np.ndarray],
    crowd_sd: float = 0.0,
) -> np.ndarray:
    """(2, R) the parameters of a beta distribution for each annotator's accuracy.

    Args:
        labels: the crowd's.
        probabilities: (N, C) of the true labels, each made without its item's own gold.
        gold: the known true labels.
        least_variance: (R,) that of the model's own posterior. It is the larger where few labels overlap, as a
            label that nothing checks agrees with the probabilities that it gave rise to.
        stated: the user's prior accuracy and its strength, each (R,) and NaN where there is none.
        crowd_sd: of a further error in the whole crowd's accuracy, which random gold removes.
    """
    who, size = labels.annotator, labels.n_annotators
    chance, known = probabilities[labels.item, labels.label].astype(float), gold.known[labels.item]
    right = np.where(known, labels.label == gold.value[labels.item], chance)
    n, n_right = np.bincount(who, minlength=size), np.bincount(who, right, size)

    crowd_centre, crowd_strength = _crowd_prior(n_right, n)
    centre = np.where(np.isnan(stated[0]), crowd_centre, stated[0])
    strength = np.where(np.isnan(stated[1]), crowd_strength, np.maximum(stated[1], 1e-3))
    total = n + strength
    mean = ((n_right + strength * centre) / total).clip(1e-6, 1 - 1e-6)
    slope = mean * (1 - mean)
    variance = slope / (total + 1) + np.bincount(who, right * (1 - right), size) / total**2

    # An error in the items' log odds moves an accuracy only as far as the items are in doubt.
    prior = (MODEL_DOUBT * np.mean(chance * (1 - chance)) / np.average(slope, weights=n)) ** 2 + 1e-12
    own = prior + (least_variance - variance).clip(min=0) / slope**2
    errors = [(0.0, prior + (crowd_sd / np.average(slope, weights=n)) ** 2), (0.0, own)]
    if gold.is_sample:
        checked = gold.random[labels.item]
        errors = _measured(labels.item[checked], who[checked], (right - chance)[checked], slope, own)
    # Both errors reach an annotator's labels of items without gold. The shared one also moves the crowd's mean.
    in_doubt = np.bincount(who, ~known, size) / total
    pooled = np.isnan(stated[0]) * strength * np.mean(~known) / total
    for reach, (shift, spread) in zip((in_doubt + pooled, in_doubt), errors, strict=True):
        mean = expit(logit(mean) + reach * shift)
        variance += (reach * slope) ** 2 * spread
    worth = np.maximum(mean * (1 - mean) / variance - 1, 1)
    return np.stack([mean * worth, (1 - mean) * worth])


def _crowd_prior(n_right: np.ndarray, n: np.ndarray) -> tuple[float, float]:
    """The beta distribution of the crowd's accuracies, as its mean and strength, by the method of moments."""
    weight = n / (n + _TYPICAL_LABELS)
    mean = (weight @ (n_right / n) + 0.5) / (weight.sum() + 1)
    between = np.average((n_right / n - mean) ** 2, weights=weight) / (mean * (1 - mean))
    return mean, float(np.clip(1 / max(between, 1e-9) - 1, *_CROWD_STRENGTH))


def _measured(
    item: np.ndarray, who: np.ndarray, errors: np.ndarray, slope: np.ndarray, own: np.ndarray
) -> list[tuple[Any, Any]]:
    """The posterior mean and variance of the shared error in the log odds, and of each annotator's own (R,).

    `errors` is whether each label of a random gold item is right, less its probability of being so. `slope` (R,)
    turns log odds into accuracy, and `own` (R,) is the prior variance of an annotator's own error.
    """
    scale = slope[who].sum()
    found = errors.sum() / scale
    # The labels of one item err together, so the items are the sample. One more stands for an unseen mistake.
    by_item = np.bincount(np.unique(item, return_inverse=True)[1], errors - found * slope[who])
    noise = ((by_item**2).sum() + (len(item) / len(by_item) / 2) ** 2) / scale**2
    trust = 1 / (1 + noise)  # under a standard normal prior, which lets the gold speak
    shared = trust * found

    n = np.bincount(who, minlength=len(slope))
    squares = np.bincount(who, errors**2, len(slope)) + _TYPICAL_LABELS * np.mean(errors**2) + 0.25
    scatter = squares / (n + _TYPICAL_LABELS)
    variance = 1 / (1 / own + n * slope**2 / scatter)
    left = np.bincount(who, errors, len(slope)) - shared * n * slope
    return [(shared, trust * noise), (variance * left * slope / scatter, variance)]
