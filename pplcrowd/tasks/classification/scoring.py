"""Scores of inferred or predicted classes against gold."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from pplcrowd.data.gold import check_gold_classes, read_gold
from pplcrowd.data.ids import match_classes
from pplcrowd.data.io.tables import read_table
from pplcrowd.tasks.scoring import LEAST_PROBABILITY, probability_columns, shared_items


def classification_scores(probabilities: pd.DataFrame, gold: pd.Series) -> dict[str, float]:
    """Score class probabilities on the items that have gold. A tie goes to the first class.

    Args:
        probabilities: a row for each item and a column for each class.
        gold: true labels by item id.

    Returns:
        `n_items`, `accuracy`, `log_loss`, `calibration_error` and `auroc`. The calibration error is the mean gap
        between confidence and accuracy over 10 equal bins of confidence. `auroc` is the chance that a right label is
        more confident than a wrong one.
    """
    rows, gold = shared_items(probabilities.index, gold)
    values = probabilities.to_numpy(float)[rows]
    truth = match_classes(gold, probabilities.columns)
    confidence, right = values.max(1), values.argmax(1) == truth
    of_truth = np.where(truth >= 0, values[np.arange(len(rows)), truth], 0)
    gaps = np.bincount(np.minimum((confidence * 10).astype(int), 9), confidence - right)
    n_right, n_wrong = right.sum(), (~right).sum()
    ranks_above = rankdata(confidence)[right].sum() - n_right * (n_right + 1) / 2
    return {
        "n_items": len(rows),
        "accuracy": float(right.mean()),
        "calibration_error": float(np.abs(gaps).sum() / len(rows)),
        "log_loss": float(-np.log(np.maximum(of_truth, LEAST_PROBABILITY)).mean()),
        "auroc": float(ranks_above / (n_right * n_wrong)) if n_right and n_wrong else float("nan"),
    }


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    table = read_table(path, encoding)
    labels, truth = read_gold(path, encoding=encoding), read_gold(gold, encoding=encoding)
    rows, known = shared_items(labels.index, truth)
    given = labels.unique()
    classes = [name.removeprefix("p_") for name in table.columns if name.startswith("p_")]
    check_gold_classes(known, classes or given)
    right = match_classes(known, given) == match_classes(labels, given, exact=True)[rows]
    scores = {"n_items": len(rows), "accuracy": float(right.mean())}
    if classes and "item" in table.columns:
        probabilities = probability_columns(table, labels.index)
        scores = classification_scores(probabilities, truth) | scores  # the label column may have been edited
    return scores
