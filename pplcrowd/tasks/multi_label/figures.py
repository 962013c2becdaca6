"""Sets of tags, as shares and estimates see them: an item's numbers say which tags it has."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.facts import EVERY, Facts
from pplcrowd.results.figures import Figure, Qualities, mean_figure, mean_losses
from pplcrowd.tasks.multi_label.estimates import chosen, prediction_table, tick_shares
from pplcrowd.tasks.multi_label.tag_sets import TagSets, set_names, tags_of


class TagFacts(Facts):
    @property
    def names(self) -> pd.Index:
        return pd.Index(tags_of(self.labels.classes), name="tag")

    def answers(self, label: np.ndarray) -> np.ndarray:
        return TagSets.of(self.labels.classes).members().astype(bool)[label].toarray()

    def values(self, label: np.ndarray) -> np.ndarray:
        return self.answers(label).astype(np.float32)

    def decide(self, beliefs: np.ndarray) -> np.ndarray:
        return chosen(beliefs)

    def loss(self, answers: np.ndarray, beliefs: np.ndarray, rows: Any = EVERY) -> np.ndarray:
        """The share of the tags that are missing or extra."""
        return np.abs(answers - beliefs[..., rows, :]).mean(-1, dtype=float)

    def table(self, ids: pd.Index, beliefs: np.ndarray) -> pd.DataFrame:
        return prediction_table(ids, self.names.to_numpy(), beliefs)

    def held_out(self) -> np.ndarray | None:
        packed = super().held_out()
        return None if packed is None else np.unpackbits(packed, axis=1, count=len(self.names)) > 0

    def qualities(self) -> Qualities:
        wrong, new = mean_losses(self)[0].scaled("wrong tags", self.expected.size), self.held_out()
        ours = self._f1(chosen(self.blind), self.truth > 0)
        return ours, None if new is None else self._f1(new, new[self.gold.known]), wrong

    def _f1(self, found: np.ndarray, at_gold: np.ndarray) -> Figure:
        """The micro-averaged F1 of the sets `found` (N, K), with `at_gold` in place of the gold items' own."""

        def mean(both: float, each: float) -> Figure:
            """Of `both` times the tags in both sets, plus `each` times the tags in each."""

            def parts(sets: np.ndarray, true: np.ndarray) -> np.ndarray:
                return (both * sets * true + each * (sets + true)).sum(-1, dtype=float)

            numbers = self.measured(lambda beliefs, rows: parts(found[rows], beliefs))
            variance = ((both * found + each) ** 2 * self.variance).sum(1, keepdims=True)
            mended = (parts(at_gold, self.truth).sum() - numbers.truth.sum()) / len(found)
            numbers = replace(numbers, variance=variance, bounds=(-np.inf, np.inf))
            return mean_figure("F1", numbers, self).scaled("F1", 1, float(mended))

        size = max(mean(0, 1).value, 1e-9)
        value = float(np.clip(mean(2, 0).value / size, 0, 1))
        # To first order, the error of a ratio is that of the numerator less the ratio times the denominator.
        error = mean(2, -value)
        return error.scaled("F1", 1 / size, value - error.value / size).widened(0)

    def traits(self) -> dict[tuple[str, str], np.ndarray]:
        return super().traits() | {("have fewer tags", "have more tags"): self.blind.sum(1).round(6)}

    @classmethod
    def consensus(cls, experts: Annotations) -> pd.Series:
        """The tags that most of them gave."""
        return pd.Series(
            set_names(tick_shares(experts, cls.say(experts)) > 0.5, tags_of(experts.classes)),
            experts.item_ids,
        )


FACTS = TagFacts
