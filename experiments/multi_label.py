"""Sets of tags: agreement with gold, the coverage of the intervals, the model for new items, and the cost.

    python -m experiments.multi_label --data DIR

real       micro-F1 on the sets in multi_label/, and on two that are made from other crowds
gold       micro-F1 on the other items of sonyc_coarse, given 100 random gold items
coverage   how often the 90% intervals hold the true rates of simulated annotators
features   micro-F1 on simulated items that nobody labelled
million    the time and memory of `pplcrowd fit` on a million simulated answers
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from experiments.records import markdown, one_row, parse_parts, publish
from experiments.simulated import command_cost
from pplcrowd import (
    Aggregator,
    Annotations,
    CrowdMultiLabelClassifier,
    read_annotations,
    read_conll,
    read_gold,
)
from pplcrowd.tasks.multi_label.review import f1, set_scores
from pplcrowd.tasks.multi_label.tag_sets import set_name
from simulators.crowd import Crowd, covered
from simulators.multi_label import crowd, featured

PAGE, TASK = "multi_label.md", "multi-label"
PARTS = ("real", "gold", "coverage", "features", "million")
METHODS = ("majority-vote", "auto")
SETS = (
    "multi_label/sonyc_coarse",
    "multi_label/approval_animals",
    "multi_label/football",
    "conll_ner",
    "music",
)
CROWDS = ("forgetful", "generous", "one tag", "spammers")


def entity_types(folder: Path) -> tuple[Annotations, pd.Series]:
    """Each sentence is an item, and its tags are the types of the entities that an annotator marked in it."""

    def types(tags: Sequence[str | None]) -> str:
        return set_name(sorted({tag[2:] for tag in tags if tag and tag != "O"}))

    given = read_conll(folder / "answers.txt")
    true = read_conll(folder / "ground_truth.txt", last_column=True)
    rows = [(item, who, types(tags)) for item, each in enumerate(given.tags) for who, tags in each.items()]
    labels = Annotations.from_long(pd.DataFrame(rows, columns=["item", "annotator", "label"]), task=TASK)
    return labels, pd.Series([types(next(iter(each.values()))) for each in true.tags])


def real(folder: Path, method: str, seed: int, n_gold: int = 0, uses_gold: bool = True) -> dict[str, float]:
    if folder.name == "conll_ner":
        labels, gold = entity_types(folder)
    else:
        labels = read_annotations(folder / "labels.csv", task=TASK)
        gold = read_gold(folder / "gold.csv", TASK)
    given = gold.sample(n_gold, random_state=seed)
    fit = Aggregator(method, task=TASK, random_state=seed).fit(
        labels, given if n_gold and uses_gold else None, random_gold=bool(n_gold and uses_gold)
    )
    return set_scores(fit.items_["label"], fit.result_.probabilities, gold.drop(given.index))


def coverage(made: Crowd, seed: int) -> dict[str, float]:
    vote, fit = (Aggregator(method, task=TASK, random_state=seed).fit(made.labels) for method in METHODS)
    found = {
        name: each.result_.probabilities.to_numpy() > 0.5 for name, each in (("vote", vote), ("auto", fit))
    }
    scores = {f"micro-F1, {name}": float(f1(sets, made.truth)) for name, sets in found.items()}
    return scores | covered(fit.annotators_, made.annotators)


def features(each: int, method: str, seed: int) -> dict[str, float]:
    X, made, new, truth = featured(1000, each, seed)
    fit = CrowdMultiLabelClassifier(method, random_state=seed).fit(pd.DataFrame(X), made.labels)
    inferred, predicted = fit.result_.probabilities.to_numpy() > 0.5, fit.predict(pd.DataFrame(new)) > 0
    return {"inferred": float(f1(inferred, made.truth)), "new items": float(f1(predicted, truth))}


def million() -> dict[str, float]:
    made = crowd("spammers", 200_000, 5000, 5, 20)
    cost, items = command_cost(made.labels, TASK)
    return cost | {"micro-F1": float(f1(items.filter(regex="^p_").to_numpy() > 0.5, made.truth))}


def main(argv: Sequence[str] | None = None) -> None:
    args, stores = parse_parts(__doc__, argv, "multi_label", PARTS, quick=("coverage",))

    if store := stores.get("real"):
        for name in SETS:
            for method, seed in (("majority-vote", 0), *(("auto", seed) for seed in range(2))):
                cell = {"set": Path(name).name, "method": method, "seed": seed}
                store.run(cell, real, args.data / name, method, seed)
        found = store.means("method", "set")
        table = pd.DataFrame({each: found.loc[each, "micro_f1"] for each in METHODS})
        publish(args, PAGE, "real", markdown(table))
    if store := stores.get("gold"):
        for seed in range(3):
            for n_gold in (0, 100):
                cell = {"gold items": n_gold, "seed": seed}
                store.run(cell, real, args.data / SETS[0], "auto", seed, 100, n_gold > 0)
        publish(args, PAGE, "gold", markdown(store.means("gold items")[["micro_f1", "precision", "recall"]]))
    if store := stores.get("coverage"):
        for kind in CROWDS[: 1 if args.quick else None]:
            for seed in range(1 if args.quick else 5):
                store.run({"crowd": kind, "seed": seed}, coverage, crowd(kind, 600, seed=seed), seed)
        publish(args, PAGE, "coverage", markdown(100 * store.means("crowd"), 1))
    if store := stores.get("features"):
        for each in (2, 4):
            for method in METHODS:
                for seed in range(3):
                    cell = {"answers an item": each, "method": method, "seed": seed}
                    store.run(cell, features, each, method, seed)
        publish(args, PAGE, "features", markdown(store.means("answers an item", "method")))
    if store := stores.get("million"):
        record = store.run({"labels": 1_000_000}, million)
        publish(args, PAGE, "million", one_row(record))


if __name__ == "__main__":
    main()
