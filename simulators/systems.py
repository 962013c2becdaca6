"""Simulated judges who say whether several systems' answers to the same prompts are right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri


@dataclass(frozen=True)
class Judged:
    labels: pd.DataFrame
    """item, system, prompt, annotator and label, which is 1 for an answer that is judged right."""
    truth: pd.Series
    """By item."""

    @property
    def items(self) -> pd.DataFrame:
        return self.labels.groupby("item")[["system", "prompt"]].first()

    @property
    def rates(self) -> pd.Series:
        """Each system's true share of right answers."""
        return self.truth.groupby(self.items["system"]).mean()


def judged(
    rates: Sequence[float] = (0.45, 0.55, 0.6, 0.7, 0.8),
    n_prompts: int = 400,
    *,
    accuracies: Sequence[float] = (0.92, 0.88, 0.85, 0.8, 0.75),
    favour: float = 0.0,
    seed: int = 0,
) -> Judged:
    """A prompt that is hard for one system is hard for all.

    All the judges together pass the share `favour` of the first system's wrong answers. Their other errors are
    independent.
    """
    rng, shape = np.random.default_rng(seed), (len(rates), n_prompts)
    ease = 0.8 * rng.normal(size=n_prompts) + 0.6 * rng.normal(size=shape)
    right = ease < ndtri(rates)[:, None]
    seen = right | ((np.arange(len(rates)) == 0)[:, None] & (rng.random(shape) < favour))
    verdicts = seen[..., None] ^ (rng.random((*shape, len(accuracies))) > accuracies)
    system, prompt, judge = np.indices(verdicts.shape).reshape(3, -1)
    table = pd.DataFrame(
        {"system": [f"s{n}" for n in system], "prompt": [f"p{n}" for n in prompt]}
        | {"annotator": [f"judge{n}" for n in judge], "label": verdicts.ravel().astype(int)}
    )
    table.insert(0, "item", table["system"] + "-" + table["prompt"])
    return Judged(table, pd.Series(right.ravel().astype(int), table["item"].unique()).rename_axis("item"))
