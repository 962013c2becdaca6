"""Scores of inferred or predicted levels against gold."""

from pathlib import Path

import numpy as np
import pandas as pd

from pplcrowd.data.gold import read_gold
from pplcrowd.data.ids import match_classes
from pplcrowd.data.io.tables import read_table
from pplcrowd.tasks.classification.scoring import classification_scores
from pplcrowd.tasks.ordinal.labels import level_codes
from pplcrowd.tasks.ordinal.levels import are_numbers, as_numbers, level_values
from pplcrowd.tasks.scoring import number_column, probability_columns, shared_items


def level_scores(
    label: pd.Series, mean: pd.Series, probabilities: pd.DataFrame, gold: pd.Series
) -> dict[str, float]:
    """The scores of classes and, on the scale, `mae` and `correlation` (Pearson's) of `mean` with the gold.

    Gold that lies between two levels counts as it is on the scale, and as the nearer level among the classes.
    """
    rows, gold = shared_items(label.index, gold)
    levels, values = probabilities.columns.to_numpy(), level_values(probabilities.columns)
    if are_numbers(levels) and are_numbers(gold):  # it may have a level that no annotator gave
        truth = as_numbers(gold)
        inside = (truth >= values.min()) & (truth <= values.max())
        named = gold.astype(object)
        named[inside] = levels[level_codes(gold[inside], levels)]
    else:
        codes = level_codes(gold, levels)
        truth, named = values[codes], pd.Series(levels[codes], gold.index)
    found, codes = mean.to_numpy(float)[rows], match_classes(named, levels)
    return classification_scores(probabilities, named) | {
        "accuracy": float(np.mean((match_classes(label, levels)[rows] == codes) & (codes >= 0))),
        "mae": float(np.abs(found - truth).mean()),
        "correlation": float(np.corrcoef(found, truth)[0, 1])
        if np.ptp(found) and np.ptp(truth)
        else float("nan"),
    }


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    table = read_table(path, encoding)
    label, truth = (read_gold(each, "ordinal", encoding=encoding) for each in (path, gold))
    mean = number_column(table, "mean", label.index)
    return level_scores(label, mean, probability_columns(table, label.index), truth)
