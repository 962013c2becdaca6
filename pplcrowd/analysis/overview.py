"""A run in plain words: the first screen of the report, and what `fit` prints."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.annotators import review_annotators
from pplcrowd.analysis.runs import review_of
from pplcrowd.data.notes import count
from pplcrowd.results.figures import GOLD, MODEL, Figures
from pplcrowd.results.result import Result
from pplcrowd.tasks import find_task
from pplcrowd.tasks.answers import NEW_ITEMS, WRONG, Answer, Row
from pplcrowd.tasks.flags import ONE_ANSWER, POOR
from pplcrowd.tasks.review import Review, share_interval
from pplcrowd.wording import named, percent

_ALL_SURE = 0.9  # the least accuracy that goes with having few items in doubt
_NEAR_CHANCE_ALPHA = 0.1
_N_TRUSTED, _N_GROUPS = 3, 3
_FEWEST_TO_RANK = 10  # gold labels of one annotator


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
    """Krippendorff's, or NaN where no two labels can be compared."""
    alpha_remark: str

    @classmethod
    def of(cls, run: Any) -> "Overview":
        review = review_of(run)
        return cls(review.result, review, review_annotators(run), review.item_flags(), *review.alpha())

    @cached_property
    def figures(self) -> Figures:
        return find_task(self.result.task).figures(self.result)

    @cached_property
    def flagged(self) -> pd.DataFrame:
        """The flagged annotators, the busiest first."""
        table = self.annotators
        return table[table["flag"] != ""].sort_values("n_labels", ascending=False, kind="stable")

    @property
    def is_unchecked(self) -> bool:
        """Whether no label can be held against another annotator's."""
        return self.result.annotations.n_annotators == 1 or self.items["n_labels"].max() == 1

    @property
    def is_near_chance(self) -> bool:
        return bool(self.alpha < _NEAR_CHANCE_ALPHA)

    @cached_property
    def is_disputed(self) -> bool:
        """Whether the fit is so far from the votes, with no gold to settle it, that nobody should act on it yet."""
        return bool(self.review.departures())

    # The figures

    def about_labels(self) -> Answer:
        quality, noun = self.figures.label_quality, self.review.item_noun
        if quality is None or (self.is_unchecked and quality.basis == MODEL):
            remark = f"How much is wrong is not known, as no {noun} was seen by two annotators. Gold would show it."
            return Answer(WRONG, remark=remark)
        return self.review.about_labels(self.figures)

    def about_shares(self) -> Answer:
        return self.review.about_shares(self.figures)

    def about_model(self) -> Answer:
        if (quality := self.figures.model_quality) is not None:
            answer = self.review.about_model(quality)
            useless = "That is not clearly better than chance, so do not rely on its predictions."
            return replace(answer, remark=useless) if self.result.details.get("features_ignored") else answer
        if self.result.has_features:
            remark = (
                "The run has a model for new items, but it was not tested on any that it had not seen. "
                "A new fit with the method auto would measure it."
            )
        else:
            remark = (
                "This fit had only the labels, so it has no model for new items. To train one, give the fit "
                "--features, --texts or --images."
            )
        return Answer(NEW_ITEMS, remark=remark)

    def about_annotators(self) -> Answer:
        """The annotators who are most surely good: by the gold itself, where the fit has not learned from it."""
        measure, basis = self.review.measure, self.review.annotators_basis
        table = self.annotators.loc[self.annotators["flag"] == "", measure.columns].dropna()
        if basis == MODEL and (on_gold := self._on_gold()) is not None:
            table, basis = on_gold[on_gold.index.isin(table.index)], GOLD
        elif self.is_unchecked:
            table = table[:0]
        value, low, high = (table[name].to_numpy() for name in measure.columns)
        best = np.argsort(-low if measure.is_share else high, kind="stable")[:_N_TRUSTED]
        best = best[np.argsort(-value[best] if measure.is_share else value[best], kind="stable")]
        span = (0, 1 if measure.is_share else 1.05 * high[best].max(initial=0))
        rows = [Row.of(table.index[at], (value[at], low[at], high[at]), measure.text, span) for at in best]
        meaning = f"{measure.title} of the most reliable" + ("" if measure.is_share else " (less is better)")
        return Answer("Whom to trust", meaning=meaning, basis=basis if rows else "", rows=rows)

    def _on_gold(self) -> pd.DataFrame | None:
        """The measure of the annotators who did enough of the random gold, if they gave most of the labels."""
        review = self.review
        if review.gold_records is None or not review.measure.is_share or not review.gold_is_measure:
            return None
        record, people = review.gold_records[1], self.result.annotators
        enough = record.n >= _FEWEST_TO_RANK
        if 2 * people["n_labels"][enough].sum() < people["n_labels"].sum():
            return None
        right = 1 - record.loss[enough]
        ends = np.c_[right, *share_interval(right, record.n[enough])]
        return pd.DataFrame(ends, people.index[enough], review.measure.columns)

    def estimates(self) -> list[str]:
        """The figures as sentences, each with its 90% interval, and then what they rest on."""
        answers = [self.about_labels(), self.about_shares()]
        answers += [self.about_model()] if self.result.has_features else []
        bases = {answer.basis for answer in answers} - {""}
        basis = "They rest on the model, and cannot see a mistake that all the annotators share."
        if bases == {GOLD}:
            basis = "They rest on the random gold, and hold even if the model is wrong."
        elif GOLD in bases:
            basis = "That for new items rests on the gold, and the others rest on the model."
        return [*(each.sentence() for each in answers), f"The brackets hold 90% intervals. {basis}"]

    # Agreement

    def agreement(self) -> str:
        """It passes no verdict, as annotators may agree too much as well as too little."""
        if np.isnan(self.alpha):
            return ""
        alpha = f"Krippendorff's alpha is {self.alpha:.2f}{self.alpha_remark}"
        if (raw := self.review.raw_agreement()) is None:
            return f"{alpha}, where 1 is full agreement and 0 is chance."
        return f"Two labels of one {self.review.item_noun} agree {percent(raw[0])} of the time, and {alpha}."

    def too_alike(self) -> list[str]:
        """Sentences on annotators whose agreement says less than it seems to."""
        details, sentences = self.result.details, []
        groups = sorted(details.get("annotator_groups", ()), key=len, reverse=True)
        for group in groups[:_N_GROUPS]:
            is_found = group in details.get("copies_found", ())
            why = "answer so alike that they seem to be copies" if is_found else "were given as one group"
            sentences.append(f"{named(group, 6)} {why}, so they count as one voice.")
        if (n_more := len(groups) - _N_GROUPS) > 0:
            sentences.append(f"The table of annotators shows {count(n_more, 'more such group')}.")
        return [*sentences, *self.review.shared_mistakes()]

    # What to act on

    def actions(self) -> list[Action]:
        return [self._on_annotators(), self._on_doubt(), self._on_baseline()]

    def _on_annotators(self) -> Action:
        flagged, labels = self.flagged, self.result.annotations
        if not len(flagged):
            advice = "Nobody is clearly poor or keeps to one answer."
            if self.is_unchecked:
                advice = f"But little can be checked until some {self.review.item_noun}s are labelled by two people."
            return Action("annotators", "No annotator is flagged", advice, False)
        poor, stuck = (int((flagged["flag"] == flag).sum()) for flag in (POOR, ONE_ANSWER))
        kinds = [f"{count(poor, 'annotator is', 'annotators are')} clearly poor"] if poor else []
        if stuck:
            who = f"{stuck:,}" if poor else count(stuck, "annotator")
            kinds.append(f"{who} give{'s' if stuck == 1 else ''} one answer only")
        names, share = named(flagged.index, 4), percent(flagged["n_labels"].sum() / labels.n_labels)
        advice = f"Retrain or stop sending work to {names}. They gave {share} of the labels."
        if poor and self.is_disputed:
            advice = f"The fit says so of {names}, but it is far from the votes. Check it with gold before you act."
        elif poor and labels.gold is None:
            advice += (
                " Check some first, as without gold “poor” only means that they disagree with the others."
            )
        return Action("annotators", " and ".join(kinds), advice, True)

    def _on_doubt(self) -> Action:
        n, why, noun = int(self.items["doubtful"].sum()), self.review.doubt_reason, self.review.item_noun
        quality = self.figures.label_quality
        by_gold = quality is not None and quality.basis == GOLD and quality.name == "accuracy"
        if quality and by_gold and quality.high < _ALL_SURE and 2 * n < (1 - quality.high) * len(self.items):
            few = f"Only {n:,} {'has' if n == 1 else 'have'}" if n else "None has"
            advice = f"{few} {why}, yet by the gold only about {quality.value:.0%} of the labels are right."
            return Action("doubtful", f"The fit cannot tell which {noun}s are wrong", advice, True)
        if n:
            finding = (
                f"{count(n, noun)} ({percent(n / len(self.items))}) {'is' if n == 1 else 'are'} in doubt"
            )
            return Action("doubtful", finding, f"{'It' if n == 1 else 'Each'} has {why}.", True)
        return Action("doubtful", f"No {noun} is in doubt", f"None has {why}.", False)

    def _on_baseline(self) -> Action:
        n, plain = int(self.items["overruled"].sum()), self.review.baseline
        ties = int((self.items.get("tied", False) & ~self.items["overruled"]).sum())
        tied = (
            f" The vote is tied on {count(ties, self.review.item_noun if not n else 'other')}."
            if ties
            else ""
        )
        if not n:
            return Action("overruled", f"The {plain} stands", f"No {self.review.overruling} it.{tied}", False)
        for_fit, for_plain = self.review.gold_verdict()
        advice = f"If you have been using it, {'fix' if for_fit > for_plain else 'check'} these first."
        if for_plain > for_fit:
            advice = (
                f"But where the two differ, the gold sides with the {plain} {count(for_plain, 'time')} and with the "
                f"fit {count(for_fit, 'time')}. Have an expert check these before you change any."
            )
        elif self.is_disputed or (not for_fit and (self.is_near_chance or self.review.shared_mistakes())):
            advice = (
                "It is not known which of the two is right. Have an expert check some before you change any."
            )
        finding = f"The {plain} is overruled on {count(n, self.review.item_noun)}"
        return Action("overruled", finding, advice + tied, True)


def round_size(review: Review) -> int:
    """The most labels to ask for between two fits: one for every fourth item or sentence."""
    return max(1, review.n_units // 4)
