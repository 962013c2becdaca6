"""The task `classification`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.figures import Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.result import Result
from pplcrowd.results.tables import item_table
from pplcrowd.tasks.classification.contradictions import contradictions
from pplcrowd.tasks.classification.figures import class_index, figures_by_model
from pplcrowd.tasks.classification.warnings import chance_warnings
from pplcrowd.tasks.task import FIGURES, Task

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems
    from pplcrowd.tasks.method import Method


class Classification(Task):
    name, estimator = "classification", "CrowdClassifier"

    def item_table(self, labels: Annotations, probabilities: np.ndarray) -> pd.DataFrame:
        """`Result.items` from the probabilities (N, C), once gold has corrected them."""
        return item_table(labels, probabilities)

    def with_gold(self, result: Result, corrects: bool) -> tuple[Result, Figures]:
        from pplcrowd.tasks.classification.conclusion import conclude

        return conclude(result, corrects, self.item_table)

    def figures(self, result: Result) -> Figures:
        if FIGURES in result.details:
            return Figures.from_json(result.details[FIGURES], class_index(result.annotations))
        return figures_by_model(result, Gold.of(result.annotations))

    def label_new(self, method: "Method", new: "NewItems") -> pd.DataFrame:
        """The method's verdicts, corrected by what the gold showed of the fit's."""
        from pplcrowd.tasks.classification.correction import Correction, Votes

        table, labels = super().label_new(method, new), new.data.annotations
        if "correction" not in (extras := new.result.extras):
            return table
        found, who = table.filter(regex="^p_").to_numpy(), labels.annotator
        votes = Votes(found, labels.item, np.where(who < new.n_known, who, -1), labels.label)
        correction = Correction(extras["correction"], extras["correction_mix"], extras["correction_support"])
        corrected = correction(votes, new.n_known)
        return self.item_table(labels, np.where(Gold.of(labels).known[:, None], found, corrected))

    def usual_label_new(self, new: "NewItems") -> pd.DataFrame:
        from pplcrowd.tasks.classification.from_confusions import label_new

        return label_new(new)

    def warnings(self, result: Result) -> list[str]:
        review = self.review(result)
        against_gold = contradictions(review, self.figures(result), "correction" in result.extras)
        return [*chance_warnings(result.annotations), *review.departures(), *against_gold]

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        """Any table of items and labels will do. The other tasks are asked first."""
        return True


TASK = Classification()
