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

    Args:
        method: a name from `pplcrowd methods` that needs no features, or an `AnnotatorModel` of your own.
        task: the kind of label: "classification", "regression", "ordinal", "multi-label", "pairwise" or "boxes".
        inference, likelihood, chains, draws, prior_accuracy, prior_strength, annotator_groups: the model and its
            inference, as for `CrowdClassifier`.
        annotator_features, label_features: what else an annotator model may read, as for `CrowdClassifier`.
        epochs, batch_size, learning_rate, device, checkpoint, random_state, verbose: how the fit runs, as for
            `CrowdClassifier`.

    Example:
        >>> votes = pd.DataFrame(
        ...     {"ann": ["cat", "dog", "dog"], "ben": ["cat", "dog", "cat"], "cy": ["cat", None, "dog"]},
        ...     index=["a.jpg", "b.jpg", "c.jpg"],
        ... )
        >>> fit = pplcrowd.Aggregator(random_state=0).fit(votes)
        >>> fit.items_["label"].to_dict()
        {'a.jpg': 'cat', 'b.jpg': 'dog', 'c.jpg': 'dog'}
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
        random_gold: bool = False,
        experts: Any = (),
        item_table: Any = None,
        start_from: Any = None,
        append: bool = False,
        forget: Any = (),
        keep_checkpoint: bool = False,
    ) -> Self:
        """Infer the true labels and the annotators' reliability.

        Args:
            y: the crowd's labels: `Annotations`, a long DataFrame or an items × annotators matrix.
            gold: known true labels for some items, as a Series or dict by item, a DataFrame or a file.
            random_gold, experts, item_table, start_from, append, forget, keep_checkpoint: as for
                `CrowdClassifier.fit`.

        Returns:
            This estimator.
        """
        return self._fit(
            None,
            y,
            gold,
            start_from,
            None,
            keep_checkpoint,
            append,
            forget,
            item_table,
            random_gold=random_gold,
            experts=experts,
        )

    def fit_predict(self, y: Any, gold: Any = None, **options: Any) -> pd.Series:
        """Fit, and give the inferred labels.

        Args:
            y, gold, options: as for `fit`.

        Returns:
            Each item's label, or for comparisons its score, by item id.
        """
        return self.fit(y, gold, **options).items_[self._task.value_column]
