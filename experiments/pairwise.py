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
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr

from experiments.records import markdown, one_row, parse_parts, publish, summary
from pplcrowd import Aggregator, CrowdRanker, read_annotations
from pplcrowd.tasks.pairwise.scoring import ranking_scores

PAGE = "pairwise.md"
PARTS = ("real", "coverage", "rewards", "million")
METHODS = ("win-rate", "bradley-terry", "auto")
CROWDS = ("graded", "spammers", "probit with ties", "neighbours")
SIZES = {"10 an item": (300, 40, 1500), "100 an item": (60, 40, 3000)}
"""Items, annotators and labels."""


@dataclass(frozen=True)
class Crowd:
    labels: pd.DataFrame
    score: pd.Series
    annotators: pd.DataFrame
    """Each one's true accuracy and left_bias."""


def crowd(kind: str, score: int | np.ndarray, n_annotators: int, n_labels: int, seed: int = 0) -> Crowd:
    """Simulated comparisons of items with the true scores `score`, or of that many items.

    graded            annotators differ in sharpness and in their liking for a side
    spammers          of every ten, two guess, one always takes the left item and one takes the worse
    probit with ties  the noise is normal, the scores are skewed, and close pairs are called ties
    neighbours        as graded, but items stand in a ring and meet only the five on either side
    lone pairs        as spammers, but each item is in one comparison, as answers to one prompt are
    """
    rng = np.random.default_rng(seed)
    if isinstance(score, int):
        score = rng.gamma(2, 1, score) if kind == "probit with ties" else rng.normal(0, 1.5, score)
    sharpness, bias = rng.lognormal(0, 0.4, n_annotators), rng.normal(0, 0.4, n_annotators)
    margin, link = (
        (rng.lognormal(-1, 0.4, n_annotators), ndtr) if kind == "probit with ties" else (0 * bias, expit)
    )
    if kind in ("spammers", "lone pairs"):
        role = np.arange(n_annotators) % 10
        sharpness, bias = np.select([role < 3, role == 3], [0.0, -1.0], 1.0), np.where(role == 2, 8.0, 0.0)
    left, who = rng.integers(len(score), size=n_labels), rng.integers(n_annotators, size=n_labels)
    step = rng.integers(1, 6 if kind == "neighbours" else len(score), n_labels) * rng.choice(
        [-1, 1], n_labels
    )
    if kind == "lone pairs":
        left, step = 2 * np.arange(n_labels), 1
    right = (left + step) % len(score)

    def wins(who: np.ndarray, difference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lead = sharpness[who] * difference + bias[who]
        return link(lead - margin[who]), link(-lead - margin[who])

    (first, second), luck = wins(who, score[left] - score[right]), rng.random(n_labels)
    label = np.select([luck < first, luck > 1 - second], ["left", "right"], "tie")
    people, distance = np.arange(n_annotators)[:, None], np.abs(score[left] - score[right])[:2000]
    correct, wrong = (np.add(wins(people, distance), wins(people, -distance)[::-1])).mean(-1)
    return Crowd(
        pd.DataFrame({"annotator": who, "left": left, "right": right, "label": label}),
        pd.Series(score),
        pd.DataFrame({"accuracy": correct / (correct + wrong), "left_bias": bias}),
    )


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


def featured(
    kind: str, n_items: int, n_labels: int, seed: int = 0
) -> tuple[pd.DataFrame, Crowd, pd.DataFrame, np.ndarray]:
    """Features and a crowd, then the features and true scores of 500 items that nobody compared."""
    rng = np.random.default_rng([seed, 1])
    X = pd.DataFrame(rng.normal(size=(n_items + 500, 8))).add_prefix("x")
    score = (X["x0"] - 0.7 * X["x1"] + 0.6 * X["x2"] ** 2).to_numpy() + rng.normal(0, 0.5, len(X))
    return X[:n_items], crowd(kind, score[:n_items], 20, n_labels, seed), X[n_items:], score[n_items:]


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
