"""The task `multi-label`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.data.io.numerals import to_numbers
from pplcrowd.data.io.tables import read_table
from pplcrowd.results.figures import Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.result import Result
from pplcrowd.tasks.classification.warnings import CHANCE_ALPHA
from pplcrowd.tasks.multi_label.conclusion import conclude, tag_index
from pplcrowd.tasks.multi_label.correction import corrected
from pplcrowd.tasks.multi_label.estimates import item_table, tick_shares
from pplcrowd.tasks.task import FIGURES, Task

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems
    from pplcrowd.tasks.method import Method


class MultiLabel(Task):
    name, estimator = "multi-label", "CrowdMultiLabelClassifier"

    def with_gold(self, result: Result, corrects: bool) -> tuple[Result, Figures]:
        return conclude(result, corrects)

    def figures(self, result: Result) -> Figures:
        return Figures.from_json(result.details[FIGURES], tag_index(result.annotations))

    def label_new(self, method: "Method", new: "NewItems") -> pd.DataFrame:
        """The method's verdicts, corrected by what the gold showed of the fit's."""
        table, labels = super().label_new(method, new), new.data.annotations
        if "correction" not in new.result.extras:
            return table
        found = table.filter(regex="^p_").to_numpy()
        better = corrected(new.result.extras, found, tick_shares(labels))
        return item_table(labels, np.where(Gold.of(labels).known[:, None], found, better))

    def warnings(self, result: Result) -> list[str]:
        alpha = krippendorff_alpha(result.annotations)
        if not alpha < CHANCE_ALPHA:  # each tag is a choice between two classes
            return []
        return [
            f"The annotators agree no more than chance would have them (Krippendorff's alpha is {alpha:.3f}), so the "
            "inferred tags say little. Check that the right columns were read, and that the task can be done."
        ]

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        """A table of classes has a confidence, or at least one class in each row and probabilities that sum to 1."""
        table = read_table(path, encoding)
        tags = [name for name in table.columns if name.startswith("p_")]
        if not tags or "confidence" in table.columns or not {"item", "label"} <= set(table.columns):
            return False
        if table["label"].str.contains(r"\||^\[", regex=True).any():
            return True
        return not np.allclose(sum(to_numbers(name, table) for name in tags), 1, rtol=0, atol=1e-5)


TASK = MultiLabel()
