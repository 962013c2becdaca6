"""The MA-sLDAc row of Table 1 of the slides of Rodrigues and Pereira (2018), on LabelMe's visual words.

python -m experiments.topics --data DIR
"""

import argparse
from collections.abc import Sequence
from typing import Any

import pandas as pd

from experiments import datasets
from experiments.records import Store, arguments, markdown, parse, publish, summary
from pplcrowd import Aggregator, Annotations, CrowdClassifier

# What each row learns from, and the published test accuracy (%) as the table shows it.
ROWS = {
    "crowd": ("MA-sLDAc", " (78.1)"),
    "vote": ("the same topics on the majority vote", ""),
    "gold": ("the same topics on the true labels", ""),
}


def run(args: argparse.Namespace, source: str, seed: int) -> dict[str, Any]:
    data = datasets.get(args, "labelme:bovw")
    model = CrowdClassifier("ma-slda", random_state=seed, draws=20, epochs=3 if args.quick else None)
    if source == "crowd":
        model.fit(data.X_train, data.labels)
    else:  # giving the labels as gold too makes it plain supervised LDA
        known = data.gold_train if source == "gold" else Aggregator("majority-vote").fit_predict(data.labels)
        model.fit(data.X_train, Annotations.from_wide(known.to_frame()), gold=known)
    inferred = model.items_["label"][data.gold_train.index]
    return {"test": model.score(data.X_test, data.gold_test), "train": (inferred == data.gold_train).mean()}


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(arguments(__doc__), argv)
    store = Store(args.out, "topics")
    runs = pd.DataFrame(
        store.run({"labels": source, "seed": seed}, run, args, source, seed)
        for source in ROWS
        for seed in range(1 if args.quick else 3)
    )
    table = summary(runs.melt(["labels"], ["test", "train"]), "labels", "variable", "value", 100)
    table.columns = ["test accuracy (%)", "training labels (%)"]
    table.insert(0, "method", [title for title, _ in ROWS.values()])
    table["test accuracy (%)"] += [published for _, published in ROWS.values()]
    publish(args, "rodrigues2018.md", "slides-ma-sldac", markdown(table, index=False))


if __name__ == "__main__":
    main()
