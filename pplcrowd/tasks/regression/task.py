"""The task `regression`."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from pplcrowd.data.io.tables import read_table
from pplcrowd.results.figures import Figures
from pplcrowd.results.result import Result
from pplcrowd.tasks.regression.figures import MEAN, conclude, figures_by_model
from pplcrowd.tasks.task import FIGURES, Task

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems


class Regression(Task):
    name, estimator = "regression", "CrowdRegressor"

    def with_gold(self, result: Result, corrects: bool) -> tuple[Result, Figures]:
        """The methods for ratings learn the crowd's shift and gain from the gold themselves."""
        return conclude(result)

    def figures(self, result: Result) -> Figures:
        stored = result.details.get(FIGURES)
        return figures_by_model(result) if stored is None else Figures.from_json(stored, MEAN)

    def usual_label_new(self, new: "NewItems") -> pd.DataFrame:
        from pplcrowd.tasks.regression.new_items import label_new

        return label_new(new)

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        return "sd" in read_table(path, encoding).columns


TASK = Regression()
