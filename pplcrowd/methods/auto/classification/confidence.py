"""From a model that takes annotators for independent, to confidence that allows for their not being so."""

import math

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.methods.auto.classification.tally import Tally

USUAL_DEPENDENCE, _USUAL_SD = 0.5, 0.25
"""The prior of ρ among real crowds."""
HIDDEN = 7.0
"""A fit takes most of a shared mistake for the truth, so the residuals show about one part in this many."""
_CELLS = 1_000_000


def residual_correlation(
    data: CrowdData, counted: Tensor, recall: Tensor, beliefs: Tensor
) -> tuple[float, float, float]:
    """How far two annotators are right on the same items, beyond what their `recall` (R, C) and the class explain.

    Only the `counted` (L,) labels enter. Gives the correlation, which is 0 if the model is right; its standard
    error; and the mean over pairs of (n − 2) / n, since the fit absorbs all that an item's only two labels share.
    """
    tally = Tally(data, counted.to(recall.dtype))
    assert data.labels.label is not None
    own = recall[data.labels.annotator, data.labels.label]
    sums = tally.add_votes(tally.of_annotators(-recall), torch.ones_like(own))
    squares = tally.add_votes(tally.of_annotators(recall.square()), 1 - 2 * own).mul_(beliefs).sum(1)
    n = tally.of_annotators(torch.ones_like(recall[:, :1])).squeeze(1)
    shared, possible = sums.square_().mul_(beliefs).sum(1) - squares, squares * (n - 1).clamp(min=0)
    n_pairs, total = float((n * (n - 1)).sum()) / 2, float(possible.sum())
    if n_pairs == 0 or total <= 0:
        return 0.0, math.inf, 0.0
    correlation = float(shared.sum()) / total
    error = max(float((shared - correlation * possible).norm()) / total, (2 * n_pairs) ** -0.5)
    return correlation, error, float(((n - 1) * (n - 2))[n > 0].sum()) / 2 / n_pairs


def dependence(
    correlation: float, error: float, visible: float, hidden: float = HIDDEN, usual: float = USUAL_DEPENDENCE
) -> float:
    """The posterior mean of ρ, within [0, 1], if the correlation is normal about `visible` ρ / `hidden`."""
    slope = visible / hidden
    gain = _USUAL_SD**2 * slope / ((_USUAL_SD * slope) ** 2 + error**2)
    return float(np.clip(usual + gain * (correlation - slope * usual), 0, 1))


def discounted(log_prior: Tensor, evidence: Tensor, n_people: Tensor, rho: float, classifier: bool) -> Tensor:
    """(N, C) the final logits, where `n_people` (N, 1) voices are worth n / (1 + ρ (n − 1)) independent ones."""
    redundancy = 1 + rho * (n_people - 1).clamp(min=0)
    if classifier:  # it learned from the crowd, and errs along with it
        return (log_prior + evidence / redundancy) / (1 + rho)
    return (log_prior + evidence).div_(redundancy)


def classifier_temperature(rho: float) -> float:
    """What divides the classifier's logits for new items. It predicts the crowd's verdict, and not quite the truth."""
    return 1 + rho / 3


def keep_undisputed(log_prior: Tensor, evidence: Tensor, undisputed: Tensor) -> Tensor:
    """`log_prior`, made even on the `undisputed` (N,) items whose label it would overturn.

    Nothing shows how often such labels are right: they may be the easy items, which needed no second opinion.
    """
    overturned = undisputed & ((log_prior + evidence).argmax(1) != evidence.argmax(1))
    return log_prior.masked_fill(overturned.unsqueeze(1), 0)
