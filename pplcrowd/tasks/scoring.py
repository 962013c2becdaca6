"""What the tasks share in scoring a fit: against gold for `score`, and on held-out labels for `compare`."""

from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.attach import attach_gold
from pplcrowd.data.features.matching import take
from pplcrowd.data.ids import match_ids
from pplcrowd.data.io.numerals import to_numbers
from pplcrowd.errors import InputError, some
from pplcrowd.results.result import Result
from pplcrowd.tasks.labels import LabelKind

LEAST_PROBABILITY = 1e-12
"""In a log loss, so that one certain mistake is not infinite."""
PRIOR_LABELS = 5
"""How many labels of the crowd's kind are counted in with each annotator's own."""


def shared_items(ids: pd.Index, gold: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """The rows of `ids` that have gold, and that gold."""
    rows = match_ids(gold.index, ids)
    if (rows < 0).all():
        raise InputError(
            f"No item is in both the result ({some(ids)}) and the gold ({some(gold.index)}). "
            "Check that their ids are spelt alike."
        )
    return rows[rows >= 0], gold[rows >= 0]


def number_column(table: pd.DataFrame, name: str, items: pd.Index) -> pd.Series:
    """A column of a result that `read_table` gave, for these items."""
    return pd.Series(to_numbers(name, table)[match_ids(items, pd.Index(table["item"]))], items)


def probability_columns(table: pd.DataFrame, items: pd.Index) -> pd.DataFrame:
    """Each column p_<name> of such a result, under that name."""
    names = [name for name in table.columns if name.startswith("p_")]
    return pd.DataFrame({name.removeprefix("p_"): number_column(table, name, items) for name in names})


class Validation:
    """One set of labels, ready to be held out in folds. `compare` numbers its items, and hides its gold.

    Beliefs are what a fit says of items: (N, C) probabilities, or (N,) values.
    """

    methods: tuple[str, ...] = ("majority-vote", "auto")
    """Those compared by default on labels alone. The first is the reference."""
    methods_with_features = methods
    score_meaning = "log probability of each held-out crowd label"
    gold_meaning = "accuracy"

    def __init__(self, kind: LabelKind, y: Any, X: Any, gold: Any) -> None:
        self.labels, self.truth = attach_gold(kind.convert(y), gold, [], sees_all=True)
        self.X, self.unit = X, np.arange(self.labels.n_items)
        """(N,) the number of each item's unit. A unit is held out whole, and its scores count as alike."""

    def folds(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """(L,) the fold that holds each label out; -1 for one that is always kept, as its item has no other."""
        labels, n_units = self.labels, self.unit.max() + 1
        if self.X is not None:
            if n_units < 2 * n_folds:
                raise InputError(f"compare needs {2 * n_folds} or more labelled items, not {n_units}.")
            return (rng.permutation(n_units) % n_folds)[self.unit[labels.item]]
        # An annotator's repeats stay together, and an item's annotators are dealt round the folds.
        pairs, pair = np.unique(labels.item * labels.n_annotators + labels.annotator, return_inverse=True)
        item, first = pairs // labels.n_annotators, rng.integers(n_folds, size=labels.n_items)
        turn = np.argsort(np.lexsort((rng.random(len(item)), item)))
        return np.where(np.bincount(item)[item] > 1, (first[item] + turn) % n_folds, -1)[pair]

    def fit(self, estimator: Any, kept: np.ndarray) -> Result:
        """Fit to the labels where the (L,) mask is true."""
        return estimator.fit(*(() if self.X is None else (self.X,)), self.labels.select(kept)).result_

    def held_out(self, estimator: Any, held_out: np.ndarray) -> np.ndarray:
        """Fit to the other labels. Gives the beliefs on each held-out label's item."""
        result = self.fit(estimator, ~held_out)
        items, place = np.unique(self.labels.item[held_out], return_inverse=True)
        if self.X is None:
            return self.inferred(result)[result.annotations.item_ids.get_indexer(items)][place]
        return self.predict(estimator, items)[place]

    def inferred(self, result: Result) -> np.ndarray:
        """The beliefs on a fit's own items."""
        return result.probabilities.to_numpy(float)

    def predict(self, estimator: Any, items: np.ndarray) -> np.ndarray:
        """The beliefs on these items from their features alone."""
        return estimator.predict_proba(take(self.X, items))

    def predictive(self, beliefs: np.ndarray, labels: Annotations, known: np.ndarray) -> np.ndarray:
        """(L,) how well the `beliefs` that did not see each of the `labels` predict it.

        How answers follow from beliefs is learned from the labels where the mask `known` is true, in the same way
        for every method. So a score depends on what a method makes of the items, and not on its units.
        """
        raise NotImplementedError

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """(N,) each item's figure, NaN where it has no gold."""
        raise NotImplementedError
