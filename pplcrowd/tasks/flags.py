"""Flagging the annotators to stop sending work to. Where the gold and the fit disagree about one, the gold wins."""

import numpy as np
import pandas as pd

from pplcrowd.tasks.review import FEWEST_LABELS, Review

POOR, ONE_ANSWER = "poor", "one answer"
_CLEARLY = 2.0  # standard errors


def flag_annotators(review: Review) -> pd.DataFrame:
    """The result's annotators in their order, each with an interval, a `flag` and its `reason`."""
    measure, table = review.measure, review.result.annotators
    table = table[[name for name in table if not name.startswith("recall_")]].copy()
    if not review.has_intervals:
        table[measure.columns[1]], table[measure.columns[2]] = review.approximate_interval()
    reasons = review.why_poor(table)
    reasons[table["n_labels"].to_numpy() < FEWEST_LABELS] = ""
    flags = np.where(reasons == "", "", POOR).astype(object)
    for annotator, reason in review.one_answer().items():
        flags[annotator], reasons[annotator] = ONE_ANSWER, reason
    if (records := review.gold_records) is not None:
        everything, drawn = records
        # On doubtful items a guesser does as well as anyone, so a tie counts only on random gold.
        cleared = (flags != "") & everything.no_worse(_CLEARLY) | (flags == POOR) & drawn.no_worse()
        flags[cleared] = ""
        reasons[cleared] = "The fit doubts them, but on the gold they did as well as the others."
        for annotator, reason in review.poor_on_gold(drawn).items():
            if not flags[annotator]:
                flags[annotator], reasons[annotator] = POOR, reason
    return table.assign(flag=flags, reason=reasons)
