"""Simulated crowds that tick all the tags that apply."""

import numpy as np
import pandas as pd
from scipy.special import expit

from pplcrowd.tasks.multi_label.tag_sets import set_names
from simulators.crowd import Crowd, assign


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
