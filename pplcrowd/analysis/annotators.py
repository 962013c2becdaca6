"""Ranking annotators, and finding those to stop sending work to."""

from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.runs import review_of
from pplcrowd.tasks.review import FEWEST_LABELS

POOR, ONE_ANSWER = "poor", "one answer"


def review_annotators(run: Any) -> pd.DataFrame:
    """The annotators, best first, with a `flag` ("poor", "one answer" or "") and its `reason`.

    They are ranked by `accuracy`; for ratings by `noise_sd`, and for spans by `span_f1`. Where the fit gave no
    90% interval, an approximate one is worked out from the number of labels. An annotator is poor only when
    their whole interval is, so nobody is flagged on a handful of labels.
    """
    review = review_of(run)
    result, measure = review.result, review.measure
    table = result.annotators[[name for name in result.annotators if not name.startswith("recall_")]].copy()
    if not review.has_intervals:
        table[measure.columns[1]], table[measure.columns[2]] = review.approximate_interval()
    reasons = review.why_poor(table)
    reasons[table["n_labels"].to_numpy() < FEWEST_LABELS] = ""
    table["flag"], table["reason"] = np.where(reasons == "", "", POOR).astype(object), reasons
    for annotator, reason in review.one_answer().items():
        table.iloc[annotator, -2:] = [ONE_ANSWER, reason]
    value = table[measure.column]
    # A constant rating has no noise, and must not come first for that.
    keys = [-value] if measure.is_share else [value, table["flag"] != ""]
    return table.iloc[np.lexsort((-table["n_labels"], *keys))]
