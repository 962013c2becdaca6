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
from experiments.calibration_prior import left_out
from experiments.datasets import Dataset
from experiments.label_only_published import PUBLISHED
from experiments.records import Store, arguments, markdown, parse, publish, summary
from pplcrowd.tasks.classification.review import classification_scores

Row = Callable[[Dataset, int], tuple[pd.DataFrame, pd.DataFrame | None]]

FEATURE_SETS = ("labelme", "music")
ENCODED_SETS = ("labelme:dinov2", "sentiment:mpnet")
"""These need a pretrained encoder, so they are run and printed only when --sets names them."""
QUICK_SETS = ("music", "rte")
VOTE = "majority vote"
AUTO = "pplcrowd auto"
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
        for name, value in scores_of(probabilities, gold).items()
    }


def scores_of(probabilities: pd.DataFrame, gold: pd.Series) -> dict[str, float]:
    """The usual scores, but a tie counts as a guess among its classes, so that no method is lucky in breaking it."""
    gold = gold[gold.index.isin(probabilities.index)]
    scored = probabilities.loc[gold.index].to_numpy()
    leaders = scored >= scored.max(1, keepdims=True) - 1e-6
    right = leaders & (probabilities.columns.to_numpy() == gold.to_numpy()[:, None])
    scores = classification_scores(probabilities, gold)
    del scores["n_items"]
    return scores | {"accuracy": float((right.sum(1) / leaders.sum(1)).mean())}


def n_seeds(name: str, row: str) -> int:
    """Without features only Snorkel's result depends much on the seed."""
    return (
        1 if row.startswith(ours.ABLATION) or (name in datasets.LABELS_ONLY and "Snorkel" not in row) else 3
    )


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
    if not complete.all() and {VOTE, AUTO} <= set(accuracy):
        made["labels_only_partial"] = _partial(accuracy, accuracy.columns[~complete])
    if checks:
        beside = pd.DataFrame({" ".join(key): found for key, found in checks.items()})
        shared = beside.filter(like="published").notna().any(axis=1)
        made["published"] = markdown(beside[shared].rename_axis("set"), digits=1)
    return made


def _partial(accuracy: pd.DataFrame, rows: Sequence[str]) -> str:
    """Rows that lack some sets, beside the vote and `auto` on the sets that they have."""
    table = {}
    for row in rows:
        covered = accuracy[accuracy[row].notna()]
        table[row] = {
            "sets": str(len(covered)),
            "mean accuracy": covered[row].mean(),
            "worst set, against the vote": (covered[row] - covered[VOTE]).min(),
            "the vote on these sets": covered[VOTE].mean(),
            "`auto` on these sets": covered[AUTO].mean(),
        }
    return markdown(pd.DataFrame(table).T.rename_axis("method"), digits=1)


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
    parser.add_argument(
        "--sets", nargs="+", choices=[*FEATURE_SETS, *ENCODED_SETS, *datasets.LABELS_ONLY], metavar="SET"
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="default: up to 3, or 1 with --quick")
    args = parse(parser, argv)
    with_features, labels_only = rows()
    names = [*with_features, *labels_only]
    chosen = [name for name in names if any(part.lower() in name.lower() for part in args.only or [""])]
    if args.only and not chosen:
        parser.error(f"--only matches none of the rows: {', '.join(names)}")

    store = Store(args.out, "benchmark")
    for name in args.sets or (QUICK_SETS if args.quick else (*FEATURE_SETS, *datasets.LABELS_ONLY)):
        table, data = labels_only if name in datasets.LABELS_ONLY else with_features, None
        for row in filter(chosen.__contains__, table):
            if row.startswith(ours.ABLATION) and name in ENCODED_SETS:
                continue
            if row.startswith("Snorkel") and name not in datasets.RULES:
                continue
            for seed in range(args.seeds or (1 if args.quick else n_seeds(name, row))):
                cell = {"set": name, "row": row, "seed": seed}
                if store.get(cell) is None:
                    data = data or datasets.get(args, name)  # encoding is slow: only for unfinished cells
                    with left_out(name):
                        store.run(cell, measure, table[row], data, seed)
    if len(results := store.frame()):
        for name, text in tables(results).items():
            if name not in ENCODED_SETS:
                publish(args, "benchmark.md", name, text)
            elif name in (args.sets or ()):
                print(f"\n{name}\n{text}")


if __name__ == "__main__":
    main()
