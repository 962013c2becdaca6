"""Annotators whose work has become worse in the newest batch."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pplcrowd.data.notes import count
from pplcrowd.tasks.review import Review
from pplcrowd.wording import short

_FEWEST = 10  # labels of one annotator, both in the newest batch and before it
_FALL = 0.05  # the least fall in a share that matters
_RISE = 0.25  # the same for an error, as a part of what was expected
_FALSE_ALARM, _NAMED = 0.05, 10


def batch_losses(review: Review) -> pd.DataFrame | None:
    """Each label's `annotator`, `batch`, inferred class as `kind`, and `loss`; None if there is only one batch."""
    labels, known = review.labels, review.labels.label_table
    if known is None or "batch" not in known or known["batch"].nunique() < 2:
        return None
    if (loss := review.losses(against_gold=False)) is None:
        return None
    kind = 0 if review.result.confusions is None else review.result.label_codes[labels.item]
    table = known[["batch"]].assign(annotator=labels.annotator, kind=kind, loss=loss)
    return table.dropna()


def drifted(review: Review) -> dict[Any, str]:
    """By id, a sentence on each annotator whose loss rose in the newest batch by more than the others' did.

    It is a difference in differences. The change is taken within each inferred class, with the weights of Mantel and
    Haenszel, so that other class shares explain nothing. Any rise in the others' loss is taken off, so that a harder
    batch explains nothing. A one-sided z-test asks whether what is left exceeds 5 points, or a quarter of the error,
    at a level of 5% shared among the annotators (Bonferroni).
    """
    if (table := batch_losses(review)) is None:
        return {}
    measure, table["new"] = review.measure, table["batch"] == table["batch"].max()
    own = table.groupby(["annotator", "kind", "new"])["loss"].agg(["size", "sum"]).unstack(fill_value=0)
    others = own.groupby("kind").transform("sum") - own
    before, now, their_before, their_now = (
        each["sum", new] / each["size", new] for each in (own, others) for new in (False, True)
    )
    expected = before + (their_now - their_before) if measure.is_share else before * their_now / their_before
    expected = np.fmax(before, expected)
    excess = now - expected - (_FALL if measure.is_share else _RISE * expected)
    weight, their_weight = (each["size"].prod(axis=1) / each["size"].sum(axis=1) for each in (own, others))
    sums = pd.DataFrame({"own": weight, "others": their_weight, "excess": weight * excess})
    sums = sums.groupby("annotator").sum()

    each = table.groupby(["annotator", "new"])["loss"].agg(["size", "mean", "var"]).unstack()
    variance = np.fmax(each["var", True], table.groupby("annotator")["loss"].var())
    error = np.sqrt(variance * (1 / sums["own"] + 1 / sums["others"].clip(lower=1)))
    tested = (each["size"] >= _FEWEST).all(axis=1)
    found = tested & (sums["excess"] / sums["own"] > -ndtri(_FALSE_ALARM / max(1, tested.sum())) * error)
    change = "Fell from {} to {}" if measure.is_share else "Their mean error rose from {} to {}"
    return {
        review.labels.annotator_ids[at]: change.format(*map(measure.text, measure.of_loss(means)))
        + f" in the newest batch, over {each['size', True][at]:,.0f} {review.words.labels}."
        for at, means in each["mean"][found].iterrows()
    }


def drift_warnings(review: Review) -> list[str]:
    found = [f"“{short(name, 24)}”: {reason}" for name, reason in drifted(review).items()]
    first = f"{count(len(found), 'annotator has', 'annotators have')} become worse, and more than the others."
    return [" ".join([first, *found[:_NAMED]])] if found else []
