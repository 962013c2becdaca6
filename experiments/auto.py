"""How safe and how truthful is the default method without gold?

    python -m experiments.auto --data DIR

real   accuracy, log loss and the coverage of the 90% intervals on real crowds, each under a prior learned without it
ways   accuracy and the count of wrong labels on simulated ways of working, for classes, levels and tags
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments import datasets
from experiments.calibration_prior import left_out
from experiments.records import Store, markdown, parse_parts, publish
from pplcrowd import Aggregator, Annotations, CrowdWarning
from pplcrowd.analysis.overview import Overview
from simulators.ways_of_working import TASKS, WAYS, on_simulated, rightness, simulate

PAGE = "auto.md"
SHAPES = (
    {"n_items": 1000, "size": 3, "skill": 0.8},
    {"n_items": 2000, "size": 2, "skill": 0.9, "uneven": True},
    {"n_items": 500, "size": 5, "skill": 0.7, "uneven": True},
)


def on_real(labels: Annotations, truth: pd.Series) -> dict[str, float]:
    """Labels are scored on a fit to all the items. Intervals need true shares, so only items with gold are fitted."""
    fit, vote = (Aggregator(method, random_state=0).fit(labels) for method in ("auto", "majority-vote"))
    true = pd.Index(labels.classes).get_indexer(truth)
    ours, theirs = (each.result_.probabilities.loc[truth.index].to_numpy() for each in (fit, vote))
    if not (known := labels.item_ids.isin(truth.index)).all():
        fit = Aggregator(random_state=0).fit(labels.select(known[labels.item]))
    shares, quality = fit.shares_, Overview(fit).figures.label_quality
    assert quality is not None
    true_shares = truth.value_counts(normalize=True).reindex(shares.index, fill_value=0)
    return {
        "vote": 100 * rightness(theirs, true).mean(),
        "auto": 100 * rightness(ours, true).mean(),
        "log loss": -np.log(np.where(true < 0, 0, ours[np.arange(len(true)), true]).clip(1e-3)).mean(),
        "shares covered": 100 * true_shares.between(shares["share_low"], shares["share_high"]).mean(),
        "width": 100 * (shares["share_high"] - shares["share_low"]).mean(),
        "wrong covered": 100.0
        * (quality.low <= (fit.items_["label"][truth.index] == truth).mean() <= quality.high),
    }


def real(args: Any, store: Store) -> None:
    for name in datasets.LABELS_ONLY[: 1 if args.quick else None]:
        with left_out(name):
            store.run({"set": name.removesuffix(":labels")}, on_real, *datasets.labels_and_truth(args, name))
    table = store.frame().drop(columns="cpu_seconds").set_index("set")
    table.insert(2, "gain", table["auto"] - table["vote"])
    table.loc["mean"] = table.mean()
    publish(
        args, PAGE, "real", markdown(table.assign(**{"log loss": table["log loss"].map("{:.3f}".format)}), 1)
    )


def ways(args: Any, store: Store) -> None:
    for task in TASKS[: 1 if args.quick else None]:
        for way in list(WAYS)[: 2 if args.quick else None]:
            for seed, shape in enumerate(SHAPES):
                crowd = simulate(way, task, seed=seed, **shape)
                store.run({"task": task, "way": way, "seed": seed}, on_simulated, crowd)
    found = store.frame().assign(gain=lambda table: table["auto"] - table["vote"])
    found["ratio"] = found["said to be wrong"] / (100 - found["auto"]).clip(lower=0.1)
    for task, part in found.groupby("task", sort=False):
        by_way = part.groupby("way", sort=False)
        table = by_way[["vote", "auto"]].mean().assign(**{"least gain": by_way["gain"].min()})
        table["wrong: said / true"] = by_way["ratio"].agg(lambda x: f"{x.min():.1f} to {x.max():.1f}")
        publish(args, PAGE, str(task), markdown(table, 1))


def main(argv: Sequence[str] | None = None) -> None:
    args, stores = parse_parts(__doc__, argv, "auto", ("real", "ways"), quick=("real", "ways"))
    with warnings.catch_warnings(action="ignore", category=CrowdWarning):
        for part in (real, ways):
            if part.__name__ in stores:
                part(args, stores[part.__name__])


if __name__ == "__main__":
    main()
