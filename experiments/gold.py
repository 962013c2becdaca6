"""What does a little gold do for the labels, the class shares and the intervals?

    python -m experiments.gold --data DIR

panel      five judges who share an opinion and a sixth who is better, with 30 gold items
labels     accuracy on the other items with 100 random gold items
intervals  coverage of the 90% intervals with and without 100 random gold items
targeted   the 200 most doubtful items as gold, marked as such and not
ratings    coverage of the intervals of the mean rating and of its error
"""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression

from experiments import datasets
from experiments.coverage import predictive_coverage
from experiments.records import Store, arguments, markdown, parse, publish
from pplcrowd import Aggregator, Annotations, CrowdWarning
from pplcrowd.analysis import classification_scores, review_annotators, review_items
from pplcrowd.results.figures import Figure
from pplcrowd.tasks import find_task

PAGE = "gold.md"
PARTS = ("panel", "labels", "intervals", "targeted", "ratings")
SETS = (
    *(
        "amazon_isbook",
        "care_civilcomments",
        "cebab_aspects",
        "cf_amt",
        "dog",
        "face",
        "fact_eval",
        "labelme",
    ),
    *("llmjudge_dl23", "medical_cause", "music", "product", "reuters", "rte", "rules_trec", "rules_youtube"),
    *("sentiment", "trec", "web", "zencrowd"),
)
"""Every set of classes that has true labels for 300 items or more."""
N_GOLD, N_TARGETED = 100, 200
_DRAWS = 200


def fit(labels: Annotations, gold: Any = None, method: str = "auto", **options: Any) -> Aggregator:
    return Aggregator(method, task=labels.task, random_state=0, **options).fit(labels, gold)


def panel_of_judges(seed: int, n_items: int = 1000) -> tuple[Annotations, pd.Series]:
    """Five judges share an opinion that is 75% right, each with 5% of flips. The sixth is 92% right."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=n_items)
    opinion = truth ^ (rng.random(n_items) > 0.75)
    votes = np.c_[opinion[:, None] ^ (rng.random((n_items, 5)) < 0.05), truth ^ (rng.random(n_items) > 0.92)]
    return Annotations.from_wide(votes), pd.Series(truth)


def on_panel(seed: int) -> dict[str, Any]:
    labels, truth = panel_of_judges(seed)
    gold, found = truth.sample(30, random_state=seed), {}
    for name, given in (("no gold", None), ("30 gold", gold)):
        fitted = fit(labels, given)
        found[f"{name}: accuracy"] = accuracy(fitted.items_["label"], truth.drop(gold.index))
        found[f"{name}: first"] = review_annotators(fitted).index[0] == 5
    return found


def panel(args: Any) -> None:
    store = Store(args.out, "gold_panel")
    for seed in range(1 if args.quick else 10):
        store.run({"seed": seed}, on_panel, seed)
    frame = store.frame()
    rows = {
        name: {
            "accuracy on the other items": f"{100 * frame[f'{name}: accuracy'].mean():.1f}",
            "seeds in which the sixth judge ranks first": f"{frame[f'{name}: first'].sum()} of {len(frame)}",
        }
        for name in ("no gold", "30 gold")
    }
    publish(args, PAGE, "panel", markdown(pd.DataFrame(rows)))


def accuracy(inferred: pd.Series, truth: pd.Series) -> float:
    return float((inferred[truth.index] == truth).mean())


def crowd(args: Any, name: str, only_known: bool = False) -> tuple[Annotations, pd.Series]:
    """A set's labels and the true labels of its items. With `only_known`, the items that have none are left out."""
    labels, truth = datasets.labels_and_truth(args, name)
    return (labels.select(labels.item_ids.isin(truth.index)[labels.item]) if only_known else labels), truth


