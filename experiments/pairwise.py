"""Comparisons: the order of the scores, the coverage of their intervals, the reward model, and the cost.

    python -m experiments.pairwise --data DIR

real       Kendall's tau with gold on pairwise/readability and pairwise/lee_rankings
coverage   how often the 90% intervals hold the true scores and accuracies of simulated crowds
rewards    Kendall's tau on simulated items that nobody compared
prompts    the coverage of scores and ranks where verdicts share prompts or come from rankings
experts    judges and a few experts' verdicts together, on systems/llmfao and on simulated battles
designs    simulated ways of working, against the win rate
counts     `bradley-terry` against evalica, on a million simulated comparisons of 130 systems
million    the time and memory of `pplcrowd fit` on a million simulated comparisons
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from experiments.records import markdown, one_row, parse_parts, publish, summary
from pplcrowd import Aggregator, CrowdRanker, read_annotations
from pplcrowd.tasks.pairwise.review import ranking_scores
from simulators.pairwise import WAYS, Crowd, battles, coverage, crowd, featured, rankings, worked

PAGE = "pairwise.md"
PARTS = ("real", "coverage", "rewards", "prompts", "experts", "designs", "counts", "million")
METHODS = ("win-rate", "bradley-terry", "auto")
CROWDS = ("graded", "spammers", "probit with ties", "neighbours")
SIZES = {"10 an item": (300, 40, 1500), "100 an item": (60, 40, 3000)}
"""Items, annotators and labels."""


def real(folder: Path, method: str, seed: int) -> dict[str, float]:
    labels = read_annotations(folder / "labels.csv", task="pairwise")
    scores = Aggregator(method, task="pairwise", random_state=seed).fit(labels).items_["score"]
    gold = pd.read_csv(folder / "gold.csv", index_col="item")
    return ranking_scores(scores, gold["label"], gold.get("group"))


def covered(made: Crowd, method: str, seed: int) -> dict[str, float]:
    return coverage(Aggregator(method, task="pairwise", random_state=seed).fit(made.labels), made)


def rewards(kind: str, n_labels: int, method: str, seed: int) -> dict[str, float]:
    X, made, new, truth = featured(
        kind, 2 * n_labels if kind == "lone pairs" else n_labels // 5, n_labels, seed
    )
    predicted, sd = CrowdRanker(method, random_state=seed).fit(X, made.labels).predict(new, return_std=True)
    line = stats.linregress(predicted, truth)
    inside = np.abs((truth - line.intercept) / line.slope - predicted) <= stats.norm.ppf(0.95) * sd
    return {"kendall_tau": stats.kendalltau(predicted, truth).statistic, "coverage": inside.mean()}


DESIGNS = {
    "8 systems, 200 prompts, 6 judges": (8, 200, battles),
    "20 systems, 30 prompts, 3 judges": (20, 30, partial(battles, n_judges=3, per_prompt=40)),
    "60 rankings of 6 of 8 items": (8, 60, partial(rankings, length=6)),
}
"""Items, prompts or rankings, and the simulator."""


def fitted(labels: pd.DataFrame, method: str, seed: int = 0, **given: Any) -> pd.DataFrame:
    return Aggregator(method, task="pairwise", random_state=seed).fit(labels, **given).items_


@cache
def unit(design: str, method: str) -> float:
    """A true score in the method's units, from a fit to 40 times the data."""
    n_items, size, simulate = DESIGNS[design]
    labels, truth = simulate(np.linspace(-1, 1, n_items), 40 * size, seed=1000)
    score = fitted(labels, method)["score"]
    return stats.linregress(truth[score.index], score).slope


def prompts(design: str, method: str, seed: int) -> dict[str, float]:
    n_items, size, simulate = DESIGNS[design]
    labels, truth = simulate(np.random.default_rng([seed, 1]).normal(0, 0.6, n_items), size, seed=seed)
    items = fitted(labels, method, seed)
    error = (items["score"] - unit(design, method) * (truth - truth.mean())).abs()
    rank = truth.rank(ascending=False)[items.index]
    return {
        "scores": np.mean(error <= stats.norm.ppf(0.95) * items["sd"]),
        "ranks": rank.between(items["rank_low"], items["rank_high"]).mean(),
    }


