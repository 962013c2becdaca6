"""What levels add to the tables of classes."""

import numpy as np
import pandas as pd

from pplcrowd.results.tables import winners, with_interval
from pplcrowd.tasks.ordinal.levels import level_values


def with_mean(table: pd.DataFrame, levels: np.ndarray) -> pd.DataFrame:
    """A table of classes with the column `mean`. Of levels that tie, the label is the one nearest to it."""
    probabilities, values = table[[f"p_{level}" for level in levels]].to_numpy(float), level_values(levels)
    mean = probabilities @ values / probabilities.sum(1)
    best = np.where(winners(probabilities), np.abs(values - mean[:, None]).round(5), np.inf).argmin(1)
    return table.assign(label=pd.Index(levels).take(best).array, mean=mean)


def with_habits(
    table: pd.DataFrame, levels: np.ndarray, bias: np.ndarray, noise_sd: np.ndarray, threshold: np.ndarray
) -> pd.DataFrame:
    """The annotators' table with draws (S, R) of the bias and the noise, and the mean thresholds (R, C − 1)."""
    cuts = {
        f"threshold_{level}": cut.astype(float) for level, cut in zip(levels[:-1], threshold.T, strict=True)
    }
    columns = with_interval("bias", bias) | with_interval("noise_sd", noise_sd) | cuts
    return pd.concat([table, pd.DataFrame(columns, table.index)], axis=1)
