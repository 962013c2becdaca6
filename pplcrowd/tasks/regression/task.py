"""The task `regression`."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from pplcrowd.data.io.tables import read_table
from pplcrowd.tasks.task import Task

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems


class Regression(Task):
    name, estimator = "regression", "CrowdRegressor"

    def usual_label_new(self, new: "NewItems") -> pd.DataFrame:
        from pplcrowd.tasks.regression.estimates import label_new

        return label_new(new)

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        return "sd" in read_table(path, encoding).columns


TASK = Regression()
