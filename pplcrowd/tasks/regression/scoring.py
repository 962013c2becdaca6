"""Scores of inferred or predicted values against gold."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pplcrowd.data.gold import read_gold
from pplcrowd.data.io.tables import read_table
from pplcrowd.results.tables import INTERVAL
from pplcrowd.tasks.scoring import number_column, shared_items


def regression_scores(values: pd.Series, gold: pd.Series, sd: pd.Series | None = None) -> dict[str, float]:
    """Score inferred or predicted values on the items that have gold.

    Args:
        values: by item id.
        gold: true values by item id.
        sd: the standard deviation of each value.

    Returns:
        `n_items`, `mae`, `rmse` and `r2`; with `sd` also `coverage_90`, how often the 90% interval holds the gold.
    """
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
        reach = ndtri(INTERVAL[1]) * sd.to_numpy(float)[rows]
        scores["coverage_90"] = float(np.mean(np.abs(errors) <= reach))
    return scores


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    table, values = read_table(path, encoding), read_gold(path, "regression", encoding=encoding)
    sd = number_column(table, "sd", values.index) if "item" in table.columns else None
    return regression_scores(values, read_gold(gold, "regression", encoding=encoding), sd)
