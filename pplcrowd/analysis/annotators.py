"""Ranking annotators, and flagging those to stop sending work to. Where gold and the fit disagree, the gold wins."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc, chdtri, ndtri

from pplcrowd.analysis.drift import drifted
from pplcrowd.analysis.runs import review_of
from pplcrowd.results.figures import GOLD, Figures
from pplcrowd.results.tables import INTERVAL
from pplcrowd.tasks.review import Measure, Review
from pplcrowd.wording import percent, short

POOR, ONE_ANSWER, DRIFT = "poor", "one answer", "drift"
_FEWEST = 5  # labels, to flag someone or to clear them by gold
_BEHIND = 0.15  # share below the median annotator's
_NEAR_GUESSING = 0.05  # share above a guess's
_NOISIER = 2.0  # times the median annotator's noise
_SAME = 0.95  # share of an annotator's labels
_CONFIDENCE_GAP = 0.05  # between the mean confidence and the most that the gold allows the accuracy to be
_ACCURACY_GAP = 0.1  # between an annotator's interval and their accuracy on gold


def review_annotators(run: Any) -> pd.DataFrame:
    """The annotators, best first, with a `flag` ("poor", "one answer", "drift" or "") and its `reason`.

    They are ranked by `accuracy`; for ratings by `noise_sd`, and for spans by `span_f1`. Where the fit gave no
    90% interval, it is Wilson's from the number of labels, or chi-squared for noise. That takes the inferred labels
    to be true, so it is too narrow where they are unsure. Nobody is flagged on fewer than 5 labels.

    - "poor": the whole interval is 15 points below the median annotator, or is below the median and under 5 points
      above guessing. For ratings it is over twice the median noise, or that of `scale` is under a quarter of the
      median. A steady bias is no fault.
    - "one answer": 95% of their labels are the same, they give other answers at most a tenth as often as others do
      on those items, and the chance of that by luck is under 1%. A recognised labelling rule is not flagged.
    - "drift": they did clearly worse in the newest batch than before, and by more than the others did.

    Gold has the last word on the first two. Nobody is flagged who did as well as the others on the gold items, and
    someone who did far worse on random gold is flagged whatever the fit says.

    Args:
        run: a fitted estimator or a run folder.

    Returns:
        The rows of `annotators_`, without the recalls and with `flag` and `reason`.
    """
    review = review_of(run)
    return ranked(flag_annotators(review), review.measure)


def ranked(table: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    value = table[measure.column]
    # A constant rating has no noise, and must not come first for that.
    keys = [-value] if measure.is_share else [value, table["flag"] != ""]
    return table.iloc[np.lexsort((-table["n_labels"], *keys))]


def flag_annotators(review: Review) -> pd.DataFrame:
    """The result's annotators in their order, each with an interval, a `flag` and its `reason`."""
    table, drawn = _with_intervals(review), gold_record(review, review.gold.random)
    reasons = _why_poor(table, review.measure)
    if drawn is not None and review.measure.is_share:
        bar = (1 - drawn["others"] - _BEHIND).clip(0, 1)
        for name, row in drawn[bdtr(drawn["right"], drawn["n"], bar) < _by_luck(table)].iterrows():
            reasons[name] = reasons[name] or (
                f"Scored {1 - row['loss']:.0%} on {row['n']:,.0f} random gold {review.words.item}s, where the "
                f"others scored {1 - row['others']:.0%}."
            )
    table["flag"], table["reason"] = "", review.reconsider(reasons).where(table["n_labels"] >= _FEWEST, "")
    table.loc[table["reason"] != "", "flag"] = POOR
    for name, reason in _one_answer(review).items():
        table.loc[name, ["flag", "reason"]] = ONE_ANSWER, reason
    if drawn is not None:
        # On doubtful items a guesser does as well as anyone, so a tie counts only on random gold.
        better = (table["flag"] != "") & _no_worse(gold_record(review, review.gold.known), 2)
        cleared = better | (table["flag"] == POOR) & _no_worse(drawn, 0)
        table.loc[cleared, ["flag", "reason"]] = "", "The fit doubts them, but on gold they did no worse."
    for name, reason in drifted(review).items():
        table.loc[name, ["flag", "reason"]] = DRIFT, reason
    return table


