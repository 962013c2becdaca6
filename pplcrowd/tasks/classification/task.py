"""The task `classification`."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from pplcrowd.tasks.task import Task

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems


class Classification(Task):
    name, estimator = "classification", "CrowdClassifier"

    def usual_label_new(self, new: "NewItems") -> pd.DataFrame:
        from pplcrowd.tasks.classification.from_confusions import label_new

        return label_new(new)

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        """Any table of items and labels will do. The other tasks are asked first."""
        return True


TASK = Classification()