def with_experts(judges: pd.DataFrame, people: pd.DataFrame, truth: pd.Series, seed: int) -> dict[str, float]:
    """Kendall's tau with the truth, of the judges alone, the experts alone, and both."""
    both = pd.concat([judges, people.assign(annotator="expert")])
    found = {
        "judges": fitted(judges, "auto", seed),
        "experts": fitted(people, "bradley-terry", seed),
        "both": fitted(both, "auto", seed, experts=["expert"]),
    }
    return {name: ranking_scores(items["score"], truth)["kendall_tau"] for name, items in found.items()}


def llmfao(folder: Path, seed: int) -> dict[str, float]:
    labels = pd.read_csv(folder / "labels.csv")
    is_person = labels["annotator"].str.startswith("w")
    truth = fitted(labels[is_person], "bradley-terry")["score"]
    return with_experts(
        labels[~is_person], labels[is_person].sample(frac=0.1, random_state=seed), truth, seed
    )


def simulated_experts(favour: float, seed: int) -> dict[str, float]:
    judges, truth = battles(8, 1000, 3, favour=favour, seed=seed)
    people = battles(8, 300, 1, per_prompt=1, seed=seed + 100)[0]
    return with_experts(judges, people.assign(prompt=people["prompt"] + 1000), truth, seed)


def designs(way: str, seed: int) -> dict[str, float]:
    labels, truth, real = worked(way, seed)
    found = {
        "win rate of the real annotators": fitted(real, "win-rate"),
        "auto": fitted(labels, "auto", seed),
    }
    return {name: ranking_scores(items["score"], truth)["kendall_tau"] for name, items in found.items()}


def counts(n_labels: int) -> dict[str, float]:
    """The best of three runs of each, from the same table in memory to the scores."""
    import evalica

    table = crowd("probit with ties", 130, 1000, n_labels).labels.astype({"left": str, "right": str})
    winner = {"left": evalica.Winner.X, "tie": evalica.Winner.Draw, "right": evalica.Winner.Y}
    ways = {
        "bradley-terry": lambda: fitted(table, "bradley-terry"),
        "evalica": lambda: evalica.bradley_terry(table["left"], table["right"], table["label"].map(winner)),
        "evalica, from lists": lambda: evalica.bradley_terry(
            table["left"].tolist(),
            table["right"].tolist(),
            [winner[each] for each in table["label"].tolist()],
        ),
    }
    return {
        name: min(timeit.repeat(way, timer=time.process_time, number=1, repeat=3))
        for name, way in ways.items()
    }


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
                        store.run(cell, covered, crowd(kind, *sizes, seed), method, seed)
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
    if store := stores.get("prompts"):
        for design in DESIGNS:
            for method in METHODS[1:]:
                for seed in range(8 if method == "auto" else 30):
                    store.run(
                        {"design": design, "method": method, "seed": seed}, prompts, design, method, seed
                    )
        publish(args, PAGE, "prompts", markdown(100 * store.means("design", "method"), 1))
    if store := stores.get("experts"):
        for seed in range(5):
            store.run({"data": "llmfao", "seed": seed}, llmfao, args.data / "systems" / "llmfao", seed)
        for name, favour in (("fair judges", 0), ("judges favour the worst", 3)):
            for seed in seeds:
                store.run({"data": name, "seed": seed}, simulated_experts, favour, seed)
        publish(args, PAGE, "experts", markdown(store.means("data")))
    if store := stores.get("designs"):
        for way in WAYS:
            for seed in range(2):
                store.run({"way": way, "seed": seed}, designs, way, seed)
        publish(args, PAGE, "designs", markdown(store.means("way")))
    if store := stores.get("counts"):
        publish(args, PAGE, "counts", one_row(store.run({"labels": 1_000_000}, counts, 1_000_000)))
    if store := stores.get("million"):
        record = store.run({"labels": 1_000_000}, million, 1_000_000)
        publish(args, PAGE, "million", one_row(record))


if __name__ == "__main__":
    main()