def has_intervals(review: Review) -> bool:
    """Whether the fit gave the measure's intervals itself."""
    low = review.result.annotators.get(review.measure.columns[1])
    return low is not None and bool(low.notna().any())


def _with_intervals(review: Review) -> pd.DataFrame:
    table, (column, low, high) = review.result.annotators.filter(regex="^(?!recall_)"), review.measure.columns
    if has_intervals(review):
        return table.copy()
    value, n = table[column].to_numpy(float), review.trials()
    noise = [value * np.sqrt(n / chdtri(n, level)) for level in INTERVAL]
    ends = share_interval(value, n) if review.measure.is_share else noise
    return table.assign(**{low: ends[0], high: ends[1]})


def share_interval(share: Any, trials: Any) -> list[Any]:
    """Wilson's 90% interval for shares of so many trials."""
    value, pull = share.clip(0, 1), ndtri(INTERVAL[1]) ** 2 / trials
    centre, half = value + pull / 2, np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    return [(centre - half) / (1 + pull), (centre + half) / (1 + pull)]


def _why_poor(table: pd.DataFrame, measure: Measure) -> pd.Series:
    value, low, high = (table[name] for name in measure.columns)
    typical, guess, reasons = value.median(), measure.chance, pd.Series("", table.index, object)
    if not measure.is_share:
        noisy = f"Far noisier than the typical annotator's {measure.text(typical)}."
        return reasons.mask(low > _NOISIER * typical, noisy)
    reasons[:] = f"Well below the typical annotator's {typical:.0%}."
    reasons[value < guess + _NEAR_GUESSING] = f"About as good as guessing ({guess:.0%})."
    reasons[high < guess] = f"Worse than guessing ({guess:.0%}). They may have misread the task."
    return reasons.where(high < max(typical - _BEHIND, min(guess + _NEAR_GUESSING, typical)), "")


def _by_luck(annotators: Any) -> float:
    """How often a test may accuse one annotator wrongly."""
    return min(0.01, 0.1 / len(annotators))


def _one_answer(review: Review) -> dict[Any, str]:
    """Those who keep to one answer far more than the others do on the same items, and not by luck."""
    labels, found = review.labels, {}
    if review.questions(labels) is None:
        return {}
    who, item = labels.annotator, np.diff(labels.subject, prepend=-1).astype(bool).cumsum() - 1
    # An answer that makes up over half of someone's labels is their median.
    usual = pd.Series(labels.label).groupby(who).median().reindex(range(labels.n_annotators)).to_numpy()
    n, same = (np.bincount(who, each, len(usual)) for each in (None, labels.label == usual[who]))
    # A rule gives one class by design, as does a file that always has the winner on the left.
    by_design = labels.annotator_ids.isin(review.result.details.get("rules", ()))
    by_design[review.result.details.get("sides_sorted", [])] = True
    suspects = (same >= _SAME * n) & (n >= _FEWEST) & (n < labels.n_labels) & ~by_design
    for answer in np.unique(usual[suspects]):
        gives, others = labels.label == answer, np.bincount(item)[item] - 1
        on_item = (np.bincount(item, gives)[item] - gives) / np.maximum(others, 1)
        overall = (gives.sum() - same) / np.maximum(labels.n_labels - n, 1)
        expected = np.bincount(who, np.where(others > 0, on_item, overall[who]), len(n))
        is_clear = bdtrc(same - 1, n, (expected + 1) / (n + 2)) < _by_luck(n)
        for at in np.flatnonzero(suspects & (usual == answer) & is_clear & (n - same <= (n - expected) / 10)):
            found[labels.annotator_ids[at]] = (
                f"Answered “{short(review.answer_name(answer), 60)}” {same[at]:,.0f} times out of {n[at]:,}; "
                f"others do so {percent(expected[at] / n[at])} of the time."
            )
    return found


