"""`lfcx` with its default settings, beside `lfc0`, which lacks the instance impact, and `lfcx-restart`.

python -m experiments.defaults --data DIR
"""

import time
from collections.abc import Sequence
from typing import Any

import pandas as pd

from experiments import datasets
from experiments.crowd_plots import PAGE, spread
from experiments.crowd_protocol import Cell, crowd, percent
from experiments.records import Store, arguments, markdown, parse, publish
from pplcrowd import Aggregator, CrowdClassifier
from pplcrowd.data import Annotations
from pplcrowd.data.simulate import simulate_uniform

SETS = ("labelme", "music", "sentiment", "qsar", "waveform")
COMPARED = ("labelme", "music", "sentiment", "waveform")
RESTARTED = ("labelme", "music")
SEEDS = 3


def labels_of(data: datasets.Dataset, seed: int) -> Annotations:
    """The real crowd; on Waveform the paper's clustered one; and else five annotators who beat chance."""
    if data.labels is not None:
        return data.labels
    if data.name == "waveform":
        return crowd(data, Cell(data.name, "clustering", "lfcx", seed=seed))
    return simulate_uniform(data.gold_train, accuracies=(0.55, 0.6, 0.65, 0.7, 0.75), random_state=seed)


def fit_and_score(data: datasets.Dataset, method: str, seed: int, epochs: int | None) -> dict[str, Any]:
    labels = labels_of(data, seed)
    truth, start = data.gold_train.loc[labels.item_ids], time.process_time()
    model = CrowdClassifier(method, epochs=epochs, random_state=seed).fit(data.X_train, labels)
    return {
        "fit_seconds": time.process_time() - start,
        "test": percent(model.predict(data.X_test), data.gold_test),
        "inferred": percent(model.items_["label"], truth),
        "vote": percent(Aggregator("majority-vote").fit_predict(labels), truth),
    }


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(arguments(__doc__), argv)
    store, alone, beside = Store(args.out, "defaults"), [], []

    def run(name: str, method: str, seed: int) -> dict[str, Any]:
        return fit_and_score(datasets.get(args, name, seed), method, seed, 4 if args.quick else None)

    def results(name: str, method: str) -> pd.DataFrame:
        cells = [{"set": name, "method": method, "seed": seed} for seed in range(1 if args.quick else SEEDS)]
        return pd.DataFrame([store.run(cell, run, *cell.values()) for cell in cells])

    for name in SETS:
        runs = results(name, "lfcx")
        alone.append(
            {
                "set": name,
                "test accuracy": spread(runs["test"]),
                "inferred training labels": spread(runs["inferred"]),
                "majority vote": spread(runs["vote"]),
                "worst seed, less the vote": f"{(runs['inferred'] - runs['vote']).min():+.1f}",
                "slowest fit (CPU s)": f"{runs['fit_seconds'].max():.0f}",
            }
        )
        if name in COMPARED:
            plain, row = results(name, "lfc0"), {"set": name}
            for score in ("test", "inferred"):
                row[f"{score}: `lfc0`"] = spread(plain[score])
                row[f"{score}: gain of `lfcx`"] = spread(runs[score] - plain[score])
            beside.append(row)
    publish(args, "methods.md", "defaults", markdown(pd.DataFrame(alone), index=False))
    ways = [
        {"set": name}
        | {
            f"`{method}`": " / ".join(spread(results(name, method)[score]) for score in ("test", "inferred"))
            for method in ("lfcx", "lfcx-restart")
        }
        for name in RESTARTED
    ]
    publish(args, "methods.md", "restart", markdown(pd.DataFrame(ways), index=False))
    publish(args, PAGE, "impact", markdown(pd.DataFrame(beside), index=False))


if __name__ == "__main__":
    main()
