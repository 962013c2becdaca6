"""A model of sets of tags, learned from crowd labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from pplcrowd.data.features.matching import features_of
from pplcrowd.estimators.predictor import CrowdPredictor
from pplcrowd.models.predictors.scored import TagProbabilities
from pplcrowd.tasks import find_task
from pplcrowd.tasks.multi_label.estimates import chosen, prediction_table
from pplcrowd.tasks.multi_label.labels import indicators
from pplcrowd.tasks.multi_label.review import f1


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdMultiLabelClassifier(CrowdPredictor):
    """Infers the true sets of tags, each annotator's rates of missing and inventing tags, and a model for new items.

    A label is the tags that one annotator ticked on one item: "a|b", a JSON list or a Python list in a cell of a
    DataFrame. An empty list is "none of them", and an empty cell is "not seen".

    After `fit`, `classes_` has the K tags.

    Args:
        method: "auto" or "majority-vote". Given `network` or `hidden`, "auto" uses that network and tries no other
            form of f(x).
        network, encoder, hidden, dropout: the model for new items, as for `CrowdClassifier`.
        inference, chains, draws, epochs, batch_size, learning_rate, weight_decay, optimizer: its training, likewise.
        annotator_features, label_features: what else an annotator model may read, likewise.
        device, mixed_precision, checkpoint, random_state, verbose: how the fit runs, likewise.
    """

    chains: int | None = None
    draws: int | None = None

    _task = find_task("multi-label")

    def predict_proba(self, X: Any) -> np.ndarray:
        """The chance that each item has each tag.

        Args:
            X: features of the kind that `fit` was given.

        Returns:
            (n, K) in the order of `classes_`. A row need not sum to 1.
        """
        return self._apply(X, lambda predictor, x: predictor.probabilities(x))

    def predict(self, X: Any) -> np.ndarray:
        """Which tags each item more likely has than not.

        Args:
            X: features of the kind that `fit` was given.

        Returns:
            (n, K) of 0 and 1, as scikit-learn's metrics take it. `predict_table` gives the tags by name.
        """
        return chosen(self.predict_proba(X)).astype(np.int64)

    def score(self, X: Any, y: Any) -> float:
        """How well the predictions match some sets of tags.

        Args:
            X: the items' features.
            y: labels in any form that `fit` takes, or a Series of true sets by item.

        Returns:
            The micro-averaged F1 over every set in `y`.
        """
        labels = self._task.labels.convert(y)
        predicted = self.predict(features_of(labels, X))[labels.item] > 0
        given = indicators(np.asarray(labels.classes), self.classes_)[labels.label]
        return float(f1(np.pad(predicted, ((0, 0), (0, given.shape[1] - predicted.shape[1]))), given))

    def _table(self, X: Any, ids: pd.Index) -> pd.DataFrame:
        probabilities = self.predict_proba(X)
        return prediction_table(ids, self.classes_, probabilities)

    def _output(self, predictor: Any) -> tuple[nn.Module, str]:
        return TagProbabilities(predictor), "probabilities"
