"""True labels and annotator reliability from the labels alone."""

from pathlib import Path
from typing import Any, Self

import pandas as pd

from pplcrowd.errors import InputError
from pplcrowd.estimators.base import CrowdEstimator
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.priors import PerAnnotator


class Aggregator(CrowdEstimator):
    """Infers the true labels and each annotator's reliability without features.

    `task` is "classification" or "regression". `epochs` counts iterations under EM. The other arguments
    and the fitted attributes are those of `CrowdClassifier`.
    """

    def __init__(
        self,
        method: str | AnnotatorModel = "auto",
        *,
        task: str = "classification",
        inference: str | None = None,
        likelihood: str | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        prior_accuracy: PerAnnotator = None,
        prior_strength: PerAnnotator = None,
        chains: int | None = None,
        draws: int | None = None,
        device: Any = "auto",
        checkpoint: str | Path | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.task = task
        self.inference = inference
        self.likelihood = likelihood
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.prior_accuracy = prior_accuracy
        self.prior_strength = prior_strength
        self.chains = chains
        self.draws = draws
        self.device = device
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    @property
    def _task(self) -> str:  # type: ignore[override]
        if self.task not in ("classification", "regression"):
            raise InputError(
                f"task must be 'classification' or 'regression', not {self.task!r}. For tagging use CrowdTagger."
            )
        return self.task

    def fit(self, y: Any, gold: Any = None, *, start_from: Any = None) -> Self:
        """Fit to crowd labels `y`. `gold` gives known true labels; `start_from` is an earlier fit or run."""
        return self._fit(None, y, gold, start_from)

    def fit_predict(self, y: Any, gold: Any = None) -> pd.Series:
        """The inferred label of each item."""
        return self.fit(y, gold).items_["label"]
