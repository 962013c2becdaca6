"""A run in plain words: the first screen of the report, and what `fit` prints."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.annotators import (
    DRIFT,
    ONE_ANSWER,
    POOR,
    flag_annotators,
    gold_record,
    ranked,
    share_interval,
)
from pplcrowd.analysis.estimate import Estimate, estimate
from pplcrowd.analysis.runs import review_of
from pplcrowd.data.agreement import raw_agreement
from pplcrowd.data.notes import count
from pplcrowd.errors import CrowdWarning
from pplcrowd.results.figures import GOLD, MODEL, figures_of
from pplcrowd.tasks import find_task
from pplcrowd.tasks.review import NEW_ITEMS, WRONG, Answer, Review
from pplcrowd.wording import listed, named, percent

_ALL_SURE = 0.9  # the least accuracy that goes with having few items in doubt
_NEAR_CHANCE_ALPHA = 0.1
_N_TRUSTED, _N_GROUPS = 3, 3
_FEWEST_TO_RANK = 10  # gold labels of one annotator
_TOO_ALIKE = 0.03  # agreement above accuracy, which those who err independently stay under
_FLAGS = {
    POOR: ("is clearly poor", "are clearly poor"),
    ONE_ANSWER: ("gives one answer only", "give one answer only"),
    DRIFT: ("has become worse", "have become worse"),
}


def summary(run: Any) -> str:
    """What `pplcrowd fit` prints of a fitted estimator, a run folder or a result."""
    overview = Overview(run)
    *figures, basis = overview.estimates()
    findings = [f"{action.finding}. {action.advice}" for action in overview.actions()]
    first = f"{overview.how_fitted()} {overview.agreement()}"
    points = [f"- {text}" for text in (*figures, *overview.too_alike(), *findings)]
    groups = [] if overview.estimate is None else [repr(overview.estimate)]
    return "\n".join([first.strip(), *points, basis, *groups])


@dataclass(frozen=True)
class Action:
    finding: str
    advice: str
    needed: bool = True


class Overview:
    def __init__(self, run: Any) -> None:
        self.review = review = review_of(run)
        self.result, self.items, self.words = review.result, review.items, review.words
        self.task, self.figures = find_task(self.result.task), figures_of(self.result)
        self.annotators = table = ranked(flag_annotators(review), review.measure)
        self.flagged = table[table["flag"] != ""].sort_values("n_labels", ascending=False, kind="stable")
        self.alpha, self.alpha_remark = review.alpha()
        self.is_near_chance = self.alpha < _NEAR_CHANCE_ALPHA
        # No label can be held against another annotator's.
        self.is_unchecked = len(table) == 1 or self.items["n_labels"].max() == 1
        # The fit is so far from the votes, with no gold to settle it, that nobody should act on it yet.
        self.is_disputed = bool(review.departures())

    def how_fitted(self) -> str:
        result, row = self.result, self.task.methods.get(self.result.method)
        if row and not row.steps and not result.has_features:
            return f"The method is {result.method}, which needs no inference."
        return f"The method is {result.method}, and the inference is {result.inference}."

    # The figures

    @cached_property
    def estimate(self) -> Estimate | None:
        """By the groups that the fit was asked for, if any. Its warnings are among its notes."""
        if (asked := self.result.details.get("estimate")) is None:
            return None
        with warnings.catch_warnings(action="ignore", category=CrowdWarning):
            return estimate(self.result, **asked)

    def about_labels(self) -> Answer:
        quality = self.figures.label_quality
        if quality is None or (self.is_unchecked and quality.basis == MODEL):
            why = f", as no {self.words.item} was seen by two annotators" if self.is_unchecked else ""
            return Answer(WRONG, remark=f"How much is wrong is not known{why}. Random gold would show it.")
        return self.review.about_labels(self.figures)

    def about_model(self) -> Answer:
        if (quality := self.figures.model_quality) is not None:
            answer = self.review.about_model(quality)
            useless = "That is not clearly better than chance, so do not rely on its predictions."
            return replace(answer, remark=useless) if self.result.details.get("features_ignored") else answer
        remark = "This fit had only the labels, so it has no model for new items."
        if self.result.has_features:
            remark = "The model for new items was not tested on unseen ones. The method auto would test it."
        elif self.task.estimator:
            remark += " To train one, give the fit --features, --texts or --images."
        return Answer(NEW_ITEMS, remark=remark)

    def about_annotators(self) -> Answer:
        """Those who are most surely good: by the random gold, if most labels come from people who did enough of it."""
        review, measure, basis = self.review, self.review.measure, MODEL
        table = self.annotators.loc[self.annotators["flag"] == "", measure.columns].dropna()
        record, work = gold_record(review, review.gold.random), self.result.annotators["n_labels"]
        is_measured = record is not None and measure.on_gold == f"gold_{measure.column}"
        if is_measured and 2 * work[enough := record["n"] >= _FEWEST_TO_RANK].sum() >= work.sum():
            record, basis = record[enough & work.index.isin(table.index)], GOLD
            table = pd.concat([1 - record["loss"], *share_interval(1 - record["loss"], record["n"])], axis=1)
            table.columns = pd.Index(measure.columns)
        if table.empty or (self.is_unchecked and basis == MODEL):
            return Answer("Whom to trust")
        value, low, high = measure.columns
        best = table.nlargest(_N_TRUSTED, low) if measure.is_share else table.nsmallest(_N_TRUSTED, high)
        meaning = f"{measure.title} of the most reliable" + ("" if measure.is_share else " (less is better)")
        rows = best.sort_values(value, ascending=not measure.is_share, kind="stable")
        return Answer("Whom to trust", meaning, rows=rows, text=measure.text, basis=basis)

    @property
    def about_gold(self) -> str:
        """Why a figure rests on the model."""
        if self.review.gold.known.any() and not self.review.gold.random.any():
            return "The gold fixes only its own items. If it is a random draw, --random-gold lets it check the rest."
        return self.figures.caveat or "Only gold on ten or more random items can check it."

    def estimates(self) -> list[str]:
        """The figures as sentences, each with its 90% interval, and then what they rest on."""
        answers = [self.about_labels(), self.review.about_shares(self.figures)]
        answers += [self.about_model()] if self.result.has_features else []
        bases = {answer.basis for answer in answers} - {""}
        basis = f"They rest on the model. {self.about_gold}"
        if bases == {GOLD}:
            basis = "They rest on the random gold, and hold even if the model is wrong."
        elif GOLD in bases:
            basis = "That for new items rests on the gold, and the others rest on the model."
        return [*(each.sentence() for each in answers), f"The brackets hold 90% intervals. {basis}"]

    # Agreement

    @cached_property
    def raw_agreement(self) -> tuple[float, float] | None:
        labels = self.review.questions(self.review.labels)
        return None if labels is None or labels.classes is None else raw_agreement(labels)

    def agreement(self) -> str:
        """It passes no verdict, as annotators may agree too much as well as too little."""
        if np.isnan(self.alpha):
            return ""
        alpha = f"Krippendorff's alpha is {self.alpha:.2f}{self.alpha_remark}"
        if self.raw_agreement is None:
            return f"{alpha}, where 1 is full agreement and 0 is chance."
        return f"Two annotators agree {percent(self.raw_agreement[0])} of the time, and {alpha}."

    @cached_property
    def shared_mistakes(self) -> list[str]:
        """A sentence if on the random gold the annotators agree with each other more than with the truth."""
        review, item = self.review, self.review.labels.item
        losses = review.losses(against_gold=True) if review.gold.is_sample and self.raw_agreement else None
        rows = (review.gold.random & (self.items["n_labels"] > 1)).to_numpy()[item]
        if losses is None or len(set(item[rows])) < _FEWEST_TO_RANK:
            return []
        agree = (raw_agreement(review.labels.select(rows)) or [0])[0]
        right = 1 - pd.Series(losses[rows]).groupby(item[rows]).mean().mean()
        rates = f"with each other {percent(agree)} of the time, and with the truth only {percent(right)}"
        sentence = f"The annotators share their mistakes: on the random gold they agree {rates}."
        return [sentence] if agree >= right + _TOO_ALIKE else []

    def too_alike(self) -> list[str]:
        """Sentences on annotators whose agreement says less than it seems to."""
        details, sentences = self.result.details, []
        groups = sorted(details.get("annotator_groups", ()), key=len, reverse=True)
        for group in groups[:_N_GROUPS]:
            is_found = group in details.get("copies_found", ())
            why = "answer so alike that they seem to be copies" if is_found else "were given as one group"
            sentences.append(f"{named(group, 6)} {why}, so they count as one.")
        if (n_more := len(groups) - _N_GROUPS) > 0:
            sentences.append(f"The table of annotators shows {count(n_more, 'more such group')}.")
        return [*sentences, *self.shared_mistakes]

    # What to act on

    def actions(self) -> list[Action]:
        return [self._on_annotators(), self._on_doubt(), self._on_baseline()]

    def _on_annotators(self) -> Action:
        flagged, labels = self.flagged, self.result.annotations
        if not len(flagged):
            advice = "Nobody is clearly poor or keeps to one answer."
            if self.is_unchecked:
                advice = f"But little can be checked until two people label the same {self.words.item}s."
            return Action("No annotator is flagged", advice, False)
        kinds: list[str] = []
        for flag, verbs in _FLAGS.items():
            if n := int((flagged["flag"] == flag).sum()):
                kinds.append(f"{f'{n:,}' if kinds else count(n, 'annotator')} {verbs[n > 1]}")
        names, share = named(flagged.index, 4), percent(flagged["n_labels"].sum() / labels.n_labels)
        advice = f"Retrain or stop sending work to {names}. They gave {share} of the labels."
        if (has_poor := (flagged["flag"] == POOR).any()) and self.is_disputed:
            advice = f"The fit says so of {names}, but it is far from the votes. Check it with gold before you act."
        elif has_poor and not self.review.gold.is_sample:
            advice += " Check some first, as without random gold “poor” only means that they disagree with the others."
        return Action(listed(kinds), advice)

    def _on_doubt(self) -> Action:
        n, why, noun = int(self.items["doubtful"].sum()), self.words.doubt, self.words.item
        quality, n_items = self.figures.label_quality, len(self.items)
        by_gold = quality is not None and quality.basis == GOLD and quality.name == "accuracy"
        if quality and by_gold and quality.high < _ALL_SURE and 2 * n < (1 - quality.high) * n_items:
            few = f"Only {count(n, 'has', 'have')}" if n else "None has"
            advice = f"{few} {why}, yet by the gold only about {quality.value:.0%} of the labels are right."
            return Action(f"The fit cannot tell which {noun}s are wrong", advice)
        if not n:
            return Action(f"No {noun} is in doubt", f"None has {why}.", False)
        verb, each = ("is", "It") if n == 1 else ("are", "Each")
        return Action(f"{count(n, noun)} ({percent(n / n_items)}) {verb} in doubt", f"{each} has {why}.")

    def _on_baseline(self) -> Action:
        n, plain, noun = int(self.items["overruled"].sum()), self.words.baseline, self.words.item
        ties = int((self.items.get("tied", False) & ~self.items["overruled"]).sum())
        tied = f" The vote is tied on {count(ties, 'other' if n else noun)}." if ties else ""
        if not n:
            return Action(f"The {plain} stands", f"No {self.words.label} goes against it.{tied}", False)
        for_fit, for_plain = self._gold_verdict()
        advice = f"If you have been using it, {'fix' if for_fit > for_plain else 'check'} these first."
        if for_plain > for_fit:
            sides = f"with the {plain} {count(for_plain, 'time')} and with the fit {count(for_fit, 'time')}"
            advice = f"But where the two differ, the gold sides {sides}. Have an expert check these first."
        elif self.is_disputed or (not for_fit and (self.is_near_chance or self.shared_mistakes)):
            advice = "It is not known which is right. Have an expert check some before you change any."
        return Action(f"The {plain} is overruled on {count(n, noun)}", advice + tied)

    def _gold_verdict(self) -> tuple[int, int]:
        """Of the gold items on which the fit would have gone against the votes, how many side with each in turn."""
        facts, labels, known = self.review.facts, self.review.labels, self.review.gold.known
        if labels.further or not facts.has_label_losses:
            return 0, 0
        blind = self.result.extras.get("without_gold", facts.blind[known] if facts.gold.is_sample else ())
        if not 0 < len(blind) == known.sum():
            return 0, 0
        votes = facts.votes[known]
        ours, plain = facts.decide(np.reshape(blind, votes.shape)), facts.decide(votes)
        overruled = facts.loss(ours, votes) > facts.loss(plain, votes) + 1e-6
        gain = (facts.loss(plain, facts.truth) - facts.loss(ours, facts.truth))[overruled]
        return int((gain > 0).sum()), int((gain < 0).sum())


def round_size(review: Review) -> int:
    """The most labels to ask for between two fits: one for every fourth item or sentence."""
    return max(1, review.n_units // 4)
