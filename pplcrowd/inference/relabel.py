"""Which class is which. The likelihood cannot tell, so a few gold labels must."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

_HEAD_START = 1.5  # gold labels per class that the present naming is credited with


def order_by_gold(probabilities: Tensor, gold: Tensor | None) -> list[int]:
    """For each class, the column of `probabilities` (N, C) that stands for it: its own, unless gold objects.

    They must come from a fit that did not see the gold. Clamping alone cannot undo a swap: the other
    items outvote the few gold ones, and a network learns those by heart.
    """
    n_classes = probabilities.shape[1]
    if gold is None:
        return list(range(n_classes))
    known = gold >= 0
    picked = torch.nn.functional.one_hot(probabilities[known].argmax(1), n_classes).to(probabilities.dtype)
    agreement = picked.new_zeros(n_classes, n_classes).index_add(0, gold[known], picked).cpu().numpy()
    return linear_sum_assignment(agreement + _HEAD_START * np.eye(n_classes), maximize=True)[1].tolist()


def relabel(probabilities: Tensor, gold: Tensor | None) -> Tensor | None:
    """`probabilities` in their `order_by_gold`, or None if they are in it already."""
    order = order_by_gold(probabilities, gold)
    return None if order == sorted(order) else probabilities[:, order]


def with_gold(probabilities: Tensor, gold: Tensor | None) -> Tensor:
    """`probabilities` with the rows of gold items made certain."""
    if gold is None:
        return probabilities
    certain = gold.unsqueeze(-1) == torch.arange(probabilities.shape[1], device=gold.device)
    return torch.where(gold.unsqueeze(-1) >= 0, certain.to(probabilities.dtype), probabilities)
