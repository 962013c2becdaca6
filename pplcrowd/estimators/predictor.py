"""What the estimators that take features add: a network's arguments, and predictions for new items."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags
from torch import Tensor, nn

from pplcrowd.data.batch import take_features
from pplcrowd.data.features.matching import as_features, item_ids, n_rows
from pplcrowd.data.features.sources import FeatureSource
from pplcrowd.errors import InputError, memory_explained
from pplcrowd.estimators.base import Callback, CrowdEstimator
from pplcrowd.inference.scope import isolated
from pplcrowd.models.predictors.networks import backbones
from pplcrowd.results.onnx_file import write_onnx

_BATCH_VALUES = 1_000_000  # feature values in one batch of predictions


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdPredictor(CrowdEstimator):
    network: nn.Module | None = None
    encoder: str | Path | None = None
    hidden: tuple[int, ...] | None = None
    dropout: float | None = None
    weight_decay: float | None = None
    optimizer: str = "adam"
    mixed_precision: bool = False

    _has_features = True

    def fit(
        self,
        X: Any,
        y: Any,
        gold: Any = None,
        *,
        random_gold: bool = False,
        experts: Any = (),
        item_table: Any = None,
        start_from: Any = None,
        append: bool = False,
        forget: Any = (),
        callback: Callback | None = None,
        keep_checkpoint: bool = False,
    ) -> Self:
        """Infer the true labels and the annotators' reliability, and train the model for new items.

        Args:
            X: the items' features: a table or array with a row for each, `Texts`, `Images` or a `Dataset`.
            y: the crowd's labels: `Annotations`, a long DataFrame or an items × annotators matrix.
            gold: known true labels for some items, as a Series or dict by item, a DataFrame or a file.
            random_gold: say that the gold items, and the experts' items, were drawn at random. Only such gold, and
                that of a review sheet, corrects the other labels and carries intervals.
            experts: the ids of annotators whose labels are the reference. They may disagree with each other.
            item_table: further columns about the items, as a table or file by item, for `pplcrowd.estimate`.
            start_from: an earlier fit, or its run folder. Its gold, excluded annotators, annotator groups and
                options of reading carry over; `gold` adds to its gold and wins where both have an item.
            append: add `y` to the labels of `start_from`. Otherwise the fit learns from `y` alone.
            forget: what should not carry over from `start_from`: any of "gold", "exclusions", "groups" and "reading".
            callback: called as `callback(estimator, record)` after each epoch of a network, with an
                estimator that can predict.
            keep_checkpoint: leave the `checkpoint` folder in place, so that the fit is safe until it is saved.

        Returns:
            This estimator.
        """
        if X is None:
            raise InputError(
                f"{type(self).__name__} needs features X. With labels alone, use Aggregator(task={self._task.name!r})."
            )
        return self._fit(
            X,
            y,
            gold,
            start_from,
            callback,
            keep_checkpoint,
            append,
            forget,
            item_table,
            random_gold=random_gold,
            experts=experts,
        )

    def predict_table(self, X: Any) -> pd.DataFrame:
        """The predictions for new items as a table.

        Args:
            X: the items' features, in the form that `fit` was given.

        Returns:
            A row for each item, by its id where `X` has ids, with the columns of `items_`. `attrs["notes"]` says what
            was done to the features, such as filling in empty cells.
        """
        X = as_features(X)
        table = self._table(X, row_ids(X))
        table.attrs["notes"] = tuple(self._preprocessor.notes)
        return table

    @property
    def network_(self) -> nn.Module:
        """A copy of your `network` with the weights that the fit gave it, in evaluation mode.

        Where a method trains one copy for each fold, as `auto` does, this is the first fold's.
        """
        self._fitted()
        trained = [] if self.model_ is None else backbones(self.model_)
        if self.network is not None and not trained:
            raise AttributeError(
                "The fit did not keep your network, because it did not predict the labels of held-out items. "
                "Train it for more epochs, or try other features."
            )
        if self.network is None:
            raise AttributeError(
                "This fit trained no network= of yours. For its whole model, use to_module()."
            )
        network = copy.deepcopy(self.network)
        network.load_state_dict(trained[0].state_dict())
        return network.eval()

    def to_module(self) -> nn.Module:
        """The model for new items as a plain torch module, with the scaling of the features inside it.

        Returns:
            A copy on the CPU, in evaluation mode. It maps a tensor of raw numeric features or pixels, (items, ...),
            to what `predict_proba` gives, or to what `predict` gives where there are no probabilities.
            `module[0].description` says what the input must be.
        """
        output = self._output(copy.deepcopy(self._predictor))[0]
        return nn.Sequential(self._preprocessor.raw_input()[0], output).cpu().eval().requires_grad_(False)

    def to_onnx(self, path: str | Path) -> None:
        """Write `to_module()` as an ONNX file, whole or not at all. It needs the `onnx` extra.

        Args:
            path: the file to write. Its input, `features`, is float32 and takes any number of items. Its metadata
                holds JSON values: `input` describes the input, and `classes` names the output's columns.
        """
        module = self.to_module()
        raw, metadata = self._preprocessor.raw_input()
        name = self._output(self._predictor)[1]
        metadata |= {"input": raw.description}
        if hasattr(self, "classes_"):
            metadata["classes"] = pd.Index(self.classes_).tolist()
        example = torch.zeros(3, *raw.shape, dtype=torch.int64 if raw.token_ids else torch.float32)
        write_onnx(module, example, Path(path), name, metadata)

    @property
    def _predictor(self) -> Any:
        """The model for new items. An estimator that a callback gets has one before it has a result."""
        if "model_" not in vars(self):
            self._fitted()
        return getattr(self.model_, "predictor", None)

    def _table(self, X: Any, ids: pd.Index) -> pd.DataFrame:
        raise NotImplementedError

    def _output(self, predictor: Any) -> tuple[nn.Module, str]:
        """The module from prepared features to the served output, and that output's name."""
        raise InputError(f"A {self._task.name} model cannot be exported. Predict with pplcrowd itself.")

    @memory_explained()
    def _apply(self, X: Any, function: Callable[[Any, Tensor], Tensor]) -> np.ndarray:
        """`function(predictor, x)` over new items, which are prepared as in `fit`, in batches."""
        predictor = self._predictor
        self._preprocessor.progress = self.verbose
        source: FeatureSource = self._preprocessor.transform(X)
        size = int(np.clip(_BATCH_VALUES // max(1, int(np.prod(source.shape))), 8, 8192))
        parts = []
        for start in range(0, len(source), size):
            x = take_features(source, np.arange(start, min(start + size, len(source))), self._device)
            with isolated(self._device), torch.no_grad():
                parts.append(function(predictor, x).cpu())
        return torch.cat(parts).double().numpy()

    def _values(self, X: Any, return_std: bool) -> Any:
        """What a model whose predictor is a `Regressor` says of new items, in the user's units."""
        standard = self._apply(X, lambda predictor, x: predictor.network(x))
        values = self._predictor.offset + self._predictor.gain * standard
        return (values, np.full_like(values, self._predictor.sd)) if return_std else values

    def __sklearn_tags__(self) -> Tags:
        # None is tagged as a classifier: scikit-learn would stratify its folds, which fails on a wide y.
        tags = super().__sklearn_tags__()
        if not self._task.has_own_features:
            tags.target_tags.required = tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def row_ids(X: Any) -> pd.Index:
    """The ids of the items whose features are `X`, or their row numbers where it has none."""
    ids = item_ids(X)
    return (pd.RangeIndex(n_rows(X)) if ids is None else ids).rename("item")
