"""Ranking methods on the user's own data, by crowd labels that the fits did not see."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import repeat
from operator import or_
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.columns import feature_columns
from pplcrowd.data.features.containers import Images, Keyed, Texts
from pplcrowd.data.features.encoders import embed_images, embed_texts
from pplcrowd.data.features.matching import features_of
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import CrowdWarning, InputError
from pplcrowd.estimators.loading import new_estimator
from pplcrowd.inference.scope import resolve_device
from pplcrowd.inference.training.loop import Trainer
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.tasks import find_task
from pplcrowd.tasks.scoring import Validation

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
    own = find_task(task)
    validation = own.validation()(own.labels, y, X, gold)
    own.labels.check(labels := validation.labels)
    has_features = validation.X is not None
    reference, *usual = validation.methods_with_features if has_features else validation.methods
    encoder = None if own.has_own_features else arguments.pop("encoder", None)
    arguments["random_state"] = random_state
    estimators = _estimators(task, has_features, reference, usual if methods is None else methods, arguments)
    if encoder is not None and any(getattr(each, "encoder", None) for each in estimators.values()):
        raise InputError("Give encoder= either to compare or to the estimators, not to both.")
    if has_features and not own.has_own_features:
        validation.X = _by_item(X, labels, encoder, arguments.get("device", "auto"), verbose)
    validation.labels = _numbered(labels)
    fold = validation.folds(folds, np.random.default_rng(random_state))
    if len(np.unique(fold[fold >= 0])) < 2:
        raise InputError(
            "compare predicts some labels from the others, and too few items have labels from two annotators."
            + ("" if has_features else " Give it the items' features.")
        )

    n_fits = len(estimators) * (folds + (validation.truth is not None))
    with Trainer(progress=verbose).bar("Comparing", n_fits) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", CrowdWarning)  # they would be about the folds
        found = {name: _scores(validation, each, fold, advance) for name, each in estimators.items()}
    units, plain = validation.unit[labels.item[fold >= 0]], found[reference][0]
    rows = {
        name: _mean("score", score, units) | _mean("gain", score - plain, units) | on_gold
        for name, (score, on_gold) in found.items()
    }
    return pd.DataFrame(rows).T.rename_axis("method").sort_values("score", ascending=False, kind="stable")


def _scores(how: Validation, estimator: Any, fold: np.ndarray, advance: Any) -> tuple[np.ndarray, dict]:
    """The score of each label that is held out, and the columns on gold."""
    labels, parts, truth = how.labels.take(fold >= 0), [], how.truth
    for number in np.unique(fold[fold >= 0]):
        parts.append(how.held_out(estimator, fold == number))
        advance()
    folds = fold[fold >= 0] == np.unique(fold[fold >= 0])[:, None]
    beliefs = np.concatenate(parts)[np.argsort(folds.nonzero()[1])]
    score = np.sum([how.predictive(beliefs, labels, ~rows) * rows for rows in folds], axis=0)
    if truth is None:
        return score, {}
    inferred = how.inferred(how.fit(estimator, np.ones(len(fold), dtype=bool)))
    on_gold, predicted = {"gold_inferred": how.against_gold(inferred, truth)}, np.full(len(truth), np.nan)
    advance()
    for rows in folds if how.X is not None else ():  # fold by fold, as two fits need not share a scale
        predicted[labels.item[rows]] = how.against_gold(beliefs[rows], truth[labels.item[rows]])
        on_gold["gold_predicted"] = predicted
    return score, reduce(or_, (_mean(name, values, how.unit) for name, values in on_gold.items()))


def _numbered(labels: Annotations) -> Annotations:
    """With the items numbered from 0, and with no gold."""
    ids, known = pd.RangeIndex(labels.n_items), labels.item_table
    if known is not None:
        known = known.reset_index(drop=True).reindex(match_ids(labels.item_ids, known.index)).set_axis(ids)
    hidden: dict[str, Any] = dict.fromkeys(("gold", "experts", "content", "row_ids", "n_rows"))
    return replace(labels, item_ids=ids, item_table=known, **hidden)


def _by_item(X: Any, labels: Annotations, encoder: str | None, device: Any, verbose: bool) -> Any:
    """One row per labelled item, numbered; texts and images embedded once for all the fits."""
    X = features_of(labels, X)
    if encoder is not None:
        if not isinstance(X, Texts | Images):
            raise InputError(f"The encoder {encoder!r} embeds texts or images, and X is neither.")
        embed = embed_texts if isinstance(X, Texts) else embed_images
        return embed(X.values.tolist(), encoder, resolve_device(device), verbose)
    if isinstance(X, Keyed):
        X.ids = None  # `features_of` made a copy
    return feature_columns(X).reset_index(drop=True) if isinstance(X, pd.DataFrame) else X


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
        is_made = isinstance(method, BaseEstimator)
        estimator = clone(method) if is_made else new_estimator(task, has_features, method=method)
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
    given = method.get_params(deep=False)
    return {name: value for name, value in given.items() if repr(value) != repr(defaults.get(name))}


def _brief(value: Any) -> str:
    return repr(value) if len(repr(value)) <= 30 and "\n" not in repr(value) else type(value).__name__


def _mean(name: str, values: np.ndarray, unit: np.ndarray) -> dict[str, float]:
    """The mean of the values that are not NaN, and its standard error, allowing for those of a unit being alike."""
    known = ~np.isnan(values)
    mean = values[known].mean()
    error = np.linalg.norm(np.bincount(unit[known], values[known] - mean)) / known.sum()
    return {name: float(mean), f"{name}_se": float(error)}
