"""Ranking annotators, and finding those to stop sending work to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chdtri, ndtri

from pplcrowd.analysis.runs import as_result, label_codes
from pplcrowd.analysis.wording import percent, short
from pplcrowd.data.annotations import Annotations
from pplcrowd.results.result import Result
from pplcrowd.results.tables import INTERVAL

POOR, ONE_ANSWER = "poor", "one answer"
_BEHIND = 0.15  # accuracy below the median annotator's
_NEAR_GUESSING = 0.05  # accuracy above a guess's
_NOISIER = 2.0  # times the median annotator's noise
_FLAT = 0.25  # of the median annotator's scale
_FEWEST = 5  # labels for any flag
_SAME = 0.95  # share of an annotator's labels


@dataclass(frozen=True)
class Measure:
    """What annotators are ranked by."""

    column: str
    title: str
    is_share: bool
    """A share, of which more is better. Otherwise it is noise, of which less is."""
    decimals: int = 0

    @property
    def columns(self) -> list[str]:
        return [self.column, f"{self.column}_low", f"{self.column}_high"]

    def text(self, value: float) -> str:
        return "" if np.isnan(value) else f"{value:.0%}" if self.is_share else f"{value:z,.{self.decimals}f}"


def measure_of(result: Result) -> Measure:
    if result.task == "regression":
        typical = result.annotators["noise_sd"].median()
        decimals = np.clip(np.ceil(1.5 - np.log10(typical)), 0, 12) if typical > 0 else 2
        return Measure("noise_sd", "Noise", False, int(decimals))
    if "span_f1" in result.annotators:  # most tokens are outside any span, so their accuracy says little
        return Measure("span_f1", "Span F1", True)
    return Measure("accuracy", "Accuracy", True)


def has_intervals(result: Result) -> bool:
    """Whether the fit gave the intervals itself."""
    low = measure_of(result).columns[1]
    return low in result.annotators and bool(result.annotators[low].notna().any())


def review_annotators(run: Any) -> pd.DataFrame:
    """The annotators, best first, with a `flag` ("poor", "one answer" or "") and its `reason`.

    They are ranked by `accuracy`; for ratings by `noise_sd`, and for spans by `span_f1`. Where the fit gave no
    90% interval, an approximate one is worked out from the number of labels. An annotator is poor only when
    their whole interval is, so nobody is flagged on a handful of labels.
    """
    result = as_result(run)
    measure, labels = measure_of(result), result.annotations
    table = result.annotators[[name for name in result.annotators if not name.startswith("recall_")]].copy()
    if not has_intervals(result):
        table[measure.columns[1]], table[measure.columns[2]] = _approximate_interval(result, measure)
    reasons = _poor(table, measure, labels.n_classes) if measure.is_share else _noisy(table, measure)
    reasons[table["n_labels"].to_numpy() < _FEWEST] = ""
    table["flag"], table["reason"] = np.where(reasons == "", "", POOR).astype(object), reasons
    for annotator, reason in _one_answer(labels).items():
        table.iloc[annotator, -2:] = [ONE_ANSWER, reason]
    value = table[measure.column]
    # A constant rating has no noise, and must not come first for that.
    keys = [-value] if measure.is_share else [value, table["flag"] != ""]
    return table.iloc[np.lexsort((-table["n_labels"], *keys))]


def _approximate_interval(result: Result, measure: Measure) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's interval for a share, and the chi-squared one for a standard deviation."""
    value, n = (result.annotators[name].to_numpy(float) for name in (measure.column, "n_labels"))
    if not measure.is_share:
        return value * np.sqrt(n / chdtri(n, INTERVAL[0])), value * np.sqrt(n / chdtri(n, INTERVAL[1]))
    if measure.column == "span_f1":
        labels = result.annotations
        assert labels.classes is not None
        opens = np.array([str(tag).startswith("B") for tag in labels.classes])
        spans = (opens[labels.label].astype(float) + opens[label_codes(result)[labels.item]]) / 2
        n = np.maximum(np.bincount(labels.annotator, spans, labels.n_annotators), 1)
    pull, value = ndtri(INTERVAL[1]) ** 2 / n, value.clip(0, 1)
    centre, half = value + pull / 2, np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    return (centre - half) / (1 + pull), (centre + half) / (1 + pull)


def _poor(table: pd.DataFrame, measure: Measure, n_classes: int) -> np.ndarray:
    value, _, high = (table[name].to_numpy() for name in measure.columns)
    typical, reasons = table[measure.column].median(), np.full(len(table), "", dtype=object)
    guess = 1 / n_classes if measure.column == "accuracy" else -np.inf
    for at in np.flatnonzero(high < max(typical - _BEHIND, min(guess + _NEAR_GUESSING, typical))):
        verdict = f"Well below the typical annotator's {typical:.0%}."
        if high[at] < guess:
            verdict = f"Worse than guessing ({guess:.0%}). They may have misread the task."
        elif value[at] < guess + _NEAR_GUESSING:
            verdict = f"About as good as guessing ({guess:.0%})."
        reasons[at] = verdict
    return reasons


def _noisy(table: pd.DataFrame, measure: Measure) -> np.ndarray:
    typical, reasons = table["noise_sd"].median(), np.full(len(table), "", dtype=object)
    for at in np.flatnonzero(table["noise_sd_low"] > _NOISIER * typical):
        reasons[at] = f"Far noisier than the typical annotator's {measure.text(typical)}."
    if "scale_high" in table:
        reasons[(table["scale_high"] < _FLAT * table["scale"].median()).to_numpy()] = (
            "Their ratings barely follow the other annotators'."
        )
        reasons[(table["scale_high"] < 0).to_numpy()] = "They rate high what others rate low."
    return reasons


def _one_answer(labels: Annotations) -> dict[int, str]:
    """Those who keep to one answer far more than the others do on the same items, and not by luck."""
    n_given = np.bincount(labels.annotator, minlength=labels.n_annotators)
    # An answer that makes up over half of someone's labels is their median.
    usual = pd.Series(labels.label).groupby(labels.annotator).median().reindex(range(len(n_given))).to_numpy()
    n_same = np.bincount(labels.annotator[labels.label == usual[labels.annotator]], minlength=len(n_given))
    suspects = (n_same >= _SAME * n_given) & (n_given >= _FEWEST) & (n_given < labels.n_labels)
    found = {}
    for answer in np.unique(usual[suspects]):
        gives, group = labels.label == answer, suspects & (usual == answer)
        rows = np.flatnonzero(group[labels.annotator])
        item, who = labels.item[rows], labels.annotator[rows]
        others = np.searchsorted(labels.item, item, "right") - np.searchsorted(labels.item, item) - 1
        agreeing = np.bincount(labels.item[gives], minlength=labels.n_items)[item] - gives[rows]
        overall = (gives.sum() - n_same[who]) / (labels.n_labels - n_given[who])
        rate = np.where(others > 0, agreeing / np.maximum(others, 1), overall)
        for at, total in zip(np.flatnonzero(group), np.bincount(who, rate, len(group))[group], strict=True):
            n, same = int(n_given[at]), int(n_same[at])
            luck = bdtrc(same - 1, n, (total + 1) / (n + 2))
            if n - same <= (n - total) / 10 and luck < min(0.01, 0.1 / len(n_given)):
                name = f"{answer:g}" if labels.classes is None else short(labels.classes[int(answer)], 60)
                found[int(at)] = (
                    f"Answered “{name}” {same:,} times out of {n:,}; others do so {percent(total / n)} of the time."
                )
    return found
