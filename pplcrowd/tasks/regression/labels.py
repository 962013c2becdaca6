"""Ratings, as they are read."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.label_values import encode_numbers
from pplcrowd.data.notes import warn
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.labels import NumericGold


class Ratings(NumericGold):
    name = "regression"
    numeric = True

    def check_rules(self, rules: ReadOptions) -> None:
        if rules.classes is not None:
            raise InputError("Regression has no classes: leave out --classes, or --task regression.")

    def encode(self, column: Answers, rules: ReadOptions) -> tuple[np.ndarray, None]:
        return encode_numbers(column, rules), None

    def describe_values(self, labels: Annotations) -> str:
        return f" from {labels.label.min():g} to {labels.label.max():g}"

    def admit_gold(
        self, labels: Annotations, given: pd.Series | None, sources: list[pd.Series]
    ) -> Annotations:
        """Warns of gold that lies further outside the ratings than their whole range."""
        low, high = labels.label.min(), labels.label.max()
        if given is None or not len(far := given[~given.between(2 * low - high, 2 * high - low)]):
            return labels
        notes = list(labels.notes)
        warn(
            notes,
            f"The gold has values far outside the ratings, which run from {low:g} to {high:g}: "
            f"{some(far.map('{:g}'.format))} (of the item {some(far.index)}). They were used as given. "
            "Check for a typing error or another scale.",
        )
        return replace(labels, notes=tuple(notes))


KIND = Ratings()
