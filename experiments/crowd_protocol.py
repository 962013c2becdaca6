"""One run of the papers' classification experiments: its data, crowd, network and schedule, and its scores.

All their tables and figures read one store, so a run that two of them show is made once. By default those on
texts and images are cut to fit one CPU core; `--full` takes the papers' own epochs, seeds and image sizes.
"""

import argparse
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from experiments import datasets, records
from pplcrowd import CrowdClassifier
from pplcrowd.data import Annotations
from pplcrowd.data.features.containers import Keyed
from pplcrowd.data.simulate import (
    simulate_clustering,
    simulate_confusions,
    simulate_pair_flips,
    simulate_uniform,
)
from pplcrowd.errors import CrowdWarning
from pplcrowd.models.predictors.networks import cnn

EQUATION_10 = 0.46
N_SHOWN = 6  # the busiest annotators, whose confusions are kept for the figures
DRAWN = ("crowd-layer", "lfcx")

_EPOCHS = 400
# For the sets that are cut: here, and in the papers. The slides give no epochs for Dogs vs. Cats.
_CUT_EPOCHS = {"sentiment": (30, 400), "cifar10": (30, 120), "dogs_vs_cats": (30, 50)}
_QUICK_EPOCHS = {"labelme": 12}
_PIXELS = {"cifar10": (32, 32), "dogs_vs_cats": (32, 128)}
_HIDDEN = {"sentiment": (500, 128), "labelme": (128,)}
_FILTERS = ((16, 16, 16, 32, 32), (64, 128, 128, 256, 256))
_MOST_SCORES = 40  # without --full, about this many of a run's epochs are scored on the test set


@dataclass(frozen=True)
class Cell:
    """What tells one run from another. The method "gold" trains the same network on the true labels."""

    set: str
    crowd: str
    """"real", "uniform", "clustering", either with "-redrawn", "per-class" or "pairs"."""
    method: str
    loss: str = "ce"
    start: float | None = None
    """The diagonal that LFC-x's confusions start from; None is the library's own."""
    noise: float | None = None
    """The chance of a flip, for the crowd "pairs"."""
    seed: int = 0


def as_printed(cell: Cell) -> Cell:
    """The cell with Eq. 10's start, if its method has one."""
    return replace(cell, start=EQUATION_10) if cell.method.startswith("lfc") else cell


def arguments(
    description: str | None, parts: Iterable[str], argv: Sequence[str] | None
) -> argparse.Namespace:
    parser, parts = records.arguments(description), list(parts)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(parts)} (default: all)")
    parser.add_argument("--full", action="store_true", help="the papers' epochs, seeds and image sizes")
    parser.add_argument("--seeds", type=int, metavar="N", help="runs of each cell (default: 3; full: 10)")
    args = records.parse(parser, argv)
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(parts)}")
    args.parts = args.parts or parts
    args.seeds = args.seeds or (1 if args.quick else 10 if args.full else 3)
    return args


def results(args: argparse.Namespace, cells: Iterable[Cell], seeds: int | None = None) -> pd.DataFrame:
    """One row for each cell and seed; those that the store lacks are run."""
    store, cells = records.Store(args.out, "papers-full" if args.full else "papers"), list(cells)
    runs = [replace(cell, seed=seed) for seed in range(seeds or args.seeds) for cell in cells]
    return pd.DataFrame([store.run(asdict(cell), _run, args, cell) for cell in runs])


def true_confusions(labels: Annotations, gold: pd.Series) -> np.ndarray:
    """(R, C, C) each annotator's answers counted against the true labels; NaN for a class they never met."""
    truth = pd.Index(labels.classes.astype(str)).get_indexer(gold.loc[labels.item_ids])
    counts = np.zeros((labels.n_annotators, len(labels.classes), len(labels.classes)))
    np.add.at(counts, (labels.annotator, truth[labels.item], labels.label), 1)
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(-1, keepdims=True)


