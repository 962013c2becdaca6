"""Levels on a scale: agreement with gold, the coverage of the intervals, the model for new items, and the cost.

    python -m experiments.ordinal --data DIR

real       Pearson's r of `mean` with gold, and the accuracy of `label`, on the sets in ordinal/, web and llmjudge_dl23
coverage   how often the 90% intervals hold the true levels and annotators of simulated crowds
features   the model for new items on MovieReviews, whose ratings are rounded to eleven levels
million    the time and memory of `pplcrowd fit` on a million simulated labels
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.records import markdown, one_row, parse_parts, publish
from experiments.simulated import command_cost
from pplcrowd import Aggregator, CrowdOrdinalClassifier, read_annotations, read_gold
from pplcrowd.data import read_texts
from pplcrowd.tasks.ordinal.review import level_scores
from simulators.crowd import Crowd, covered
from simulators.ordinal import crowd

PAGE = "ordinal.md"
PARTS = ("real", "coverage", "features", "million")
METHODS = ("majority-vote", "auto")
SETS = (
    *(f"ordinal/{name}" for name in ("politifact_s6", "nyt_relevance", "cebab_stars", "summeval")),
    *(f"labels_only/{name}" for name in ("web", "llmjudge_dl23")),
)
SCORES = {"r": "correlation", "accuracy": "accuracy", "calibration error": "calibration_error"}
CROWDS = ("distinct", "continuous", "skewed", "spammers")


def scores(table: pd.DataFrame, gold: pd.Series) -> dict[str, float]:
    probabilities = table.filter(regex="^p_").rename(columns=lambda name: name[2:])
    return level_scores(table["label"], table["mean"], probabilities, gold)


def real(folder: Path, method: str, seed: int) -> dict[str, float]:
    labels = read_annotations(folder / "labels.csv", task="ordinal")
    fit = Aggregator(method, task="ordinal", random_state=seed).fit(labels)
    return scores(fit.items_, read_gold(folder / "gold.csv", "ordinal"))


def coverage(made: Crowd, seed: int) -> dict[str, float]:
    """A level's interval is the middle 90% of its probabilities, with the levels at its ends counted in part."""
    fit = Aggregator(task="ordinal", random_state=seed).fit(made.labels)
    vote = Aggregator("majority-vote", task="ordinal").fit(made.labels)
    chances = fit.items_.filter(regex="^p_").to_numpy(float)
    own, upto = (each[np.arange(len(chances)), made.truth - 1] for each in (chances, chances.cumsum(1)))
    place = upto - own * np.random.default_rng(seed).random(len(own))
    return {
        "right (vote)": np.mean(vote.items_["label"] == made.truth),
        "right (auto)": np.mean(fit.items_["label"] == made.truth),
        "level": np.mean((place > 0.05) & (place < 0.95)),
        **covered(fit.annotators_, made.annotators),
    }


def features(folder: Path, method: str) -> dict[str, float]:
    labels, texts = pd.read_csv(folder / "labels.csv", dtype={"item": str}), read_texts(folder / "texts.csv")
    gold = pd.read_csv(folder / "gold.csv", dtype={"item": str}, index_col="item")
    labels["label"] = (10 * labels["label"]).round().clip(0, 10).astype(int)
    fit = CrowdOrdinalClassifier(method, random_state=0).fit(texts, labels)
    tables = {"train": fit.items_, "test": fit.predict_table(texts)}
    return {
        title: scores(tables[split], 10 * gold["label"][gold["split"] == split])["correlation"]
        for split, title in (("train", "r, inferred"), ("test", "r, new items"))
    }


def million() -> dict[str, float]:
    made = crowd("spammers", 200_000, 5000, 5)
    cost, items = command_cost(made.labels, "ordinal")
    return cost | {"accuracy": np.mean(items["label"] == made.truth)}


def main(argv: Sequence[str] | None = None) -> None:
    args, stores = parse_parts(__doc__, argv, "ordinal", PARTS, quick=("coverage",))

    if store := stores.get("real"):
        for name in SETS:
            for method, seed in (("majority-vote", 0), *(("auto", seed) for seed in range(2))):
                cell = {"set": Path(name).name, "method": method, "seed": seed}
                store.run(cell, real, args.data / name, method, seed)
        means = store.frame().groupby(["method", "set"], sort=False).mean(numeric_only=True)
        table = {
            f"{title}, {method.removeprefix('majority-')}": means.loc[method, name]
            for title, name in SCORES.items()
            for method in METHODS
        }
        publish(args, PAGE, "real", markdown(pd.DataFrame(table)))
    if store := stores.get("coverage"):
        for kind in CROWDS[: 1 if args.quick else None]:
            for seed in range(1 if args.quick else 5):
                store.run({"crowd": kind, "seed": seed}, coverage, crowd(kind, 600, seed=seed), seed)
        publish(args, PAGE, "coverage", markdown(100 * store.means("crowd"), 1))
    if store := stores.get("features"):
        for method in METHODS:
            store.run({"method": method}, features, args.data / "movie_reviews", method)
        publish(args, PAGE, "features", markdown(store.frame().drop(columns="cpu_seconds"), index=False))
    if store := stores.get("million"):
        record = store.run({"labels": 1_000_000}, million)
        publish(args, PAGE, "million", one_row(record))


if __name__ == "__main__":
    main()
