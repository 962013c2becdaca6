"""A model of levels on a scale, learned from crowd labels."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from pplcrowd.estimators.classifier import CrowdClassifier
from pplcrowd.tasks import find_task
from pplcrowd.tasks.ordinal.estimates import with_mean


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdOrdinalClassifier(CrowdClassifier):
    """Infers the true levels, each annotator's thresholds and noise, and a model for new items, together.

    The labels are numbers, an ordered Categorical, or names that were read with `task="ordinal"` and `classes=`.

    After `fit`, `classes_` has the levels in order. `items_` and `predict_table` have the columns of classes and
    also `mean`, the expected level. `annotators_` adds `bias`, `noise_sd` and `threshold_<level>`.

    Args:
        method: "auto" or "majority-vote". Given `network` or `hidden`, "auto" uses that network and tries no other
            form of f(x).
        network, encoder, hidden, dropout: the model for new items, as for `CrowdClassifier`.
        inference, chains, draws, epochs, batch_size, learning_rate, weight_decay, optimizer: its training, likewise.
        annotator_features, label_features: what else an annotator model may read, likewise.
        device, mixed_precision, checkpoint, random_state, verbose: how the fit runs, likewise.
        likelihood, loss, prior_accuracy, prior_strength, annotator_groups: no ordinal method takes these.
    """

    _task = find_task("ordinal")

    def _table(self, X: Any, ids: pd.Index) -> pd.DataFrame:
        return with_mean(super()._table(X, ids), self.classes_)