def gold_record(review: Review, items: np.ndarray) -> Any:
    """How each annotator did on the gold items of the (N,) mask, or None if that cannot be told.

    The columns are `n`, their labels; `loss`, the mean loss; `right`, n × (1 − loss); `others`, the mean loss of
    the other labels of the same items, or of all where an item has no other; and `error`, that of the difference.
    """
    labels = review.labels
    if not review.gold.known.any() or (losses := review.losses(against_gold=True)) is None:
        return None
    rows = np.flatnonzero(items[labels.item])
    item, who, loss, size = labels.item[rows], labels.annotator[rows], losses[rows], labels.n_annotators
    n, total = np.bincount(who, minlength=size), np.bincount(who, loss, size)
    with np.errstate(invalid="ignore", divide="ignore"):
        on_item = (np.bincount(item, loss)[item] - loss) / (np.bincount(item)[item] - 1)
        others = np.where(np.isfinite(on_item), on_item, ((loss.sum() - total) / (len(rows) - n))[who])
        gap, squares = (np.bincount(who, (loss - others) ** power, size) / n for power in (1, 2))
        columns = {"n": n, "loss": total / n, "right": (n - total).round(), "others": total / n - gap}
        columns["error"] = np.sqrt((squares - gap**2).clip(min=0) / (n - 1))
    return pd.DataFrame(columns, review.result.annotators.index)


def _no_worse(record: pd.DataFrame, errors: float) -> pd.Series:
    return (record["n"] >= _FEWEST) & (record["loss"] + errors * record["error"] <= record["others"] + 1e-9)


def gold_columns(review: Review) -> dict[str, Any]:
    """`n_gold` and each annotator's score on the gold, if the task has one."""
    measure, record = review.measure, gold_record(review, review.gold.known)
    n, score = (0, np.nan) if record is None else (record["n"], measure.of_loss(record["loss"]))
    return {"n_gold": n, measure.on_gold: score} if measure.on_gold else {}


def contradictions(review: Review, figures: Figures) -> list[str]:
    """A warning if the random gold rules out what the fit says of its accuracy, or of an annotator's."""
    quality, found = figures.label_quality, []
    if not quality or quality.basis != GOLD or not quality.name == review.measure.column == "accuracy":
        return []
    if (confidence := review.result.items["confidence"].mean()) > quality.high + _CONFIDENCE_GAP:
        found.append(
            f"The gold contradicts the fit's confidence, which averages {confidence:.0%}: by the gold, about "
            f"{quality.value:.0%} of the labels are right ({quality.low:.0%} to {quality.high:.0%})."
        )
    table = _with_intervals(review).join(gold_record(review, review.gold.random))
    low, high, right, n = table["accuracy_low"], table["accuracy_high"], table["right"], table["n"]
    luck = np.minimum(bdtr(right, n, low.clip(0, 1)), bdtrc(right - 1, n, high.clip(0, 1)))
    gap = np.maximum(low - right / n, right / n - high)
    misjudged = table.assign(gap=gap)[(gap > _ACCURACY_GAP) & (luck < min(0.005, 0.02 / len(table)))]
    if phrases := [
        f"it puts the accuracy of “{short(row.Index, 24)}” at {row.accuracy:.0%}, but they got {row.right:,.0f} of "
        f"{row.n:,} gold items right"
        for row in misjudged.nlargest(3, "gap").itertuples()
    ]:
        found.append(f"The gold contradicts the fit's view of some annotators: {'; '.join(phrases)}.")
    remedy = f"Trust the gold. The method auto lets it correct the other items, and {review.result.method} does not."
    if review.result.method == "auto":
        remedy = "Check that the gold is right and was drawn at random."
    return [" ".join([*found, remedy])] if found else []
