"""Small learnable data sets, each with features, a simulated crowd and a test set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import Annotations, Texts
from pplcrowd.data.features.containers import Keyed
from pplcrowd.data.features.matching import item_ids, take
from pplcrowd.data.simulate import simulate_confusions


@dataclass(frozen=True)
class Dataset:
    """Each X has its item ids and is in the order of its gold. `labels` is None where they must be simulated.

    An X is a DataFrame, Texts, Images or, for cifar10, an array with ids; without features it is None.
    Without features gold may cover only some of the items, and `gold_test` is empty.
    """

    name: str
    labels: Annotations | None
    X_train: Any
    X_test: Any
    gold_train: pd.Series
    gold_test: pd.Series


def assemble(name: str, labels: Annotations | None, X: Any, gold: pd.Series, train: np.ndarray) -> Dataset:
    if X is None:
        return Dataset(name, labels, None, None, gold[train], gold[~train])
    rows = item_ids(X).get_indexer(gold.index)
    if (rows < 0).any():
        raise SystemExit(f"{name} has no features for the item {gold.index[rows.argmin()]!r}.")
    return Dataset(name, labels, take(X, rows[train]), take(X, rows[~train]), gold[train], gold[~train])


def generated(kind: str = "table", seed: int = 0, n_items: int = 160, n_classes: int = 3) -> Dataset:
    """A small learnable set with a simulated crowd; a quarter of its items are the test set.

    `kind` is "table", "counts", "texts", "pixels", "labels" (no features) or "ratings" (texts, regression).
    """
    rng = np.random.default_rng(seed)
    ids = pd.Index([f"i{row:04}" for row in range(n_items)], name="item")
    truth = rng.permutation(np.arange(n_items) % n_classes)
    train = np.arange(n_items) < 0.75 * n_items
    gold = pd.Series([f"c{label}" for label in truth], ids, name="label")
    counts = rng.poisson(np.where(np.arange(30) % n_classes == truth[:, None], 1.5, 0.4))
    if kind == "table":
        X: Any = pd.DataFrame(rng.normal(size=(n_classes, 8))[truth] + rng.normal(size=(n_items, 8)), ids)
    elif kind == "counts":
        X = pd.DataFrame(counts, ids)
    elif kind in ("texts", "ratings"):
        words = np.array([f"word{number}" for number in range(counts.shape[1])])
        X = Texts(pd.Series([" ".join(rng.permutation(np.repeat(words, row))) for row in counts], ids))
    elif kind == "pixels":
        pixels = rng.uniform(64, 192, (n_classes, 1, 1, 3))[truth] + rng.normal(0, 40, (n_items, 16, 16, 3))
        X = Keyed(pixels.clip(0, 255).astype(np.uint8), ids)
    elif kind == "labels":
        X, train = None, np.ones(n_items, dtype=bool)
    else:
        raise ValueError(f"There is no generated data of the kind {kind!r}.")

    if kind == "ratings":
        gold = pd.Series((truth + rng.uniform(size=n_items)) / n_classes, ids, name="label")
        wide = gold[train].to_numpy()[:, None] + rng.normal(rng.normal(0, 0.05, 6), 0.1, (train.sum(), 6))
        hidden = rng.permuted(np.tile(np.arange(6) < 3, (len(wide), 1)), axis=1)
        long = pd.DataFrame(wide, ids[train]).mask(hidden).melt(var_name="annotator", ignore_index=False)
        long = long.dropna().reset_index().rename(columns={"value": "label"})
        labels = Annotations.from_long(long, task="regression")
    else:
        accuracy = np.linspace(0.6, 0.9, 6)[:, None, None]
        confusions = np.where(np.eye(n_classes, dtype=bool), accuracy, (1 - accuracy) / (n_classes - 1))
        labels = simulate_confusions(gold[train], confusions, 3, random_state=rng)
    return assemble(f"generated {kind}", labels, X, gold, train)
