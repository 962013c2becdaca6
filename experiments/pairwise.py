"""Comparisons: the order of the scores, the coverage of their intervals, the reward model, and the cost.

    python -m experiments.pairwise --data DIR

real       Kendall's tau with gold on pairwise/readability and pairwise/lee_rankings
coverage   how often the 90% intervals hold the true scores and accuracies of simulated crowds
rewards    Kendall's tau on simulated items that nobody compared
million    the time and memory of `pplcrowd fit` on a million simulated comparisons
"""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from experiments.records import markdown, one_row, parse_parts, publish, summary
from pplcrowd import Aggregator, CrowdRanker, read_annotations
from pplcrowd.tasks.pairwise.scoring import ranking_scores
from simulators.pairwise import Crowd, crowd, featured

PAGE = "pairwise.md"
PARTS = ("real", "coverage", "rewards", "million")
METHODS = ("win-rate", "bradley-terry", "auto")
CROWDS = ("graded", "spammers", "probit with ties", "neighbours")
SIZES = {"10 an item": (300, 40, 1500), "100 an item": (60, 40, 3000)}
"""Items, annotators and labels."""


def real(folder: Path, method: str, seed: int) -> dict[str, float]:
    labels = read_annotations(folder / "labels.csv", task="pairwise")
    scores = Aggregator(method, task="pairwise", random_state=seed).fit(labels).items_["score"]
    gold = pd.read_csv(folder / "gold.csv", index_col="item")
    return ranking_scores(scores, gold["label"], gold.get("group"))


def coverage(made: Crowd, method: str, seed: int) -> dict[str, float]:
    """Comparisons fix neither the level nor the unit, so the truth is brought to the fit's by one straight line."""
    fit = Aggregator(method, task="pairwise", random_state=seed).fit(made.labels)
    items, people = fit.items_, fit.annotators_
    truth, accuracy = made.score[items.index], made.annotators["accuracy"][people.index]
    line = stats.linregress(items["score"], truth)
    error = (truth - line.intercept) / line.slope - items["score"]
    return {
        "kendall_tau": stats.kendalltau(items["score"], truth).statistic,
        "scores": np.mean(error.abs() <= stats.norm.ppf(0.95) * items["sd"]),
        "accuracies": accuracy.between(people["accuracy_low"], people["accuracy_high"]).mean(),
    }


def rewards(kind: str, n_labels: int, method: str, seed: int) -> dict[str, float]:
    X, made, new, truth = featured(
        kind, 2 * n_labels if kind == "lone pairs" else n_labels // 5, n_labels, seed
    )
    predicted, sd = CrowdRanker(method, random_state=seed).fit(X, made.labels).predict(new, return_std=True)
    line = stats.linregress(predicted, truth)
    inside = np.abs((truth - line.intercept) / line.slope - predicted) <= stats.norm.ppf(0.95) * sd
    return {"kendall_tau": stats.kendalltau(predicted, truth).statistic, "coverage": inside.mean()}


def million(n_labels: int) -> dict[str, float]:
    """The whole command in a process of its own, on one thread."""
    made = crowd("spammers", n_labels // 10, n_labels // 200, n_labels)
    with tempfile.TemporaryDirectory() as folder:
        made.labels.to_csv(f"{folder}/labels.csv", index=False)
        command = [
            "pplcrowd",
            "fit",
            f"{folder}/labels.csv",
            "--task",
            "pairwise",
            "--out",
            f"{folder}/run",
            "--quiet",
        ]
        process = subprocess.Popen(
            [sys.executable, "-m", *command], env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        usage = os.wait4(process.pid, 0)[2]
        scores = pd.read_csv(f"{folder}/run/labels.csv", index_col="item")["score"]
    return {
        "CPU seconds": usage.ru_utime + usage.ru_stime,
        "peak memory (GB)": usage.ru_maxrss / 1e6,
        "Kendall's tau": ranking_scores(scores, made.score)["kendall_tau"],
    }


def main(argv: Sequence[str] | None = None) -> None:
    args, stores = parse_parts(__doc__, argv, "pairwise", PARTS, quick=("coverage", "rewards"))
    seeds = range(1 if args.quick else 3)
    warnings.filterwarnings("ignore", "The items fall into|No item has more")

    if store := stores.get("real"):
        for name in ("readability", "lee_rankings"):
            for method in METHODS:
                for seed in seeds[: 1 if method == "win-rate" else None]:
                    cell = {"set": name, "method": method, "seed": seed}
                    store.run(cell, real, args.data / "pairwise" / name, method, seed)
        publish(
            args, PAGE, "real", markdown(summary(store.frame(), "method", "set", "kendall_tau", digits=3))
        )
    if store := stores.get("coverage"):
        for kind in CROWDS:
            for size, sizes in list(SIZES.items())[: 1 if args.quick else None]:
                for seed in seeds:
                    for method in METHODS[1:]:
                        cell = {"crowd": kind, "comparisons": size, "method": method, "seed": seed}
                        store.run(cell, coverage, crowd(kind, *sizes, seed), method, seed)
        means = store.frame().groupby(["method", "crowd", "comparisons"], sort=False).mean(numeric_only=True)
        table = {
            f"tau, {method}": means.xs(method)["kendall_tau"].map("{:.3f}".format) for method in METHODS[1:]
        }
        table |= {f"{name} covered (%)": 100 * means.xs("auto")[name] for name in ("scores", "accuracies")}
        publish(args, PAGE, "coverage", markdown(pd.DataFrame(table), 1))
    if store := stores.get("rewards"):
        for kind in ("spammers", "lone pairs"):
            for method in METHODS[1:]:
                for seed in seeds:
                    cell = {"crowd": kind, "method": method, "seed": seed}
                    store.run(cell, rewards, kind, 1500, method, seed)
        means = store.frame().groupby(["crowd", "method"], sort=False)[["kendall_tau", "coverage"]].mean()
        publish(args, PAGE, "rewards", markdown(means.rename(columns={"kendall_tau": "tau"}), 2))
    if store := stores.get("million"):
        record = store.run({"labels": 1_000_000}, million, 1_000_000)
        publish(args, PAGE, "million", one_row(record))


if __name__ == "__main__":
    main()
