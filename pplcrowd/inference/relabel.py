"""Which class is which. The likelihood cannot tell, so a few gold labels must."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.data.gold_marks import RANDOM, SELECTION
from pplcrowd.data.ids import match_ids

# So that luck renames no poor fit, the present naming is credited with some gold labels for each class, and
# with a part of one more for each gold label that it has right.
_HEAD_START, _LOYALTY = 1.5, 0.5


def random_gold(data: CrowdData) -> Tensor | None:
    """(N,) the gold that was drawn at random, as no other says anything about other items. None if there is none."""
    gold, labels = data.labels.gold, data.annotations
    if gold is None:
        return None
    marks = labels.origin.marks
    drawn = match_ids(labels.item_ids, marks.index[marks[SELECTION] == RANDOM]) >= 0
    unknown = torch.nan if gold.is_floating_point() else -1
    return gold.masked_fill(~to_device(drawn, data.device), unknown) if drawn.any() else None


def order_by_gold(probabilities: Tensor, gold: Tensor | None) -> list[int]:
    """For each class, the column of `probabilities` (N, C) that stands for it: its own, unless gold objects.

    They must come from a fit that did not see the gold. Clamping alone cannot undo a swap: the other
    items outvote the few gold ones, and a network learns those by heart.

    A gold item counts for less if the fit is less sure of it than of most items. Gold that has none of the surer half
    of the items renames nothing: it is often against the fit, whichever way the classes are named.
    """
    n_classes = probabilities.shape[1]
    if gold is None:
        return list(range(n_classes))
    known = gold >= 0
    top, best = probabilities.topk(2, 1)
    margin = top[:, 0] - top[:, 1]
    if not (margin[known] >= margin.median()).any():
        return list(range(n_classes))
    weight = (margin[known] / margin.mean().clamp(min=1e-12)).clamp(max=1)
    picked = torch.nn.functional.one_hot(best[known, 0], n_classes) * weight.unsqueeze(1)
    agreement = picked.new_zeros(n_classes, n_classes).index_add(0, gold[known], picked).cpu().numpy()
    credit = np.diag(_HEAD_START + _LOYALTY * agreement.diagonal())
    return linear_sum_assignment(agreement + credit, maximize=True)[1].tolist()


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
