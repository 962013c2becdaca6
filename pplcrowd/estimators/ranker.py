"""A reward model learned from crowd comparisons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from pplcrowd.data.features.matching import features_of
from pplcrowd.errors import InputError
from pplcrowd.estimators.predictor import CrowdPredictor
from pplcrowd.models.serving import UserUnits
from pplcrowd.tasks import find_task
from pplcrowd.tasks.pairwise.estimates import score_table
from pplcrowd.tasks.pairwise.pairs import TIE


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdRanker(CrowdPredictor):
    """Infers from comparisons the items' scores, the annotators' reliability and a reward model for new items.

    In `fit`, `X` has one row for each item, indexed by its id, and `y` has the columns annotator, left, right
    and label. `gold` holds true scores, higher being better.

    Args:
        method: "auto", "bradley-terry", or your own `AnnotatorModel`.
        annotator_features, label_features: what your own annotator model may read, as for `CrowdClassifier`.
        network, encoder, hidden, dropout: the reward model, as for `CrowdClassifier`.
        inference, chains, draws, epochs, batch_size, learning_rate, weight_decay, optimizer: its training, likewise.
        device, mixed_precision, checkpoint, random_state, verbose: how the fit runs, likewise.
    """

    chains: int | None = None
    draws: int | None = None

    _task = find_task("pairwise")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Score items, whether or not anybody compared them.

        Args:
            X: the features of N items, in the form that `fit` was given.
            return_std: also give how far the true scores usually lie from the predictions.

        Returns:
            (N,) scores on the scale of `items_["score"]`; with `return_std`, those and (N,) standard deviations.
        """
        return self._values(X, return_std)

    def score(self, X: Any, y: Any) -> float:
        """How well the predictions order compared items.

        Args:
            X: the features of the items in `y`.
            y: comparisons, as in `fit`.

        Returns:
            The share of those with a winner in which it has the higher prediction. Equal predictions count half.
        """
        labels = self._task.labels.convert(y)
        scores, sign = self.predict(features_of(labels, X)), TIE - labels.label
        if not sign.any():
            raise InputError("Every one of these comparisons is a tie, so there is no winner to predict.")
        agreement = sign * np.sign(scores[labels.item] - scores[labels.further["right"]])
        return float(0.5 + 0.5 * agreement.sum() / np.abs(sign).sum())

    def _output(self, predictor: Any) -> tuple[nn.Module, str]:
        return UserUnits(predictor), "scores"

    def _table(self, X: Any, ids: pd.Index) -> pd.DataFrame:
        return score_table(ids, *self.predict(X, return_std=True))
