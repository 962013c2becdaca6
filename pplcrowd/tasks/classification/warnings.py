"""Warnings about a classification result, whichever method gave it."""

import numpy as np

from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.data.annotations import Annotations

CHANCE_ALPHA = 0.04  # that of two classes and annotators who are right 60% of the time; 65% gives 0.09
_SETTLING_GOLD = 10


def chance_warnings(labels: Annotations) -> list[str]:
    """Judged on raw agreement, as a fit would call a crowd that is below chance good and swap the classes."""
    gold = labels.gold
    settled = gold is not None and len(gold) >= _SETTLING_GOLD and gold.nunique() >= labels.n_classes - 1
    if settled or labels.n_annotators == 1 or labels.n_labels == labels.n_items:
        return []
    alpha = krippendorff_alpha(labels)
    # Agreement by chance varies less with more classes.
    if not alpha < CHANCE_ALPHA / np.sqrt(labels.n_classes - 1):
        return []
    return [
        f"The crowd looks no better than chance (Krippendorff's alpha is {alpha:.3f}), so the labels cannot "
        "tell which class is which, and the classes may be swapped in every result. Give the true labels "
        f"of {max(_SETTLING_GOLD, 2 * labels.n_classes)} items that cover the classes (--gold, or gold=) "
        "to settle it."
    ]
