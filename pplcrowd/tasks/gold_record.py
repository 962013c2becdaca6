"""How each annotator did on the gold items, beside the others who labelled the same items."""

from dataclasses import dataclass

import numpy as np

from pplcrowd.data.annotations import Annotations

FEWEST_GOLD = 5
"""An annotator's record on fewer gold labels says nothing against the fit."""


@dataclass(frozen=True)
class GoldRecord:
    """By annotator, each (R,). A mean is NaN for one who has no such label."""

    n: np.ndarray
    """Their labels of these gold items."""
    loss: np.ndarray
    """The mean loss of those labels: the share that is wrong, or the absolute error."""
    others: np.ndarray
    """The same for the other labels of the same items, or of all the gold where an item has no other."""
    error: np.ndarray
    """The standard error of `loss - others`."""

    @classmethod
    def of(cls, labels: Annotations, losses: np.ndarray, items: np.ndarray) -> "GoldRecord":
        """From the loss of each label (n_labels,), on the items where the (N,) mask is true."""
        rows = np.flatnonzero(items[labels.item])
        item, who, loss, size = labels.item[rows], labels.annotator[rows], losses[rows], labels.n_annotators
        n, total = np.bincount(who, minlength=size), np.bincount(who, loss, size)
        with np.errstate(invalid="ignore", divide="ignore"):
            on_item = (np.bincount(item, loss)[item] - loss) / (np.bincount(item)[item] - 1)
            others = np.where(np.isfinite(on_item), on_item, ((loss.sum() - total) / (len(rows) - n))[who])
            gap, squares = (np.bincount(who, (loss - others) ** power, size) / n for power in (1, 2))
            return cls(n, total / n, total / n - gap, np.sqrt((squares - gap**2).clip(min=0) / (n - 1)))

    def no_worse(self, margin: float = 0.0) -> np.ndarray:
        """(R,) whether they did at least as well as the others, by `margin` standard errors."""
        return (self.n >= FEWEST_GOLD) & (self.loss + margin * self.error <= self.others + 1e-9)
