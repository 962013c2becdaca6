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

import numpy as np
import pandas as pd
from scipy.special import expit

from experiments.records import markdown, one_row, parse_parts, publish
from experiments.simulated import Crowd, assign, command_cost, covered
from pplcrowd import (
    Aggregator,
    Annotations,
    CrowdMultiLabelClassifier,
    read_annotations,
    read_conll,
    read_gold,
)
from pplcrowd.tasks.multi_label.scoring import f1, set_scores
from pplcrowd.tasks.multi_label.tag_sets import set_name, set_names

PAGE, TASK = "multi-label.md", "multi-label"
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


def tag_names(n_tags: int) -> np.ndarray:
    return np.array([f"t{tag:02}" for tag in range(n_tags)], dtype=object)


def crowd(
    kind: str, truth: int | np.ndarray, n_annotators: int = 30, each: int = 4, n_tags: int = 8, seed: int = 0
) -> Crowd:
    """Simulated answers on items with the tags `truth`, (N, K), or on that many items.

    forgetful  annotators miss about 40% of the true tags and tick 2% of the others
    generous   they miss about 12%, and tick 15% of the others, some tags far more often than the rest
    one tag    every item has exactly one tag, and annotators miss about 25% and tick 8%
    spammers   as forgetful, but of every ten annotators one ticks at random, one nothing and one nearly all
    """
    rng = np.random.default_rng(seed)
    if isinstance(truth, int):
        shares = rng.uniform(0.4, 2.8, n_tags) / n_tags
        single = rng.choice(n_tags, (truth, 1), p=shares / shares.sum()) == np.arange(n_tags)
        truth = single if kind == "one tag" else rng.random((truth, n_tags)) < shares
    n_tags = truth.shape[1]
    centres, spread = {"generous": ((-2, -1.8), 0.7), "one tag": ((-1.1, -2.5), 0.3)}.get(
        kind, ((-0.4, -4), 0.3)
    )
    miss, invent = (
        expit(centre + rng.normal(0, 0.6, (n_annotators, 1)) + rng.normal(0, spread, n_tags))
        for centre in centres
    )
    if kind == "spammers":
        for role, chance in enumerate((0.25, 0.01, 0.9)):
            miss[role::10], invent[role::10] = 1 - chance, chance
    item, who = assign(rng, len(truth), n_annotators, each)
    ticks = rng.random((len(item), n_tags)) < np.where(truth[item], 1 - miss[who], invent[who])
    present = truth.mean(0)
    missed, invented = miss @ present, invent @ (1 - present)
    rates = {
        "f1": 2 * (present.sum() - missed) / (2 * present.sum() - missed + invented),
        "miss_rate": missed / present.sum(),
        "invent_rate": invented / (1 - present).sum(),
    }
    labels = pd.DataFrame({"item": item, "annotator": who, "label": set_names(ticks, tag_names(n_tags))})
    return Crowd(labels, truth, pd.DataFrame(rates))


def featured(n_items: int, each: int, seed: int = 0) -> tuple[np.ndarray, Crowd, np.ndarray, np.ndarray]:
    """Features and a forgetful crowd, then the features and true tags of 1,000 items that nobody labelled."""
    rng = np.random.default_rng([seed, 1])
    X = rng.normal(size=(n_items + 1000, 12))
    truth = X @ rng.normal(0, 1, (12, 6)) + rng.logistic(size=(len(X), 6)) > 2.5
    return X[:n_items], crowd("forgetful", truth[:n_items], 20, each, seed=seed), X[n_items:], truth[n_items:]


def entity_types(folder: Path) -> tuple[Annotations, pd.Series]:
    """Each sentence is an item, and its tags are the types of the entities that an annotator marked in it."""

    def types(tags: Sequence[str | None]) -> str:
        return set_name(sorted({tag[2:] for tag in tags if tag and tag != "O"}))

    given, true = (
        read_conll(folder / "answers.txt"),
        read_conll(folder / "ground_truth.txt", last_column=True),
    )
    rows = [(item, who, types(tags)) for item, each in enumerate(given.tags) for who, tags in each.items()]
    labels = Annotations.from_long(pd.DataFrame(rows, columns=["item", "annotator", "label"]), task=TASK)
    return labels, pd.Series([types(next(iter(each.values()))) for each in true.tags])


def real(folder: Path, method: str, seed: int, n_gold: int = 0, uses_gold: bool = True) -> dict[str, float]:
    if folder.name == "conll_ner":
        labels, gold = entity_types(folder)
    else:
        labels, gold = (
            read_annotations(folder / "labels.csv", task=TASK),
            read_gold(folder / "gold.csv", TASK),
        )
    given = gold.sample(n_gold, random_state=seed)
    fit = Aggregator(method, task=TASK, random_state=seed).fit(
        labels, given if n_gold and uses_gold else None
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
