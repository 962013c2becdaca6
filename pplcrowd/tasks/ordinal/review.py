"""How a result with ordered levels is reviewed and scored."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.gold import read_gold
from pplcrowd.data.ids import match_classes
from pplcrowd.data.io.tables import read_table
from pplcrowd.results.figures import Figures
from pplcrowd.tasks.classification.review import ClassReview, HeldOutClasses, classification_scores
from pplcrowd.tasks.ordinal.labels import level_codes
from pplcrowd.tasks.ordinal.levels import are_numbers, as_numbers, level_values
from pplcrowd.tasks.review import Answer, Measure, Words
from pplcrowd.tasks.scoring import number_column, probability_columns, shared_items

_CLEAR_BIAS = 0.4  # levels


class LevelReview(ClassReview):
    words = Words(label="level", classes="levels")

    @cached_property
    def measure(self) -> Measure:  # type: ignore[override]
        meaning = (
            "Accuracy is the estimated chance that an annotator gives exactly the right level. Someone who is "
            "steadily strict or lenient has a low accuracy, yet their labels are useful, so they are not flagged."
        )
        return replace(super().measure, meaning=meaning)

    def distance(self, answers: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.abs((answers - others) @ level_values(self.labels.classes))

    def about_shares(self, figures: Figures) -> Answer:
        return replace(super().about_shares(figures), rows=figures.shares)  # in the order of the scale

    def reconsider(self, reasons: pd.Series) -> pd.Series:
        noise, bias = self.result.annotators["noise_sd"], self.result.annotators["bias"]
        return reasons.mask((noise <= 1.25 * noise.median()) & (bias.abs() > _CLEAR_BIAS), "")

    def habits(self) -> dict[Any, str]:
        table = self.result.annotators
        least = np.maximum(_CLEAR_BIAS, 2 * table["noise_sd"] / np.sqrt(table["n_labels"]))
        return super().habits() | {
            name: f"Rates about {abs(bias):.1f} levels too {'high' if bias > 0 else 'low'}."
            for name, bias in table["bias"][table["bias"].abs() > least].items()
        }

    def cells(self, row: Mapping[str, Any]) -> dict[str, str]:
        return super().cells(row) | {"Mean": f"{row['mean']:z.2f}"}


class HeldOutLevels(HeldOutClasses):
    methods = methods_with_features = ("majority-vote", "auto")


def level_scores(
    label: pd.Series, mean: pd.Series, probabilities: pd.DataFrame, gold: pd.Series
) -> dict[str, float]:
    """The scores of classes and, on the scale, `mae` and `correlation` (Pearson's) of `mean` with the gold.

    Gold that lies between two levels counts as it is on the scale, and as the nearer level among the classes.
    """
    rows, gold = shared_items(label.index, gold)
    levels, values = probabilities.columns.to_numpy(), level_values(probabilities.columns)
    if are_numbers(levels) and are_numbers(gold):  # it may have a level that no annotator gave
        truth = as_numbers(gold)
        inside = (truth >= values.min()) & (truth <= values.max())
        named = gold.astype(object)
        named[inside] = levels[level_codes(gold[inside], levels)]
    else:
        codes = level_codes(gold, levels)
        truth, named = values[codes], pd.Series(levels[codes], gold.index)
    found, codes = mean.to_numpy(float)[rows], match_classes(named, levels)
    return classification_scores(probabilities, named) | {
        "accuracy": float(np.mean((match_classes(label, levels)[rows] == codes) & (codes >= 0))),
        "mae": float(np.abs(found - truth).mean()),
        "correlation": float(np.corrcoef(found, truth)[0, 1] if np.ptp(found) * np.ptp(truth) else np.nan),
    }


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    table = read_table(path, encoding)
    label, truth = (read_gold(each, "ordinal", encoding=encoding) for each in (path, gold))
    mean = number_column(table, "mean", label.index)
    return level_scores(label, mean, probability_columns(table, label.index), truth)


REVIEW, VALIDATION = LevelReview, HeldOutLevels
