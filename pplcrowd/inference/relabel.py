"""Which class is which. The likelihood cannot tell, so a few gold labels must."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

_HEAD_START = 1.5  # gold labels per class that the present naming is credited with


def relabel(probabilities: Tensor, gold: Tensor | None) -> Tensor | None:
    """`probabilities` (N, C) with the classes renamed, where that fits the gold clearly better; else None.

    They must come from a fit that did not see the gold. Clamping alone cannot undo a swap: the other
    items outvote the few gold ones, and a network learns those by heart.
    """
    if gold is None:
        return None
    known = gold >= 0
    n_classes = probabilities.shape[1]
    picked = torch.nn.functional.one_hot(probabilities[known].argmax(1), n_classes).to(probabilities.dtype)
    agreement = picked.new_zeros(n_classes, n_classes).index_add(0, gold[known], picked).cpu().numpy()
    _, source = linear_sum_assignment(agreement + _HEAD_START * np.eye(n_classes), maximize=True)
    return None if (source == np.arange(n_classes)).all() else probabilities[:, source.tolist()]


def with_gold(probabilities: Tensor, gold: Tensor | None) -> Tensor:
    """`probabilities` with the rows of gold items made certain."""
    if gold is None:
        return probabilities
    certain = gold.unsqueeze(-1) == torch.arange(probabilities.shape[1], device=gold.device)
    return torch.where(gold.unsqueeze(-1) >= 0, certain.to(probabilities.dtype), probabilities)
