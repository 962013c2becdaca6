"""Ratings in standard units, so that no prior or learning rate depends on the user's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import InputError
from pplcrowd.results.gold import Gold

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

    def standardise(
        self, data: CrowdData, gold: np.ndarray, weight: np.ndarray | None = None, columns: Any = None
    ) -> CrowdData:
        """The same data in standard units, with the gold that is not NaN, and these `columns` for label features."""
        labels = replace(data.annotations, label=self.standard(data.annotations.label), gold=None)
        standard = None if np.isnan(gold).all() else self.standard(gold)
        return CrowdData(labels, data.x, standard, weight=weight, label_features=columns, device=data.device)


def seen_gold(data: CrowdData, only_random: bool = False) -> np.ndarray:
    """(N,) the gold that the fit may see, in full precision, and else NaN.

    Corrections are the items on which the crowd was most wrong, so only random gold can show its level and scale.
    """
    gold = Gold.of(data.annotations)
    seen = data.labels.gold is not None and data.labels.gold.isfinite().cpu().numpy()
    return np.where(seen & (gold.random | (not only_random)), gold.value, np.nan)
