"""What the experiments on simulated levels and sets of tags share."""

import os
import subprocess
import sys
import tempfile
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


def command_cost(labels: pd.DataFrame, task: str) -> tuple[dict[str, float], pd.DataFrame]:
    """What `pplcrowd fit` takes in a process of its own, on one thread, and the labels.csv that it writes."""
    with tempfile.TemporaryDirectory() as folder:
        labels.to_csv(f"{folder}/labels.csv", index=False)
        command = [
            "pplcrowd",
            "fit",
            f"{folder}/labels.csv",
            "--task",
            task,
            "--out",
            f"{folder}/run",
            "--quiet",
        ]
        process = subprocess.Popen(
            [sys.executable, "-m", *command], env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        usage = os.wait4(process.pid, 0)[2]
        cost = {"CPU seconds": usage.ru_utime + usage.ru_stime, "peak memory (GB)": usage.ru_maxrss / 1e6}
        return cost, pd.read_csv(f"{folder}/run/labels.csv", index_col="item").sort_index()
