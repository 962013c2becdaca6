"""Annotators and items of an ordinal run, judged for the report."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.results.figures import Figures
from pplcrowd.tasks.answers import Answer
from pplcrowd.tasks.classification.review import ClassReview
from pplcrowd.tasks.gold_record import GoldRecord
from pplcrowd.tasks.review import Measure

_CLEAR_BIAS = 0.4  # levels


class LevelReview(ClassReview):
    classes_noun = "levels"
    label_noun = "level"
    item_columns = ("Confidence", "Mean")
    overruled_meaning = (
        "Here most votes went to another level, but allowing for who is strict, lenient or erratic points to this "
        "one. The surest cases come first."
    )

    def about_shares(self, figures: Figures) -> Answer:
        """In the order of the scale."""
        answer = super().about_shares(figures)
        levels = [str(level) for level in np.asarray(self.labels.classes)]
        return replace(answer, rows=sorted(answer.rows, key=lambda row: levels.index(row.name)))

    @property
    def measure(self) -> Measure:
        meaning = (
            "Accuracy is the estimated chance that an annotator gives exactly the right level. Someone who is "
            "steadily strict or lenient has a low accuracy, yet their labels are useful, so they are not flagged."
        )
        return replace(super().measure, meaning=meaning)

    def why_poor(self, table: pd.DataFrame) -> np.ndarray:
        return np.where(self._only_biased(), "", super().why_poor(table))

    def poor_on_gold(self, record: GoldRecord) -> dict[int, str]:
        biased = self._only_biased()
        return {at: reason for at, reason in super().poor_on_gold(record).items() if not biased[at]}

    def _only_biased(self) -> np.ndarray:
        table = self.result.annotators
        steady = table["noise_sd"] <= 1.25 * table["noise_sd"].median()
        return (steady & (table["bias"].abs() > _CLEAR_BIAS)).to_numpy()

    def habits(self) -> dict[Any, str]:
        table = self.result.annotators
        clear = table["bias"].abs() > np.maximum(
            _CLEAR_BIAS, 2 * table["noise_sd"] / np.sqrt(table["n_labels"])
        )
        return super().habits() | {
            name: f"Rates about {abs(bias):.1f} levels too {'high' if bias > 0 else 'low'}."
            for name, bias in table["bias"][clear].items()
        }

    def item_cells(self, row: Mapping[str, Any]) -> tuple[str, str, list[str]]:
        label, mark, cells = super().item_cells(row)
        return label, mark, [*cells, f"{row['mean']:z.2f}"]

    def votes(self, place: int, row: Mapping[str, Any]) -> list[tuple[str, int, bool]]:
        named = [(self.answer_name(level), n) for level, n in sorted(self.answers(place).items())]
        votes = [(name, n, name == str(row["label"])) for name, n in named]
        return votes if len(votes) <= 8 else [*votes[:4], ("…", 0, False), *votes[-3:]]


REVIEW = LevelReview
