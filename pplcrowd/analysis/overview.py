"""A run in plain words: the head of the report, and what `fit` prints."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.annotators import review_annotators
from pplcrowd.analysis.runs import review_of
from pplcrowd.data.notes import count
from pplcrowd.results.result import Result
from pplcrowd.tasks.flags import ONE_ANSWER, POOR
from pplcrowd.tasks.review import Review
from pplcrowd.wording import percent, short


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
        if not n:
            return Action("doubtful", f"No {self.review.item_noun} is in doubt", f"None has {why}.", False)
        finding = f"{count(n, f'{self.review.item_noun} is', f'{self.review.item_noun}s are')} in doubt"
        share = percent(n / len(self.items))
        return Action(
            "doubtful", finding, f"That is {share}, with {why}. Check them or get more labels.", True
        )

    def _about_majority(self) -> Action:
        n, plain = int(self.items["overruled"].sum()), self.review.baseline
        ties = int((self.items.get("tied", False) & ~self.items["overruled"]).sum())
        tied = f" It is tied on {count(ties, self.review.item_noun if not n else 'other')}." if ties else ""
        if not n:
            advice = f"No inferred label {self.review.overruling} it.{tied}"
            return Action("overruled", f"The {plain} stands", advice, False)
        finding = f"The {plain} is overruled on {count(n, self.review.item_noun)}"
        return Action(
            "overruled", finding, f"If you have been using the {plain}, fix these first.{tied}", True
        )


def round_size(review: Review) -> int:
    """The most labels to ask for between two fits: one for every fourth item or sentence."""
    return max(1, review.n_units // 4)
