"""A regression model learned from crowd ratings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from torch import nn

from pplcrowd.data.features.matching import align, as_features, take
from pplcrowd.estimators.predictor import CrowdPredictor
from pplcrowd.models.serving import UserUnits
from pplcrowd.tasks import find_task


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdRegressor(RegressorMixin, CrowdPredictor):
    """Infers the true values, each annotator's bias and noise, and a model for new items, together.

    `method` is a name from `pplcrowd methods`. The other arguments are those of `CrowdClassifier`. Given
    `network` or `hidden`, the method `auto` uses that network and tries no other form of f(x).

    After `fit`, see `items_`, `annotators_`, `history_`, `details_` and `to_arviz()`.
    """

    chains: int | None = None
    draws: int | None = None

    _task = find_task("regression")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The true value of each item; with `return_std`, also its standard deviation."""
        standard = self._apply(X, lambda model, x: model.predictor.network(x))
        predictor: Any = getattr(self.model_, "predictor", None)
        values = predictor.offset + predictor.gain * standard
        return (values, np.full_like(values, predictor.sd)) if return_std else values

    def _output(self, predictor: Any) -> tuple[nn.Module, str]:
        return UserUnits(predictor), "values"

    def _table(self, X: Any, ids: pd.Index) -> pd.DataFrame:
        values, sd = self.predict(X, return_std=True)
        return pd.DataFrame({"label": values, "sd": sd}, index=ids)

    def score(self, X: Any, y: Any) -> float:  # type: ignore[override]
        """R² of the predictions over every rating in `y`. For true values, the usual R²."""
        labels, X = self._task.labels.convert(y), as_features(X)
        return float(r2_score(labels.label, self.predict(take(X, align(X, labels)[0]))[labels.item]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags
