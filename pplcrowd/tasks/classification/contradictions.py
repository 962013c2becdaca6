"""Warnings that the gold contradicts what a classification fit says of its labels or its annotators."""

import numpy as np
from scipy.special import bdtr, bdtrc

from pplcrowd.results.figures import GOLD, Figures
from pplcrowd.tasks.classification.review import ClassReview
from pplcrowd.wording import short

_CONFIDENCE_GAP = 0.05  # between the mean confidence and the most that the gold allows the accuracy to be
_ACCURACY_GAP = 0.1  # between an annotator's interval and their accuracy on gold
_NAMED = 3


def contradictions(review: ClassReview, figures: Figures, corrected: bool) -> list[str]:
    quality, found = figures.label_quality, []
    if quality is None or quality.basis != GOLD:
        return []
    confidence = review.result.items["confidence"].mean()
    if confidence > quality.high + _CONFIDENCE_GAP:
        found.append(
            f"The gold contradicts the fit's confidence, which averages {confidence:.0%}: by the gold, about "
            f"{quality.value:.0%} of the labels are right ({quality.low:.0%} to {quality.high:.0%})."
        )
    if misjudged := _misjudged(review):
        more = f"; and {len(misjudged) - _NAMED:,} more" if len(misjudged) > _NAMED else ""
        found.append(
            f"The gold contradicts the fit's view of some annotators: {'; '.join(misjudged[:_NAMED])}{more}."
        )
    remedy = (
        "Check that the gold is right and was drawn at random."
        if corrected
        else f"Trust the gold. The method auto lets it correct the other items, and {review.result.method} does not."
    )
    return [" ".join([*found, remedy])] if found else []


def _misjudged(review: ClassReview) -> list[str]:
    """A phrase for each annotator whose record on the random gold their interval rules out, the widest gap first."""
    assert review.gold_records is not None
    record, table = review.gold_records[1], review.result.annotators
    ends = table[["accuracy_low", "accuracy_high"]].to_numpy().T
    low, high = ends if review.has_intervals else review.approximate_interval()
    rate = 1 - np.nan_to_num(record.loss)
    right = (record.n * rate).round()
    luck = np.minimum(bdtr(right, record.n, low.clip(0, 1)), bdtrc(right - 1, record.n, high.clip(0, 1)))
    gap = np.maximum(low - rate, rate - high)
    places = np.flatnonzero((record.n > 0) & (gap > _ACCURACY_GAP) & (luck < min(0.005, 0.02 / len(table))))
    return [
        f"it puts the accuracy of “{short(table.index[at], 24)}” at {table['accuracy'].iloc[at]:.0%}, but they got "
        f"{right[at]:,.0f} of {record.n[at]:,} gold items right"
        for at in places[np.argsort(-gap[places], kind="stable")]
    ]
