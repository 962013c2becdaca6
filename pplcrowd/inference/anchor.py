"""Pseudo-labels that keep the classes under their names while confusion matrices are fitted.

Where mistakes depend on the item, confusion matrices explain the labels best if the latent classes stand for
regions of the feature space and not for the true classes. The gain grows with the number of labels, so any fixed
prior is outweighed in the end. These pseudo-labels grow with the number of labels too.
"""

import math

import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.em import vote_shares
from pplcrowd.inference.relabel import order_by_gold
from pplcrowd.models.priors import DEFAULT_ACCURACY, symmetric_confusion

PSEUDO_LABELS = 0.5
"""For each real label."""


def class_anchor(data: CrowdData) -> Tensor:
    """(C, C) whose row y is added to the counts of π_r's row y each time that annotator r answers y.

    The pseudo-labels are as accurate as the crowd's agreement implies, and at least as the prior assumes.
    """
    accuracy = max(DEFAULT_ACCURACY, implied_accuracy(data))
    return PSEUDO_LABELS * symmetric_confusion(accuracy, data.sizes.n_classes, data.device)


def implied_accuracy(data: CrowdData) -> float:
    """The accuracy a of equal annotators who agree as often as these do: a² + (1 − a)² / (C − 1).

    It is 1 / C where they agree less than by chance, or where no item has two labels.
    """
    n_classes, shares = data.sizes.n_classes, vote_shares(data.replace(gold=None))
    n_labels = torch.bincount(data.labels.item, minlength=len(data))
    agreeing = (n_labels**2 * shares.square().sum(1) - n_labels).sum()
    agreement = float(agreeing / (n_labels * (n_labels - 1)).sum().clamp(min=1))
    beyond_chance = min(1.0, max(0.0, (n_classes * agreement - 1) / (n_classes - 1)))
    return (1 + (n_classes - 1) * math.sqrt(beyond_chance)) / n_classes


def named_as_voted(beliefs: Tensor, data: CrowdData) -> bool:
    """Whether the true labels `beliefs`, (N, C), call each class what the crowd calls it.

    They do not once gold has shown the crowd to be worse than chance, and an anchor would then undo that.
    """
    order = order_by_gold(vote_shares(data.replace(gold=None)), beliefs.argmax(1))
    return order == sorted(order)
