"""The task `multi-label`."""

from pathlib import Path

import numpy as np

from pplcrowd.data.io.numerals import to_numbers
from pplcrowd.data.io.tables import read_table
from pplcrowd.tasks.task import Task


class MultiLabel(Task):
    name, estimator = "multi-label", "CrowdMultiLabelClassifier"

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