def draw(truth: pd.Series, seed: int) -> pd.Series:
    return truth.sample(min(N_GOLD, len(truth) // 3), random_state=seed)


def regression_on_votes(labels: Annotations, gold: pd.Series) -> pd.Series:
    """Labels from scikit-learn's default logistic regression, with a feature for each annotator and answer."""
    columns = labels.annotator * labels.n_classes + labels.label
    votes = sparse.csr_matrix((np.ones(labels.n_labels), (labels.item, columns)))
    model = LogisticRegression(max_iter=1000).fit(votes[labels.item_ids.get_indexer(gold.index)], gold)
    return pd.Series(model.predict(votes), labels.item_ids)


@cache
def without_gold(labels: Annotations, method: str) -> Aggregator:
    return fit(labels, method=method)


def on_labels(labels: Annotations, truth: pd.Series, seed: int) -> dict[str, Any]:
    gold = draw(truth, seed)
    others, blind, told = truth.drop(gold.index), without_gold(labels, "auto"), fit(labels, gold)
    inferred = {
        "vote": without_gold(labels, "majority-vote").items_["label"],
        "logistic regression": regression_on_votes(labels, gold),
        "auto": blind.items_["label"],
        "auto with gold": told.items_["label"],
    }
    losses = {
        f"log loss {name}": classification_scores(fitted.result_.probabilities, others)["log_loss"]
        for name, fitted in (("without", blind), ("with", told))
    }
    return {name: 100 * accuracy(each, others) for name, each in inferred.items()} | losses


def labels(args: Any) -> None:
    store = Store(args.out, "gold_labels")
    for name in args.sets:
        given, truth = crowd(args, name)
        for seed in range(1 if args.quick else 5):
            store.run({"set": name, "seed": seed}, on_labels, given, truth, seed)
    table = _by_set(store)
    losses = table.filter(like="log loss").columns
    publish(args, PAGE, "labels", markdown(table.assign(**table[losses].map("{:.2f}".format)), digits=1))


def holds(figure: Figure, true: float) -> bool:
    return figure.low <= true <= figure.high


def interval_scores(fitted: Aggregator, truth: pd.Series, with_annotators: bool) -> dict[str, Any]:
    result, shares = fitted.result_, fitted.shares_
    true = truth.value_counts(normalize=True).reindex(shares.index, fill_value=0)
    quality = find_task(result.task).figures(result).label_quality
    assert quality is not None
    found = {
        "shares": true.between(shares["share_low"], shares["share_high"]).mean(),
        "width": (shares["share_high"] - shares["share_low"]).mean(),
        "label accuracy": float(holds(quality, accuracy(fitted.items_["label"], truth))),
    }
    if not with_annotators:
        return found
    given, others = result.annotations, ~result.has_gold[result.annotations.item]
    right = given.classes[given.label] == truth[given.item_ids].to_numpy()[given.item]
    n, n_right = (np.bincount(given.annotator, each, given.n_annotators) for each in (others, others & right))
    draws = fitted.to_arviz().posterior["accuracy"].to_numpy().reshape(-1, len(n))[:, n > 0]
    bias = n @ fitted.annotators_["accuracy"] / n.sum() - n_right.sum() / n.sum()
    return found | {"annotators": predictive_coverage(draws, n[n > 0], n_right[n > 0]), "bias": abs(bias)}


def on_intervals(labels: Annotations, truth: pd.Series, seed: int | None) -> dict[str, Any]:
    if seed is None:
        return interval_scores(fit(labels, draws=_DRAWS), truth, True)
    gold = draw(truth, seed)
    fitted = fit(labels, gold, draws=_DRAWS)
    found = interval_scores(fitted, truth, with_annotators=seed < 5)
    counts = gold.value_counts().reindex(fitted.classes_, fill_value=0)
    own = np.mean([np.ptp(stats.binomtest(k, len(gold)).proportion_ci(0.9, "wilson")) for k in counts])
    return found | {"narrower": 1 - found["width"] / (own * np.sqrt(1 - len(gold) / len(truth)))}


def intervals(args: Any) -> None:
    blind, told = Store(args.out, "gold_intervals_without"), Store(args.out, "gold_intervals")
    for name in args.sets:
        given, truth = crowd(args, name, only_known=True)
        blind.run({"set": name, "seed": None}, on_intervals, given, truth, None)
        for seed in range(1 if args.quick else 20):
            told.run({"set": name, "seed": seed}, on_intervals, given, truth, seed)
    titles = {
        "shares": "class shares: coverage",
        "width": "class shares: width",
        "narrower": "class shares: narrower than the gold's own by",
        "label accuracy": "accuracy of the labels: coverage",
        "annotators": "annotators' accuracy: coverage",
        "bias": "annotators' accuracy: absolute error of the crowd's mean",
    }
    means = {"no gold": _by_set(blind).loc["mean"], f"{N_GOLD} random gold": _by_set(told).loc["mean"]}
    table = 100 * pd.DataFrame(means).reindex(list(titles)).rename(index=titles)
    publish(args, PAGE, "intervals", markdown(table, digits=1))


def on_targeted(labels: Annotations, truth: pd.Series) -> dict[str, Any]:
    blind = fit(labels)
    doubtful = review_items(blind).index[: min(N_TARGETED, len(truth) // 3)]
    sheet, others = truth[doubtful].to_frame("label").rename_axis("item"), truth.drop(doubtful)
    fits = {
        "no gold": blind,
        "marked": fit(labels, sheet.assign(selection="targeted")),
        "unmarked": fit(labels, sheet),
    }
    found = {
        name: classification_scores(each.result_.probabilities, others)["log_loss"]
        for name, each in fits.items()
    }
    return found | {"warned": float(any("random draw" in each for each in fits["unmarked"].result_.warnings))}


def targeted(args: Any) -> None:
    store = Store(args.out, "gold_targeted")
    for name in args.sets:
        store.run({"set": name, "seed": None}, on_targeted, *crowd(args, name, only_known=True))
    table = _by_set(store)
    table = table.loc[table.index.isin(["sentiment", "mean"])]
    publish(args, PAGE, "targeted", markdown(table.assign(warned=table["warned"].map("{:.0%}".format))))


def on_ratings(labels: Annotations, truth: pd.Series, seed: int) -> dict[str, Any]:
    gold = draw(truth, seed)
    fitted = fit(labels, gold, inference="em")
    (_, low, high), error = fitted.shares_.iloc[0], (fitted.items_["label"] - truth).abs().mean()
    quality = find_task("regression").figures(fitted.result_).label_quality
    assert quality is not None
    own = 2 * stats.t.ppf(0.95, len(gold) - 1) * gold.sem() * np.sqrt(1 - len(gold) / len(truth))
    return {
        "mean: coverage": 100.0 * (low <= truth.mean() <= high),
        "narrower than the gold's own by": 100 * (1 - (high - low) / own),
        "error of the values: coverage": 100.0 * holds(quality, error),
    }


def ratings(args: Any) -> None:
    store = Store(args.out, "gold_ratings")
    for name in datasets.RATINGS[: 1 if args.quick else None]:
        given, truth = crowd(args, name, only_known=True)
        for seed in range(1 if args.quick else 20):
            store.run({"set": name, "seed": seed}, on_ratings, given, truth, seed)
    publish(args, PAGE, "ratings", markdown(_by_set(store).drop("mean"), digits=0))


def _by_set(store: Store) -> pd.DataFrame:
    """Means over the draws, and a last row with the mean over the sets."""
    table = store.frame().drop(columns=["seed", "cpu_seconds"]).groupby("set").mean()
    return pd.concat([table, table.mean().to_frame("mean").T]).rename_axis("set")


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", nargs="+", default=SETS)
    args = parse(parser, argv)
    args.sets = ["rte"] if args.quick else args.sets
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CrowdWarning)
        for part in (panel, labels, intervals, targeted, ratings):
            if part.__name__ in args.parts:
                part(args)


if __name__ == "__main__":
    main()
