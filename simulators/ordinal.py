"""Simulated crowds that grade items on a scale."""

import numpy as np
import pandas as pd

from simulators.crowd import Crowd, assign


def crowd(kind: str, value: int | np.ndarray, n_annotators: int = 30, each: int = 4, seed: int = 0) -> Crowd:
    """Simulated grades from 1 to 5 of items with the true values `value`, or of that many items.

    An annotator adds normal noise to the value, and cuts the sum at thresholds that are shifted from the true ones.

    distinct    the values are the whole numbers from 1 to 5
    continuous  the values are normal
    skewed      the values are continuous, and most items have one of the two highest levels
    spammers    as distinct, but of every ten annotators two guess and one always answers 4
    """
    rng = np.random.default_rng(seed)
    if isinstance(value, int):
        value = {
            "continuous": rng.normal(3.1, 1.2, value),
            "skewed": 5.6 - rng.gamma(2, 0.7, value),
        }.get(kind, 1.0 + rng.choice(5, value, p=rng.dirichlet(np.full(5, 5))))
    cuts, noise = np.arange(1.5, 5), rng.lognormal(-0.5, 0.4, n_annotators)
    own = np.sort(cuts + rng.normal(0, 0.35, (n_annotators, 1)) + rng.normal(0, 0.1, (n_annotators, 4)))

    def grade(item: np.ndarray, who: np.ndarray) -> np.ndarray:
        label = 1 + ((value[item] + noise[who] * rng.normal(size=len(who)))[:, None] > own[who]).sum(1)
        role = who % 10 if kind == "spammers" else who * 0 + 9
        return np.select([role < 2, role == 2], [rng.integers(1, 6, len(who)), 4], label)

    truth, (item, who) = 1 + np.searchsorted(cuts, value), assign(rng, len(value), n_annotators, each)
    labels = pd.DataFrame({"item": item, "annotator": who, "label": grade(item, who)})
    sample = rng.integers(len(value), size=(n_annotators, max(100, 150_000 // n_annotators)))
    errors = (
        grade(sample.ravel(), np.arange(n_annotators).repeat(sample.shape[1])).reshape(sample.shape)
        - truth[sample]
    )
    habits = {"accuracy": (errors == 0).mean(1), "bias": errors.mean(1), "noise_sd": errors.std(1)}
    return Crowd(labels, truth, pd.DataFrame(habits))
