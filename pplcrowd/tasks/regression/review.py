"""Annotators and items of a regression run, judged for the report."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.results.figures import Figure, Figures
from pplcrowd.results.tables import INTERVAL
from pplcrowd.tasks.answers import NEW_ITEMS, WRONG, Answer
from pplcrowd.tasks.regression.gain import RatingGain
from pplcrowd.tasks.review import Gain, Histogram, Measure, Review

_NOISIER = 2.0  # times the median annotator's noise
_FLAT = 0.25  # of the median annotator's scale


class RatingReview(Review):
    labels_noun, votes_title = "ratings", "Ratings"
    baseline, overruling = "plain average", "inferred rating is far from"
    doubt_reason = "ratings that are unusually far apart"
    least_doubt, no_doubt = 1e-12, "No item has ratings that differ."
    overruled_meaning = (
        "Here the inferred rating is over two standard deviations (sd) from the plain average. The largest "
        "change comes first."
    )
    annotator_columns, item_columns = ("bias",), ("± sd", "Average")

    def about_labels(self, figures: Figures) -> Answer:
        assert figures.label_quality is not None
        meaning = "is how far an inferred rating is from the truth, on average"
        return Answer.of(WRONG, figures.label_quality, self.measure.text, meaning)

    def about_shares(self, figures: Figures) -> Answer:
        assert figures.shares is not None
        mean = Figure("mean", *figures.shares.iloc[0], figures.shares_basis)  # type: ignore[call-arg]
        return Answer.of("The mean", mean, self.measure.text, "is the mean of the items' true ratings")

    def about_model(self, quality: Figure) -> Answer:
        inferred = self.result.items["label"]
        constant = self.measure.text((inferred - inferred.median()).abs().mean())
        meaning = "is how far the model will be from the truth on new items like these, on average"
        remark = f"Always answering the median would be {constant} from the inferred ratings."
        return Answer.of(NEW_ITEMS, quality, self.measure.text, meaning, remark)

    @cached_property
    def measure(self) -> Measure:
        typical = self.result.annotators["noise_sd"].median()
        decimals = np.clip(np.ceil(1.5 - np.log10(typical)), 0, 12) if typical > 0 else 2
        meaning = (
            "Noise is how far an annotator's ratings scatter, in your units. "
            "Bias is how much too high they rate on average."
        )
        return Measure("noise_sd", "Noise", meaning, False, int(decimals))

    @cached_property
    def is_slip(self) -> np.ndarray:
        """(n_labels,) whether the fit set the rating aside as a slip, such as 38 for 3.8."""
        slips = np.zeros(self.labels.n_labels, dtype=bool)
        slips[self.result.extras.get("slips", [])] = True
        return slips

    def approximate_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The chi-squared interval of a standard deviation."""
        value, n = (self.result.annotators[name].to_numpy(float) for name in ("noise_sd", "n_labels"))
        return value * np.sqrt(n / chdtri(n, INTERVAL[0])), value * np.sqrt(n / chdtri(n, INTERVAL[1]))

    def why_poor(self, table: pd.DataFrame) -> np.ndarray:
        typical, reasons = table["noise_sd"].median(), np.full(len(table), "", dtype=object)
        for at in np.flatnonzero(table["noise_sd_low"] > _NOISIER * typical):
            reasons[at] = f"Far noisier than the typical annotator's {self.measure.text(typical)}."
        if "scale_high" in table:
            reasons[(table["scale_high"] < _FLAT * table["scale"].median()).to_numpy()] = (
                "Their ratings barely follow the other annotators'."
            )
            reasons[(table["scale_high"] < 0).to_numpy()] = "They rate high what others rate low."
        return reasons

    def habits(self) -> Mapping[Any, str]:
        table = self.result.annotators
        clear = table["bias"].abs() > table["noise_sd"] * np.maximum(0.5, 2 / np.sqrt(table["n_labels"]))
        return {
            name: f"Rates about {self.measure.text(abs(bias))} too {'high' if bias > 0 else 'low'}."
            for name, bias in table["bias"][clear].items()
        }

    def label_losses(self) -> np.ndarray:
        return np.abs(self.labels.label - self.gold.value[self.labels.item])

    def gold_scores(self, loss: np.ndarray) -> dict[str, np.ndarray]:
        return {"gold_mae": loss}

    def gold_verdict(self) -> tuple[int, int]:
        if (inferred := self.result.extras.get("without_gold")) is None:
            return 0, 0
        labels, known = self.labels, self.gold.known
        mean = (np.bincount(labels.item, labels.label) / np.bincount(labels.item))[known]
        truth = self.gold.value[known]
        overruled = np.abs(inferred - mean) > 2 * self.result.items["sd"][~known].median()
        closer = np.abs(inferred - truth) < np.abs(mean - truth)
        return int((overruled & closer).sum()), int((overruled & ~closer).sum())

    def item_flags(self) -> pd.DataFrame:
        labels, table, gold = self.labels, self.result.items, self.result.has_gold
        n = np.bincount(labels.item, minlength=labels.n_items)
        mean = np.bincount(labels.item, labels.label, len(n)) / n
        squares = np.bincount(labels.item, (labels.label - mean[labels.item]) ** 2, len(n))
        spread = np.sqrt(squares / np.where(n > 1, n - 1, np.nan))
        slips = np.bincount(labels.item[self.is_slip], minlength=len(n))
        usual = np.sqrt(squares[slips == 0].sum() / max(1, (n - 1)[slips == 0].sum()))
        # Gold has an sd of 0, so it is held against the mean's own error. The last term allows for rounding.
        sd = np.where(gold, usual / np.sqrt(n), table["sd"]) + 1e-5 * np.abs(labels.label).max()
        return table.assign(
            mean=mean,
            spread=spread,
            n_slips=slips,
            gold=gold,
            doubtful=((spread > 2 * usual) | (slips > 0)) & ~gold,
            overruled=np.abs(table["label"].to_numpy() - mean) > 2 * sd,
        )

    def doubt(self, flags: pd.DataFrame) -> np.ndarray:
        spread = flags["spread"].fillna(0)
        return np.where(flags["gold"], 0, spread + (flags["n_slips"] > 0) * (spread.max() + 1))

    def surprise(self, flags: pd.DataFrame) -> np.ndarray:
        return (flags["label"] - flags["mean"]).abs().to_numpy()

    def doubt_meaning(self, flags: pd.DataFrame) -> str:
        slips = "A slip is a rating so far off that the fit set it aside. " if self.is_slip.any() else ""
        return (
            f"The annotators were furthest apart on these items. {slips}"
            "An inferred rating is usually within two standard deviations (sd) of the truth."
        )

    def answer_name(self, label: Any) -> str:
        return f"{label:g}"

    def item_cells(self, row: Mapping[str, Any]) -> tuple[str, str, list[str]]:
        label, *cells = (self.measure.text(row[name]) for name in ("label", "sd", "mean"))
        return label, "slip" if row["n_slips"] else "", cells

    def votes(self, place: int, row: Mapping[str, Any]) -> list[tuple[str, int, bool]]:
        votes = [
            (self.answer_name(value), n * (n > 1), False) for value, n in sorted(self.answers(place).items())
        ]
        return votes if len(votes) <= 8 else [*votes[:5], ("…", 0, False), *votes[-2:]]

    def certainty(self) -> Histogram:
        counts, edges = np.histogram(self.result.items["sd"].dropna(), 20)
        return Histogram(counts, edges, "Likely error of the inferred rating (sd)")

    def alpha(self) -> tuple[float, str]:
        """One typing error can outweigh all the other ratings, so the slips are left out."""
        if not 0 < self.is_slip.sum() < len(self.is_slip):
            return super().alpha()
        return krippendorff_alpha(self.labels.select(~self.is_slip)), " without the slips"

    def gain(self) -> Gain:
        return RatingGain(self.result)


REVIEW = RatingReview
