"""Boxes, as estimates see them: each image has a number of objects of each class."""

from functools import cached_property

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.io.regions import pack
from pplcrowd.results.facts import Facts
from pplcrowd.results.figures import Qualities, mean_figure
from pplcrowd.results.means import MODEL_DOUBT, Numbers
from pplcrowd.tasks.boxes.labels import CORNERS, KIND
from pplcrowd.tasks.boxes.objects import Candidates, candidate_table, n_right, object_table, probable


class BoxFacts(Facts):
    bounds = (0.0, np.inf)
    has_label_losses, fits_all_gold = False, True

    @property
    def names(self) -> pd.Index:
        return pd.Index(self.labels.classes, name="class")

    @cached_property
    def expected(self) -> np.ndarray:
        """From the crowd alone, with the objects that probably nobody drew."""
        return self.result.extras["counts"]

    @cached_property
    def blind(self) -> np.ndarray:
        return self.expected

    @cached_property
    def variance(self) -> np.ndarray:
        return self.result.extras["count_variance"]

    def values(self, label: np.ndarray) -> np.ndarray:
        return label

    def numbers(self) -> Numbers:
        shared = np.hypot(self.expected * self.result.extras["count_error"], MODEL_DOUBT * self.variance)
        return Numbers(self.expected, self.variance, self.truth, self.bounds, shrunk=True, shared_sd=shared)

    def qualities(self) -> Qualities:
        """The F1 of the objects, from how many of them are wrong and how many true ones are missing."""
        table, n_images = candidate_table(self.result.extras["candidates"]), self.labels.n_items
        kept, known = table[probable(table)], self.gold.known
        n_kept, hits = (np.bincount(kept["item"], weight, n_images) for weight in (None, kept["confidence"]))
        right = np.zeros(n_images)
        for (item,), n in n_right(kept, KIND.gold_table(self.labels), ["item"]).items():
            right[item] = n
        errors = (n_kept + self.expected.sum(1) - 2 * hits)[:, None]
        found = ((n_kept - 2 * right)[known] + self.truth.sum(1))[:, None]
        numbers = Numbers(errors, errors, found, self.bounds, shared_sd=MODEL_DOUBT * errors)
        wrong = mean_figure("wrong", numbers, self).scaled("wrong", n_images, -float(found.sum()))
        n_boxes = 2 * self.truth.sum() + (n_kept + self.expected.sum(1))[~known].sum()
        return wrong.scaled("F1", -1 / max(n_boxes, wrong.high, 1), 1), None, wrong

    @classmethod
    def consensus(cls, experts: Annotations) -> pd.Series:
        """Their majority vote."""
        candidates = Candidates.of(experts)
        table = object_table(experts, candidates.found(candidates.votes, candidates.median))
        boxes = {
            item: pack(rows.itertuples(index=False))
            for item, rows in table[["label", *CORNERS]].groupby("item")
        }
        return pd.Series([boxes.get(item, pack(())) for item in experts.item_ids], experts.item_ids)


FACTS = BoxFacts
