"""The mean of the true values, and the error of the inferred ones and of the model on new items."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pplcrowd.results.figures import GOLD, MODEL, Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.prediction_powered import MODEL_DOUBT, Mean, mean_by_gold
from pplcrowd.results.result import Result

MEAN = pd.Index(["mean"], name="statistic")
_ERROR = "mean absolute error"
_ERROR_PER_SD = np.sqrt(2 / np.pi)  # of a normal distribution


def conclude(result: Result) -> tuple[Result, Figures]:
    """The result with any warning about its gold, and its figures."""
    labels, gold = result.annotations, Gold.of(result.annotations)
    if not gold.is_sample or "without_gold" not in result.extras:
        return result, figures_by_model(result)
    values = result.items["label"].to_numpy(float, copy=True)
    values[gold.known] = result.extras["without_gold"]
    ratings = pd.Series(labels.label).groupby(labels.item)
    traits = {
        ("were rated more alike", "were rated further apart"): ratings.std().fillna(0).to_numpy(),
        ("were rated lower", "were rated higher"): ratings.mean().to_numpy(),
        ("have fewer ratings", "have more ratings"): ratings.size().to_numpy(),
    }
    warnings = (*result.warnings, *gold.selection_warnings(traits))
    return replace(result, warnings=warnings), _figures_by_gold(result, gold, values)


def _figures_by_gold(result: Result, gold: Gold, values: np.ndarray) -> Figures:
    """`values` (N,) are the inferred ones, those of the gold items as they would have been without their own gold."""
    truth = gold.value[gold.known]

    def error(of: np.ndarray) -> Mean:
        return mean_by_gold(np.zeros((len(of), 1)), np.abs(of[gold.known] - truth)[:, None], gold)

    # The result has the gold items' values right, whatever they would have been.
    found, mended = error(values), np.abs(values[gold.known] - truth).sum() / len(values)
    found = Mean(found.value - mended, found.low - mended, found.high - mended)
    model_quality = None
    if (predicted := result.extras.get("held_out")) is not None:
        # The fitted items are themselves a sample of those to come.
        luck = np.abs(predicted - gold.value)[gold.random].std() / np.sqrt(len(values))
        model_quality = error(predicted).widened(luck).figure(_ERROR, GOLD)
    shares = mean_by_gold(values[:, None], truth[:, None], gold).shares(MEAN)
    return Figures(shares, GOLD, found.figure(_ERROR, GOLD), model_quality)


def figures_by_model(result: Result) -> Figures:
    """Without gold the level is the crowd's, and these annotators are only a sample of those who might have rated."""
    values, sd = (result.items[name].fillna(0).to_numpy(float) for name in ("label", "sd"))
    table = result.annotators
    weight = table["n_labels"].to_numpy() / table["n_labels"].sum()
    level = np.mean(sd > 0) ** 2 * table["bias"].var(ddof=int(len(table) > 1)) * (weight @ weight)
    if (unknown := ~result.has_gold).any() and not unknown.all():
        # Gold that is too few or not random may have moved the level wrongly, by as much as it moved it.
        labels = result.annotations
        crowd = np.bincount(labels.item, labels.label) / np.bincount(labels.item)
        level += np.mean((values - crowd) * unknown) ** 2
    mean = Mean(*[np.array([values.mean()])] * 3).widened(np.sqrt(level + np.mean(sd**2) / len(sd)))

    def error(sds: np.ndarray) -> Mean:
        value = np.array([_ERROR_PER_SD * sds.mean()])
        return Mean(value, value * np.exp(-MODEL_DOUBT), value * np.exp(MODEL_DOUBT))

    model_quality = None
    if (predicted := result.extras.get("held_out")) is not None:
        spread = np.sqrt(np.mean((predicted - values) ** 2 + sd**2, keepdims=True))
        model_quality = error(spread).figure(_ERROR, MODEL)
    return Figures(mean.shares(MEAN), MODEL, error(sd).figure(_ERROR, MODEL), model_quality)
