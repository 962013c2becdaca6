"""One run of the papers' classification experiments: its data, crowd, network and schedule, and its scores.

All their tables and figures read one store, so a run that two of them show is made once. By default those on
texts and images are cut to fit one CPU core; `--full` takes the papers' own epochs and seeds, and all of CIFAR-10.
"""

import argparse
import shutil
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from experiments import datasets, records
from experiments.crowd_images import as_pixels, as_resnet_features, whole_cifar10
from pplcrowd import CrowdClassifier, CrowdWarning
from pplcrowd.data import (
    Annotations,
    simulate_clustering,
    simulate_confusions,
    simulate_pair_flips,
    simulate_uniform,
)
from pplcrowd.models import LFCX, cnn

N_SHOWN = 6  # the busiest annotators, whose confusions are kept for the figures
DRAWN = ("crowd-layer", "lfcx-restart")
RESTARTING = ("lfcx-restart", "lfcx-authors", "lfcx-misprint")

# Forms of LFC-x that have no name in the library. Each differs from `lfcx-restart` in its start or in stage 2.
ABLATIONS = {
    "lfcx-misprint": LFCX(start_accuracy=0.46, restart=True, pseudo_labels=False),
    "lfcx-continued": LFCX(pseudo_labels=False),
}

_EPOCHS = 400
# Without --full and with it. The slides give no epochs for Dogs vs. Cats.
_CUT_EPOCHS = {"sentiment": (30, 400), "cifar10": (30, 120), "dogs_vs_cats": (100, 100)}
_QUICK_EPOCHS = {"labelme": 12}
_HIDDEN = {"sentiment": (500, 128), "labelme": (128,), "dogs_vs_cats": (128,)}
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
    noise: float | None = None
    """The chance of a flip, for the crowd "pairs"."""
    seed: int = 0


def arguments(
    description: str | None, parts: Iterable[str], argv: Sequence[str] | None
) -> argparse.Namespace:
    parser, parts = records.arguments(description), list(parts)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(parts)} (default: all)")
    parser.add_argument(
        "--full", action="store_true", help="the papers' epochs and seeds, and all of CIFAR-10"
    )
    parser.add_argument(
        "--seeds", type=int, metavar="N", help="runs of each cell (default: 1 or 3; full: 10)"
    )
    asked = parser.parse_args(argv)
    if asked.full and not asked.quick:  # the page describes the cut runs, so these must not rewrite it
        parser.set_defaults(out=records.RESULTS / "full")
    downloads = asked.full and asked.parts and set(asked.parts) <= {"fig4", "fig6"}
    args = records.parse(parser, argv, needs_data=not downloads)
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(parts)}")
    args.parts = args.parts or parts
    args.all_seeds = args.full or args.seeds is not None
    args.seeds = args.seeds or (1 if args.quick else 10 if args.full else 3)
    return args


def results(args: argparse.Namespace, cells: Iterable[Cell], seeds: int | None = None) -> pd.DataFrame:
    """One row for each cell and seed; those that the store lacks are run."""
    store, cells = records.Store(args.out, "papers-full" if args.full else "papers"), list(cells)
    runs = [replace(cell, seed=seed) for seed in range(seeds or args.seeds) for cell in cells]
    return pd.DataFrame([store.run(asdict(cell), _run, args, cell) for cell in runs])


def quietly() -> warnings.catch_warnings:
    """Turns warnings off, as many crowds here are poor by design."""
    return warnings.catch_warnings(action="ignore", category=CrowdWarning)


def true_confusions(labels: Annotations, gold: pd.Series) -> np.ndarray:
    """(R, C, C) each annotator's answers counted against the true labels; NaN for a class they never met."""
    truth = pd.Index(labels.classes.astype(str)).get_indexer(gold.loc[labels.item_ids])
    counts = np.zeros((labels.n_annotators, len(labels.classes), len(labels.classes)))
    np.add.at(counts, (labels.annotator, truth[labels.item], labels.label), 1)
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(-1, keepdims=True)


def _run(args: argparse.Namespace, cell: Cell) -> dict[str, Any]:
    data = _data(args.data, args.quick, args.full, cell.set, cell.seed if cell.set in datasets.UCI else 0)
    labels, settings = crowd(data, cell), _settings(args, cell)
    every = 1 if args.full else max(1, settings["epochs"] // _MOST_SCORES)
    # A full run is long, so it keeps its checkpoints and its epochs' scores until it has ended.
    unfinished = args.out / "unfinished" / "-".join(map(str, astuple(cell)))
    kept = records.Store(unfinished, "scores")
    scores = {record["epoch"]: record["accuracy"] for record in kept.records()}
    if args.full:
        settings["checkpoint"] = unfinished / "checkpoint"
        unfinished.mkdir(parents=True, exist_ok=True)

    def watch(model: CrowdClassifier, record: dict[str, Any]) -> None:
        # A classifier that stage 2 throws away is not scored, as in the authors' program.
        if record["epoch"] % every == 0 and not (cell.method in RESTARTING and record["stage"] == "stage 1"):
            scores[record["epoch"]] = percent(model.predict(data.X_test), data.gold_test)
            if args.full:
                kept.add({"epoch": record["epoch"]}, {"accuracy": scores[record["epoch"]]})

    with quietly():
        model = CrowdClassifier(**settings).fit(data.X_train, labels, callback=watch)
    curve, last = list(scores.values()), percent(model.predict(data.X_test), data.gold_test)
    truth = data.gold_train.loc[labels.item_ids]
    result: dict[str, Any] = {
        "best": max([*curve, last]),
        "last": last,
        "flipped": len(labels.classes) == 2 and last < 50,
        "inferred": percent(model.items_["label"], truth),
    }
    if cell.set == "cifar10":
        result["curve"] = curve
    if cell.set == "labelme" and cell.method in DRAWN and cell.loss == "ce":
        result |= _confusions(model, labels, data.gold_train, keep=cell.seed == 0)
    shutil.rmtree(unfinished, ignore_errors=True)
    return result


def percent(found: Any, truth: pd.Series) -> float:
    """How many of these labels, which are in the order of `truth`, are right."""
    return round(100 * np.mean(np.asarray(found).astype(str) == truth.to_numpy()), 2)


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
    if name == "cifar10" and full and not quick:
        return as_pixels(whole_cifar10(folder), 32)
    data = datasets.stand_in(name, seed) if quick else datasets.load(folder, name, seed)
    if name == "cifar10":
        return as_pixels(data, 8 if quick else 32)
    if name == "dogs_vs_cats":  # a quick run downloads nothing, and has a table in place of the features
        return datasets.stand_in(f"{name}:dinov2") if quick else as_resnet_features(data, 128)
    return data


def crowd(data: datasets.Dataset, cell: Cell) -> Annotations:
    """The cell's labels for the training items."""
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
        "method": "majority-vote" if cell.method == "gold" else ABLATIONS.get(cell.method, cell.method),
        "loss": cell.loss,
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
    settings |= {"network": network, "batch_size": 1024 if args.full else 128}
    if cell.method == "lfcx-authors":  # their program trains its CNN with Adam, though the paper says SGD
        return settings
    return settings | {"optimizer": "sgd", "learning_rate": 0.01 if args.full else 0.02, "weight_decay": 1e-4}
