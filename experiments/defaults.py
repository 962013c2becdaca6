"""LFC-x with its default settings: its test accuracy, and that two classes never swap.

python -m experiments.defaults --data DIR
"""

import time
from collections.abc import Sequence
from typing import Any

import pandas as pd

from experiments import datasets
from experiments.crowd_plots import spread
from experiments.records import Store, arguments, markdown, parse, publish
from pplcrowd import Aggregator, CrowdClassifier
from pplcrowd.data.simulate import simulate_uniform

SEEDS = {"labelme": 3, "music": 3, "sentiment": 5, "qsar": 5}
ACCURACIES = (0.55, 0.6, 0.65, 0.7, 0.75)  # of the simulated annotators, where a set has no real ones


def fit_and_score(data: datasets.Dataset, seed: int, epochs: int | None) -> dict[str, Any]:
    labels = data.labels
    if labels is None:
        labels = simulate_uniform(data.gold_train, accuracies=ACCURACIES, random_state=seed)

    def inferred(fitted: Any) -> float:
        return 100 * (fitted.items_["label"].astype(str) == data.gold_train.loc[fitted.items_.index]).mean()

    start = time.process_time()
    model = CrowdClassifier("lfcx", epochs=epochs, random_state=seed).fit(data.X_train, labels)
    seconds = time.process_time() - start
    return {
        "fit_seconds": seconds,
        "test": 100 * (model.predict(data.X_test).astype(str) == data.gold_test.to_numpy()).mean(),
        "inferred": inferred(model),
        "vote": inferred(Aggregator("majority-vote").fit(labels)),
    }


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(arguments(__doc__), argv)
    store, rows = Store(args.out, "defaults"), []

    def run(name: str, seed: int) -> dict[str, Any]:
        return fit_and_score(datasets.get(args, name, seed), seed, 4 if args.quick else None)

    for name, n_seeds in SEEDS.items():
        seeds = range(1 if args.quick else n_seeds)
        runs = pd.DataFrame([store.run({"set": name, "seed": seed}, run, name, seed) for seed in seeds])
        rows.append(
            {
                "set": name,
                "seeds": len(runs),
                "test accuracy": spread(runs["test"]),
                "inferred training labels": spread(runs["inferred"]),
                "majority vote": spread(runs["vote"]),
                "worst seed, less the vote": f"{(runs['inferred'] - runs['vote']).min():+.1f}",
                "slowest fit (CPU s)": f"{runs['fit_seconds'].max():.0f}",
            }
        )
    publish(args, "methods.md", "defaults", markdown(pd.DataFrame(rows), index=False))


if __name__ == "__main__":
    main()
