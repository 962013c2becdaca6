"""What does a little gold do for the labels, the class shares and the intervals?

    python -m experiments.gold --data DIR

panel      five judges who share an opinion and a sixth who is better, with 30 gold items
crowds     the other items' labels, and the coverage of the 90% intervals, with and without 100 random gold items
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
from experiments.calibration_prior import left_out
from experiments.coverage import predictive_coverage
from experiments.records import Store, arguments, markdown, parse, publish
from pplcrowd import Aggregator, Annotations, CrowdWarning
from pplcrowd.analysis import classification_scores, review_annotators
from pplcrowd.results.figures import Figure
from pplcrowd.tasks import find_task
from simulators.overlapping import panel_of_judges

PAGE = "gold.md"
PARTS = ("panel", "crowds", "ratings")
SETS = sorted(name.removesuffix(":labels") for name in datasets.LABELS_ONLY)
N_GOLD, N_SAMPLES = 100, 10
_SAMPLES_FOR_ANNOTATORS = 5  # their check needs the posterior's draws, which take longer than the fit


def fit(labels: Annotations, gold: Any = None, method: str = "auto", **options: Any) -> Aggregator:
    """A Series of gold is a random draw. A table says for itself how it was chosen."""
    is_random = isinstance(gold, pd.Series)
    return Aggregator(method, task=labels.task, random_state=0, draws=200, **options).fit(
        labels, gold, random_gold=is_random
    )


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
    for seed in range(1 if args.quick else 50):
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


def with_truth(labels: Annotations, truth: pd.Series) -> Annotations:
    """Without the items whose true label is not known."""
    known = labels.item_ids.isin(truth.index)
    return labels if known.all() else labels.select(known[labels.item])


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


def label_scores(labels: Annotations, truth: pd.Series, gold: pd.Series, told: Aggregator) -> dict[str, Any]:
    others, blind = truth.drop(gold.index), without_gold(labels, "auto")
    inferred = {
        "vote": without_gold(labels, "majority-vote").items_["label"],
        "logistic regression": regression_on_votes(labels, gold),
        "auto": blind.items_["label"],
        "auto with gold": told.items_["label"],
    }
    losses = {"log loss without": log_loss(blind, others), "log loss with": log_loss(told, others)}
    return {name: 100 * accuracy(each, others) for name, each in inferred.items()} | losses


def log_loss(fitted: Aggregator, truth: pd.Series) -> float:
    return classification_scores(fitted.result_.probabilities, truth)["log_loss"]


def holds(figure: Figure, true: float) -> bool:
    return figure.low <= true <= figure.high


def interval_scores(fitted: Aggregator, truth: pd.Series, with_annotators: bool) -> dict[str, Any]:
    result, shares = fitted.result_, fitted.shares_
    true = truth.value_counts(normalize=True).reindex(shares.index, fill_value=0)
    quality = find_task(result.task).figures(result).label_quality
    assert quality is not None
    given, others = result.annotations, ~result.has_gold[result.annotations.item]
    right = given.classes[given.label] == truth[given.item_ids].to_numpy()[given.item]
    n, n_right = (np.bincount(given.annotator, each, given.n_annotators) for each in (others, others & right))
    found = {
        "shares": true.between(shares["share_low"], shares["share_high"]).mean(),
        "width": (shares["share_high"] - shares["share_low"]).mean(),
        "label accuracy": float(holds(quality, accuracy(fitted.items_["label"], truth))),
        "bias": abs(n @ fitted.annotators_["accuracy"] - n_right.sum()) / n.sum(),
    }
    if not with_annotators:
        return found
    draws = result.posterior["posterior"]["accuracy"].to_numpy().reshape(-1, len(n))[:, n > 0]
    return found | {"annotators": predictive_coverage(draws, n[n > 0], n_right[n > 0])}


def on_crowd(labels: Annotations, known: Annotations, truth: pd.Series, seed: int) -> dict[str, Any]:
    """Labels are scored on a fit to all the `labels`. Intervals need true shares, so only `known` is fitted."""
    gold = draw(truth, seed)
    told = fit(labels, gold)
    found = interval_scores(
        told if known is labels else fit(known, gold), truth, seed < _SAMPLES_FOR_ANNOTATORS
    )
    counts = gold.value_counts().reindex(told.classes_, fill_value=0)
    own = np.mean([np.ptp(stats.binomtest(k, len(gold)).proportion_ci(0.9, "wilson")) for k in counts])
    found["narrower"] = 1 - found["width"] / (own * np.sqrt(1 - len(gold) / len(truth)))
    return label_scores(labels, truth, gold, told) | found


def blind_intervals(known: Annotations, truth: pd.Series) -> dict[str, Any]:
    return interval_scores(without_gold(known, "auto"), truth, True)


def crowds(args: Any) -> None:
    blind, told = Store(args.out, "gold_none"), Store(args.out, "gold_random")
    for name in args.sets:
        labels, truth = datasets.labels_and_truth(args, name)
        known = with_truth(labels, truth)
        with left_out(name):
            blind.run({"set": name, "seed": None}, blind_intervals, known, truth)
            for seed in range(1 if args.quick else N_SAMPLES):
                told.run({"set": name, "seed": seed}, on_crowd, labels, known, truth, seed)
        without_gold.cache_clear()
    table = _with_mean(_by_set(told)).loc[:, :"log loss with"]
    table = table.assign(**table.filter(like="log loss").map("{:.2f}".format))
    publish(args, PAGE, "labels", markdown(table, digits=1))
    titles = {
        "shares": "class shares: coverage",
        "width": "class shares: width",
        "narrower": "class shares: narrower than the gold's own interval by",
        "label accuracy": "accuracy of the labels: coverage",
        "annotators": "annotators' accuracy: coverage",
        "bias": "annotators' accuracy: absolute error of the crowd's mean",
    }
    columns = {
        title: (100 * _by_set(store)).apply(lambda x: f"{x.mean():.1f} ({x.min():.0f} to {x.max():.0f})")
        for title, store in (("no gold", blind), (f"{N_GOLD} random gold", told))
    }
    publish(
        args, PAGE, "intervals", markdown(pd.DataFrame(columns).reindex(list(titles)).rename(index=titles))
    )


def on_ratings(labels: Annotations, truth: pd.Series, seed: int) -> dict[str, Any]:
    gold = draw(truth, seed)
    fitted = fit(labels, gold, inference="em")
    (_, low, high), error = fitted.shares_.iloc[0], (fitted.items_["label"] - truth).abs().mean()
    quality = find_task("regression").figures(fitted.result_).label_quality
    assert quality is not None
    own = 2 * stats.t.ppf(0.95, len(gold) - 1) * gold.sem() * np.sqrt(1 - len(gold) / len(truth))
    return {
        "mean: coverage": 100.0 * (low <= truth.mean() <= high),
        "mean: narrower than the gold's own interval by": 100 * (1 - (high - low) / own),
        "mean absolute error: coverage": 100.0 * holds(quality, error),
    }


def ratings(args: Any) -> None:
    store = Store(args.out, "gold_ratings")
    for name in datasets.RATINGS[: 1 if args.quick else None]:
        labels, truth = datasets.labels_and_truth(args, name)
        for seed in range(1 if args.quick else N_SAMPLES):
            store.run({"set": name, "seed": seed}, on_ratings, with_truth(labels, truth), truth, seed)
    publish(args, PAGE, "ratings", markdown(_by_set(store), digits=0))


def _by_set(store: Store) -> pd.DataFrame:
    return store.frame().drop(columns=["seed", "cpu_seconds"]).groupby("set").mean()


def _with_mean(table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([table, table.mean().to_frame("mean").T]).rename_axis("set")


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", nargs="+", default=SETS)
    args = parse(parser, argv)
    args.sets = ["rte"] if args.quick else args.sets
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CrowdWarning)
        for part in (panel, crowds, ratings):
            if part.__name__ in args.parts:
                part(args)


if __name__ == "__main__":
    main()
