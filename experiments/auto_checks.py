"""Further checks of `auto`: simulated crowds that break its assumptions, other real crowds, and its constants.

python -m experiments.auto_checks --data DIR [--only CHECK ...]
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from experiments import datasets, ours, overlapping_crowds, uneven_crowds
from experiments.benchmark import scores_of
from experiments.datasets import Dataset
from experiments.records import Store, arguments, markdown, parse, publish, summary
from pplcrowd.data import Annotations, simulate_clustering
from pplcrowd.tasks.classification.auto import confidence
from pplcrowd.tasks.classification.auto.fit import Auto

METHODS = ("majority-vote", "dawid-skene", "auto")
WITH_TEXTS = (*datasets.RULES, "medical_cause")
SMALL = ("quiz_chinese", "quiz_itmanage", "quiz_pokemon", "mtbench")
THINNINGS = ("at most 2 labels an item", "half of the annotators", "200 items")
# name: (a module's constant or a field of `Auto`, its values, the score that chose it, the sets)
CONSTANTS: dict[str, tuple[Any, tuple[float, ...], str, Sequence[str]]] = {
    "anchor α": ("anchor", (0.4, 0.6, 0.8, 1.0), "accuracy", datasets.LABELS_ONLY),
    "usual ρ": ((confidence, "USUAL_DEPENDENCE"), (0.4, 0.5, 0.6), "calibration_error", datasets.LABELS_ONLY),
    "plain correlation": (
        (confidence, "PLAIN_CORRELATION"),
        (0.1, 0.13, 0.16),
        "calibration_error",
        datasets.LABELS_ONLY,
    ),
    "bias of class shares": (
        "crowd_bias",
        (0, 0.4, 0.8),
        "accuracy",
        ("labelme", "music", "rules_youtube", "medical_cause"),
    ),
}


def _alone(labels: Annotations, truth: pd.Series) -> Dataset:
    return Dataset("", labels, None, None, truth, truth[:0])


def _scores(data: Dataset, method: str, seed: int) -> dict[str, float]:
    inferred, predicted = ours.fit(data, seed, method)
    scores = scores_of(inferred, data.gold_train)
    if predicted is not None and len(data.gold_test):
        scores["test_accuracy"] = scores_of(predicted, data.gold_test)["accuracy"]
    return scores


def _real(args: argparse.Namespace, name: str) -> Dataset:
    """A set with texts and no test items predicts its training items, and those predictions are not scored."""
    data = datasets.get(args, name)
    if name in WITH_TEXTS and not args.quick:
        texts = datasets.read_texts(args.data / "labels_only" / name / "texts.csv")
        return replace(data, X_train=texts, X_test=texts)
    return data


def _simulated(args: argparse.Namespace, name: str, kinds: Sequence[str], simulate: Any) -> None:
    store = Store(args.out, f"auto_{name}")
    for kind in kinds[-1:] if args.quick else kinds:
        for seed in range(1 if args.quick else 6):
            data = _alone(*simulate(kind, seed, 200 if args.quick else 2000))
            for method in METHODS:
                store.run({"crowd": kind, "method": method, "seed": seed}, _scores, data, method, seed)
    publish(args, "benchmark.md", name, markdown(summary(store.frame(), "crowd", "method", "accuracy", 100)))


def uneven(args: argparse.Namespace) -> None:
    _simulated(args, "uneven", list(uneven_crowds.KINDS), uneven_crowds.uneven_crowd)


def overlapping(args: argparse.Namespace) -> None:
    _simulated(args, "overlapping", overlapping_crowds.KINDS, overlapping_crowds.overlapping_crowd)


def clustering(args: argparse.Namespace) -> None:
    def scores(name: str, seed: int) -> dict[str, float]:
        data = datasets.get(args, name, seed)
        labels = simulate_clustering(data.gold_train, data.X_train, random_state=seed)
        return _scores(replace(data, labels=labels), "auto", seed)

    store = Store(args.out, "auto_clustering")
    for seed in range(1 if args.quick else 3):
        for name in ("statlog",) if args.quick else ("statlog", "waveform"):
            store.run({"set": name, "seed": seed}, scores, name, seed)
    names = {"test_accuracy": "test", "accuracy": "training labels"}
    long = store.frame().rename(columns=names).melt("set", list(names.values()))
    publish(args, "benchmark.md", "clustering", markdown(summary(long, "set", "variable", "value", 100)))


def texts(args: argparse.Namespace) -> None:
    store = Store(args.out, "auto_texts")
    for name in WITH_TEXTS[:1] if args.quick else WITH_TEXTS:
        data = _real(args, name)
        alone = _alone(data.labels, data.gold_train)
        store.run({"set": name, "row": "majority vote"}, _scores, alone, "majority-vote", 0)
        store.run({"set": name, "row": "auto"}, _scores, alone, "auto", 0)
        store.run({"set": name, "row": "auto with the texts"}, _scores, data, "auto", 0)
    publish(args, "benchmark.md", "texts", markdown(summary(store.frame(), "set", "row", "accuracy", 100)))


def small(args: argparse.Namespace) -> None:
    store = Store(args.out, "auto_small")
    for name in SMALL[:1] if args.quick else SMALL:
        data = _alone(*datasets.labels_and_truth(args, name))
        for method in METHODS:
            store.run({"set": name, "method": method}, _scores, data, method, 0)
    publish(args, "benchmark.md", "small", markdown(summary(store.frame(), "set", "method", "accuracy", 100)))


def _thin(data: Dataset, how: str) -> Dataset:
    assert data.labels is not None
    rows = data.labels.to_long().sample(frac=1, random_state=0)
    annotators = rows["annotator"].drop_duplicates().sort_values().sample(frac=0.5, random_state=0)
    items = data.gold_train.sample(frac=1, random_state=0).index[:200]
    kept = (rows.groupby("item").cumcount() < 2, rows["annotator"].isin(annotators), rows["item"].isin(items))
    return _alone(Annotations.from_long(rows[kept[THINNINGS.index(how)]]), data.gold_train)


def thinned(args: argparse.Namespace) -> None:
    store = Store(args.out, "auto_thinned")
    for name in datasets.LABELS_ONLY[:1] if args.quick else datasets.LABELS_ONLY:
        whole = datasets.get(args, name)
        for how in THINNINGS:
            data = _thin(whole, how)
            for method in METHODS:
                store.run({"set": name, "kept": how, "method": method}, _scores, data, method, 0)
    accuracy = 100 * store.frame().pivot_table("accuracy", ["kept", "set"], "method", sort=False)
    gains = (
        accuracy.sub(accuracy.pop("majority-vote"), axis=0).groupby("kept", sort=False).agg(["mean", "min"])
    )
    gains.columns = [f"{method}, {'mean' if score == 'mean' else 'worst set'}" for method, score in gains]
    publish(args, "benchmark.md", "thinned", markdown(gains, digits=1))


def constants(args: argparse.Namespace) -> None:
    def scores(where: Any, value: float, name: str, with_features: bool) -> dict[str, float]:
        data = _real(args, name) if with_features else datasets.get(args, name)
        if isinstance(where, str):
            inferred, _ = ours.ablated(Auto(**{where: value}), data, 0)
        else:
            with patch.object(*where, value):
                inferred, _ = ours.fit(data, 0)
        found = scores_of(inferred, data.gold_train)
        return {score: found[score] for score in ("accuracy", "calibration_error")}

    store, rows = Store(args.out, "auto_constants"), {}
    for constant, (where, values, score, names) in list(CONSTANTS.items())[: 2 if args.quick else None]:
        table = pd.DataFrame(
            {
                value: {
                    name: store.run(
                        {"constant": constant, "value": value, "set": name},
                        scores,
                        *(where, value, name, where == "crowd_bias"),
                    )[score]
                    for name in (names[:2] if args.quick else names)
                }
                for value in values
            }
        )
        shown = (lambda x: f"{100 * x:.1f}") if score == "accuracy" else "{:.3f}".format
        rows[constant] = {
            "in use": f"{getattr(Auto(), where) if isinstance(where, str) else getattr(*where):g}",
            "score": f"{score.replace('_', ' ')}, {len(table)} sets",
            "by value": "; ".join(f"{value:g}: {shown(mean)}" for value, mean in table.mean().items()),
            "chosen on the other sets": shown(left_out(table, higher_is_better=score == "accuracy")),
        }
    publish(args, "benchmark.md", "constants", markdown(pd.DataFrame(rows).T.rename_axis("constant")))


def left_out(scores: pd.DataFrame, higher_is_better: bool) -> float:
    """The mean of `scores` (sets × values) when each set gets the value that is best on all the others."""
    table = scores.to_numpy()
    others = (table.sum(0) - table) * (1 if higher_is_better else -1)
    return float(table[np.arange(len(table)), others.argmax(1)].mean())


CHECKS = {
    check.__name__: check for check in (uneven, overlapping, small, thinned, texts, clustering, constants)
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, metavar="CHECK", help=f"of {', '.join(CHECKS)}")
    args = parse(parser, argv)
    for name in args.only or CHECKS:
        CHECKS[name](args)


if __name__ == "__main__":
    main()
