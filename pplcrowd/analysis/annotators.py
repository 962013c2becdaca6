"""Ranking annotators, and finding those to stop sending work to."""

from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.runs import review_of
from pplcrowd.tasks.flags import flag_annotators


def review_annotators(run: Any) -> pd.DataFrame:
    """The annotators, best first, with a `flag` ("poor", "one answer" or "") and its `reason`.

    They are ranked by `accuracy`; for ratings by `noise_sd`, and for spans by `span_f1`. Where the fit gave no
    90% interval, an approximate one is worked out from the number of labels. An annotator is poor only when
    their whole interval is, so nobody is flagged on a handful of labels.

    Gold has the last word. Nobody is flagged who did as well as the others on the gold items, and someone who did
    far worse on random gold is flagged whatever the fit says.

    Args:
        run: a fitted estimator or a run folder.

    Returns:
        The rows of `annotators_`, without the recalls and with `flag` and `reason`.
    """
    review = review_of(run)
    table, measure = flag_annotators(review), review.measure
    value = table[measure.column]
    # A constant rating has no noise, and must not come first for that.
    keys = [-value] if measure.is_share else [value, table["flag"] != ""]
    return table.iloc[np.lexsort((-table["n_labels"], *keys))]
