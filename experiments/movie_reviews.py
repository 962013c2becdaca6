"""Ratings: Table 2 of the slides of Rodrigues and Pereira (2018), and `auto` at its defaults.

python -m experiments.movie_reviews --data DIR
"""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from experiments import datasets
from experiments.records import Store, arguments, markdown, parse, publish, summary
from pplcrowd import Aggregator, CrowdRegressor
from pplcrowd.analysis import regression_scores
from pplcrowd.data.features.preprocessing import Preprocessor
from simulators.ratings import WAYS, worked

# The slides' name, and the published mean MAE, RMSE (on a scale of 0 to 10) and R² (%).
TABLE_2 = {
    "ma-slda": ("MA-sLDAr", "", "", "35.6"),
    "mean": ("DL-MEAN", "1.215", "1.498", "31.5"),
    "em": ("DL-EM", "1.201", "1.482", "33.0"),
    "doctor-net": ("DL-DN", "1.270", "1.549", "26.8"),
    "weighted-doctor-net": ("DL-WDN", "1.261", "1.541", "27.6"),
    "crowd-layer-s": ("DL-CL (S)", "1.228", "1.508", "30.6"),
    "crowd-layer-sb": ("DL-CL (S+B)", "1.163", "1.440", "37.1"),
    "crowd-layer-b": ("DL-CL (B)", "1.130", "1.411", "39.3"),
    "gold": ("DL-TRUE", "1.050", "1.330", "46.0"),
    "auto": ("pplcrowd's `auto`", "", "", ""),
}
AGGREGATED = [(name, method) for name in datasets.RATINGS for method in ("mean", "em", "auto")]
PAGE = "movie_reviews.md"
QUICK = {"epochs": 2, "draws": 4}


@cache
def _data(folder: Path | None, quick: bool, name: str) -> datasets.Dataset:
    return datasets.get(argparse.Namespace(data=folder, quick=quick), name)


@cache
def _tfidf(folder: Path | None, quick: bool) -> tuple[Any, Any]:
    """What a fit makes of the training and test texts, worked out once as it takes longer than the networks."""
    data, preprocessor = _data(folder, quick, "movie_reviews"), Preprocessor()
    return preprocessor.fit_transform(data.X_train).sparse, preprocessor.transform(data.X_test).sparse


def _scores(prefix: str, table: pd.DataFrame, gold: pd.Series) -> dict[str, float]:
    scores = regression_scores(table["label"], gold, table["sd"])
    return {f"{prefix}_{name}": value for name, value in scores.items() if name != "n_items"}


def with_texts(args: argparse.Namespace, method: str, seed: int) -> dict[str, Any]:
    data = _data(args.data, args.quick, "movie_reviews")
    assert data.labels is not None
    model = CrowdRegressor(
        "mean" if method == "gold" else method, random_state=seed, **(QUICK if args.quick else {})
    )
    if method in ("auto", "ma-slda"):
        test = model.fit(data.X_train, data.labels).predict_table(data.X_test)
        return _scores("test", test, data.gold_test) | _scores("train", model.items_, data.gold_train)
    # The row "gold" is the upper bound, and the only one that learns from true ratings.
    ratings = data.gold_train if method == "gold" else data.labels.to_wide().loc[data.gold_train.index]
    X_train, X_test = _tfidf(args.data, args.quick)
    test = model.fit(X_train, ratings.to_numpy()).predict_table(X_test)
    return _scores("test", test.set_axis(data.gold_test.index), data.gold_test)


def ratings_alone(args: argparse.Namespace, name: str, method: str, seed: int) -> dict[str, Any]:
    data = _data(args.data, args.quick, name)
    model = Aggregator(method, task="regression", random_state=seed, **(QUICK if args.quick else {}))
    return _scores("train", model.fit(data.labels).items_, data.gold_train)


def designs(args: argparse.Namespace, way: str, seed: int) -> dict[str, float]:
    labels, truth, mean = worked(way, seed)
    model = Aggregator(task="regression", random_state=seed, **(QUICK if args.quick else {})).fit(labels)
    found = regression_scores(model.items_["label"], truth, model.items_["sd"])
    return {
        "RMSE, mean of the real annotators": regression_scores(mean, truth)["rmse"],
        "RMSE, auto": found["rmse"],
        "coverage": found["coverage_90"],
    }


def _column(runs: pd.DataFrame, rows: str | list[str], value: str, scale: float, digits: int) -> pd.Series:
    return summary(runs.assign(all=""), rows, "all", value, scale, digits).iloc[:, 0]


def table2(runs: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame({"method": {method: row[0] for method, row in TABLE_2.items()}})
    measures = (("MAE", "mae", 10, 3), ("RMSE", "rmse", 10, 3), ("R² (%)", "r2", 100, 1))
    for place, (title, name, scale, digits) in enumerate(measures, start=1):
        brackets = {method: f" ({row[place]})" if row[place] else "" for method, row in TABLE_2.items()}
        table[title] = _column(runs, "method", f"test_{name}", scale, digits) + pd.Series(brackets)
    return table


def defaults(texts: pd.DataFrame, alone: pd.DataFrame) -> pd.DataFrame:
    """How close, and how often inside the 90% interval."""
    texts = texts[texts["method"].isin(["mean", "auto"])]
    tests = texts.filter(regex="^test_|^method$").rename(columns=lambda name: name.replace("test_", "train_"))
    runs = pd.concat(
        [
            tests.assign(items="MovieReviews, test texts"),
            texts[texts["method"] == "auto"].assign(items="MovieReviews, ratings and texts"),
            alone.assign(
                items=alone["set"].map({"movie_reviews": "MovieReviews", "emotion": "emotion"}) + ", ratings"
            ),
        ]
    )
    measures = {"MAE": ("mae", 1, 3), "R²": ("r2", 1, 3), "coverage (%)": ("coverage_90", 100, 1)}
    return pd.DataFrame(
        {
            title: _column(runs, ["items", "method"], f"train_{name}", scale, digits)
            for title, (name, scale, digits) in measures.items()
        }
    )


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(arguments(__doc__), argv)
    store, seeds = Store(args.out, "ratings"), range(1 if args.quick else 3)
    texts = pd.DataFrame(
        store.run(
            {"set": "movie_reviews:texts", "method": method, "seed": seed}, with_texts, args, method, seed
        )
        for method in TABLE_2
        for seed in seeds
    )
    alone = pd.DataFrame(
        store.run({"set": name, "method": method, "seed": seed}, ratings_alone, args, name, method, seed)
        for name, method in AGGREGATED
        for seed in (seeds if method == "auto" else [0])  # the others draw no random numbers
    )
    publish(args, PAGE, "slides-table2", markdown(table2(texts), index=False))
    publish(args, PAGE, "ratings", markdown(defaults(texts, alone)))
    ways = Store(args.out, "ratings_designs")
    for way in WAYS[: 1 if args.quick else None]:
        for seed in seeds[:2]:
            ways.run({"way": way, "seed": seed}, designs, args, way, seed)
    publish(args, PAGE, "designs", markdown(ways.means("way"), 2))


if __name__ == "__main__":
    main()
