"""A regression model learned from crowd ratings."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from torch import nn

from pplcrowd.data.annotations import as_annotations
from pplcrowd.data.features.matching import align, as_features, item_ids, take
from pplcrowd.errors import InputError
from pplcrowd.estimators.base import Callback, CrowdEstimator


class CrowdRegressor(RegressorMixin, CrowdEstimator):
    """Infers the true values, each annotator's bias and noise, and a model for new items, together.

    `method` is a name from `pplcrowd methods`. The other arguments are those of `CrowdClassifier`. Given
    `network` or `hidden`, the method `auto` uses that network and tries no other form of f(x).

    After `fit`, see `items_`, `annotators_`, `history_`, `details_` and `to_arviz()`.
    """

    _task = "regression"

    def __init__(
        self,
        method: str = "auto",
        *,
        inference: str | None = None,
        chains: int | None = None,
        draws: int | None = None,
        network: nn.Module | None = None,
        encoder: str | Path | None = None,
        hidden: tuple[int, ...] | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        optimizer: str = "adam",
        device: Any = "auto",
        mixed_precision: bool = False,
        checkpoint: str | Path | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.inference = inference
        self.chains = chains
        self.draws = draws
        self.network = network
        self.encoder = encoder
        self.hidden = hidden
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.optimizer = optimizer
        self.device = device
        self.mixed_precision = mixed_precision
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, gold: Any = None, *, start_from: Any = None, callback: Callback | None = None
    ) -> Self:
        """Fit to features `X` and ratings `y`: `Annotations`, a long DataFrame or a wide matrix.

        `gold` gives known true values for some items. `start_from` is an earlier fit or its run folder.
        `callback(estimator, record)` runs after each epoch of a network, with an estimator that can predict.
        """
        if X is None:
            raise InputError(
                "CrowdRegressor needs features X. With ratings alone, use Aggregator(task='regression')."
            )
        return self._fit(X, y, gold, start_from, callback)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The true value of each item; with `return_std`, also its standard deviation."""
        standard = self._apply(X, lambda model, x: model.predictor.network(x))
        predictor: Any = getattr(self.model_, "predictor", None)
        values = predictor.offset + predictor.gain * standard
        return (values, np.full_like(values, predictor.sd)) if return_std else values

    def predict_table(self, X: Any) -> pd.DataFrame:
        """label and sd, by the items' ids where `X` has them."""
        X = as_features(X)
        (values, sd), ids = self.predict(X, return_std=True), item_ids(X)
        index = pd.RangeIndex(len(values)) if ids is None else ids
        return pd.DataFrame({"label": values, "sd": sd}, index=index.rename("item"))

    def score(self, X: Any, y: Any) -> float:  # type: ignore[override]
        """R² of the predictions over every rating in `y`. For true values, the usual R²."""
        labels, X = as_annotations(y, self._task), as_features(X)
        return float(r2_score(labels.label, self.predict(take(X, align(X, labels)[0]))[labels.item]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags
