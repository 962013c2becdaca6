"""The task `ordinal`."""

from pathlib import Path

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.io.tables import read_table
from pplcrowd.results.figures import Figures
from pplcrowd.results.levels import level_table
from pplcrowd.results.result import Result
from pplcrowd.tasks.classification.task import Classification
from pplcrowd.tasks.gold import Gold
from pplcrowd.tasks.ordinal.review import LevelReview
from pplcrowd.tasks.task import Task


class Ordinal(Classification):
    name, estimator, review = "ordinal", "CrowdOrdinalClassifier", LevelReview
    own_method = Task.own_method

    def item_table(self, labels: Annotations, probabilities: np.ndarray) -> pd.DataFrame:
        return level_table(labels, probabilities)

    def with_gold(self, result: Result, corrects: bool) -> tuple[Result, Figures]:
        """Without random gold the annotators stay as fitted, as the model's own doubt covers the true thresholds."""
        return super().with_gold(result, corrects and Gold.of(result.annotations).is_sample)

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        columns = read_table(path, encoding).columns
        return {"item", "confidence", "mean"} <= set(columns) and any(
            name.startswith("p_") for name in columns
        )


TASK = Ordinal()
