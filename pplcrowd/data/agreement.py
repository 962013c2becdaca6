"""How much annotators agree, with no model."""

import numpy as np
from scipy import sparse

from pplcrowd.data.annotations import Annotations


def krippendorff_alpha(annotations: Annotations) -> float:
    """Krippendorff's alpha: 1 for full agreement, 0 for agreement by chance.

    Nominal for classes and interval for ratings. Items with one label say nothing and are skipped.
    NaN where no item has two labels or all labels are the same.
    """
    counts = np.bincount(annotations.item, minlength=annotations.n_items)
    paired = counts[annotations.item] > 1
    item, label = annotations.item[paired], annotations.label[paired]
    n = len(item)
    if n == 0:
        return float("nan")
    # Sums of squared distances over ordered pairs of labels, within each item and overall.
    if annotations.classes is None:
        label = label - label.mean()
        sums, squares = (np.bincount(item, values, len(counts)) for values in (label, label**2))
        within, overall = 2 * (counts * squares - sums**2), 2 * n * squares.sum()
    else:
        shape = (len(counts), len(annotations.classes))
        votes = sparse.csr_array((np.ones(n), (item, label)), shape=shape)
        within = np.where(counts > 1, counts**2 - votes.power(2).sum(axis=1), 0)
        overall = n**2 - (np.bincount(label).astype(float) ** 2).sum()
    if overall <= 0:
        return float("nan")
    return float(1 - (n - 1) * (within / np.maximum(counts - 1, 1)).sum() / overall)
