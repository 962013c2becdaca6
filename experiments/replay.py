"""Does `suggest` save labels? A replay on sets whose items have many labels each.

Each item starts with 2 of its labels, drawn at random. The others are revealed in rounds of N/4, chosen by
`suggest` or at random, with a fresh fit after each round, until there are 5 labels an item. "one call" spends
the same budgets in a single call of `suggest` on the first fit. A chooser is told which hidden (item,
annotator) pairs exist, never their answers.

The replay takes thousands of fits, so they are Dawid-Skene's. --auto checks its finding with the default method
on a few seeds: `suggest` to 3.25 labels an item, against random choice at 5.
"""

import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments import datasets
from experiments.records import HERE, RESULTS, Store, arguments, markdown, parse, publish
from pplcrowd import Aggregator, Annotations, CrowdWarning
from pplcrowd.analysis import classification_scores, suggest

SETS = ("rte", "dog", "bluebird")
START, END, ROUNDS_PER_LABEL = 2, 5, 4
POLICIES = {"suggest": "#1f6fb2", "one call": "#d9822b", "random": "#6b7280"}
Chooser = Callable[[Any, pd.DataFrame, int, np.random.Generator], np.ndarray]
"""From a fit, the hidden pairs and a budget: the index values of the pairs to reveal, best first."""


def by_suggest(fit: Any, pairs: pd.DataFrame, budget: int, rng: np.random.Generator) -> np.ndarray:
    chosen = suggest(fit, budget, candidates=pairs)
    return chosen.merge(pairs.reset_index(), on=["item", "annotator"])["index"].to_numpy()


