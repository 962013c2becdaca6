"""A result's gold: which items have it, and which of them can stand for the items that have none."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtr
from scipy.stats import rankdata

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import FEWEST_RANDOM, is_targeted
from pplcrowd.data.ids import match_ids
from pplcrowd.registry import label_kind

_BY_LUCK = 0.001  # how often one test may call random gold chosen
_PLAIN_SHIFT = 0.1  # in mean rank, as a share of the items
_PLAIN_IMBALANCE = 0.15  # the share of the gold that would have to change class


@dataclass(frozen=True)
class Gold:
    """By item, in the order of the result."""

    value: np.ndarray
    """(N,) in the form of `Annotations.label`, and meaningless where it is not `known`."""
    known: np.ndarray
    """(N,) whether the item's true label was given."""
    random: np.ndarray
    """(N,) whether it was given and is not marked as targeted."""

    @classmethod
    def of(cls, labels: Annotations) -> "Gold":
        kind = label_kind(labels.task)
        value = np.full(labels.n_items, kind.unknown)
        known, random = np.zeros((2, labels.n_items), dtype=bool)
        if labels.gold is not None:
            places = match_ids(labels.gold.index, labels.item_ids)
            found = places >= 0
            value[places[found]] = kind.gold_values(labels.gold, labels)[found]
            known[places[found]] = True
            random[places[found & ~is_targeted(labels.gold)]] = True
        return cls(value, known, random)

    @property
    def is_sample(self) -> bool:
        """Whether enough of it is random to say something about the other items."""
        return int(self.random.sum()) >= FEWEST_RANDOM

    def selection_warnings(
        self, traits: Mapping[tuple[str, str], np.ndarray], classes: np.ndarray | None = None
    ) -> list[str]:
        """A warning if the gold that counts as random plainly differs from the items that have no gold.

        Args:
            traits: numbers (N,) that the gold had no part in, each by the words for being low and high in it.
            classes: (N,) the items' classes, as inferred without their gold.
        """
        if not self.is_sample or (~self.known).sum() < FEWEST_RANDOM:
            return []
        compared = self.random | ~self.known
        chosen, ways = self.random[compared], []
        for (low, high), values in traits.items():
            shift = _rank_shift(values[compared], chosen)
            ways += [high if shift > 0 else low] if shift else []
        if classes is not None and _unbalanced(classes[compared], chosen):
            ways.append("fall into the classes in other proportions")
        if not ways:
            return []
        return [
            f"The gold does not look like a random draw: compared with the other items, the gold items "
            f"{' and '.join(ways)}. It was taken as random all the same, so the confidences and the intervals "
            "that rest on it may mislead. Give the gold a column 'selection' that says 'targeted' for each item "
            "that was not drawn at random. `pplcrowd review` writes such a sheet."
        ]


def _rank_shift(values: np.ndarray, chosen: np.ndarray) -> float:
    """How far the chosen values' mean rank is from the others', or 0 if that is slight or may be luck."""
    ranks = rankdata(values) / len(values)
    shift = ranks[chosen].mean() - ranks[~chosen].mean()
    error = ranks.std() * np.sqrt(1 / chosen.sum() + 1 / (~chosen).sum())
    return float(shift) if abs(shift) > _PLAIN_SHIFT and 2 * ndtr(-abs(shift) / error) < _BY_LUCK else 0.0


def _unbalanced(classes: np.ndarray, chosen: np.ndarray) -> bool:
    """By the likelihood-ratio test, which a single item of a rare class does not set off as Pearson's would."""
    seen = np.bincount(classes[chosen], minlength=classes.max() + 1)
    expected = np.bincount(classes) * chosen.mean()
    statistic = 2 * (seen[seen > 0] * np.log(seen[seen > 0] / expected[seen > 0])).sum()
    moved = np.abs(seen - expected).sum() / (2 * chosen.sum())
    return bool(moved > _PLAIN_IMBALANCE and chdtrc((expected > 0).sum() - 1, statistic) < _BY_LUCK)
