"""How much annotators agree, with no model."""

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.registry import label_kind, task_part


def krippendorff_alpha(annotations: Annotations) -> float:
    """Krippendorff's alpha: 1 for full agreement, 0 for agreement by chance.

    Nominal for classes and interval for ratings. Only labels by different annotators are compared, so an item
    with one annotator is skipped, and a label that an annotator gave again counts once. For comparisons the
    unit is a pair of items, whichever was on the left, together with its prompt if there is one.

    Args:
        annotations: the crowd's labels.

    Returns:
        Alpha, or NaN where no item has two annotators or all labels are the same.
    """
    labels = task_part(annotations.task, "review").REVIEW.questions(annotations, symmetric=True)
    if labels is None:
        return float("nan")
    item, label, n_items = labels.item, labels.label, int(labels.item.max()) + 1
    cell = item * labels.n_annotators + labels.annotator  # one annotator's work on one item
    has_repeats = not (np.diff(cell) > 0).all()
    if has_repeats:
        once = ~pd.DataFrame({"cell": cell, "label": label}).duplicated().to_numpy()
        item, label, cell = item[once], label[once], cell[once]
    cells, cell = np.unique(cell, return_inverse=True) if has_repeats else (cell, np.arange(len(cell)))
    cell_item = cells // labels.n_annotators
    n_people = np.bincount(cell_item, minlength=n_items)
    paired = n_people[item] > 1
    item, label, cell = item[paired], label[paired], cell[paired]
    if not len(item):
        return float("nan")

    distances = label_kind(labels.task).pair_distances
    overall = distances(labels, np.zeros_like(item), label, 1)[0]
    if overall <= 0:
        return float("nan")
    within = distances(labels, item, label, n_items)
    if has_repeats:
        within = within - np.bincount(cell_item, distances(labels, cell, label, len(cells)), n_items)
    own_pairs = np.bincount(cell_item, np.bincount(cell, minlength=len(cells)) ** 2, n_items)
    n_pairs = np.bincount(item, minlength=n_items) ** 2 - own_pairs
    observed = np.average(within / np.maximum(n_pairs, 1), weights=n_people * (n_people > 1))
    return float(1 - observed * len(item) * (len(item) - 1) / overall)


def raw_agreement(labels: Annotations) -> tuple[float, float] | None:
    """The share of the pairs of two annotators' labels of an item that are equal, and that of unanimous items."""

    def pairs(*keys: np.ndarray) -> np.ndarray:
        """By item, the ordered pairs of labels that share the `keys`."""
        shape = labels.n_items, *(key.max() + 1 for key in keys)
        cells, n = np.unique(np.ravel_multi_index((labels.item, *keys), shape), return_counts=True)
        return np.bincount(np.unravel_index(cells, shape)[0], n**2)

    who, label = labels.annotator, labels.label
    every, same = pairs() - pairs(who), pairs(label) - pairs(who, label)
    paired = every > 0
    return (np.mean(same[paired] / every[paired]), np.mean((same == every)[paired])) if paired.any() else None
