"""From a model that takes annotators for independent, to confidence that allows for their not being so."""

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.scope import Values
from pplcrowd.inference.summary import transitions
from pplcrowd.models.crowd import CrowdModel

_CELLS = 10_000_000
_USUAL, _USUAL_SD = 0.04, 0.02  # residual correlation among real crowds, the prior where few labels overlap
_HIDDEN_FACTOR = 7.0  # a fit takes most of a shared mistake for the truth, so the residuals show only a part
_MOST = 0.5
_ITEM_SHARE, _FULL_VOTERS = 0.05, 20  # an item may always count for this share of all labels, or this many
USUAL_DEPENDENCE = _HIDDEN_FACTOR * _USUAL


def label_weights(annotations: Annotations) -> np.ndarray | None:
    """(L,) how much each label counts; None if all count in full.

    An annotator's several labels for one item count as one. An item that holds much of all the labels, as a
    screening question may, counts for less, or its own ambiguity would pass for the whole crowd's confusion.
    """
    first = _first_of_pair(annotations.item, annotations.annotator)
    voters = np.bincount(annotations.item[first])
    least, most = max(_FULL_VOTERS, 2 * float(np.median(voters))), np.inf
    for _ in range(20):
        most = max(least, _ITEM_SHARE * np.minimum(voters, most).sum())
    if not annotations.n_repeats and voters.max() <= most:
        return None
    pair = np.cumsum(first) - 1
    return np.minimum(1, most / voters)[annotations.item] / np.bincount(pair)[pair]


def _first_of_pair(item: np.ndarray, annotator: np.ndarray) -> np.ndarray:
    return np.append(True, (item[1:] != item[:-1]) | (annotator[1:] != annotator[:-1]))


def residual_correlation(
    model: CrowdModel, data: CrowdData, values: Values, probabilities: Tensor
) -> tuple[float, float]:
    """How alike two annotators' surprises are on one item, given its true class; and the standard error.

    A surprise is the given label less the model's expectation. The correlation is 0 if the model is right.
    """
    n_classes = data.sizes.n_classes
    rows = np.arange(0, len(data), -(-data.annotations.n_labels * n_classes**2 // _CELLS))
    batch = data.batch(rows)
    assert batch.label is not None
    first = _first_of_pair(np.repeat(rows, data.counts[rows]), batch.host_annotator)
    once = probabilities.new_tensor(first)
    answers = torch.eye(n_classes, device=data.device)[batch.label].unsqueeze(1)
    surprise = (answers - transitions(model, batch, values)) * once.view(-1, 1, 1)  # (L, true, given)
    belief = probabilities[batch.index]

    def per_item(terms: Tensor) -> Tensor:
        return terms.new_zeros((len(batch), *terms.shape[1:])).index_add_(0, batch.item, terms)

    def per_annotator(terms: Tensor) -> Tensor:
        return terms.new_zeros(data.sizes.n_annotators).index_add_(0, batch.annotator, terms)

    own = (surprise.square().sum(-1) * belief[batch.item]).sum(-1)
    sd = (per_annotator(own) / per_annotator(once).clamp(min=1)).sqrt()[batch.annotator] * once
    # Sums over pairs of labels, as the square of the sum less the squares; each label weighs the same.
    others = (per_item(once) - 1).clamp(min=0)
    weight = (others > 0) / others.clamp(min=1)
    shared = weight * ((per_item(surprise).square().sum(-1) * belief).sum(-1) - per_item(own))
    possible = weight * (per_item(sd).square() - per_item(sd.square()))
    n_pairs = float((others * (others + 1)).sum()) / 2
    if n_pairs == 0 or possible.sum() <= 0:
        return 0.0, np.inf
    correlation = shared.sum() / possible.sum()
    error = float((shared - correlation * possible).norm() / possible.sum())
    return float(correlation), max(error, (n_pairs * n_classes) ** -0.5)


def dependence(correlation: float, error: float) -> float:
    """ρ, by which n votes are worth n / (1 + ρ (n − 1)) independent ones."""
    trust = _USUAL_SD**2 / (_USUAL_SD**2 + error**2)
    return float(np.clip(_HIDDEN_FACTOR * (_USUAL + trust * (correlation - _USUAL)), 0, _MOST))


def gold_temperature(logits: Tensor, gold: Tensor | None) -> float:
    """The factor to divide `logits` (N, C) by so that confidence best matches accuracy on the gold items.

    A prior holds it near 1 when they are few. It sharpens only a little, as gold items are often easy ones.
    """
    if gold is None:
        return 1.0
    known = gold >= 0
    logits, right = logits[known], (logits[known].argmax(1) == gold[known]).to(logits.dtype)
    candidates = np.geomspace(0.7, 8, 50).tolist()
    brier = [float(((logits / factor).softmax(1).amax(1) - right).square().sum()) for factor in candidates]
    return float(candidates[np.argmin(np.array(brier) / 0.2 + np.log(candidates) ** 2 / (2 * 0.5**2))])
