"""How a result with ratings is reviewed and scored."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.matching import take
from pplcrowd.data.gold import read_gold
from pplcrowd.data.io.tables import read_table
from pplcrowd.results.figures import Figure, Figures
from pplcrowd.results.result import Result
from pplcrowd.results.tables import INTERVAL
from pplcrowd.tasks.review import Answer, Gain, Measure, Review, Vote, Words
from pplcrowd.tasks.scoring import PRIOR_LABELS, Validation, number_column, shared_items
from pplcrowd.wording import spec_for

_FLAT = 0.25  # of the median annotator's scale


class RatingReview(Review):
    words = Words(
        label="rating",
        labels="ratings",
        classes="",
        votes="Ratings",
        baseline="plain average",
        doubt="ratings that are unusually far apart",
        doubtful="The annotators were furthest apart on these items. A slip is a rating so far off that the fit set it "
        "aside. An inferred rating is usually within two standard deviations (sd) of the truth.",
        overruled="Here the inferred rating is over two sd from the plain average. The largest change comes first.",
        wrong="is how far an inferred rating is from the truth, on average",
        new_items="is how far the model will be from the truth on new items like these, on average",
    )
    least_doubt = 1e-12

    @cached_property
    def measure(self) -> Measure:  # type: ignore[override]
        spec = spec_for(self.result.annotators["noise_sd"].median())
        meaning = "Noise is how far an annotator's ratings scatter, and bias is how much too high they are."
        return Measure("noise_sd", "Noise", meaning, ("bias",), "gold_mae", is_share=False, spec=spec)

    @cached_property
    def is_slip(self) -> np.ndarray:
        """(n_labels,) whether the fit set the rating aside as a slip, such as 38 for 3.8."""
        return np.isin(np.arange(self.labels.n_labels), self.result.extras.get("slips", []))

    def alpha(self) -> tuple[float, str]:
        """One typing error can outweigh all the other ratings, so the slips are left out."""
        if not 0 < self.is_slip.mean() < 1:
            return super().alpha()
        return krippendorff_alpha(self.labels.select(~self.is_slip)), " without the slips"

    def about_shares(self, figures: Figures) -> Answer:
        assert figures.shares is not None
        mean = Figure("mean", *figures.shares.iloc[0], figures.shares_basis)  # type: ignore[call-arg]
        return Answer.of("The mean", mean, "is the mean of the items' true ratings", text=self.measure.text)

    def about_model(self, quality: Figure) -> Answer:
        constant = self.measure.text((self.items["label"] - self.items["label"].median()).abs().mean())
        remark = f"Always answering the median would be {constant} from the inferred ratings."
        return replace(super().about_model(quality), remark=remark)

    def reconsider(self, reasons: pd.Series) -> pd.Series:
        if "scale_high" in (table := self.result.annotators):
            is_flat = table["scale_high"] < _FLAT * table["scale"].median()
            reasons[is_flat] = "Their ratings barely follow the other annotators'."
            reasons[table["scale_high"] < 0] = "They rate high what others rate low."
        return reasons

    def habits(self) -> Mapping[Any, str]:
        table = self.result.annotators
        clear = table["bias"].abs() > table["noise_sd"] * np.maximum(0.5, 2 / np.sqrt(table["n_labels"]))
        return {
            name: f"Rates about {self.measure.text(abs(bias))} too {'high' if bias > 0 else 'low'}."
            for name, bias in table["bias"][clear].items()
        }

    @cached_property
    def items(self) -> pd.DataFrame:
        labels, gold = self.labels, self.gold.known
        n, mean, spread = pd.Series(labels.label).groupby(labels.item).agg(["size", "mean", "std"]).T.values
        slips = np.bincount(labels.item[self.is_slip], minlength=len(n))
        usual = np.sqrt(np.nansum(((n - 1) * spread**2)[slips == 0]) / max(1, (n - 1)[slips == 0].sum()))
        table = self.result.items.assign(mean=mean, spread=spread, n_slips=slips, gold=gold)
        # Gold has an sd of 0, so it is held against the mean's own error. The last term allows for rounding.
        sd = np.where(gold, usual / np.sqrt(n), table["sd"]) + 1e-5 * np.abs(labels.label).max()
        moved, spread = (table["label"] - mean).abs(), np.nan_to_num(spread)
        table = table.assign(doubtful=((spread > 2 * usual) | (slips > 0)) & ~gold, overruled=moved > 2 * sd)
        return table.assign(doubt=~gold * (spread + (slips > 0) * (spread.max() + 1)), surprise=moved)

    def cells(self, row: Mapping[str, Any]) -> dict[str, str]:
        shown = {"Inferred": "label", "± sd": "sd", "Average": "mean"}
        slips = {"Slips": str(row["n_slips"])} if self.is_slip.any() else {}
        return {title: self.measure.text(row[name]) for title, name in shown.items()} | slips

    def votes(self, place: int) -> list[Vote]:
        return [(f"{value:g}", n * (n > 1), False) for value, n in sorted(self.answers(place).items())]

    def gain(self) -> Gain:
        return RatingGain(self.result)


class RatingGain:
    """The fall in the variance v of the true value: v² / (v + σ²) from a rating with noise σ."""

    unit: np.ndarray | None

    def __init__(self, result: Result) -> None:
        labels, table = result.annotations, result.annotators
        self.ids, self.unit = labels.item_ids, labels.item
        noise = table["noise_sd"].to_numpy(float) ** 2
        usable = noise > 0
        noise = np.where(usable, noise, np.median(noise[usable]) if usable.any() else labels.label.var() or 1)
        if "scale" in table:  # someone whose ratings hardly move with the truth tells little about it
            noise = noise / np.maximum(table["scale"].to_numpy(float) ** 2, 1e-6)
        # The bias is taken off a rating only as well as it is known.
        noise = noise * (1 + 1 / table["n_labels"].to_numpy())
        self.noise = np.append(noise, 2 * np.median(noise))
        variance = result.items["sd"].to_numpy(float) ** 2
        # The plain mean has no sd, or one of 0, where an item has one rating or all its ratings are equal.
        unstated = 1 / np.bincount(labels.item, 1 / noise[labels.annotator], labels.n_items)
        self.variance = np.where(variance > 0, variance, unstated) * ~result.has_gold
        self.doubt = self.variance.copy()

    def worth(self, unit: int, annotators: np.ndarray) -> np.ndarray:
        return self.variance[unit] ** 2 / (self.variance[unit] + self.noise[annotators])

    def ask(self, unit: int, annotator: int) -> None:
        self.variance[unit] -= self.worth(unit, np.array(annotator))


class HeldOutRatings(Validation):
    methods = ("mean", "auto", "em")
    methods_with_features = (*methods, "crowd-layer-b")
    score_meaning, gold_meaning = "negative error on each held-out rating", "absolute error"

    def inferred(self, result: Result) -> np.ndarray:
        return result.items["label"].to_numpy(float)

    def predict(self, estimator: Any, items: np.ndarray) -> np.ndarray:
        return estimator.predict(take(self.X, items))

    def predictive(self, beliefs: np.ndarray, labels: Annotations, known: np.ndarray) -> np.ndarray:
        who, excess = labels.annotator, labels.label - beliefs
        bias = np.bincount(who, excess * known) / (np.bincount(who, known) + PRIOR_LABELS)
        return -np.abs(excess - bias[who])

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.abs(beliefs - truth)


def regression_scores(values: pd.Series, gold: pd.Series, sd: pd.Series | None = None) -> dict[str, float]:
    """Score inferred or predicted values on the items that have gold.

    Args:
        values: by item id.
        gold: true values by item id.
        sd: the standard deviation of each value.

    Returns:
        `n_items`, `mae`, `rmse` and `r2`; with `sd` also `coverage_90`, how often the 90% interval holds the gold.
    """
    rows, gold = shared_items(values.index, gold)
    truth = gold.to_numpy(float)
    errors = values.to_numpy(float)[rows] - truth
    scores = {
        "n_items": len(rows),
        "mae": float(np.abs(errors).mean()),
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "r2": float(1 - np.mean(errors**2) / truth.var()) if truth.var() > 0 else float("nan"),
    }
    if sd is not None and sd.notna().all():
        reach = ndtri(INTERVAL[1]) * sd.to_numpy(float)[rows]
        scores["coverage_90"] = float(np.mean(np.abs(errors) <= reach))
    return scores


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    table, values = read_table(path, encoding), read_gold(path, "regression", encoding=encoding)
    sd = number_column(table, "sd", values.index) if "item" in table.columns else None
    return regression_scores(values, read_gold(gold, "regression", encoding=encoding), sd)


REVIEW, VALIDATION = RatingReview, HeldOutRatings
