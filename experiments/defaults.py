"""`lfcx` with its default settings, and what its instance impact, its pseudo-labels and a restart each change.

python -m experiments.defaults --data DIR
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyro
from sklearn.preprocessing import StandardScaler

from examples import lfcx_by_hand
from experiments import datasets
from experiments.crowd_plots import PAGE, SET_TITLES, spread
from experiments.crowd_protocol import ABLATIONS, Cell, crowd, percent, quietly
from experiments.records import Store, arguments, markdown, parse, publish
from pplcrowd import Aggregator, Annotations, CrowdClassifier
from pplcrowd.data import CrowdData
from pplcrowd.inference import true_label_posterior

SETS = ("labelme", "music", "sentiment", "waveform")
WAYS = {
    "lfc0": "`lfc0`: no V",
    "lfcx-continued": "V, without pseudo-labels",
    "lfcx": "`lfcx`: V and pseudo-labels",
    "lfcx-restart": "`lfcx-restart`",
    "by-hand": "by hand, with stock Pyro",
}
SEEDS = 3
LEFT_OUT = (("sentiment", "lfcx-restart"), ("sentiment", "by-hand"), ("waveform", "by-hand"))


def by_hand(data: datasets.Dataset, labels: Annotations, seed: int, epochs: int | None) -> tuple[Any, Any]:
    """The test items' and the training items' labels from examples/lfcx_by_hand.py."""
    X = data.X_train.loc[labels.item_ids]
    scaler = StandardScaler().fit(X)
    crowd_data = CrowdData(labels, scaler.transform(X))
    with pyro.get_param_store().scope():
        pyro.set_rng_seed(seed)
        model, guide = lfcx_by_hand.train(crowd_data, epochs or 50)
        inferred = true_label_posterior(model, crowd_data, [guide.median()]).argmax(1)
    return labels.classes[lfcx_by_hand.predict(model, scaler.transform(data.X_test))], labels.classes[
        inferred
    ]


def fit_and_score(data: datasets.Dataset, method: str, seed: int, epochs: int | None) -> dict[str, Any]:
    labels = crowd(data, Cell(data.name, "clustering" if data.labels is None else "real", method, seed=seed))
    truth = data.gold_train.loc[labels.item_ids]
    with quietly():
        if method == "by-hand":
            predicted, inferred = by_hand(data, labels, seed, epochs)
        else:
            model = CrowdClassifier(ABLATIONS.get(method, method), epochs=epochs, random_state=seed)
            predicted, inferred = model.fit(data.X_train, labels).predict(data.X_test), model.items_["label"]
        vote = Aggregator("majority-vote").fit_predict(labels)
    return {
        "test": percent(predicted, data.gold_test),
        "inferred": percent(inferred, truth),
        "vote": percent(vote, truth),
    }


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(arguments(__doc__), argv)
    store = Store(args.out, "defaults")

    def run(name: str, method: str, seed: int) -> dict[str, Any]:
        return fit_and_score(datasets.get(args, name, seed), method, seed, 4 if args.quick else None)

    def score(name: str, method: str, figure: str) -> str:
        cells = [{"set": name, "method": method, "seed": seed} for seed in range(1 if args.quick else SEEDS)]
        return spread(pd.Series([store.run(cell, run, *cell.values())[figure] for cell in cells]))

    def both(name: str, method: str) -> str:
        return f"{score(name, method, 'test')} / {score(name, method, 'inferred')}"

    columns = {
        SET_TITLES[name]: {"majority vote": f"– / {score(name, 'lfcx', 'vote')}"}
        | {title: both(name, method) for method, title in WAYS.items() if (name, method) not in LEFT_OUT}
        for name in SETS
    }
    publish(args, PAGE, "defaults", markdown(pd.DataFrame(columns).rename_axis("method")))


if __name__ == "__main__":
    main()
