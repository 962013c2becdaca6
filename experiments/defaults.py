"""`lfcx` with its default settings, and what its instance impact, its anchor and a restart each change.

python -m experiments.defaults --data DIR
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from experiments import datasets
from experiments.crowd_plots import PAGE, SET_TITLES, spread
from experiments.crowd_protocol import ABLATIONS, Cell, crowd, percent, quietly
from experiments.records import Store, arguments, markdown, parse, publish
from pplcrowd import Aggregator, CrowdClassifier

SETS = ("labelme", "music", "sentiment", "waveform")
WAYS = {
    "lfc0": "`lfc0`: no V",
    "lfcx-continued": "V, without the anchor",
    "lfcx": "`lfcx`: V and the anchor",
    "lfcx-restart": "`lfcx-restart`",
}
SEEDS = 3
IN_TABLE_2 = ("sentiment", "lfcx-restart")


def fit_and_score(data: datasets.Dataset, method: str, seed: int, epochs: int | None) -> dict[str, Any]:
    labels = crowd(data, Cell(data.name, "clustering" if data.labels is None else "real", method, seed=seed))
    truth = data.gold_train.loc[labels.item_ids]
    with quietly():
        model = CrowdClassifier(ABLATIONS.get(method, method), epochs=epochs, random_state=seed).fit(
            data.X_train, labels
        )
        vote = Aggregator("majority-vote").fit_predict(labels)
    return {
        "test": percent(model.predict(data.X_test), data.gold_test),
        "inferred": percent(model.items_["label"], truth),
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
        | {title: both(name, method) for method, title in WAYS.items() if (name, method) != IN_TABLE_2}
        for name in SETS
    }
    publish(args, PAGE, "defaults", markdown(pd.DataFrame(columns).rename_axis("method")))


if __name__ == "__main__":
    main()
