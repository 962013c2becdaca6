"""A run in plain words: the head of the report, and what `fit` prints."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.annotators import review_annotators
from pplcrowd.analysis.runs import review_of
from pplcrowd.data.notes import count
from pplcrowd.results.figures import GOLD, Figure, Figures
from pplcrowd.results.result import Result
from pplcrowd.tasks import find_task
from pplcrowd.tasks.flags import ONE_ANSWER, POOR
from pplcrowd.tasks.review import Review
from pplcrowd.wording import percent, short

_LISTED_SHARES = 6
_ALL_SURE = 0.9  # the least accuracy that goes with having no item in doubt


@dataclass(frozen=True)
class Action:
    section: str
    """The report's section with the details."""
    finding: str
    advice: str
    needed: bool


@dataclass(frozen=True)
class Overview:
    result: Result
    review: Review
    annotators: pd.DataFrame
    """`review_annotators`"""
    items: pd.DataFrame
    """`Review.item_flags`"""
    alpha: float
    alpha_remark: str

    @classmethod
    def of(cls, run: Any) -> "Overview":
        review = review_of(run)
        return cls(review.result, review, review_annotators(run), review.item_flags(), *review.alpha())

    @property
    def round_size(self) -> int:
        return round_size(self.review)

    @property
    def agreement(self) -> str:
        """Alpha in a word. Krippendorff asks for 0.8, and for 0.667 at the least."""
        if np.isnan(self.alpha):
            return "unknown"
        steps = ((0.8, "high"), (0.667, "fair"), (0.4, "low"), (0.1, "very low"), (-np.inf, "close to none"))
        return next(word for least, word in steps if round(self.alpha, 2) >= least)

    @property
    def figures(self) -> Figures:
        return find_task(self.result.task).figures(self.result)

    def estimates(self) -> list[str]:
        """The figures as sentences, each with its 90% interval, and then what they rest on."""
        figures, sentences = self.figures, []
        if (table := figures.shares) is not None and self.result.annotations.classes is None:
            sentences.append(f"Mean: {self._interval(*table.iloc[0], is_share=False)}.")
        elif table is not None:
            largest = table.nlargest(_LISTED_SHARES, "share")
            parts = [
                f"{short(name, 24)} {self._interval(*row, is_share=True)}" for name, row in largest.iterrows()
            ]
            sentences.append(
                f"Shares: {', '.join(parts)}{'; shares.csv has the rest' * (len(table) > len(parts))}."
            )
        qualities = {"of the inferred labels": figures.label_quality, "on new items": figures.model_quality}
        sentences += [self._quality(figure, what) for what, figure in qualities.items() if figure is not None]
        if not sentences:
            return []
        basis = (
            "come from the random gold, and hold even if the model is wrong"
            if figures.shares_basis == GOLD
            else "rest on the model, which random gold would check"
        )
        return [*sentences, f"These 90% intervals {basis}."]

    def _quality(self, figure: Figure, what: str) -> str:
        interval = self._interval(figure.value, figure.low, figure.high, self.review.measure.is_share)
        return f"{figure.name[0].upper()}{figure.name[1:]} {what}: {interval}."

    def _interval(self, value: float, low: float, high: float, is_share: bool) -> str:
        if is_share:
            return f"{value:.1%} ({100 * low:.1f} to {100 * high:.1f})"
        text = self.review.measure.text
        return f"{text(value)} ({text(low)} to {text(high)})"

    def actions(self) -> list[Action]:
        return [self._about_annotators(), self._about_doubt(), self._about_majority()]

    def _about_annotators(self) -> Action:
        table, labels = self.annotators, self.result.annotations
        flagged = table[table["flag"] != ""].sort_values("n_labels", ascending=False, kind="stable")
        if not len(flagged):
            advice = "Nobody is clearly poor or keeps to one answer."
            if labels.n_annotators == 1 or self.items["n_labels"].max() == 1:
                advice = f"But little can be checked until some {self.review.item_noun}s are labelled by two people."
            return Action("annotators", "No annotator is flagged", advice, False)
        poor, stuck = (int((flagged["flag"] == flag).sum()) for flag in (POOR, ONE_ANSWER))
        kinds = [f"{count(poor, 'annotator is', 'annotators are')} clearly poor"] if poor else []
        if stuck:
            who = f"{stuck:,}" if poor else count(stuck, "annotator")
            kinds.append(f"{who} give{'s' if stuck == 1 else ''} one answer only")
        names = ", ".join(f"“{short(name, 24)}”" for name in flagged.index[:4])
        more = f" and {len(flagged) - 4:,} more" if len(flagged) > 4 else ""
        share = percent(flagged["n_labels"].sum() / labels.n_labels)
        advice = f"Retrain or stop sending work to {names}{more}. They gave {share} of the labels."
        return Action("annotators", " and ".join(kinds), advice, True)

    def _about_doubt(self) -> Action:
        n, why = int(self.items["doubtful"].sum()), self.review.doubt_reason
        quality, noun = self.figures.label_quality, self.review.item_noun
        if (
            not n
            and quality
            and quality.basis == GOLD
            and quality.name == "accuracy"
            and quality.high < _ALL_SURE
        ):
            advice = (
                f"None has {why}, yet by the gold only about {quality.value:.0%} of the labels are right."
            )
            return Action("doubtful", f"The fit cannot tell which {noun}s are wrong", advice, True)
        if not n:
            return Action("doubtful", f"No {self.review.item_noun} is in doubt", f"None has {why}.", False)
        finding = f"{count(n, f'{self.review.item_noun} is', f'{self.review.item_noun}s are')} in doubt"
        share = percent(n / len(self.items))
        how = "" if self.review.no_sheet else " with `pplcrowd review`,"
        return Action(
            "doubtful", finding, f"That is {share}, with {why}. Check them{how} or get more labels.", True
        )

    def _about_majority(self) -> Action:
        n, plain = int(self.items["overruled"].sum()), self.review.baseline
        ties = int((self.items.get("tied", False) & ~self.items["overruled"]).sum())
        tied = f" It is tied on {count(ties, self.review.item_noun if not n else 'other')}." if ties else ""
        if not n:
            advice = f"No inferred label {self.review.overruling} it.{tied}"
            return Action("overruled", f"The {plain} stands", advice, False)
        finding = f"The {plain} is overruled on {count(n, self.review.item_noun)}"
        for_fit, for_plain = self.review.gold_verdict()
        if for_plain > for_fit:
            advice = (
                f"But where the two differ, the gold sides with the {plain} {count(for_plain, 'time')} and with the "
                f"fit {count(for_fit, 'time')}. Have an expert check these before you change any.{tied}"
            )
            return Action("overruled", finding, advice, True)
        advice = f"If you have been using the {plain}, fix these first."
        if self.review.departures():
            advice = "Without gold it is not known which of the two is right. Check a sample before you change any."
        return Action("overruled", finding, advice + tied, True)


def round_size(review: Review) -> int:
    """The most labels to ask for between two fits: one for every fourth item or sentence."""
    return max(1, review.n_units // 4)
