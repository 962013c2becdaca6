"""The task `regression`."""

from pathlib import Path

from pplcrowd.data.io.tables import read_table
from pplcrowd.tasks.regression.review import RatingReview
from pplcrowd.tasks.task import Task


class Regression(Task):
    name, estimator, review = "regression", "CrowdRegressor", RatingReview

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        return "sd" in read_table(path, encoding).columns


TASK = Regression()
