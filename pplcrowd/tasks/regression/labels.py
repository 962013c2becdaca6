"""Ratings, as they are read."""

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.label_column import LabelColumn
from pplcrowd.data.label_values import LabelRules, encode_numbers
from pplcrowd.errors import InputError
from pplcrowd.tasks.labels import LabelKind


class Ratings(LabelKind):
    name = "regression"
    numeric = True
    unknown = np.nan

    def check_rules(self, rules: LabelRules) -> None:
        if rules.classes is not None:
            raise InputError("Regression has no classes: leave out --classes, or --task regression.")

    def encode(self, column: LabelColumn, rules: LabelRules) -> tuple[np.ndarray, None]:
        return encode_numbers(column, rules), None

    def encode_gold(self, column: LabelColumn, from_file: bool) -> tuple[pd.Index, np.ndarray]:
        numbers = encode_numbers(column, LabelRules(self.name, missing=""))
        return pd.Index(numbers), ~np.isnan(numbers)

    def describe_values(self, labels: Annotations) -> str:
        return f" from {labels.label.min():g} to {labels.label.max():g}"

    def pair_distances(
        self, labels: Annotations, group: np.ndarray, label: np.ndarray, n_groups: int
    ) -> np.ndarray:
        centred = label - label.mean()
        n, sums, squares = (np.bincount(group, centred**power, n_groups) for power in range(3))
        return 2 * (n * squares - sums**2)

    def gold_values(self, gold: pd.Series, labels: Annotations) -> np.ndarray:
        return gold.to_numpy(float)


KIND = Ratings()
