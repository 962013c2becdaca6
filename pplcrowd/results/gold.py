"""A result's gold: which items have it, and which other items the random part of it stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
from scipy.special import chdtrc, ndtr
from scipy.stats import rankdata

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import FEWEST_RANDOM, RANDOM, SELECTION, TARGETED, item_batches
from pplcrowd.data.ids import match_ids, recode
from pplcrowd.registry import label_kind

PASSED_OVER = -1
"""The stratum of a sheet's targeted rows while some have no label, as its random rows do not stand for them."""
_BY_LUCK = 0.001  # how often one test may call random gold chosen
_PLAIN_SHIFT = 0.1  # in mean rank, as a share of the items
_PLAIN_IMBALANCE = 0.15  # the share of the gold that would have to change class


@dataclass(frozen=True)
class Gold:
    """By item, in the order of the result."""

    value: np.ndarray
    """(N, ...) in the form of `Annotations.label`, and meaningless where it is not `known`."""
    known: np.ndarray
    """(N,) whether the item's true label was given."""
    random: np.ndarray
    """(N,) whether it was given, and the item is stated to be drawn at random."""
    stratum: np.ndarray
    """(N,) the batch that brought the item, or `PASSED_OVER`. Gold stands only for its own stratum."""
    weight: np.ndarray
    """(N,) in proportion to the inverse chance of being drawn from the stratum; 0 if the item stands for no other."""
    eligible: np.ndarray
    """(N,) for gold that stands for no other item, the share of the random draws that could have taken its item."""

    @classmethod
    def of(cls, labels: Annotations) -> "Gold":
        kind, n_items, stratum = label_kind(labels.task), labels.n_items, item_batches(labels)
        known, (weight, eligible) = np.zeros(n_items, dtype=bool), np.zeros((2, n_items))
        if labels.gold is None:
            return cls(np.full(n_items, kind.unknown), known, known, stratum, weight, eligible)
        places, values = match_ids(labels.gold.index, labels.item_ids), kind.gold_values(labels.gold, labels)
        value = np.full((n_items, *values.shape[1:]), kind.unknown)
        value[places[places >= 0]], known[places[places >= 0]] = values[places >= 0], True

        marks = labels.origin.marks
        row, places = np.full(n_items, -1), match_ids(marks.index, labels.item_ids)
        row[places[places >= 0]] = np.flatnonzero(places >= 0)
        random, targeted = (np.append(marks[SELECTION] == mark, False)[row] for mark in (RANDOM, TARGETED))
        random &= known
        weight[random] = marks["weight"].to_numpy()[row[random]]
        rounds = np.where(row < 0, 1, recode(row, marks["round"].to_numpy()))
        for batch in np.unique(stratum[random]):
            inside = stratum == batch
            draws, chosen = np.sort(rounds[random & inside]), known & ~random & inside
            eligible[chosen] = np.searchsorted(draws, rounds[chosen]) / len(draws)
            # A sheet is shuffled, so the targeted rows that were filled in stand for those that were not.
            rows = targeted & inside & (rounds == draws[0])
            if draws[0] == draws[-1] and (rows & ~known).any():
                stratum[rows], weight[rows & known] = PASSED_OVER, 1
        return cls(value, known, random, stratum, weight, eligible)

    def take(self, rows: np.ndarray) -> "Gold":
        return Gold(*(getattr(self, each.name)[rows] for each in fields(self)))

    @property
    def is_sample(self) -> bool:
        """Whether enough of it is random to say something about the other items."""
        return int(self.random.sum()) >= FEWEST_RANDOM

    @property
    def covered(self) -> np.ndarray:
        """(N,) whether random gold stands for the item's stratum."""
        return np.isin(self.stratum, self.stratum[self.weight > 0]) & self.is_sample

    def selection_warnings(
        self, traits: Mapping[tuple[str, str], np.ndarray], classes: np.ndarray | None = None
    ) -> list[str]:
        """A warning if a draw at one rate plainly differs from the items of its stratum that have no gold.

        Args:
            traits: numbers (N,) that the gold had no part in, each by the words for being low and high in it.
            classes: (N,) the items' classes, as inferred without their gold.
        """
        ways = []
        for stratum in np.unique(self.stratum[self.random]):
            compared = (self.random | ~self.known) & (self.stratum == stratum)
            chosen, weights = self.random[compared], self.weight[compared & self.random]
            if min(chosen.sum(), (~chosen).sum()) < FEWEST_RANDOM or np.ptp(weights) > 0.5:
                continue
            for (low, high), values in traits.items():
                shift = _rank_shift(values[compared], chosen)
                ways += [high if shift > 0 else low] if shift else []
            if classes is not None and _unbalanced(classes[compared], chosen):
                ways.append("fall into the classes in other proportions")
        if not ways:
            return []
        return [
            f"The gold does not look like a random draw: compared with the other items, the gold items "
            f"{' and '.join(dict.fromkeys(ways))}. It was taken as random, as stated, so the confidences and the "
            "intervals that rest on it may mislead. Leave out --random-gold, or write 'targeted' in the column "
            "'selection' for each item that was not drawn at random."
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
