"""True labels and annotator reliability from the labels alone."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from pplcrowd.errors import InputError
from pplcrowd.estimators.base import CrowdEstimator
from pplcrowd.models.priors import PerAnnotator
from pplcrowd.tasks import find_task
from pplcrowd.tasks.task import Task


@dataclass(eq=False, repr=False, kw_only=True)
class Aggregator(CrowdEstimator):
    """Infers the true labels and each annotator's reliability without features.

    `task` is the kind of label, such as "classification", "regression" or "pairwise". `epochs` counts iterations
    under EM. The other arguments and the fitted attributes are those of `CrowdClassifier`.
    """

    task: str = "classification"
    likelihood: str | None = None
    prior_accuracy: PerAnnotator = None
    prior_strength: PerAnnotator = None
    annotator_groups: Any = None
    chains: int | None = None
    draws: int | None = None

    @property
    def _task(self) -> Task:
        task = find_task(self.task)
        if task.has_own_features:
            raise InputError(f"Aggregator does not take the task {self.task!r}. Use {task.estimator}.")
        return task

    def fit(
        self,
        y: Any,
        gold: Any = None,
        *,
        start_from: Any = None,
        append: bool = False,
        forget: Any = (),
        keep_checkpoint: bool = False,
    ) -> Self:
        """Fit to the crowd's labels `y`. The arguments are those of `CrowdClassifier.fit`."""
        return self._fit(None, y, gold, start_from, None, keep_checkpoint, append, forget)

    def fit_predict(self, y: Any, gold: Any = None) -> pd.Series:
        """The inferred label of each item; for comparisons, its score."""
        return self.fit(y, gold).items_[self._task.value_column]
