"""What every estimator does around its method: check, prepare, fit, save and load."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from pplcrowd.analysis.report import report_file
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.attach import attach_gold
from pplcrowd.data.batch import CrowdData
from pplcrowd.data.features.matching import align, as_features, n_rows, take, with_content
from pplcrowd.data.features.preprocessing import Preprocessor
from pplcrowd.data.notes import count
from pplcrowd.data.side_tables import with_annotator_table, with_item_table
from pplcrowd.errors import InputError, memory_explained
from pplcrowd.estimators.findings import Findings
from pplcrowd.estimators.folds import gold_by_item
from pplcrowd.inference.diagnostics import warn_about_fit
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Blueprint, Problem
from pplcrowd.inference.scope import isolated, seed_torch
from pplcrowd.inference.settings import Settings, from_json
from pplcrowd.inference.training.distributed import Processes
from pplcrowd.inference.training.execution import join, training
from pplcrowd.inference.training.loop import Record, Trainer
from pplcrowd.inference.training.placement import first_device, on_faster_device
from pplcrowd.inference.warm_start import FeatureState, start_from_run
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.fitted import hold_latents
from pplcrowd.results.folder import StoredModel, load_run, locked, save_run, stamp, under
from pplcrowd.results.later_labels import LaterLabels, check_carrying, check_task
from pplcrowd.results.model_store import (
    describe_example,
    feature_state,
    fitted_method,
    rebuild_model,
    store_model,
    stored_feature_state,
)
from pplcrowd.results.result import Result

Callback = Callable[[Any, Record], None]


@dataclass(eq=False, repr=False)
class CrowdEstimator(Findings):
    """A subclass adds its own arguments as fields, and names its task. `CrowdClassifier` documents them all."""

    method: str | AnnotatorModel = "auto"
    _: KW_ONLY
    inference: str | None = None
    annotator_features: Any = None
    label_features: str | Sequence[str] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    device: Any = "auto"
    checkpoint: str | Path | None = None
    random_state: Any = None
    verbose: bool = False

    _preprocessor: Any = field(init=False)
    _writes = True
    _is_clone = False
    _is_appended = False
    _source = None
    """The run folder that this fit was read from or appends to, and that folder's stamp at the time."""
    __metadata_request__score = {"sample_weight": None}  # noqa: RUF012  # a Pipeline passes it even when it is None

    # Fitting

    def check_settings(self) -> None:
        """Raise the `InputError` that `fit` would raise about the arguments, before any data is read."""
        self._task.find_method(self.method).check(self._settings(), self._has_features)

    @memory_explained()
    def _fit(
        self,
        X: Any,
        y: Any,
        gold: Any,
        start_from: Any,
        callback: Callback | None,
        keep_checkpoint: bool,
        append: bool,
        forget: Any,
        item_table: Any = None,
        **reference: Any,
    ) -> Self:
        """`reference` has `random_gold` and `experts`."""
        task, settings, processes = self._task, self._settings(), Processes.find()
        method = task.find_method(settings.method)
        inference = method.check(settings, self._has_features)
        forget = check_carrying(start_from is not None, append, forget)
        (earlier, source), later = self._earlier(start_from), None
        if earlier is not None:
            later = LaterLabels(task.labels, earlier[0], forget)
            y = later.to_fit(y, append, X)
            X = later.with_earlier_features(X) if append and X is not None else X
            if settings.annotator_groups is None and "groups" in method.options:
                groups = from_json(earlier[0].arguments).get("annotator_groups") or {}
                settings = replace(settings, annotator_groups=later.annotator_groups(groups, y))
        settings = join(processes, settings, self.random_state)
        notes: list[str] = [] if later is None else later.notes
        labels, gold = self._converted(y, gold, item_table, notes)
        labels, known = attach_gold(labels, gold, notes, sees_all=self._has_features, **reference)
        with isolated(settings.device), torch.enable_grad(), ExitStack() as stack:
            seed_torch(settings.random_state, settings.device)
            data, preprocessor = self._prepare(X, labels, known, settings, notes)
            settings, data = stack.enter_context(on_faster_device(self.device, settings, data, processes))
            example = data.features(np.zeros(2, dtype=np.int64))
            trainer = Trainer(settings.random_state, settings.verbose, settings.optimizer, world=processes)
            trainer.mixed_precision = settings.mixed_precision
            if callback is not None:
                trainer.on_epoch = self._watcher(callback, data.annotations, preprocessor, settings)
            blueprint = Blueprint(data.sizes, settings, example)
            problem = Problem(method, inference, settings, data, blueprint, trainer)
            problem.notes, problem.has_network = notes, self._has_features
            if earlier is not None and later is not None:
                for message in later.warnings:
                    problem.warn(message)
                start_from_run(problem, *earlier, feature_state(preprocessor))
            with training(problem, keep_checkpoint):
                fitted = method.procedure.fit(problem)
        warn_about_fit(problem, fitted.estimates)
        stated = replace(settings, checkpoint=None)
        result = Result(
            **{each.name: getattr(fitted.estimates, each.name) for each in fields(fitted.estimates)}
            | {"items": self._described(fitted.estimates.items, labels)},
            task=task.name,
            method=method.name,
            inference=inference,
            annotations=data.annotations,
            has_features=self._has_features,
            history=pd.DataFrame(trainer.history, columns=["stage", "epoch", "loss"]),
            notes=(*data.annotations.notes, *notes),
            settings=replace(stated, inference=inference, **blueprint.resolved).to_json(),
            arguments=stated.to_json(),
        )
        with isolated(), torch.no_grad():
            result = task.conclude(result)
        for message in (*result.warnings, *task.warnings(result)):
            problem.warn(message)
        self.result_ = replace(result, warnings=tuple(problem.warnings))
        self._adopt(fitted.model, data.annotations, preprocessor, settings.device)
        self._latents, self._writes = fitted.latents, processes.rank == 0
        self._source, self._is_appended = source if append else None, append
        self._blueprint = {"choices": fitted.choices, "example": describe_example(example)}
        self._hold_latents()
        return self

    def _settings(self, shape: Sequence[int] = ()) -> Settings:
        """`shape` is that of an item's features, where it is known."""
        settings, processes = Settings.of(self.get_params(deep=False)), Processes.find()
        device = first_device(settings, processes, shape)
        return replace(settings, device=device, verbose=settings.verbose and processes.rank == 0)

    def _converted(self, y: Any, gold: Any, item_table: Any, notes: list[str]) -> tuple[Any, Any]:
        """The labels with their tables of items and annotators, and the gold by item."""
        labels = y if self._task.has_own_features else self._task.labels.convert(y)
        if isinstance(labels, Annotations):
            gold = gold_by_item(gold, y, labels, self._is_clone, notes)
        return with_annotator_table(with_item_table(labels, item_table), self.annotator_features), gold

    def _prepare(
        self, X: Any, labels: Any, gold: np.ndarray | None, settings: Settings, notes: list[str]
    ) -> tuple[CrowdData, Any]:
        """The data on the device, and the fitted preprocessor: anything with `transform` and `get_state`."""
        kind = self._task.labels
        kind.check(labels)
        notes += kind.suggestions(labels)
        beside: dict[str, Any] = {"label_features": settings.label_features, "device": settings.device}
        if X is None:
            return CrowdData(labels, gold=gold, **beside), None
        X = as_features(X)
        rows, left_out = align(X, labels)
        X = take(X, rows)
        raw, counts = settings.network is not None, self._task.find_method(settings.method).counts
        preprocessor = Preprocessor(settings.encoder, raw, settings.device, settings.verbose, counts=counts)
        source = preprocessor.fit_transform(X)
        notes += [*left_out, *preprocessor.notes]
        return CrowdData(with_content(labels, X), source, gold, **beside), preprocessor

    def _described(self, items: pd.DataFrame, labels: Any) -> pd.DataFrame:
        """The table of items, with any columns that say what each of the items of `labels` is."""
        return items

    def _earlier(self, start_from: Any) -> tuple[tuple[Result, nn.Module | None, FeatureState] | None, Any]:
        """The result, the model and the state of the preprocessor of the fit to start from, and its `_source`."""
        if start_from is None:
            return None, None
        if isinstance(start_from, str | Path):
            result, stored = load_run(Path(start_from))
            model, state, source = None, stored_feature_state(stored), stored.source
            if not any(isinstance(result.settings[name], dict) for name in ("method", "network")):
                model = rebuild_model(result, stored, torch.device("cpu"))
        elif isinstance(start_from, CrowdEstimator):
            result = start_from._fitted()
            model, source = start_from.model_, start_from._source
            state = feature_state(start_from._preprocessor)
        else:
            raise InputError(
                f"start_from takes a fitted estimator or a run folder, not {type(start_from).__name__}."
            )
        check_task(result.task, self._task.name)
        return (result, model, state), source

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
        self._classes = self._task.labels.class_names(labels)

    def _hold_latents(self) -> None:
        """Make the model's latents read as fitted, and not as new draws from their priors."""
        if self.model_ is not None:
            named = () if self.result_.latents is None else self.result_.latents.values()
            centres = {one.attrs["site"]: torch.tensor(one.to_numpy(), device=self._device) for one in named}
            hold_latents(self.model_, centres or self._latents)

    # New items

    @memory_explained()
    def predict_from_labels(self, y: Any, X: Any = None) -> pd.DataFrame:
        """Infer the true labels of new items from their votes, with the annotators as they were fitted.

        Nothing is trained. An annotator whom the fit has not seen is taken to be like the average of its crowd.
        The fit's exclusions and gold still hold, and its labels' options of reading apply.

        Args:
            y: the new labels, in any form that `fit` takes, or the path of a file. They must use the fit's classes.
            X: the items' features, for a fit that had features. Without them only the votes count.

        Returns:
            A row for each labelled item, with the columns of `items_`. `attrs["notes"]` says what was left out
            or assumed.
        """
        task, result = self._task, self._fitted()
        later = LaterLabels(task.labels, result)
        labels = self._converted(later.to_predict(y, X), None, None, later.notes)[0]
        labels, gold = attach_gold(labels, None, [], sees_all=True)
        with isolated(self._device), torch.no_grad():
            new = NewItems(result, self.model_, self._latents, self._new_data(labels, gold, X, later.notes))
            table = self._described(task.label_new(fitted_method(result, self.method), new), labels)
        table.attrs["notes"] = (*new.data.annotations.notes, *later.notes)
        return table

    def _new_data(self, labels: Any, gold: np.ndarray | None, X: Any, notes: list[str]) -> CrowdData:
        """New labels on the device, with their features prepared as in `fit`."""
        if X is None:
            return CrowdData(labels, gold=gold, **self._as_fitted())
        if self._preprocessor is None:
            raise InputError(
                "This run was fitted without features, so it cannot use any. Give the labels alone."
            )
        X = as_features(X)
        rows = align(X, labels)[0]
        if unlabelled := n_rows(X) - len(rows):
            notes.append(f"Left out {count(unlabelled, 'item')} with features but no labels.")
        source = self._preprocessor.transform(take(X, rows))
        notes += self._preprocessor.notes
        return CrowdData(labels, source, gold, **self._as_fitted())

    def _as_fitted(self) -> dict[str, Any]:
        """The arguments of `CrowdData` that encode new labels' covariates as the fit's were."""
        columns = self.result_.settings.get("label_features")
        return {"label_features": columns, "fitted": self.result_.annotations, "device": self._device}

    # Saving

    @memory_explained()
    def save(self, path: str | Path, overwrite: bool = False, *, report: bool = False) -> None:
        """Write a run folder, whole or not at all.

        After a fit under torchrun, rank 0 writes and the others return at once.

        Args:
            path: the folder to make.
            overwrite: replace the run that is there. Any other folder is never replaced, and neither is a run that
                has changed since this fit appended to it.
            report: also write report.html into it. If the report fails, the run is saved with a warning.
        """
        result, path = self._fitted(), Path(path).expanduser()
        if not self._writes:
            return
        meta = {"estimator": type(self).__name__, **self._blueprint}
        stored = store_model(self.model_, self._latents, self._preprocessor, meta)
        files = self._task.files(result) | (report_file(result, path) if report else {})
        folder, seen = self._source or (None, None)
        extends = self._is_appended and folder == path.resolve() and path.exists()
        with locked(path) if extends else nullcontext():
            if extends and stamp(path) != seen:
                raise InputError(
                    f"The run {path} has changed since this fit started from it, and replacing it would lose that "
                    "change. Append the batch to it again, or save this fit in another folder."
                )
            save_run(path, result, stored, overwrite, files)
            if extends or folder is None:
                self._source = path.resolve(), stamp(path)

    def _restore(self, result: Result, stored: StoredModel) -> Self:
        settings, preprocessor = self._settings((stored.meta["example"] or {}).get("shape", ())), None
        if (state := stored_feature_state(stored)) is not None:
            preprocessor = self._restore_preprocessor(*state, settings)
        self.result_, self._source = result, stored.source
        model = rebuild_model(
            result, stored, settings.device, method=settings.method, network=settings.network
        )
        self._adopt(model, result.annotations, preprocessor, settings.device)
        latents = under("latents/", stored.arrays)
        self._latents = {name: torch.tensor(array, device=settings.device) for name, array in latents.items()}
        self._blueprint = {name: stored.meta[name] for name in ("choices", "example")}
        self._hold_latents()
        return self

    def _restore_preprocessor(
        self, meta: dict[str, Any], arrays: dict[str, np.ndarray], settings: Settings
    ) -> Any:
        return Preprocessor.from_state(meta, arrays, settings.device, settings.verbose)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin._is_clone = True
        return twin
