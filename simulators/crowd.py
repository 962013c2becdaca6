"""What the simulators of levels and of sets of tags share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Crowd:
    labels: pd.DataFrame
    truth: np.ndarray
    """By item: its level, or whether it has each tag."""
    annotators: pd.DataFrame
    """The true values of some columns of `annotators_`."""


def assign(
    rng: np.random.Generator, n_items: int, n_annotators: int, each: int
) -> tuple[np.ndarray, np.ndarray]:
    """The item and the annotator of each label, with `each` different annotators for every item."""
    gaps = rng.integers(1, n_annotators // each + 1, (n_items, each))
    who = (rng.integers(n_annotators, size=(n_items, 1)) + gaps.cumsum(1)) % n_annotators
    return np.repeat(np.arange(n_items), each), who.ravel()


def covered(found: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """For each column of the truth, how often it lies between the `_low` and `_high` columns of the same name."""
    truth = truth.loc[found.index]
    return {name: truth[name].between(found[f"{name}_low"], found[f"{name}_high"]).mean() for name in truth}
