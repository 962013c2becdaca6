"""How much annotators agree, with no model."""

import numpy as np

from pplcrowd.data.annotations import Annotations
from pplcrowd.registry import label_kind


def krippendorff_alpha(annotations: Annotations) -> float:
    """Krippendorff's alpha: 1 for full agreement, 0 for agreement by chance.

    Nominal for classes and interval for ratings. Items with one label say nothing and are skipped.
    NaN where no item has two labels or all labels are the same.
    """
    counts = np.bincount(annotations.item, minlength=annotations.n_items)
    paired = counts[annotations.item] > 1
    item, label = annotations.item[paired], annotations.label[paired]
    if not len(item):
        return float("nan")
    distances = label_kind(annotations.task).pair_distances
    overall = distances(annotations, np.zeros_like(item), label, 1)[0]
    if overall <= 0:
        return float("nan")
    within = distances(annotations, item, label, len(counts))
    return float(1 - (len(item) - 1) * (within / np.maximum(counts - 1, 1)).sum() / overall)