def _run(args: argparse.Namespace, cell: Cell) -> dict[str, Any]:
    data = _data(args.data, args.quick, args.full, cell.set, cell.seed if cell.set in datasets.UCI else 0)
    labels, settings = _crowd(data, cell), _settings(args, cell)
    every, curve = 1 if args.full else max(1, settings["epochs"] // _MOST_SCORES), []

    def accuracy(model: CrowdClassifier) -> float:
        return round(100 * np.mean(model.predict(data.X_test).astype(str) == data.gold_test.to_numpy()), 2)

    def watch(model: CrowdClassifier, record: dict[str, Any]) -> None:
        if record["epoch"] % every == 0:
            curve.append(accuracy(model))

    with warnings.catch_warnings(action="ignore", category=CrowdWarning):
        model = CrowdClassifier(**settings).fit(data.X_train, labels, callback=watch)
    last, truth = accuracy(model), data.gold_train.loc[labels.item_ids].to_numpy()
    result: dict[str, Any] = {
        "best": max([*curve, last]),
        "last": last,
        "worst": min([*curve, last]),
        "flipped": len(labels.classes) == 2 and last < 50,
        "crowd_accuracy": round(
            100 * np.mean(labels.classes.astype(str)[labels.label] == truth[labels.item]), 1
        ),
    }
    if cell.set == "cifar10":
        result["curve"] = curve
    if cell.set == "labelme" and cell.method in DRAWN and cell.loss == "ce":
        result |= _confusions(model, labels, data.gold_train, keep=cell.seed == 0)
    return result


def _confusions(model: CrowdClassifier, labels: Annotations, gold: pd.Series, keep: bool) -> dict[str, Any]:
    shown = np.argsort(-np.bincount(labels.annotator), kind="stable")[:N_SHOWN]
    learned, true = model.confusions_.to_numpy()[shown], true_confusions(labels, gold)[shown]
    result = {"row_distance": np.nanmean(np.abs(learned - true).sum(-1)) / 2}
    if keep:
        result |= {"learned": learned.round(2), "true": true.round(2), "classes": list(labels.classes)}
        result["annotators"] = [str(name) for name in labels.annotator_ids[shown]]
        result["log_learned"] = np.log(learned.clip(1e-30)).round(2)
    return result


@lru_cache(maxsize=2)
def _data(folder: Path | None, quick: bool, full: bool, name: str, seed: int) -> datasets.Dataset:
    data = datasets.stand_in(name, seed) if quick else datasets.load(folder, name, seed)
    if name not in _PIXELS:
        return data
    size = 8 if quick else _PIXELS[name][full]
    return replace(data, X_train=_resized(data.X_train, size), X_test=_resized(data.X_test, size))


def _resized(X: Any, size: int) -> Keyed:
    """Images or pixels as standardised (n, 3, size, size) floats."""
    from PIL import Image

    def pixels(item: Any) -> np.ndarray:
        with Image.fromarray(item) if isinstance(item, np.ndarray) else Image.open(item) as image:
            return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BOX))

    stacked = np.stack([pixels(item) for item in X.values]).transpose(0, 3, 1, 2)
    return Keyed((stacked.astype(np.float32) - 120) / 64, X.ids)


def _crowd(data: datasets.Dataset, cell: Cell) -> Annotations:
    truth, rng = data.gold_train, np.random.default_rng(cell.seed)
    classes = sorted(truth.unique())
    if cell.method == "gold":
        return simulate_uniform(truth, accuracies=[1], coverage=1)
    if cell.crowd == "real":
        return data.labels
    if cell.crowd == "per-class":
        right = rng.uniform(0.5, 0.9, (5, 2, 1))
        return simulate_confusions(truth, np.where(np.eye(2), right, 1 - right), 5, random_state=rng)
    if cell.crowd == "pairs":  # CIFAR-10's airplane to bird and deer to horse
        pairs = {classes[a]: classes[b] for a, b in ((0, 2), (4, 7)) if b < len(classes)}
        return simulate_pair_flips(truth, pairs, cell.noise, random_state=rng)
    # "redrawn": a mistake draws among all the classes, the right one included.
    luck = 1 / len(classes) if cell.crowd.endswith("-redrawn") else 0
    if cell.crowd.startswith("uniform"):
        right = np.array([0.3, 0.4, 0.5, 0.6, 0.7])
        return simulate_uniform(truth, accuracies=right + (1 - right) * luck, random_state=rng)
    X = data.X_train
    X = (X - X.mean()) / X.std().replace(0, 1) if isinstance(X, pd.DataFrame) else X
    elsewhere = (0.2 + 0.8 * luck, 0.3 + 0.7 * luck)
    return simulate_clustering(truth, X, accuracy_elsewhere=elsewhere, random_state=rng)


def _settings(args: argparse.Namespace, cell: Cell) -> dict[str, Any]:
    epochs = _CUT_EPOCHS[cell.set][args.full] if cell.set in _CUT_EPOCHS else _EPOCHS
    settings: dict[str, Any] = {
        "method": "majority-vote" if cell.method == "gold" else cell.method,
        "loss": cell.loss,
        "prior_accuracy": cell.start,
        "epochs": _QUICK_EPOCHS.get(cell.set, 2) if args.quick else epochs,
        "batch_size": 256,
        "random_state": cell.seed,
    }
    if cell.method == "raykar":
        return settings
    if cell.set in datasets.UCI:
        return settings | {"hidden": (32, 32), "learning_rate": 1e-3, "weight_decay": 0}
    if cell.set in _HIDDEN:
        return settings | {"hidden": _HIDDEN[cell.set]}
    with torch.random.fork_rng([]):
        torch.manual_seed(cell.seed)
        network = cnn(filters=_FILTERS[args.full], dropout=0.5 if args.full else 0.2)
    if cell.set == "dogs_vs_cats":
        return settings | {"network": network, "batch_size": 64, "learning_rate": 1e-3}
    sgd = {"optimizer": "sgd", "learning_rate": 0.01 if args.full else 0.02, "weight_decay": 1e-4}
    return settings | sgd | {"network": network, "batch_size": 1024 if args.full else 128}
