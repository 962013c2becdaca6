"""What every estimator does around its method: check, prepare, fit, save and load."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor, nn

from pplcrowd.data.annotations import Annotations, as_annotations
from pplcrowd.data.batch import CrowdData, Sizes, take_features
from pplcrowd.data.features.matching import align, as_features, take
from pplcrowd.data.features.preprocessing import Preprocessor
from pplcrowd.data.features.sources import FeatureSource
from pplcrowd.errors import InputError
from pplcrowd.estimators.cautions import check_classes, warn_about_crowd
from pplcrowd.estimators.inputs import with_content, with_gold_labels
from pplcrowd.inference.scope import Values, isolated, resolve_device, seed_torch
from pplcrowd.inference.training.distributed import Processes
from pplcrowd.inference.training.loop import Record, Trainer
from pplcrowd.methods.shared.execution import join, training
from pplcrowd.methods.shared.problem import Blueprint, Problem
from pplcrowd.methods.shared.settings import Settings, from_json
from pplcrowd.methods.shared.warm_start import FeatureState, start_from_run
from pplcrowd.methods.table import check_call, find_method
from pplcrowd.results.folder import StoredModel, load_run, save_run, under
from pplcrowd.results.posterior import as_arviz
from pplcrowd.results.result import Result

Callback = Callable[[Any, Record], None]
_BATCH_VALUES = 1_000_000  # feature values in one batch of predictions


class _NotFitted(NotFittedError, InputError):
    pass


class CrowdEstimator(BaseEstimator):
    """Subclasses list their arguments in `__init__`, name their task and say how to predict."""

    result_: Result
    model_: nn.Module | None
    _task: str
    _preprocessor: Any
    _latents: Values
    _writes = True

    # Fitting

    def _fit(
        self,
        X: Any,
        y: Any,
        gold: Any = None,
        start_from: Any = None,
        callback: Callback | None = None,
        keep_checkpoints: bool = False,
    ) -> Self:
        settings, world = self._settings(), Processes.find()
        method = find_method(self._task, settings.method)
        inference = check_call(method, settings, has_features=X is not None)
        earlier = self._earlier(start_from)
        settings = join(world, settings, self.get_params(deep=False).get("random_state"))
        notes: list[str] = []
        with isolated(settings.device), torch.enable_grad():
            seed_torch(settings.random_state, settings.device)
            data, preprocessor = self._prepare(X, y, gold, settings, notes)
            example = data.features(np.zeros(2, dtype=np.int64))
            trainer = Trainer(settings.random_state, settings.verbose, settings.optimizer, world=world)
            trainer.mixed_precision = settings.mixed_precision
            if callback is not None:
                trainer.on_epoch = self._watcher(callback, data.annotations, preprocessor, settings)
            problem = Problem(
                method, inference, settings, data, Blueprint(data.sizes, settings, example), trainer
            )
            problem.notes, problem.has_network = notes, example is not None
            if earlier is not None:
                start_from_run(problem, *earlier, _state(preprocessor))
            with training(problem, keep_checkpoints):
                fitted = method.fit(problem)
        warn_about_crowd(problem, fitted.estimates)
        self.result_ = Result(
            **{field.name: getattr(fitted.estimates, field.name) for field in fields(fitted.estimates)},
            task=self._task,
            method=method.name,
            inference=inference,
            annotations=data.annotations,
            history=pd.DataFrame(trainer.history, columns=["stage", "epoch", "loss"]),
            notes=(*data.annotations.notes, *notes),
            warnings=tuple(problem.warnings),
            settings=replace(settings, checkpoint=None).to_json(),
        )
        self._adopt(fitted.model, data.annotations, preprocessor, settings.device)
        self._latents, self._writes = fitted.latents, world.rank == 0
        self._blueprint = {"choices": fitted.choices, "example": _describe(example)}
        return self

    def _settings(self) -> Settings:
        settings, world = Settings.of(self.get_params(deep=False)), Processes.find()
        device = resolve_device(world.own_device(settings.device))
        return replace(settings, device=device, verbose=settings.verbose and world.rank == 0)

    def _prepare(
        self, X: Any, y: Any, gold: Any, settings: Settings, notes: list[str]
    ) -> tuple[CrowdData, Any]:
        """The data on the device, and the fitted preprocessor: anything with `transform` and `get_state`."""
        labels, gold_vector = with_gold_labels(as_annotations(y, self._task), gold, notes)
        check_classes(labels)
        if X is None:
            return CrowdData(labels, gold=gold_vector, device=settings.device), None
        X = as_features(X)
        rows, left_out = align(X, labels)
        X = take(X, rows)
        raw, counts = settings.network is not None, find_method(self._task, settings.method).counts
        preprocessor = Preprocessor(settings.encoder, raw, settings.device, settings.verbose, counts=counts)
        source = preprocessor.fit_transform(X)
        notes += [*left_out, *preprocessor.notes]
        return CrowdData(with_content(labels, X), source, gold_vector, device=settings.device), preprocessor

    def _earlier(self, start_from: Any) -> tuple[Result, nn.Module | None, FeatureState] | None:
        """The result, the model and the state of the preprocessor of the fit to start from."""
        if start_from is None:
            return None
        if isinstance(start_from, str | Path):
            result, stored = load_run(Path(start_from))
            model, state = None, _stored_state(stored)
            if not any(isinstance(result.settings[name], dict) for name in ("method", "network")):
                settings = Settings.of(from_json(result.settings) | {"device": torch.device("cpu")})
                model = _rebuild(result, stored, settings)
        elif isinstance(start_from, CrowdEstimator):
            result, model, state = start_from._fitted(), start_from.model_, _state(start_from._preprocessor)
        else:
            raise InputError(
                f"start_from takes a fitted estimator or a run folder, not {type(start_from).__name__}."
            )
        if result.task != self._task:
            raise InputError(f"The run to start from is a {result.task} run, not {self._task}.")
        return result, model, state

    def _watcher(
        self, callback: Callback, labels: Annotations, preprocessor: Any, settings: Settings
    ) -> Callable[[Record, nn.Module], None]:
        """Calls back with a twin of this estimator that predicts with the weights of the moment."""
        twin = type(self)(**self.get_params(deep=False))

        def on_epoch(record: Record, objective: nn.Module) -> None:
            model = getattr(objective, "model", None)
            if preprocessor is None or hasattr(getattr(model, "predictor", None), "network"):
                twin._adopt(model, labels, preprocessor, settings.device)
                callback(twin, record)

        return on_epoch

    def _adopt(
        self, model: nn.Module | None, labels: Annotations, preprocessor: Any, device: torch.device
    ) -> None:
        self.model_ = None if model is None else model.eval()
        self._preprocessor, self._device = preprocessor, device
        if labels.classes is not None:
            self.classes_ = labels.classes

    # What was found

    def _fitted(self) -> Result:
        if "result_" not in vars(self):
            raise _NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.result_

    @property
    def items_(self) -> pd.DataFrame:
        """By item: the inferred label and how sure it is."""
        return self._fitted().items

    @property
    def annotators_(self) -> pd.DataFrame:
        """By annotator: their reliability, with 90% intervals where the fit has a posterior."""
        return self._fitted().annotators

    @property
    def confusions_(self) -> xr.DataArray:
        """(annotator, true_class, given_class)."""
        confusions = self._fitted().confusions
        if confusions is None:
            raise AttributeError("Ratings have no confusion matrices. See annotators_ for bias and noise.")
        return confusions

    @property
    def history_(self) -> pd.DataFrame:
        """The loss of each epoch."""
        return self._fitted().history

    @property
    def details_(self) -> dict[str, Any]:
        """What the method chose and why."""
        return self._fitted().details

    def to_arviz(self) -> Any:
        """The posterior: `InferenceData` under ArviZ 0.x, `xarray.DataTree` from 1.0 on."""
        result = self._fitted()
        if result.posterior is None:
            method = find_method(result.task, self.get_params(deep=False)["method"])
            kinds = method.without_features if self._preprocessor is None else method.with_features
            ways = [f"inference={kind!r}" for kind in kinds if kind in ("svi", "nuts")]
            raise InputError(
                f"{result.method} fitted by {result.inference} is a point estimate and has no posterior. "
                f"To get one, fit again with {' or '.join(ways) or 'the method auto, whose inference is svi'}."
            )
        return as_arviz(result.posterior)

    # Predicting

    def _feature_batches(self, X: Any) -> Iterator[Tensor]:
        """New items' features, prepared as in `fit`, on the device."""
        if "model_" not in vars(self):
            self._fitted()
        source: FeatureSource = self._preprocessor.transform(X)
        size = int(np.clip(_BATCH_VALUES // max(1, int(np.prod(source.shape))), 8, 8192))
        for start in range(0, len(source), size):
            yield take_features(source, np.arange(start, min(start + size, len(source))), self._device)

    def _apply(self, X: Any, function: Callable[[Any, Tensor], Tensor]) -> np.ndarray:
        """`function(model, x)` over new items, in batches."""
        parts = []
        for x in self._feature_batches(X):
            with isolated(self._device), torch.no_grad():
                parts.append(function(self.model_, x).cpu())
        return torch.cat(parts).double().numpy()

    # Saving

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write a run folder, whole or not at all. `overwrite` replaces only a folder that is a run.

        After a fit under torchrun, rank 0 writes and the others return at once.
        """
        self._save(Path(path), overwrite, {})

    def _save(self, path: Path, overwrite: bool, texts: Mapping[str, str]) -> None:
        result = self._fitted()
        if not self._writes:
            return
        tensors = {f"latents/{name}": value for name, value in self._latents.items()}
        if self.model_ is not None:
            tensors |= {f"weights/{name}": value for name, value in self.model_.state_dict().items()}
        arrays = {name: _to_numpy(tensor) for name, tensor in tensors.items()}
        meta = {"estimator": type(self).__name__, **self._blueprint, "preprocessing": None}
        if self._preprocessor is not None:
            meta["preprocessing"], learned = self._preprocessor.get_state()
            arrays |= {f"preprocessing/{name}": array for name, array in learned.items()}
        save_run(path, result, StoredModel(meta, arrays), overwrite, texts)

    def _restore(self, result: Result, stored: StoredModel) -> Self:
        settings, preprocessor = self._settings(), None
        if (state := _stored_state(stored)) is not None:
            preprocessor = self._restore_preprocessor(*state, settings)
        self.result_ = result
        self._adopt(_rebuild(result, stored, settings), result.annotations, preprocessor, settings.device)
        latents = under("latents/", stored.arrays)
        self._latents = {name: torch.tensor(array, device=settings.device) for name, array in latents.items()}
        self._blueprint = {name: stored.meta[name] for name in ("choices", "example")}
        return self

    def _restore_preprocessor(
        self, meta: dict[str, Any], arrays: dict[str, np.ndarray], settings: Settings
    ) -> Any:
        return Preprocessor.from_state(meta, arrays, settings.device, settings.verbose)

    def __sklearn_is_fitted__(self) -> bool:
        return "result_" in vars(self)


def _state(preprocessor: Any) -> FeatureState:
    return None if preprocessor is None else preprocessor.get_state()


def _stored_state(stored: StoredModel) -> FeatureState:
    meta = stored.meta["preprocessing"]
    return None if meta is None else (meta, under("preprocessing/", stored.arrays))


def _rebuild(result: Result, stored: StoredModel, settings: Settings) -> nn.Module | None:
    described, example = stored.meta["example"], None
    if described is not None:
        dtype = torch.int64 if described["dtype"] == "int64" else torch.get_default_dtype()
        example = torch.zeros(2, *described["shape"], dtype=dtype, device=settings.device)
    blueprint = Blueprint(Sizes.of(result.annotations), settings, example, stored.meta["choices"])
    with isolated(settings.device):
        model = find_method(result.task, settings.method).build(blueprint)
    if model is None:
        return None
    try:
        model.load_state_dict(
            {name: torch.tensor(array) for name, array in under("weights/", stored.arrays).items()}
        )
    except RuntimeError as error:
        raise InputError(
            f"The run's weights do not fit the network or method that it was opened with. {error}"
        ) from None
    return model.to(settings.device)


def _describe(example: Tensor | None) -> dict[str, Any] | None:
    if example is None:
        return None
    return {"shape": list(example.shape[1:]), "dtype": str(example.dtype).removeprefix("torch.")}


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()
