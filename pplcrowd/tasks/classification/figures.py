"""Class shares, and the accuracy of the inferred labels and of the model on new items."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.figures import GOLD, MODEL, Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.prediction_powered import Mean, share_by_gold, share_by_model
from pplcrowd.results.result import Result


def class_index(labels: Annotations) -> pd.Index:
    return pd.Index(labels.classes, name="class")


def class_figures(
    result: Result, gold: Gold, probabilities: np.ndarray, labels: np.ndarray, basis: str, leeway: float = 0.0
) -> Figures:
    """From `probabilities` (N, C) and inferred `labels` (N,), neither of which has seen an item's own gold.

    `leeway` is the share of the items without gold for which the result has another label than `labels`.
    """
    share = share_by_gold if basis == GOLD else share_by_model
    truth, n_items = gold.value[gold.known], len(labels)
    is_class = truth[:, None] == np.arange(probabilities.shape[1])
    if basis == GOLD:
        shares = share_by_gold(probabilities, is_class, gold)
    else:
        shares = share_by_model(probabilities, is_class, gold, _discounting(result, probabilities, gold))

    def accuracy(of: np.ndarray) -> Mean:
        chance = probabilities[np.arange(n_items), of]
        return share(chance[:, None], (of[gold.known] == truth)[:, None], gold)

    # The result has the gold items' labels right, whatever they would have been.
    mended = np.sum(labels[gold.known] != truth) / n_items
    found, leeway = accuracy(labels), leeway * np.mean(~gold.known)
    found = Mean(found.value + mended, found.low + mended - leeway, found.high + mended + leeway)
    if basis == MODEL and "discount_sd" in result.extras:  # the votes may be worth more than the fit assumes
        found = replace(found, high=found.widened(result.extras["discount_sd"][0]).high)
    model_quality = None
    if "held_out" in result.extras:
        new = accuracy(result.extras["held_out"])
        # The fitted items are themselves a sample of those to come.
        new = new.widened(np.sqrt((new.value * (1 - new.value) + 1 / n_items) / n_items))
        model_quality = new.figure("accuracy", basis, 1)
    table = shares.shares(class_index(result.annotations))
    return Figures(table, basis, found.figure("accuracy", basis, 1), model_quality)


def _discounting(result: Result, probabilities: np.ndarray, gold: Gold) -> np.ndarray | float:
    """(C,) the method's own class shares, less the probabilities' mean, which discounted votes pull towards even."""
    if "shares" not in result.extras:
        return 0.0
    blind = result.extras.get("without_gold", probabilities[gold.known])
    total = probabilities.sum(0, dtype=float) - probabilities[gold.known].sum(0) + blind.sum(0)
    return result.extras["shares"] - total / len(probabilities)


def figures_by_model(result: Result, gold: Gold) -> Figures:
    probabilities = result.probabilities.to_numpy()
    return class_figures(result, gold, probabilities, result.label_codes, MODEL)
