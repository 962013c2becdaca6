"""What levels add to the tables of classes."""

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.tables import item_table, winners, with_interval
from pplcrowd.tasks.ordinal.levels import level_values


def with_mean(table: pd.DataFrame, levels: np.ndarray) -> pd.DataFrame:
    """A table of classes with the column `mean`. Of levels that tie, the label is the one nearest to it."""
    probabilities, values = table[[f"p_{level}" for level in levels]].to_numpy(float), level_values(levels)
    mean = probabilities @ values / probabilities.sum(1)
    best = np.where(winners(probabilities), np.abs(values - mean[:, None]).round(5), np.inf).argmin(1)
    return table.assign(label=pd.Index(levels).take(best).array, mean=mean)


def level_table(labels: Annotations, probabilities: np.ndarray) -> pd.DataFrame:
    """The items' table from their probabilities (N, C)."""
    return with_mean(item_table(labels, probabilities), np.asarray(labels.classes))


def signal_to_noise(confusion: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(R,) r² / (1 − r²), where r correlates an annotator's level with the true one. It lies between 0.01 and 100."""
    joint, levels = shares[:, None] * confusion.astype(float), np.arange(len(shares))
    true, given = levels - shares @ levels, levels - (joint.sum(1) @ levels)[:, None]
    variances = (shares @ true**2) * (joint.sum(1) * given**2).sum(1)
    r2 = np.einsum("rij,i,rj->r", joint, true, given).clip(min=0) ** 2 / (variances + 1e-12)
    return (r2 / np.maximum(1 - r2, 0.01)).clip(0.01, 100)


def with_habits(
    table: pd.DataFrame, levels: np.ndarray, bias: np.ndarray, noise_sd: np.ndarray, threshold: np.ndarray
) -> pd.DataFrame:
    """The annotators' table with draws (S, R) of the bias and the noise, and the mean thresholds (R, C − 1)."""
    cuts = {
        f"threshold_{level}": cut.astype(float) for level, cut in zip(levels[:-1], threshold.T, strict=True)
    }
    columns = with_interval("bias", bias) | with_interval("noise_sd", noise_sd) | cuts
    return pd.concat([table, pd.DataFrame(columns, table.index)], axis=1)
