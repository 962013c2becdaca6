"""A regression model learned from crowd ratings."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from torch import nn

from pplcrowd.data.features.matching import features_of
from pplcrowd.estimators.predictor import CrowdPredictor
from pplcrowd.models.serving import UserUnits
from pplcrowd.tasks import find_task


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdRegressor(RegressorMixin, CrowdPredictor):
    """Infers the true values, each annotator's bias and noise, and a model for new items, together.

    Args:
        method: a method for regression from `pplcrowd methods`. Given `network` or `hidden`, "auto" uses that
            network and tries no other form of f(x).
        network, encoder, hidden, dropout: the model for new items, as for `CrowdClassifier`.
        inference, chains, draws, epochs, batch_size, learning_rate, weight_decay, optimizer: its training, likewise.
        annotator_features, label_features: what else an annotator model may read, likewise.
        device, mixed_precision, checkpoint, random_state, verbose: how the fit runs, likewise.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 2))
        >>> ratings = X[:, :1] + [-1, 0, 1] + rng.normal(0, 0.3, (100, 3))  # three annotators with a bias each
        >>> regressor = pplcrowd.CrowdRegressor(random_state=0).fit(X, ratings)
        >>> [round(bias) for bias in regressor.annotators_["bias"]]
        [-1, 0, 1]
        >>> round(regressor.predict([[1.0, 0.0]])[0])
        1
    """

    chains: int | None = None
    draws: int | None = None

    _task = find_task("regression")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The true values of new items.

        Args:
            X: the features of N items, in the form that `fit` was given.
            return_std: also give how far the true values usually lie from the predictions.

        Returns:
            (N,) values; with `return_std`, those and (N,) standard deviations.
        """
        return self._values(X, return_std)

    def _output(self, predictor: Any) -> tuple[nn.Module, str]:
        return UserUnits(predictor), "values"

    def _table(self, X: Any, ids: pd.Index) -> pd.DataFrame:
        values, sd = self.predict(X, return_std=True)
        return pd.DataFrame({"label": values, "sd": sd}, index=ids)

    def score(self, X: Any, y: Any) -> float:  # type: ignore[override]
        """How well the predictions match some ratings.

        Args:
            X: the items' features.
            y: ratings in any form that `fit` takes, or one true value for each item.

        Returns:
            R² over every rating in `y`.
        """
        labels = self._task.labels.convert(y)
        return float(r2_score(labels.label, self.predict(features_of(labels, X))[labels.item]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
