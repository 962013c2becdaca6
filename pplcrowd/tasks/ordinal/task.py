"""The task `ordinal`."""

from pathlib import Path

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.io.tables import read_table
from pplcrowd.results.figures import Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.result import Result
from pplcrowd.tasks.classification.task import Classification
from pplcrowd.tasks.ordinal.estimates import level_table


class Ordinal(Classification):
    name, estimator = "ordinal", "CrowdOrdinalClassifier"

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
