"""Ratings, as means and estimates see them: an item's one number is its true value."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import erf

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.facts import EVERY, MEAN, Facts
from pplcrowd.results.figures import Qualities, mean_losses
from pplcrowd.results.means import MODEL_DOUBT, Numbers, Z

_ERROR = "mean absolute error"


class RatingFacts(Facts):
    bounds, step, names = (-np.inf, np.inf), 0.0, MEAN

    @cached_property
    def expected(self) -> np.ndarray:
        return self.result.items[["label"]].to_numpy(float)

    @cached_property
    def variance(self) -> np.ndarray:
        return self.result.items[["sd"]].fillna(0).to_numpy(float) ** 2

    def values(self, label: np.ndarray) -> np.ndarray:
        return label[:, None]

    def decide(self, beliefs: np.ndarray) -> np.ndarray:
        return beliefs[:, 0]

    def loss(self, answers: np.ndarray, beliefs: np.ndarray, rows: Any = EVERY) -> np.ndarray:
        return np.abs(answers - beliefs[..., rows, 0])

    def table(self, ids: pd.Index, beliefs: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"label": beliefs[:, 0], "sd": 0.0}, ids)

    def distance(self, beliefs: np.ndarray) -> float:
        return float(np.abs(beliefs - self.expected)[:, 0] @ ~self.gold.known / len(beliefs))

    def numbers(self) -> Numbers:
        """Without gold the level is the crowd's, and these annotators are a sample of those who might have rated."""
        table = self.result.annotators
        weight = table["n_labels"].to_numpy() / table["n_labels"].sum()
        level = table["bias"].var(ddof=int(len(table) > 1)) * (weight @ weight) if "bias" in table else 0.0
        if (
            self.gold.known.any()
        ):  # too little gold may have moved the level wrongly, by as much as it moved it
            level += np.mean((self.expected - self.stand_ins()[0])[:, 0] * ~self.gold.known) ** 2
        return replace(super().numbers(), shared_sd=np.sqrt(level))

    def losses(self, answers: np.ndarray) -> Numbers:
        return self._with_doubt(super().losses(answers), EVERY)

    def label_losses(self) -> Numbers:
        return self._with_doubt(super().label_losses(), self.labels.item)

    def _with_doubt(self, distances: Numbers, rows: Any) -> Numbers:
        """From the distances to the expected values, those to true values that are normal around them."""
        variance = self.variance[rows]
        if not self.gold.known.all():  # the table has no doubt about gold items, so they get the others'
            variance = np.where(self.gold.known[rows, None], self.variance[~self.gold.known].mean(), variance)
        off, width = distances.predicted, np.sqrt(2 * variance).clip(min=1e-100)
        mean = width / np.sqrt(np.pi) * np.exp(-((off / width) ** 2)) + off * erf(off / width)
        spread = (off**2 + variance - mean**2).clip(min=0)
        return Numbers(
            mean,
            spread,
            distances.truth,
            (0, np.inf),
            0,
            shared_sd=MODEL_DOUBT / Z * mean,
            unit=distances.unit,
        )

    def qualities(self) -> Qualities:
        ours, new = mean_losses(self)
        return ours.scaled(_ERROR, 1), new and new.scaled(_ERROR, 1), None

    def traits(self) -> dict[tuple[str, str], np.ndarray]:
        ratings = pd.Series(self.labels.label).groupby(self.labels.item)
        return {
            ("were rated more alike", "were rated further apart"): ratings.std().fillna(0).to_numpy(),
            ("were rated lower", "were rated higher"): ratings.mean().to_numpy(),
        }

    @classmethod
    def consensus(cls, experts: Annotations) -> pd.Series:
        return pd.Series(experts.label).groupby(experts.item).mean().set_axis(experts.item_ids)


FACTS = RatingFacts
