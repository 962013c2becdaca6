"""Cross-validation on the crowd's own labels, which `compare` ranks methods by."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.columns import feature_columns
from pplcrowd.data.features.containers import Images, Keyed, Texts
from pplcrowd.data.features.encoders import embed_images, embed_texts
from pplcrowd.data.features.matching import features_of, take
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError
from pplcrowd.inference.scope import resolve_device
from pplcrowd.results.result import Result
from pplcrowd.tasks.labels import LabelKind


class CrossValidation:
    """One set of labels, ready to be held out in folds. A task's `validation.py` has its subclass as `VALIDATION`.

    Beliefs are what a fit says of each item: (N, C) probabilities, or (N,) values.
    """

    methods: tuple[str, ...]
    """Those compared by default on labels alone. The first is the reference."""
    methods_with_features: tuple[str, ...]
    score_meaning: str
    reference_name: str
    gold_meaning: str

    def __init__(self, kind: LabelKind, y: Any, X: Any, gold: Any) -> None:
        self.labels, self.truth = kind.with_gold(kind.convert(y), gold, [])
        kind.check(self.labels)
        self.X = X

    def prepare(self, encoder: str | None, device: Any, verbose: bool) -> dict[str, Any]:
        """Number the items, hide the gold, and embed texts or images once. Gives arguments for the estimators."""
        if self.X is not None:
            self.X = _by_item(self.X, self.labels, encoder, device, verbose)
        ids = pd.RangeIndex(self.labels.n_items)
        self.labels = replace(self.labels, item_ids=ids, gold=None, content=None, row_ids=None, n_rows=None)
        return {}

    @property
    def unit(self) -> np.ndarray:
        """(N,) the number of each item's unit. A unit is held out whole, and its scores count as alike."""
        return np.arange(self.labels.n_items)

    def folds(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """(L,) the fold that holds each label out; -1 for one that is always kept, as its item has no other."""
        labels, n_units = self.labels, self.unit.max() + 1
        if self.X is not None:
            if n_units < 2 * n_folds:
                raise InputError(
                    f"compare needs at least {2 * n_folds} labelled items, and there are {n_units}."
                )
            return (rng.permutation(n_units) % n_folds)[self.unit[labels.item]]
        # An annotator's repeats stay together, and an item's annotators are dealt round the folds.
        pairs, pair = np.unique(labels.item * labels.n_annotators + labels.annotator, return_inverse=True)
        item = pairs // labels.n_annotators
        fold = (
            np.argsort(np.lexsort((rng.random(len(item)), item)))
            + rng.integers(n_folds, size=labels.n_items)[item]
        )
        fold = np.where(np.bincount(item)[item] > 1, fold % n_folds, -1)
        if (fold < 0).all():
            raise InputError(
                "compare predicts some labels from the others, and no item has labels from two annotators. Give it the "
                "items' features."
            )
        return fold[pair]

    def fit(self, estimator: Any, kept: np.ndarray) -> tuple[Annotations, np.ndarray]:
        """Fit to the labels where the (L,) mask is true. Gives those labels, and the beliefs on their items."""
        seen = self.labels.select(kept)
        estimator.fit(*(() if self.X is None else (self.X,)), seen)
        return seen, self.inferred(estimator.result_)

    def held_out(self, estimator: Any, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit to the other labels. Gives each held-out label's score, and the beliefs on its item."""
        labels, (seen, inferred) = self.labels, self.fit(estimator, ~held_out)
        items, place = np.unique(labels.item[held_out], return_inverse=True)
        beliefs = (
            inferred[seen.item_ids.get_indexer(items)] if self.X is None else self.predict(estimator, items)
        )
        who = match_ids(labels.annotator_ids, seen.annotator_ids)[labels.annotator[held_out]]
        return self.score(seen, inferred, beliefs[place], who, labels.label[held_out]), beliefs[place]

    def inferred(self, result: Result) -> np.ndarray:
        """The beliefs on a fit's own items. By default they are probabilities."""
        return result.probabilities.to_numpy(float)

    def predict(self, estimator: Any, items: np.ndarray) -> np.ndarray:
        """The beliefs on these items from their features alone."""
        return estimator.predict_proba(take(self.X, items))

    def score(
        self, seen: Annotations, inferred: np.ndarray, beliefs: np.ndarray, who: np.ndarray, given: np.ndarray
    ) -> np.ndarray:
        """How well `beliefs` predict each answer `given`. `who` is a position in `seen`, or -1 for a newcomer.

        Every method's annotators are judged in one way, from `inferred`, so that the score is about its labels.
        """
        raise NotImplementedError

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """(N,) each item's figure, NaN where it has no gold."""
        raise NotImplementedError


def _by_item(X: Any, labels: Annotations, encoder: str | None, device: Any, verbose: bool) -> Any:
    """One row per labelled item, numbered; texts and images embedded once for all the fits."""
    X = features_of(labels, X)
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