def at_random(fit: Any, pairs: pd.DataFrame, budget: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(pairs.index)[:budget]


def first_labels(labels: Annotations, seed: int) -> np.ndarray:
    """A mask of START labels of each item."""
    order = pd.Series(np.random.default_rng(seed).random(labels.n_labels))
    return (order.groupby(labels.item).rank() <= START).to_numpy(copy=True)


def fits(labels: Annotations, policy: str, method: str, seed: int, rounds: int) -> Iterator[Aggregator]:
    """The first fit, and the one after each round."""
    pairs, start = labels.to_long()[["item", "annotator"]], first_labels(labels, seed)
    choose: Chooser = at_random if policy == "random" else by_suggest
    rng, shown = np.random.default_rng([seed, 1]), start.copy()
    first = fit = Aggregator(method, random_state=seed).fit(labels.select(start))
    yield fit
    for done in range(1, rounds + 1):
        if policy == "one call" and done > 2 and done % ROUNDS_PER_LABEL:
            continue
        total = start.sum() + done * labels.n_items // ROUNDS_PER_LABEL
        if policy == "one call":
            fit, shown = first, start.copy()
        shown[choose(fit, pairs[~shown], int(total - shown.sum()), rng)] = True
        fit = Aggregator(method, random_state=seed).fit(labels.select(shown))
        yield fit


def replay(data: datasets.Dataset, policy: str, method: str, seed: int, rounds: int) -> dict[str, list]:
    assert data.labels is not None
    results = [fit.result_ for fit in fits(data.labels, policy, method, seed, rounds)]
    return {
        "labels_per_item": [each.annotations.n_labels / data.labels.n_items for each in results],
        "accuracy": [
            classification_scores(each.probabilities, data.gold_train)["accuracy"] for each in results
        ],
    }


def with_auto(data: datasets.Dataset, seed: int, rounds: int) -> dict[str, Any]:
    labels = data.labels
    assert labels is not None
    shown = first_labels(labels, seed)
    hidden = pd.DataFrame(index=np.flatnonzero(~shown))
    shown[at_random(None, hidden, (END - START) * labels.n_items, np.random.default_rng([seed, 1]))] = True
    fit = Aggregator(random_state=seed).fit(labels.select(shown))
    random = classification_scores(fit.result_.probabilities, data.gold_train)["accuracy"]
    return replay(data, "suggest", "auto", seed, rounds) | {"random": random}


def check_with_auto(args: Any) -> None:
    seeds, rounds = (1, 1) if args.quick else (args.seeds or 4, 5)
    store, rows = Store(args.out, "replay_auto"), {}
    for name in args.sets or SETS[:2]:
        data = datasets.get(args, name)
        records = [
            store.run({"set": name, "seed": seed}, with_auto, data, seed, rounds) for seed in range(seeds)
        ]
        spent, accuracy, random = (
            np.mean([record[key] for record in records], axis=0)
            for key in ("labels_per_item", "accuracy", "random")
        )
        rows[name] = {
            f"suggest at {round(4 * labels) / 4:g}": 100 * value
            for labels, value in zip(spent, accuracy, strict=True)
        }
        rows[name][f"random at {END}"] = 100 * random
    publish(args, "../experiments/replay.md", "replay-auto", markdown(pd.DataFrame(rows).T, digits=1))


def curves(records: pd.DataFrame) -> pd.DataFrame:
    """Means over the seeds, by set, policy and round."""
    long = records.assign(round=records["accuracy"].map(lambda values: list(range(len(values)))))
    long = long.explode(["round", "labels_per_item", "accuracy"])
    long = long.astype({"labels_per_item": float, "accuracy": float})
    return long.groupby(["set", "policy", "round"]).agg(
        labels_per_item=("labels_per_item", "mean"), accuracy=("accuracy", "mean"), error=("accuracy", "sem")
    )


def labels_needed(curve: pd.DataFrame, target: float) -> float:
    """Labels an item at the first round that reaches `target`, with no interpolation. NaN if none does."""
    return curve["labels_per_item"][curve["accuracy"] >= target].min()


def results_table(means: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for name in (name for name in SETS if name in means.index):
        of = {policy: means.loc[name, policy] for policy in POLICIES}
        random = of["random"].iloc[-1]
        needed = labels_needed(of["suggest"], random["accuracy"])
        saved = 1 - (needed - START) / (random["labels_per_item"] - START)
        rows[name] = {
            "at the start": f"{100 * of['random']['accuracy'].iloc[0]:.1f}",
            **{policy: f"{100 * of[policy]['accuracy'].iloc[-1]:.1f}" for policy in reversed(POLICIES)},
            "labels an item to match random": "not reached" if np.isnan(needed) else f"{needed:.2f}",
            "added labels saved": "" if np.isnan(needed) else f"{saved:.0%}",
        }
    return pd.DataFrame(rows).T


def draw(means: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    names = [name for name in SETS if name in means.index]
    figure = Figure(figsize=(3.6 * len(names), 3.3), layout="constrained")
    legend = {"suggest": "suggest, in rounds", "one call": "suggest, in one call", "random": "at random"}
    for name, ax in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        for policy, colour in POLICIES.items():
            curve = means.loc[name, policy]
            x, y, error = curve["labels_per_item"], 100 * curve["accuracy"], 100 * curve["error"]
            ax.plot(x, y, color=colour, marker="o", markersize=3, label=legend[policy])
            ax.fill_between(x, y - error, y + error, color=colour, alpha=0.15, linewidth=0)
        ax.axhline(100 * means.loc[name, "random"]["accuracy"].iloc[-1], color="#6b7280", ls=":", lw=1)
        ax.set(title=name, xlabel="labels an item")
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("accuracy, %")
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


def compare_policies(args: Any) -> None:
    seeds, rounds = (2, 3) if args.quick else (args.seeds or 20, (END - START) * ROUNDS_PER_LABEL)
    store, records, method = Store(args.out, "replay"), [], "dawid-skene"
    for name in args.sets or SETS:
        data = datasets.get(args, name)
        for seed, policy in product(range(seeds), POLICIES):
            cell = {"set": name, "method": method, "policy": policy, "seed": seed}
            records.append(store.run(cell, replay, data, policy, method, seed, rounds))
    means = curves(pd.DataFrame(records))
    publish(args, "../experiments/replay.md", "replay", markdown(results_table(means)))
    draw(means, (HERE if args.out.resolve() == RESULTS else args.out) / "replay.png")


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--auto", action="store_true", help="the short check with the default method")
    parser.add_argument("--seeds", type=int, help="default: 20, or 4 with --auto")
    parser.add_argument("--sets", nargs="+", choices=SETS)
    args = parse(parser, argv)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CrowdWarning)
        (check_with_auto if args.auto else compare_policies)(args)


if __name__ == "__main__":
    main()
