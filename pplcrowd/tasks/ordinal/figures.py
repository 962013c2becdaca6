"""Levels, as shares and estimates see them: as classes, except that groups are compared by their mean."""

from functools import cached_property

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.facts import MEAN
from pplcrowd.results.means import MODEL_DOUBT, Numbers
from pplcrowd.results.tables import most_likely
from pplcrowd.tasks.classification.figures import ClassFacts
from pplcrowd.tasks.ordinal.estimates import with_mean
from pplcrowd.tasks.ordinal.levels import level_values


class LevelFacts(ClassFacts):
    def table(self, ids: pd.Index, beliefs: np.ndarray) -> pd.DataFrame:
        table = with_mean(super().table(ids, beliefs), np.asarray(self.labels.classes))
        if self.labels.experts is None:
            return table
        # The experts' median need not be the level that most of them gave.
        level = most_likely(self.truth)
        return table.assign(
            label=self.names.take(level).array, confidence=beliefs[np.arange(len(ids)), level]
        )

    @cached_property
    def by_group(self) -> tuple[pd.Index, Numbers]:
        scale = level_values(self.labels.classes)[:, None]
        mean, step = self.blind @ scale, float(np.ptp(scale)) / max(len(scale) - 1, 1)
        variance = (self.blind @ scale**2 - mean**2).clip(min=0)
        return MEAN, Numbers(
            mean,
            variance,
            self.truth @ scale,
            (scale.min(), scale.max()),
            step,
            shrunk=True,
            shared_sd=MODEL_DOUBT * variance / step,
            errors=self.errors_of(lambda beliefs, _: beliefs @ scale),
        )

    @classmethod
    def consensus(cls, experts: Annotations) -> pd.Series:
        """Their median level."""
        middle = pd.Series(experts.label).groupby(experts.item).median().to_numpy()
        either = np.random.default_rng(0).uniform(-0.25, 0.25, len(middle))
        return pd.Series(np.asarray(experts.classes)[np.rint(middle + either).astype(int)], experts.item_ids)


FACTS = LevelFacts
