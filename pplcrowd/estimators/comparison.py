"""Ranking methods on the user's own data, by crowd labels that the fits did not see."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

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
    methods: Sequence[Any] | None = None,
    gold: Any = None,
    task: str = "classification",
    folds: int = 3,
    random_state: int = 0,
    verbose: bool = False,
    **arguments: Any,
) -> pd.DataFrame:
    """Rank `methods` (names or annotator models), best first, by cross-validation on the crowd's labels.

    With features whole items are held out, and the classifier must predict their labels. Without, single
    labels are held out, and the item's other labels must. Majority vote (for ratings, the mean) is always
    included as the reference. For tagging, `y` is `TaggedSentences` and whole sentences are held out.
    `arguments` go to every estimator. The columns:

    - `score`, `score_se`: per held-out label, the log probability of the answer that its annotator gave;
      for ratings, minus the absolute error once the annotator's bias is allowed for. Higher is better.
    - `gain`, `gain_se`: the score less the reference's, paired by label. A gain under two errors is noise.
    - with `gold`, which no fit sees: `gold_inferred`, the accuracy (for ratings, the absolute error) of the
      labels inferred from all the data; and with features `gold_predicted`, that of held-out predictions.
    """
    if folds < 2:
        raise InputError(f"compare needs at least 2 folds, not {folds}.")
    trial = find_task(task).cross_validation(find_task(task).labels, y, X, gold)
    has_features = trial.X is not None
    reference, *usual = trial.methods_with_features if has_features else trial.methods
    listed = usual if methods is None else [methods] if isinstance(methods, str | AnnotatorModel) else methods
    encoder = arguments.pop("encoder", None)
    estimators = _estimators(
        task, has_features, [reference, *listed], arguments | {"random_state": random_state}
    )
    shared = trial.prepare(encoder, arguments.get("device", "auto"), verbose)
    labels, truth, fold = trial.labels, trial.truth, trial.folds(folds, np.random.default_rng(random_state))
    scored = fold >= 0
    units = trial.unit[labels.item[scored]]

    scores, rows = {}, {}
    n_fits = len(estimators) * (folds + (truth is not None))
    with Trainer(progress=verbose).bar("Comparing", n_fits) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", CrowdWarning)  # they would be about the folds
        for name, estimator in estimators.items():
            estimator.set_params(**shared)
            score, predicted = np.zeros(labels.n_labels), np.full(labels.n_items, np.nan)
            for number in np.unique(fold[scored]):
                held_out = fold == number
                score[held_out], beliefs = trial.held_out(estimator, held_out)
                if truth is not None:
                    predicted[labels.item[held_out]] = trial.against_gold(
                        beliefs, truth[labels.item[held_out]]
                    )
                advance()
            scores[name] = score[scored]
            rows[name] = _mean("score", scores[name], units) | _mean(
                "gain", scores[name] - scores[reference], units
            )
            if truth is not None:
                inferred = trial.fit(estimator, np.ones(labels.n_labels, dtype=bool))[1]
                rows[name] |= _mean("gold_inferred", trial.against_gold(inferred, truth), trial.unit)
                rows[name] |= _mean("gold_predicted", predicted, trial.unit) if has_features else {}
                advance()
    return pd.DataFrame(rows).T.rename_axis("method").sort_values("score", ascending=False, kind="stable")


def _estimators(
    task: str, has_features: bool, methods: list[Any], arguments: dict[str, Any]
) -> dict[str, Any]:
    """By name, each checked before the first is fitted."""
    made: dict[str, Any] = {}
    for method in methods:
        row, estimator = find_task(task).find_method(method), new_estimator(task, has_features, method=method)
        is_reference = method == methods[0]
        own = {name: value for name, value in arguments.items() if not (is_reference and name in _MODELLING)}
        estimator.set_params(**own).check_settings()
        taken = row.name in made and not isinstance(method, str)
        made[f"{row.name} {len(made)}" if taken else row.name] = estimator
    return made


def _mean(name: str, values: np.ndarray, unit: np.ndarray) -> dict[str, float]:
    """The mean of the values that are not NaN, and its standard error, allowing for those of a unit being alike."""
    known = ~np.isnan(values)
    mean = values[known].mean()
    error = np.linalg.norm(np.bincount(unit[known], values[known] - mean)) / known.sum()
    return {name: float(mean), f"{name}_se": float(error)}
