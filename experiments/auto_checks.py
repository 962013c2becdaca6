"""Further checks of `auto`: with 100 gold labels, on clustering-based crowds, and on crowds that err together.

python -m experiments.auto_checks --data DIR
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from experiments import datasets, ours
from experiments.datasets import Dataset
from experiments.overlapping_crowds import KINDS, overlapping_crowd
from experiments.records import Store, arguments, markdown, parse, publish, summary
from pplcrowd.data import simulate_clustering
from pplcrowd.tasks.classification.scoring import classification_scores

N_GOLD = 100


def with_gold(data: Dataset, seed: int) -> dict[str, float]:
    """The fit sees the gold of some training items, and is scored on the others."""
    given = data.gold_train.sample(min(N_GOLD, len(data.gold_train) // 4), random_state=seed)
    inferred, _ = ours.fit(data, seed, gold=given)
    return classification_scores(inferred, data.gold_train.drop(given.index))


def clustered(data: Dataset, method: str, seed: int) -> dict[str, float]:
    labels = simulate_clustering(data.gold_train, data.X_train, random_state=seed)
    inferred, predicted = ours.fit(replace(data, labels=labels), seed, method)
    scores = classification_scores(inferred, data.gold_train)
    return scores | {"test_accuracy": classification_scores(predicted, data.gold_test)["accuracy"]}


def overlapping(args: argparse.Namespace) -> None:
    rows = {
        "majority vote": partial(ours.fit, method="majority-vote"),
        "auto": ours.fit,
    }

    def scores(kind: str, row: str, seed: int) -> dict[str, float]:
        labels, truth = overlapping_crowd(kind, seed, 200 if args.quick else 2000)
        inferred, _ = rows[row](Dataset(kind, labels, None, None, truth[:0], truth[:0]), seed)
        return classification_scores(inferred, truth)

    store = Store(args.out, "auto_overlapping")
    for kind in KINDS[-1:] if args.quick else KINDS:
        for row in rows:
            for seed in range(1 if args.quick else 6):
                store.run({"crowd": kind, "row": row, "seed": seed}, scores, kind, row, seed)
    table = summary(store.frame(), "crowd", "row", "accuracy", 100)
    publish(args, "benchmark.md", "overlapping", markdown(table))


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(arguments(__doc__), argv)
    gold, crowds = Store(args.out, "auto_gold"), Store(args.out, "auto_clustering")
    for seed in range(1 if args.quick else 3):
        for name in ("music",) if args.quick else ("labelme", "music"):
            gold.run({"set": name, "seed": seed}, with_gold, datasets.get(args, name), seed)
        for name in ("statlog",) if args.quick else ("statlog", "waveform"):
            for method in ("lfcx", "auto"):
                cell = {"set": name, "method": method, "seed": seed}
                crowds.run(cell, clustered, datasets.get(args, name, seed), method, seed)
    table = summary(gold.frame().assign(score="calibration error"), "set", "score", "calibration_error", 1, 3)
    publish(args, "benchmark.md", "with_gold", markdown(table))
    scores = {"test_accuracy": "test", "accuracy": "training labels"}
    long = crowds.frame().rename(columns=scores).melt(["set", "method"], list(scores.values()))
    table = summary(long, ["set", "method"], "variable", "value", 100)
    errors = summary(crowds.frame().assign(all=0), ["set", "method"], "all", "calibration_error", 1, 3)
    publish(args, "benchmark.md", "clustering", markdown(table.assign(**{"calibration error": errors[0]})))
    overlapping(args)


if __name__ == "__main__":
    main()
