"""Accuracy and calibration beside crowd-kit, cleanlab and scikit-activeml, on real crowds.

    pip install 'pplcrowd[benchmark]'
    python -m experiments.benchmark --data DIR [--only ROW ...] [--sets SET ...]

A row is a function of a data set and a seed that gives class probabilities for the training items and the
test items. It is handed no gold. Finished cells are kept in benchmark.jsonl and not run again.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from experiments import datasets
from experiments.datasets import Dataset
from experiments.records import Store, arguments, markdown, parse, summary
from pplcrowd.analysis.scores import classification_scores

Row = Callable[[Dataset, int], tuple[pd.DataFrame, pd.DataFrame | None]]

FEATURE_SETS = ("labelme", "music", "labelme:dinov2", "sentiment:mpnet")
QUICK_SETS = ("music", "rte")
# name: (scale, digits)
SCORES = {
    "test_accuracy": (100, 1),
    "train_accuracy": (100, 1),
    "train_calibration_error": (1, 3),
    "train_log_loss": (1, 2),
    "train_auroc": (1, 3),
    "cpu_seconds": (1, 1),
}


def rows() -> tuple[dict[str, Row], dict[str, Row]]:
    """The rows for sets with features, and those for sets without."""
    try:
        from experiments import peers
    except ModuleNotFoundError as error:
        print(f"Skipping the peers ({error}): pip install 'pplcrowd[benchmark]'", file=sys.stderr)
        return {}, {}
    return dict(peers.WITH_FEATURES), dict(peers.LABELS_ONLY)


def measure(row: Row, data: Dataset, seed: int) -> dict[str, float]:
    train, test = row(replace(data, gold_train=data.gold_train[:0], gold_test=data.gold_test[:0]), seed)
    parts = {"train": (train, data.gold_train), "test": (test, data.gold_test)}
    return {
        f"{part}_{name}": value
        for part, (probabilities, gold) in parts.items()
        if probabilities is not None
        for name, value in classification_scores(probabilities, gold).items()
        if name != "n_items"
    }


def tables(results: pd.DataFrame) -> dict[str, str]:
    """For each score, a table of the sets with features and one of those without, which also has their mean."""
    made = {}
    for alone, part in results.groupby(results["set"].isin(datasets.LABELS_ONLY)):
        if alone:
            by_seed = part.groupby(["row", "seed"], sort=False)
            complete = by_seed["set"].nunique() == len(datasets.LABELS_ONLY)
            part = pd.concat(
                [part, by_seed.mean(numeric_only=True)[complete].reset_index().assign(set="mean")]
            )
        for score, (scale, digits) in SCORES.items():
            if score in part and part[score].notna().any():
                table = summary(part, "row", "set", score, scale, digits).rename_axis("method")
                made[f"{'labels' if alone else 'features'}_{score}"] = markdown(table)
    return made


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", metavar="ROW", help="the rows whose name contains one of these")
    parser.add_argument("--sets", nargs="+", choices=[*FEATURE_SETS, *datasets.LABELS_ONLY], metavar="SET")
    parser.add_argument("--seeds", type=int, metavar="N", help="default: 3, or 1 with --quick")
    args = parse(parser, argv)
    with_features, labels_only = rows()
    names = [*with_features, *labels_only]
    chosen = [name for name in names if any(part.lower() in name.lower() for part in args.only or [""])]
    if args.only and not chosen:
        parser.error(f"--only matches none of the rows: {', '.join(names)}")

    store = Store(args.out, "benchmark")
    for name in args.sets or (QUICK_SETS if args.quick else (*FEATURE_SETS, *datasets.LABELS_ONLY)):
        table, data = with_features if name in FEATURE_SETS else labels_only, None
        for row in filter(chosen.__contains__, table):
            for seed in range(args.seeds or (1 if args.quick else 3)):
                cell = {"set": name, "row": row, "seed": seed}
                if store.get(cell) is None:
                    data = data or datasets.get(args, name)  # encoding is slow: only for unfinished cells
                    store.run(cell, measure, table[row], data, seed)
    if len(results := store.frame()):
        for name, text in tables(results).items():
            print(f"\n{name}\n{text}")


if __name__ == "__main__":
    main()
