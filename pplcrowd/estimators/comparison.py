"""Ranking methods on the user's own data, by crowd labels that the fits did not see."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from pplcrowd.data.annotations import Annotations, as_annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.data.features.columns import feature_columns
from pplcrowd.data.features.containers import Keyed
from pplcrowd.data.features.encoders import embed_images, embed_texts
from pplcrowd.data.features.matching import Images, Texts, align, as_features, take
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import CrowdWarning, InputError
from pplcrowd.estimators.cautions import check_classes
from pplcrowd.estimators.inputs import with_gold_labels
from pplcrowd.estimators.loading import estimator_class
from pplcrowd.inference.em import Counts
from pplcrowd.inference.scope import resolve_device
from pplcrowd.inference.training.loop import Trainer
from pplcrowd.methods.table import check_call, find_method
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.results.tables import most_likely

_DEFAULTS = {  # by task and whether there are features; the reference comes first
    ("classification", False): ("majority-vote", "auto", "dawid-skene", "one-coin", "glad"),
    ("classification", True): ("majority-vote", "auto", "dawid-skene", "lfcx", "crowd-layer"),
    ("regression", False): ("mean", "auto", "em"),
    ("regression", True): ("mean", "auto", "em", "crowd-layer-b"),
}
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
    included as the reference. `arguments` go to every estimator. The columns:

    - `score`, `score_se`: per held-out label, the log probability of the answer that its annotator gave;
      for ratings, minus the absolute error once the annotator's bias is allowed for. Higher is better.
    - `gain`, `gain_se`: the score less the reference's, paired by label. A gain under two errors is noise.
    - with `gold`, which no fit sees: `gold_inferred`, the accuracy (for ratings, the absolute error) of the
      labels inferred from all the data; and with features `gold_predicted`, that of held-out predictions.
    """
    if (task, X is not None) not in _DEFAULTS:
        raise InputError(f"compare takes the tasks classification and regression, not {task!r}.")
    if folds < 2:
        raise InputError(f"compare needs at least 2 folds, not {folds}.")
    labels, truth = with_gold_labels(as_annotations(y, task), gold, [])
    check_classes(labels)
    reference, *usual = _DEFAULTS[task, X is not None]
    chosen = [
        reference,
        *(usual if methods is None else [methods] if isinstance(methods, str | AnnotatorModel) else methods),
    ]
    encoder = arguments.pop("encoder", None)
    estimators = _estimators(task, X is not None, chosen, arguments | {"random_state": random_state})
    if X is not None:
        X = _by_item(X, labels, encoder, arguments.get("device", "auto"), verbose)
    # From here on items are row numbers, which X's rows are too.
    labels = replace(
        labels, item_ids=pd.RangeIndex(labels.n_items), gold=None, content=None, row_ids=None, n_rows=None
    )
    fold = _folds(labels, folds, X is not None, np.random.default_rng(random_state))
    scored = fold >= 0

    scores, rows = {}, {}
    n_fits = len(estimators) * (folds + (truth is not None))
    with Trainer(progress=verbose).bar("Comparing", n_fits) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", CrowdWarning)  # they would be about the folds
        for name, estimator in estimators.items():
            score, predicted = np.zeros(labels.n_labels), np.zeros(labels.n_items)
            for number in np.unique(fold[scored]):
                held_out = fold == number
                score[held_out], predicted[labels.item[held_out]] = _held_out(estimator, X, labels, held_out)
                advance()
            scores[name] = score[scored]
            rows[name] = _mean("score", scores[name], labels.item[scored])
            rows[name] |= _mean("gain", scores[name] - scores[reference], labels.item[scored])
            if truth is not None:
                inferred = _beliefs(estimator._fit(X, labels))
                rows[name] |= _against_gold("gold_inferred", _verdict(inferred), truth)
                rows[name] |= {} if X is None else _against_gold("gold_predicted", predicted, truth)
                advance()
    return pd.DataFrame(rows).T.rename_axis("method").sort_values("score", ascending=False, kind="stable")


def _estimators(
    task: str, has_features: bool, methods: list[Any], arguments: dict[str, Any]
) -> dict[str, Any]:
    """By name, each checked before the first is fitted."""
    made: dict[str, Any] = {}
    for method in methods:
        row, estimator = find_method(task, method), estimator_class(task, has_features)(method)
        is_reference = method == methods[0]
        own = {name: value for name, value in arguments.items() if not (is_reference and name in _MODELLING)}
        estimator.set_params(**own | ({} if has_features else {"task": task}))
        check_call(row, estimator._settings(), has_features)
        taken = row.name in made and not isinstance(method, str)
        made[f"{row.name} {len(made)}" if taken else row.name] = estimator
    return made


