"""Ratings in standard units, so that no prior or learning rate depends on the user's."""

from dataclasses import dataclass, replace

import numpy as np

from pplcrowd.data.batch import CrowdData, to_host
from pplcrowd.errors import InputError

_FARTHEST = 1e6  # standard units; squares of wilder typos would overflow
_FINEST = 1e-3  # the least noise that single precision can follow


@dataclass(frozen=True)
class RatingUnits:
    """A rating is `centre + unit * standard`. Neither moves for a few wild ratings."""

    centre: float
    unit: float
    rounding: float
    """In standard units, the noise that comes from rounding to the steps of the rating scale."""

    @classmethod
    def of(cls, ratings: np.ndarray) -> "RatingUnits":
        centre = float(np.quantile(ratings, 0.5, method="lower"))
        with np.errstate(over="ignore"):
            away = np.abs(ratings - centre)
        if not away.any():
            raise InputError(
                f"Every rating is {centre:g}, so there is nothing to learn. Check the label column."
            )
        typical = np.quantile(away[away > 0], 0.5, method="lower")
        ordinary = ratings[away / 10 <= typical]
        standard = (ordinary - centre) / typical
        values = np.unique(standard)
        step = np.median(np.diff(values)) if 3 * len(values) <= len(standard) else 0.0
        return cls(
            centre, float(typical * standard.std()), max(_FINEST, float(step / standard.std() / 12**0.5))
        )

    def standard(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.clip((values - self.centre) / self.unit, -_FARTHEST, _FARTHEST)

    def restore(self, values: np.ndarray) -> np.ndarray:
        return self.centre + self.unit * values.astype(float)

    def standardise(self, data: CrowdData, discount_repeats: bool = False) -> CrowdData:
        """The same data in standard units. With `discount_repeats`, one person's ratings of an item count as one."""
        labels, weight = data.annotations, None
        if discount_repeats and labels.n_repeats:
            pair = labels.item * labels.n_annotators + labels.annotator
            _, which, counts = np.unique(pair, return_inverse=True, return_counts=True)
            weight = 1 / counts[which]
        gold = gold_values(data)
        return CrowdData(
            replace(labels, label=self.standard(labels.label), gold=None),
            data.x,
            None if gold is None else self.standard(gold),
            weight=weight,
            device=data.device,
        )


def gold_values(data: CrowdData) -> np.ndarray | None:
    """(N,) gold in full precision, NaN where unknown."""
    labels = data.annotations
    if data.labels.gold is None:
        return None
    if labels.gold is None:
        return to_host(data.labels.gold)
    return labels.gold.reindex(labels.item_ids).to_numpy(float)
