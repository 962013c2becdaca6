"""The task `ordinal`."""

from pathlib import Path

from pplcrowd.data.io.tables import read_table
from pplcrowd.tasks.task import Task


class Ordinal(Task):
    name, estimator = "ordinal", "CrowdOrdinalClassifier"

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        columns = read_table(path, encoding).columns
        return {"item", "confidence", "mean"} <= set(columns) and any(
            name.startswith("p_") for name in columns
        )


TASK = Ordinal()
