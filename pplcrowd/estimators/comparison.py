"""Ranking methods on the user's own data, by crowd labels that the fits did not see."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from pplcrowd.errors import CrowdWarning, InputError
from pplcrowd.estimators.loading import new_estimator
from pplcrowd.inference.training.loop import Trainer
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.tasks import find_task

_MODELLING = ("inference", "likelihood", "loss", "prior_accuracy", "prior_strength")  # the reference has none


def compare(
    y: Any,
    X: Any = None,
    *,
    methods: Sequence[Any] | Mapping[str, Any] | None = None,
    gold: Any = None,
    task: str = "classification",
    folds: int = 3,
    random_state: int = 0,
    verbose: bool = False,
    **arguments: Any,
) -> pd.DataFrame:
    """Rank methods, best first, by cross-validation on the crowd's labels.

    With features whole items are held out, and the classifier must predict their labels. Without, single
    labels are held out, and the item's other labels must. Majority vote (for ratings, the mean) is always
    included as the reference. For tagging, whole sentences are held out.

    Args:
        y: the crowd's labels, as `fit` takes them; for tagging, `TaggedSentences`.
        X: the items' features, if there are any.
        methods: a list of names, annotator models and configured estimators, or a dict of them by the names
            that their rows should have. An estimator is cloned, and keeps the settings that it was given.
        gold: true labels to score on. No fit sees them.
        task: the kind of label.
        folds: how many parts the labels are held out in.
        random_state: the seed of the folds, and of every fit that has none of its own.
        verbose: show a progress bar.
        **arguments: settings for every estimator, such as `epochs`.

    Returns:
        A row for each method, with these columns:

        - `score`, `score_se`: per held-out label, the log probability of the answer that its annotator gave;
          for ratings, minus the absolute error once the annotator's bias is allowed for. Higher is better.
        - `gain`, `gain_se`: the score less the reference's, paired by label. A gain under two errors is noise.
        - with `gold`: `gold_inferred`, the accuracy (for ratings, the absolute error) of the labels inferred
          from all the data; and with features `gold_predicted`, that of held-out predictions.

    Example:
        >>> truth = np.arange(300) % 3
        >>> labels = pplcrowd.data.simulate_uniform(truth, accuracies=[0.95, 0.95, 0.4, 0.4, 0.4], random_state=0)
        >>> pplcrowd.compare(labels, methods=["dawid-skene"]).index.tolist()
        ['dawid-skene', 'majority-vote']
    """
    if folds < 2:
        raise InputError(f"compare needs at least 2 folds, not {folds}.")
    validation = find_task(task).cross_validation(find_task(task).labels, y, X, gold)
    has_features = validation.X is not None
    reference, *usual = validation.methods_with_features if has_features else validation.methods
    encoder = arguments.pop("encoder", None)
    estimators = _estimators(
        task,
        has_features,
        reference,
        usual if methods is None else methods,
        arguments | {"random_state": random_state},
    )
    if encoder is not None and any(getattr(each, "encoder", None) for each in estimators.values()):
        raise InputError("Give encoder= either to compare or to the estimators, not to both.")
    shared = validation.prepare(encoder, arguments.get("device", "auto"), verbose)
    shared = {name: value for name, value in shared.items() if value is not None}
    labels, truth, fold = (
        validation.labels,
        validation.truth,
        validation.folds(folds, np.random.default_rng(random_state)),
    )
    scored = fold >= 0
    units = validation.unit[labels.item[scored]]

    scores, rows = {}, {}
    n_fits = len(estimators) * (folds + (truth is not None))
    with Trainer(progress=verbose).bar("Comparing", n_fits) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", CrowdWarning)  # they would be about the folds
        for name, estimator in estimators.items():
            estimator.set_params(**shared)
            score, predicted = np.zeros(labels.n_labels), np.full(labels.n_items, np.nan)
            for number in np.unique(fold[scored]):
                held_out = fold == number
                score[held_out], beliefs = validation.held_out(estimator, held_out)
                if truth is not None:
                    items = labels.item[held_out]
                    predicted[items] = validation.against_gold(beliefs, truth[items])
                advance()
            scores[name] = score[scored]
            rows[name] = _mean("score", scores[name], units)
            rows[name] |= _mean("gain", scores[name] - scores[reference], units) | _mean(
                "gain", scores[name] - scores[reference], units
            )
            if truth is not None:
                inferred = validation.fit(estimator, np.ones(labels.n_labels, dtype=bool))[1]
                rows[name] |= _mean(
                    "gold_inferred", validation.against_gold(inferred, truth), validation.unit
                )
                rows[name] |= _mean("gold_predicted", predicted, validation.unit) if has_features else {}
                advance()
    return pd.DataFrame(rows).T.rename_axis("method").sort_values("score", ascending=False, kind="stable")


def _estimators(
    task: str, has_features: bool, reference: str, methods: Any, arguments: dict[str, Any]
) -> dict[str, Any]:
    """By name, the reference first, each checked before the first is fitted."""
    if isinstance(methods, str | AnnotatorModel | BaseEstimator):
        methods = [methods]
    plain = {name: value for name, value in arguments.items() if name not in _MODELLING}
    made = {reference: new_estimator(task, has_features, method=reference).set_params(**plain)}
    for title, method in methods.items() if isinstance(methods, Mapping) else zip(repeat(None), methods):
        own = _own_settings(method, task, has_features)
        estimator = (
            clone(method)
            if isinstance(method, BaseEstimator)
            else new_estimator(task, has_features, method=method)
        )
        if title is None:
            shown = ", ".join(f"{name}={_brief(value)}" for name, value in own.items() if name != "method")
            title = find_task(task).find_method(estimator.method).name + (f" ({shown})" if shown else "")
            if title in made and isinstance(estimator.method, str) and not shown:
                continue
        estimator.set_params(**arguments | own | {"checkpoint": None})
        made[f"{title} {len(made)}" if title in made else str(title)] = estimator
    for estimator in made.values():
        estimator.check_settings()
    return made


def _own_settings(method: Any, task: str, has_features: bool) -> dict[str, Any]:
    """The settings that an estimator was given, which those of `compare` do not replace."""
    if not isinstance(method, BaseEstimator):
        return {}
    usual = new_estimator(task, has_features)
    if not isinstance(method, type(usual)) or getattr(method, "task", task) != task:
        raise InputError(
            f"With task={task!r} and {'features X' if has_features else 'no features X'}, compare takes estimators "
            f"like {usual!r}, not {method!r}."
        )
    defaults = usual.get_params(deep=False)
    return {
        name: value
        for name, value in method.get_params(deep=False).items()
        if repr(value) != repr(defaults.get(name))
    }


def _brief(value: Any) -> str:
    return repr(value) if len(repr(value)) <= 30 and "\n" not in repr(value) else type(value).__name__


def _mean(name: str, values: np.ndarray, unit: np.ndarray) -> dict[str, float]:
    """The mean of the values that are not NaN, and its standard error, allowing for those of a unit being alike."""
    known = ~np.isnan(values)
    mean = values[known].mean()
    error = np.linalg.norm(np.bincount(unit[known], values[known] - mean)) / known.sum()
    return {name: float(mean), f"{name}_se": float(error)}
