"""Accuracy and calibration beside crowd-kit, cleanlab, scikit-activeml and Snorkel, on real crowds.

    pip install '.[benchmark]'
    python -m experiments.benchmark --data DIR [--only ROW ...] [--sets SET ...]

A row is a function of a data set and a seed that gives class probabilities for the training items and the
test items. It is handed no gold. Finished cells are kept in benchmark.jsonl and not run again.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from experiments import datasets, ours
from experiments.datasets import Dataset
from experiments.label_only_published import PUBLISHED
from experiments.records import Store, arguments, markdown, parse, publish, summary
from pplcrowd.tasks.classification.scoring import classification_scores

Row = Callable[[Dataset, int], tuple[pd.DataFrame, pd.DataFrame | None]]

FEATURE_SETS = ("labelme", "music", "labelme:dinov2", "sentiment:mpnet")
QUICK_SETS = ("music", "rte")
ABLATED_SETS = ("labelme", "music", *datasets.LABELS_ONLY)
VOTE = "majority vote"
# These rows use no random number, or make many starts of their own, so one seed is run.
ONE_SEED = ("crowd-kit Dawid-Skene", "crowd-kit GLAD", "crowd-kit MACE", "cleanlab CROWDLAB")
ONE_SEED += tuple(f"pplcrowd {name}" for name in ("dawid-skene", "mace", "ibcc", "ebcc", "bwa"))
# name: (heading, scale, digits)
SCORES = {
    "test_accuracy": ("test", 100, 1),
    "train_accuracy": ("training labels", 100, 1),
    "train_calibration_error": ("calibration error", 1, 3),
    "train_log_loss": ("log loss", 1, 2),
    "train_auroc": ("AUROC", 1, 3),
    "cpu_seconds": ("CPU s", 1, 0),
}


def rows() -> tuple[dict[str, Row], dict[str, Row]]:
    """The rows for sets with features, and those for sets without."""
    with_features, labels_only = dict(ours.WITH_FEATURES), dict(ours.LABELS_ONLY)
    try:
        from experiments import peers
    except ModuleNotFoundError as error:
        print(f"Skipping the peers ({error}): pip install '.[benchmark]'", file=sys.stderr)
        return with_features, labels_only
    return peers.WITH_FEATURES | with_features, peers.LABELS_ONLY | labels_only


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
    """A table for each set with features; and for those without, their accuracies and their mean scores."""
    others = set(results["row"]) - set(ours.ORDER)
    order = [*sorted(others, key=lambda row: (not row.startswith("majority"), row)), *ours.ORDER]
    results = results.sort_values("row", key=lambda rows: rows.map(order.index), kind="stable")
    alone = results["set"].isin(datasets.LABELS_ONLY)
    made = {name: _scores(part) for name, part in results[~alone].groupby("set", sort=False)}
    return made | (_labels_only(results[alone]) if alone.any() else {})


def _labels_only(results: pd.DataFrame) -> dict[str, str]:
    accuracy, error, seconds = (
        results.pivot_table(score, "set", "row", sort=False).reindex(datasets.LABELS_ONLY).dropna(how="all")
        for score in ("train_accuracy", "train_calibration_error", "cpu_seconds")
    )
    accuracy, complete = 100 * accuracy, accuracy.notna().all()
    overall = {
        "mean accuracy": accuracy.mean(),
        "the seven classic sets": accuracy[accuracy.index.isin(datasets.CLASSIC)].mean(),
    }
    if VOTE in accuracy:
        overall["worst set, against the vote"] = accuracy.sub(accuracy[VOTE], axis=0).min()
    overall |= {"calibration error": error.mean().map("{:.3f}".format), "CPU s": seconds.mean()}
    by_set = accuracy[[row for row in accuracy if not row.startswith(ours.ABLATION)]]
    by_set = by_set.rename(
        index=lambda name: name.removesuffix(":labels"), columns=lambda row: row.removeprefix("pplcrowd ")
    )
    checks = {
        (method, source): found
        for method, published in PUBLISHED.items()
        if method in by_set
        for source, found in (("published", pd.Series(published)), ("here", by_set[method]))
    }
    made = {
        "labels_only_mean": markdown(pd.DataFrame(overall)[complete].rename_axis("method"), digits=1),
        "labels_only_sets": markdown(by_set, digits=1),
    }
    if checks:
        beside = pd.DataFrame({" ".join(key): found for key, found in checks.items()})
        shared = beside.filter(like="published").notna().any(axis=1)
        made["published"] = markdown(beside[shared].rename_axis("set"), digits=1)
    return made


def _scores(part: pd.DataFrame) -> str:
    """Rows by scores: the mean over seeds, and for accuracies also the sd."""
    table = {}
    for score, (heading, scale, digits) in SCORES.items():
        if score in part and part[score].notna().any():
            cells = summary(part.assign(all=0), "row", "all", score, scale, digits)[0]
            table[heading] = cells if scale == 100 else cells.str.replace(r" ±.*", "", regex=True)
    return markdown(pd.DataFrame(table).rename_axis("method"))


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
            if row.startswith(ours.ABLATION) and name not in ABLATED_SETS:
                continue
            if row.startswith("Snorkel") and name not in datasets.RULES:
                continue
            for seed in range(args.seeds or (1 if args.quick or row in ONE_SEED else 3)):
                cell = {"set": name, "row": row, "seed": seed}
                if store.get(cell) is None:
                    data = data or datasets.get(args, name)  # encoding is slow: only for unfinished cells
                    store.run(cell, measure, table[row], data, seed)
    if len(results := store.frame()):
        for name, text in tables(results).items():
            publish(args, "benchmark.md", name, text)


if __name__ == "__main__":
    main()
