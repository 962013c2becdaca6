"""Scores of a result against gold labels."""

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata

from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.errors import InputError, some

_FLOOR = 1e-12  # on probabilities in the log loss, so that one certain mistake is not infinite


def classification_scores(probabilities: pd.DataFrame, gold: pd.Series) -> dict[str, float]:
    """Scores of an items × classes table on the items that have gold. A tie goes to the first class.

    `calibration_error` is the mean gap between confidence and accuracy over 10 equal bins of confidence.
    `auroc` is the chance that a right label is more confident than a wrong one.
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
        "log_loss": float(-np.log(np.maximum(of_truth, _FLOOR)).mean()),
        "auroc": float(ranks_above / (n_right * n_wrong)) if n_right and n_wrong else float("nan"),
    }


def regression_scores(values: pd.Series, gold: pd.Series, sd: pd.Series | None = None) -> dict[str, float]:
    """MAE, RMSE and R² on the items that have gold; with `sd`, how often the 90% interval holds it."""
    rows, gold = shared_items(values.index, gold)
    truth = gold.to_numpy(float)
    errors = values.to_numpy(float)[rows] - truth
    scores = {
        "n_items": len(rows),
        "mae": float(np.abs(errors).mean()),
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "r2": float(1 - np.mean(errors**2) / truth.var()) if truth.var() > 0 else float("nan"),
    }
    if sd is not None and sd.notna().all():
        scores["coverage_90"] = float(np.mean(np.abs(errors) <= norm.ppf(0.95) * sd.to_numpy(float)[rows]))
    return scores


def shared_items(ids: pd.Index, gold: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """The rows of `ids` that have gold, and that gold."""
    rows = match_ids(gold.index, ids)
    if (rows < 0).all():
        raise InputError(f"No item is in both the result ({some(ids)}) and the gold ({some(gold.index)}).")
    return rows[rows >= 0], gold[rows >= 0]