def _by_item(X: Any, labels: Annotations, encoder: str | None, device: Any, verbose: bool) -> Any:
    """One row per labelled item, numbered; texts and images embedded once for all the fits."""
    X = as_features(X)
    X = take(X, align(X, labels)[0])
    if encoder is not None:
        if not isinstance(X, Texts | Images):
            raise InputError(f"The encoder {encoder!r} embeds texts or images, and X is neither.")
        embed = embed_texts if isinstance(X, Texts) else embed_images
        return embed(X.values.tolist(), encoder, resolve_device(device), verbose)
    if isinstance(X, pd.DataFrame):
        return feature_columns(X).reset_index(drop=True)
    if isinstance(X, Keyed):
        X.ids = None  # `take` made a copy
    return X


def _folds(labels: Annotations, n_folds: int, by_item: bool, rng: np.random.Generator) -> np.ndarray:
    """(L,) the fold that holds each label out; -1 for one that is always kept, as its item has no other."""
    if by_item:
        if labels.n_items < 2 * n_folds:
            raise InputError(
                f"compare needs at least {2 * n_folds} labelled items, and there are {labels.n_items}."
            )
        return (rng.permutation(labels.n_items) % n_folds)[labels.item]
    # An annotator's repeats stay together, and an item's annotators are dealt round the folds.
    pairs, pair = np.unique(labels.item * labels.n_annotators + labels.annotator, return_inverse=True)
    item = pairs // labels.n_annotators
    fold = (
        np.argsort(np.lexsort((rng.random(len(item)), item)))
        + rng.integers(n_folds, size=labels.n_items)[item]
    )
    fold = np.where(np.bincount(item)[item] > 1, fold % n_folds, -1)
    if (fold < 0).all():
        raise InputError("No item has labels from two annotators, so without features none can be held out.")
    return fold[pair]


def _held_out(
    estimator: Any, X: Any, labels: Annotations, held_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit to the other labels. For each held-out label: its score, and the verdict on its item."""
    seen = labels.select(~held_out)
    inferred = _beliefs(estimator._fit(X, seen))
    items, place = np.unique(labels.item[held_out], return_inverse=True)
    if X is None:
        beliefs = inferred[seen.item_ids.get_indexer(items)][place]
    else:
        beliefs = (estimator.predict if labels.classes is None else estimator.predict_proba)(take(X, items))[
            place
        ]
    # Every method's annotators are counted in one way, so that the score is about the labels that it infers.
    who = match_ids(labels.annotator_ids, seen.annotator_ids)[labels.annotator[held_out]]  # -1: the crowd
    given = labels.label[held_out]
    if labels.classes is None:
        bias = np.bincount(seen.annotator, seen.label - inferred[seen.item]) / (
            np.bincount(seen.annotator) + 5
        )
        return -np.abs(given - beliefs - np.append(bias, 0)[who]), beliefs
    counts = Counts(CrowdData(seen))
    confusions = counts.confusions(torch.tensor(inferred, dtype=torch.get_default_dtype())).numpy()
    confusions = np.concatenate([confusions, confusions.mean(0, keepdims=True)])
    chance = (beliefs * confusions[who, :, given]).sum(1)
    return np.log(0.99 * chance + 0.01 / labels.n_classes), _verdict(
        beliefs
    )  # no one label decides the ranking


def _beliefs(estimator: Any) -> np.ndarray:
    result = estimator.result_
    return (result.items["label"] if result.task == "regression" else result.probabilities).to_numpy(float)


def _verdict(beliefs: np.ndarray) -> np.ndarray:
    return beliefs if beliefs.ndim == 1 else most_likely(beliefs)


def _mean(name: str, values: np.ndarray, item: np.ndarray) -> dict[str, float]:
    """The mean and its standard error, allowing for labels of one item being alike."""
    error = np.linalg.norm(np.bincount(item, values - values.mean())) / len(values)
    return {name: float(values.mean()), f"{name}_se": float(error)}


def _against_gold(name: str, verdict: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    ratings = truth.dtype.kind == "f"
    known = ~np.isnan(truth) if ratings else truth >= 0
    values = np.abs(verdict - truth) if ratings else (verdict == truth).astype(float)
    return _mean(name, values[known], np.arange(known.sum()))
