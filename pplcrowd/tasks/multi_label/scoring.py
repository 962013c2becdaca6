"""Scores of inferred or predicted sets of tags against gold."""

from pathlib import Path

import numpy as np
import pandas as pd

from pplcrowd.data.gold import read_gold
from pplcrowd.data.io.tables import read_table
from pplcrowd.tasks.multi_label.labels import check_gold_tags, indicators
from pplcrowd.tasks.scoring import LEAST_PROBABILITY, probability_columns, shared_items


def f1(found: np.ndarray, true: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Of two boolean arrays (N, K), over all their cells or along an axis. Two empty sets match fully."""
    both, each = (found & true).sum(axis), found.sum(axis) + true.sum(axis)
    return np.where(each > 0, 2 * both / np.maximum(each, 1), 1.0)


def set_scores(label: pd.Series, probabilities: pd.DataFrame, gold: pd.Series) -> dict[str, float]:
    """On the items that have gold. A tag that only the gold has counts as missed.

    `macro_f1` is the mean over the tags that occur in either. `log_loss` is per item and tag.
    """
    rows, gold = shared_items(label.index, gold)
    tags = probabilities.columns.to_numpy()
    check_gold_tags(gold.unique(), tags)
    cells = indicators([*label.iloc[rows], *gold], tags)
    (found, true), chance = np.split(cells, 2), np.zeros((len(rows), cells.shape[1]))
    chance[:, : len(tags)] = probabilities.to_numpy(float)[rows]
    used, both = cells.any(0), (found & true).sum()
    return {
        "n_items": len(rows),
        "micro_f1": float(f1(found, true)),
        "macro_f1": float(f1(found, true, 0)[used].mean()) if used.any() else 1.0,
        "precision": float(both / found.sum()) if found.any() else float("nan"),
        "recall": float(both / true.sum()) if true.any() else float("nan"),
        "exact_match": float((found == true).all(1).mean()),
        "log_loss": float(-np.log(np.maximum(np.where(true, chance, 1 - chance), LEAST_PROBABILITY)).mean()),
    }


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    table = read_table(path, encoding)
    label, truth = (read_gold(each, "multi-label", encoding=encoding) for each in (path, gold))
    return set_scores(label, probability_columns(table, label.index), truth)
