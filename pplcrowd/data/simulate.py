"""Simulated crowds, for items whose true labels are known.

The first three are those of Li et al. (2022), "Beyond confusion matrix", sections 5.1 and 5.5.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.containers import Keyed
from pplcrowd.data.features.scaling import chunks
from pplcrowd.data.ids import class_order, factorize, match_classes
from pplcrowd.errors import InputError, some

Chance = float | tuple[float, float]
Seed = int | np.random.Generator | None


def simulate_uniform(
    truth: Any,
    *,
    accuracies: Sequence[float] = (0.3, 0.4, 0.5, 0.6, 0.7),
    coverage: Chance = (0.5, 0.7),
    random_state: Seed = None,
) -> Annotations:
    """Simulate annotators whose mistakes are spread evenly over the wrong classes.

    The default crowd is that of Li et al. (2022). With two classes it is right half the time, so no method can
    tell from it which class is which.

    Args:
        truth: the true labels: a Series by item, or a vector, whose items are then its row numbers.
        accuracies: one for each annotator. The annotators are numbered from 0.
        coverage: the chance that an annotator labels an item, or a range from which each one's is drawn.
        random_state: the seed.

    Returns:
        The simulated labels. They have all the classes of `truth`, and no item that nobody labelled.

    Example:
        >>> labels = pplcrowd.data.simulate_uniform(["cat", "dog"], accuracies=[1, 0], coverage=1)
        >>> labels.to_wide().to_numpy().tolist()
        [['cat', 'dog'], ['dog', 'cat']]
    """
    rng, known = np.random.default_rng(random_state), _Truth(truth)
    accuracy = _probabilities(accuracies, "accuracies").ravel()
    item, annotator = _assign(len(known.label), len(accuracy), coverage, rng)
    return known.annotations(item, annotator, known.corrupt(item, accuracy[annotator], rng))


def simulate_clustering(
    truth: Any,
    X: Any,
    *,
    n_annotators: int = 5,
    accuracy_elsewhere: Chance = (0.2, 0.3),
    coverage: Chance = (0.5, 0.7),
    random_state: Seed = None,
) -> Annotations:
    """Simulate annotators whose skill depends on the item: each is always right in one k-means cluster of X.

    Args:
        truth, coverage, random_state: as for `simulate_uniform`.
        X: (N, ...) features, which are clustered as they are. A DataFrame's index is matched to that of `truth`.
        n_annotators: how many annotators, and so clusters, there are.
        accuracy_elsewhere: an annotator's accuracy outside their cluster, or a range from which each one's is drawn.

    Returns:
        The simulated labels.
    """
    from sklearn.cluster import KMeans

    rng, known = np.random.default_rng(random_state), _Truth(truth)
    if isinstance(X, pd.DataFrame) and isinstance(truth, pd.Series):
        if len(missing := truth.index.difference(X.index)):
            raise InputError(f"X has no row for the items {some(missing)}.")
        X = X.loc[truth.index]
    try:
        points = X if hasattr(X, "tocsr") else np.asarray(X.values if isinstance(X, Keyed) else X)
        points = points.reshape(points.shape[0], -1)
        cluster = KMeans(n_annotators, random_state=int(rng.integers(2**31))).fit_predict(points)
    except ValueError as error:
        raise InputError(f"X cannot be split into {n_annotators} clusters: {error}") from error
    if len(cluster) != len(known.label):
        raise InputError(f"X has {len(cluster):,} rows but there are {len(known.label):,} true labels.")
    elsewhere = _draw(accuracy_elsewhere, "accuracy_elsewhere", n_annotators, rng)
    item, annotator = _assign(len(known.label), n_annotators, coverage, rng)
    accuracy = np.where(cluster[item] == annotator, 1.0, elsewhere[annotator])
    return known.annotations(item, annotator, known.corrupt(item, accuracy, rng))


def simulate_pair_flips(
    truth: Any,
    pairs: Mapping[Any, Any] | Iterable[tuple[Any, Any]],
    probability: float,
    *,
    n_annotators: int = 1,
    random_state: Seed = None,
) -> Annotations:
    """Simulate annotators who label every item, and sometimes call the first class of a pair the second.

    Args:
        truth, random_state: as for `simulate_uniform`.
        pairs: for example {"airplane": "bird", "deer": "horse"}. Other classes are always labelled rightly.
        probability: the chance of each such mistake.
        n_annotators: how many annotators there are.

    Returns:
        The simulated labels.
    """
    rng, known = np.random.default_rng(random_state), _Truth(truth)
    names = [name for pair in (pairs.items() if isinstance(pairs, Mapping) else pairs) for name in pair]
    codes = match_classes(pd.Series(names, dtype=object), known.classes)
    if (codes < 0).any():
        raise InputError(
            f"{names[codes.argmin()]!r} in pairs is none of the classes {some(known.classes, 10)}."
        )
    if len(set(codes[::2])) < len(codes[::2]):
        raise InputError("A class can be the first of only one pair.")
    mistaken_for = np.arange(len(known.classes))
    mistaken_for[codes[::2]] = codes[1::2]
    item, annotator = _assign(len(known.label), n_annotators, 1.0, rng)
    flipped = rng.random(len(item)) < _probabilities(probability, "probability")
    true = known.label[item]
    return known.annotations(item, annotator, np.where(flipped, mistaken_for[true], true))


def simulate_confusions(
    truth: Any, confusions: Any, labels_per_item: Any, *, random_state: Seed = None
) -> Annotations:
    """Simulate annotators with the given confusion matrices.

    Args:
        truth, random_state: as for `simulate_uniform`.
        confusions: (R, C, C) the chance that annotator r calls an item of class i class j. The classes are those of
            `truth`, sorted, or 0 to C - 1 where it holds such numbers.
        labels_per_item: how many annotators, chosen at random, label an item: one number, or one for each item.

    Returns:
        The simulated labels.
    """
    confusions = _probabilities(confusions, "confusions")
    if confusions.ndim != 3 or confusions.shape[1] != confusions.shape[2]:
        raise InputError(f"confusions must be annotators × classes × classes, not {confusions.shape}.")
    if not np.allclose(confusions.sum(2), 1, atol=1e-4):
        raise InputError("Each row of the confusions, over the given classes, must sum to 1.")
    n_annotators, n_classes, _ = confusions.shape
    rng, known = np.random.default_rng(random_state), _Truth(truth, n_classes)
    counts = np.asarray(labels_per_item)
    if counts.shape not in ((), known.label.shape) or not np.isin(counts, np.arange(n_annotators + 1)).all():
        raise InputError(
            f"labels_per_item must be a whole number up to {n_annotators}, or one for each item."
        )
    counts = np.broadcast_to(counts.astype(np.int64), known.label.shape)
    limits.check_labels(int(counts.sum()), "The simulated crowd")

    groups = [(np.flatnonzero(counts == k), k) for k in np.unique(counts)]
    item = np.concatenate([np.repeat(items, k) for items, k in groups])
    annotator = np.concatenate([_distinct(len(items), k, n_annotators, rng).ravel() for items, k in groups])
    cumulative = confusions.reshape(-1, n_classes).cumsum(1)
    edges = cumulative[:, :-1] / cumulative[:, -1:]
    row, label = annotator * n_classes + known.label[item], np.empty_like(item)
    for part in chunks(len(row), n_classes):
        label[part] = (rng.random((len(part), 1)) >= edges[row[part]]).sum(1)
    return known.annotations(item, annotator, label)


class _Truth:
    """True labels as positions in `classes`."""

    def __init__(self, truth: Any, n_classes: int | None = None):
        if np.ndim(truth) != 1:
            raise InputError("truth must be one true label per item: a Series or a vector.")
        series = truth if isinstance(truth, pd.Series) else pd.Series(np.asarray(truth))
        if series.hasnans:
            raise InputError(f"truth has no label for the items {some(series.index[series.isna()])}.")
        if series.index.has_duplicates:
            raise InputError(f"truth has the items {some(series.index[series.index.duplicated()])} twice.")
        codes, names = factorize(series)
        self.items, self.classes = series.index, names[class_order(names)]
        if n_classes is not None and len(names) != n_classes:
            self.classes = pd.Index(np.arange(n_classes))
            if not names.isin(self.classes).all():
                raise InputError(f"truth has {len(names)} classes but the confusions have {n_classes}.")
        if len(self.classes) < 2:
            raise InputError("truth needs at least two classes.")
        self.label = self.classes.get_indexer(names)[codes]

    def corrupt(self, item: np.ndarray, accuracy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shift = rng.integers(1, len(self.classes), len(item)) * (rng.random(len(item)) >= accuracy)
        return (self.label[item] + shift) % len(self.classes)

    def annotations(self, item: np.ndarray, annotator: np.ndarray, label: np.ndarray) -> Annotations:
        long = {
            "item": pd.Categorical.from_codes(item, self.items),
            "annotator": annotator,
            "label": pd.Categorical.from_codes(label, self.classes),
        }
        return Annotations.from_long(pd.DataFrame(long, copy=False), classes=self.classes, exact_labels=True)


def _probabilities(values: Any, name: str) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    if not (array.size and ((array >= 0) & (array <= 1 + 1e-6)).all()):
        raise InputError(f"{name} must be between 0 and 1.")
    return array


def _draw(chance: Chance, name: str, n_annotators: int, rng: np.random.Generator) -> np.ndarray:
    bounds = _probabilities(chance, name)
    if bounds.shape not in ((), (2,)):
        raise InputError(f"{name} must be one probability or a range (low, high).")
    return rng.uniform(bounds.min(), bounds.max(), n_annotators)


def _assign(
    n_items: int, n_annotators: int, coverage: Chance, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The item and the annotator of each label."""
    if n_annotators < 1:
        raise InputError("A crowd needs at least one annotator.")
    chances = _draw(coverage, "coverage", n_annotators, rng)
    limits.check_labels(int(chances.sum() * n_items), "The simulated crowd")
    items = [rng.choice(n_items, size, replace=False) for size in rng.binomial(n_items, chances)]
    return np.concatenate(items), np.repeat(np.arange(n_annotators), list(map(len, items)))


def _distinct(n_rows: int, k: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """(n_rows, k): in each row a uniform choice of k different numbers below n, by Floyd's algorithm."""
    chosen = np.empty((k, n_rows), dtype=np.int64)
    for step, top in enumerate(range(n - k, n)):
        draw = rng.integers(0, top + 1, n_rows)
        chosen[step] = np.where((chosen[:step] == draw).any(0), top, draw)
    return chosen.T
