"""Do the intervals of `estimate` hold for each system and each difference, and how wide are they?

    python -m experiments.systems --data DIR

groups        200 random gold items, drawn 100 times, beside the gold alone and ppi_py on the judges' mean verdict
corrections   ten of a fit's wrong labels, corrected and given back as gold
batches       a second batch that is unlike the first, which alone has gold
scores        judges' scores against their verdicts, with 100 random gold items
"""

import warnings
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ppi_py import ppi_mean_ci
from scipy import stats

import pplcrowd
from experiments.records import Store, markdown, parse_parts, publish
from simulators.systems import judged

PAGE = "systems.md"
N_GOLD, N_DRAWS = 200, 100
SIMULATED = {
    "judges favour one system": {"favour": 0.5},
    "useless judges": {"accuracies": [0.5] * 5},
}
REAL = {"triviaqa": "classification", "hanna": "regression"}
CORRECTED = ("rte", "sentiment", "dog", "labelme")
METHODS = ("auto", "majority-vote", "dawid-skene", "mace", "glad")


def read(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    table, gold = (pd.read_csv(folder / name, dtype={"item": str}) for name in ("labels.csv", "gold.csv"))
    return table, gold.set_index("item")["label"]


@cache
def systems(name: str, data: Path | None) -> tuple[pplcrowd.Annotations, pd.DataFrame]:
    """The labels, and by item the system, the true value and the judges' mean verdict."""
    if name in SIMULATED:
        made = judged(**SIMULATED[name])
        table, truth = made.labels, made.truth
    else:
        table, truth = read(data / "systems" / name)
    if table["label"].dtype == bool:
        table, truth = table.astype({"label": int}), truth.astype(int)
    items = table.groupby("item").agg(system=("system", "first"), verdict=("label", "mean"))
    return pplcrowd.Annotations.from_long(table, task=REAL.get(name, "classification")), items.assign(
        truth=truth
    )


def ours(labels: pplcrowd.Annotations, gold: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    fit = pplcrowd.Aggregator(task=labels.task, random_state=0).fit(labels, gold, random_gold=True)
    found = pplcrowd.estimate(fit, by="system", paired_by="prompt")
    tables = (each[each["class"] == found.shown_classes[0]] for each in (found.groups, found.differences))
    return tuple(table[["low", "high"]].to_numpy() for table in tables)


def gold_alone(drawn: pd.DataFrame, rest: pd.DataFrame) -> tuple[float, float]:
    error = stats.sem(drawn["truth"]) * np.sqrt(len(rest) / (len(drawn) + len(rest)))
    return stats.norm.interval(0.9, drawn["truth"].mean(), max(error, 1e-9))


def by_ppi(drawn: pd.DataFrame, rest: pd.DataFrame) -> tuple[float, float]:
    arrays = (each.to_numpy(float) for each in (drawn["truth"], drawn["verdict"], rest["verdict"]))
    low, high = ppi_mean_ci(*arrays, alpha=0.1)
    return low.item(), high.item()


def group_by_group(interval: Any, items: pd.DataFrame, gold: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """A peer's interval for each system, and those of the differences with the systems taken as independent."""
    parts = items.assign(drawn=items.index.isin(gold.index)).groupby("system")
    ends = np.array([interval(part[part["drawn"]], part[~part["drawn"]]) for _, part in parts])
    middle, half = ends.mean(1), np.diff(ends)[:, 0] / 2
    pairs = combinations(range(len(ends)), 2)
    return ends, np.array(
        [middle[a] - middle[b] + np.hypot(half[a], half[b]) * np.array([-1, 1]) for a, b in pairs]
    )


def one_draw(name: str, data: Path | None, seed: int) -> dict[str, Any]:
    labels, items = systems(name, data)
    gold, rates = items["truth"].sample(N_GOLD, random_state=seed), items.groupby("system")["truth"].mean()
    true = rates.to_numpy(), np.array([a - b for a, b in combinations(rates, 2)])
    intervals = {
        "the gold alone": group_by_group(gold_alone, items, gold),
        "ppi_py": group_by_group(by_ppi, items, gold),
        "pplcrowd": ours(labels, gold),
    }
    found = {}
    for method, ends in intervals.items():
        covered = [
            (each[:, 0] <= value) & (value <= each[:, 1]) for each, value in zip(ends, true, strict=True)
        ]
        found[method] = [covered[0].astype(int), covered[1].mean(), *(np.diff(each).mean() for each in ends)]
    return found


def groups(args: Any, store: Store) -> None:
    rows = {}
    for name in list(SIMULATED)[:1] if args.quick else [*REAL, *SIMULATED]:
        seeds = range(2 if args.quick else N_DRAWS)
        records = [store.run({"set": name, "seed": seed}, one_draw, name, args.data, seed) for seed in seeds]
        for method in ("the gold alone", "ppi_py", "pplcrowd"):
            each, differences, *widths = (
                np.mean(part, 0) for part in zip(*(r[method] for r in records), strict=True)
            )
            rows[name, method] = [each.mean(), each.min(), widths[0], differences, widths[1]]
    columns = ["groups: coverage", "worst group", "width", "differences: coverage", "width of those"]
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["set", "method"]), columns)
    publish(args, PAGE, "groups", markdown(table))


def corrected(folder: Path, method: str) -> dict[str, float]:
    """The accuracy on the items that were not corrected."""
    table, truth = read(folder)
    estimator = pplcrowd.Aggregator(method, random_state=0)
    before = estimator.fit_predict(table).reindex(truth.index).dropna()
    gold = truth[before.index[before != truth[before.index]]].sample(10, random_state=0)
    after, others = estimator.fit(table, gold).items_["label"], before.index.difference(gold.index)
    return {
        name: (each[others] == truth[others]).mean()
        for name, each in {"before": before, "after": after}.items()
    }


def corrections(args: Any, store: Store) -> None:
    for name in CORRECTED:
        folder = args.data / name if (args.data / name).is_dir() else args.data / "labels_only" / name
        for method in METHODS:
            store.run({"set": name, "method": method}, corrected, folder, method)
    frame = store.frame()
    frame["cell"] = [
        f"{100 * a:.1f} → {100 * b:.1f}" for a, b in zip(frame["before"], frame["after"], strict=True)
    ]
    publish(args, PAGE, "corrections", markdown(frame.pivot(index="set", columns="method", values="cell")))


def two_weeks(seed: int) -> dict[str, Any]:
    weeks = [
        judged([rate], 1000, accuracies=[0.8] * 3, seed=2 * seed + n) for n, rate in enumerate((0.5, 0.9))
    ]
    first = pplcrowd.Aggregator(random_state=0)
    first.fit(weeks[0].labels, weeks[0].truth.sample(100, random_state=seed), random_gold=True)
    batch = weeks[1].labels.assign(item="later-" + weeks[1].labels["item"])
    share, low, high = (
        pplcrowd.Aggregator(random_state=0).fit(batch, start_from=first, append=True).shares_.loc[1]
    )
    true = np.mean([week.truth.mean() for week in weeks])
    return {
        "true share": true,
        "estimate": share,
        "coverage": float(low <= true <= high),
        "width": high - low,
    }


def batches(args: Any, store: Store) -> None:
    records = pd.DataFrame(
        [store.run({"seed": seed}, two_weeks, seed) for seed in range(1 if args.quick else 30)]
    )
    publish(
        args,
        PAGE,
        "batches",
        markdown(records.drop(columns=["seed", "cpu_seconds"]).mean().to_frame().T, index=False),
    )


def with_scores(folder: Path, seed: int, as_verdicts: bool) -> dict[str, float]:
    """The accuracy on the items that were not drawn."""
    table, truth = read(folder)
    table = table.assign(label=(table["label"] > 4.5).astype(int)) if as_verdicts else table
    gold = truth.sample(100, random_state=seed)
    fit = pplcrowd.Aggregator(random_state=0)
    fit.fit(pplcrowd.read_annotations(table, scores=not as_verdicts), gold, random_gold=True)
    others = truth.drop(gold.index)
    return {"accuracy": 100 * (fit.items_["label"][others.index] == others).mean()}


def scores(args: Any, store: Store) -> None:
    for labels in ("verdicts", "scores"):
        for seed in range(10):
            folder = args.data / "scores" / "care_civilcomments"
            store.run({"labels": labels, "seed": seed}, with_scores, folder, seed, labels == "verdicts")
    publish(args, PAGE, "scores", markdown(store.means("labels"), 1))


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (groups, corrections, batches, scores)}
    args, stores = parse_parts(__doc__, argv, "systems", list(parts), ("groups", "batches"))
    with warnings.catch_warnings(action="ignore", category=pplcrowd.CrowdWarning):
        for name, store in stores.items():
            parts[name](args, store)


if __name__ == "__main__":
    main()
