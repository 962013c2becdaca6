"""What a task tells the summary, the report, the reviews of annotators and items, and `suggest`.

A task's `review.py` has a subclass of `Review` as `REVIEW`, a function `score_file` for `pplcrowd score` and, if
`compare` applies, a subclass of `scoring.Validation` as `VALIDATION`. Only `words` and `measure` must be stated.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.data.annotations import Annotations
from pplcrowd.errors import InputError
from pplcrowd.results.facts import Facts, facts_of
from pplcrowd.results.figures import Figure, Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.result import Result
from pplcrowd.wording import percent, short

SURE = 0.8
"""A label with less confidence is doubtful."""
WRONG, NEW_ITEMS = "How much is wrong", "On new items"
_SAID_ROWS = 6
share_text = "{:.1%}".format

Vote = tuple[str, int, bool]
"""An answer's name, its count (0 to hide it), and whether it is the inferred label."""


@dataclass(frozen=True)
class Words:
    """A task's terms, and the sentences in which it differs from classes."""

    item: str = "item"
    unit: str = "item"
    """What one request to an annotator is about."""
    label: str = "label"
    """What is inferred of an item."""
    labels: str = "labels"
    """What annotators give."""
    classes: str = "classes"
    votes: str = "Votes"
    baseline: str = "majority vote"
    """What the user would do without a model."""
    doubt: str = f"under {SURE:.0%} confidence"
    """What a doubtful item has."""
    doubtful: str = "These have the least confidence, which is the estimated chance that a label is right."
    overruled: str = "Here weighing who gave the votes points away from most of them. The surest come first."
    wrong: str = "is the {name} of what was inferred"
    new_items: str = "is the {name} that the model will have on new items like these"
    no_sheet: str = ""
    """How an expert can help, if not by filling in a review sheet."""


@dataclass(frozen=True)
class Measure:
    """The column of the annotators' table that they are ranked by."""

    column: str
    title: str
    meaning: str
    """A sentence that explains it in the report."""
    others: tuple[str, ...] = ()
    """Further columns to show, in the same units."""
    on_gold: str = ""
    """The column for an annotator's mean loss on gold, or for 1 less that if the measure is a share."""
    chance: float = -math.inf
    """What a guess would score."""
    is_share: bool = True
    """A share, of which more is better. Otherwise it is noise, of which less is."""
    spec: str = ".0%"
    """How a value is formatted."""

    @property
    def columns(self) -> list[str]:
        return [self.column, f"{self.column}_low", f"{self.column}_high"]

    def text(self, value: float) -> str:
        return "" if np.isnan(value) else format(value, self.spec)

    def of_loss(self, loss: Any) -> Any:
        return 1 - loss if self.is_share else loss


@dataclass(frozen=True)
class Answer:
    """To one of the questions that the report opens with: one figure, several, or a `remark` on why there is none."""

    question: str
    meaning: str = ""
    """The rest of the sentence that `figure` begins."""
    figure: Figure | None = None
    rows: pd.DataFrame | None = None
    """By name, a value and the two ends of its interval."""
    text: Callable[[float], str] = share_text
    basis: str = ""
    remark: str = ""

    @classmethod
    def of(cls, question: str, figure: Figure, meaning: str, **more: Any) -> "Answer":
        return cls(question, meaning, figure, basis=figure.basis, **more)

    @property
    def value(self) -> str:
        return self.text(self.figure.value) if self.figure else ""

    @property
    def interval(self) -> str:
        return f"{self.text(self.figure.low)} to {self.text(self.figure.high)}" if self.figure else ""

    def sentence(self) -> str:
        if self.figure:
            return f"{self.value} [{self.interval}] {self.meaning}."
        if self.rows is None:
            return self.remark
        rows = self.rows[:_SAID_ROWS].map(self.text).itertuples()
        parts = [f"“{short(name, 24)}” {value} [{low} to {high}]" for name, value, low, high in rows]
        more = f", and {len(self.rows) - len(parts):,} more" if len(self.rows) > len(parts) else ""
        return f"{self.question}: {', '.join(parts)}{more}."


class Table(NamedTuple):
    text: str
    """A paragraph above it."""
    rows: pd.DataFrame
    columns: Mapping[str, str]
    """By title, a format string that is filled from a row."""


@dataclass(frozen=True)
class Section:
    """A part of the report. Its texts are escaped as they are put in."""

    id: str
    title: str
    text: str
    pictures: Sequence[tuple[str, str]] = ()
    """Each a data URI and a caption."""
    tables: Sequence[Table] = ()


class Gain(Protocol):
    """What one more label is expected to tell. A unit is what goes to an annotator: an item, a sentence or a pair.

    Annotator number R, one past the last, is a newcomer who is taken to be like the crowd.
    """

    ids: pd.Index
    """The units."""
    unit: np.ndarray | None
    """(n_labels,) the unit of each label. None if an annotator may be asked about a unit again and again."""
    doubt: np.ndarray
    """(units,) the most that can be gained; 0 where the truth is known."""

    def worth(self, unit: int, annotators: np.ndarray) -> np.ndarray:
        """The gain from asking each of `annotators`, on top of those who were asked already."""

    def ask(self, unit: int, annotator: int) -> None:
        """Count on an answer that is not known yet."""


class Review:
    """One result, as its task reads it."""

    words = Words()
    measure: Measure
    least_doubt = 0.005
    """No item with less `doubt` is listed or sent to an expert as doubtful."""

    def __init__(self, result: Result) -> None:
        self.result, self.labels, self.gold = result, result.annotations, Gold.of(result.annotations)

    @property
    def n_units(self) -> int:
        """How many things there are to ask about."""
        return self.labels.n_items

    # The loss between labels

    @staticmethod
    def questions(labels: Annotations, symmetric: bool = False) -> Annotations | None:
        """The labels with an item for each question that was asked, or None if they cannot be compared one by one.

        With `symmetric`, a question that can be put in two ways is there in both.
        """
        return labels

    @cached_property
    def facts(self) -> Facts:
        """It has the loss of an answer to one of the `questions`."""
        return facts_of(self.result)

    def losses(self, against_gold: bool) -> np.ndarray | None:
        """(n_labels,) each label's loss against its item's gold, or its expected loss. None if there is none."""
        if not (facts := self.facts).has_label_losses:
            return None
        beliefs = facts.expected.copy()
        if against_gold:
            beliefs[self.gold.known] = facts.truth
        return facts.loss(facts.answers(self.labels.label), beliefs, self.labels.item)

    def distance(self, answers: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(n,) how far each answer is from the mean of other answers. Both are (n, K), as `Facts.values` gives."""
        return self.facts.loss(self.facts.decide(answers), others)

    def alpha(self) -> tuple[float, str]:
        """Krippendorff's alpha, and any words on which labels it leaves out."""
        return krippendorff_alpha(self.labels), ""

    # The figures

    def about_labels(self, figures: Figures) -> Answer:
        assert figures.label_quality is not None
        return self._answer(WRONG, figures.label_quality, self.words.wrong)

    def about_shares(self, figures: Figures) -> Answer:
        assert figures.shares is not None
        rows = figures.shares.sort_values("share", ascending=False, kind="stable")
        return Answer(f"Shares of {self.words.classes}", rows=rows, basis=figures.shares_basis)

    def about_model(self, quality: Figure) -> Answer:
        return self._answer(NEW_ITEMS, quality, self.words.new_items)

    def _answer(self, question: str, figure: Figure, meaning: str) -> Answer:
        text = share_text if self.measure.is_share else self.measure.text
        return Answer.of(question, figure, meaning.format(name=figure.name), text=text)

    # Annotators

    def trials(self) -> np.ndarray:
        """(R,) the count that each annotator's measure rests on, for a fit that gave it no interval."""
        return self.result.annotators["n_labels"].to_numpy(float)

    def reconsider(self, reasons: pd.Series) -> pd.Series:
        """By annotator, why they are poor, or "". The task may add to what their `measure` shows, or excuse them."""
        return reasons

    def habits(self) -> Mapping[Any, str]:
        """By annotator id, a sentence on how they usually err."""
        return {}

    # Items

    @cached_property
    def items(self) -> pd.DataFrame:
        """A row for each of `labels.item_ids`, with at least `label`, `n_labels`, `confidence` or `sd`, and the flags
        `gold`, `doubtful` and `overruled`. The report sorts by `doubt` and, if it is there, by `surprise`."""
        return self.flagged(self.result.items, overruled=False)

    def flagged(self, table: pd.DataFrame, **columns: Any) -> pd.DataFrame:
        """`items` from a table that has a confidence."""
        table, doubt = table.filter(regex="^(?!p_)").assign(**columns), 1 - table["confidence"]
        return table.assign(gold=self.gold.known, doubtful=doubt > 1 - SURE + 1e-6, doubt=doubt)

    def cells(self, row: Mapping[str, Any]) -> dict[str, str]:
        """What the report shows of a row of `items`, by the columns' titles."""
        confidence = row["confidence"] if row["gold"] else min(row["confidence"], 0.999)
        return {"Inferred": str(row["label"]), "Confidence": percent(confidence)}

    def answer_name(self, label: Any) -> str:
        """One value of `labels.label` as the user wrote it."""
        return f"{label:g}" if self.labels.classes is None else str(self.labels.classes[int(label)])

    def answers(self, place: int) -> Counter[Any]:
        first, end = np.searchsorted(self.labels.item, [place, place + 1])
        return Counter(self.labels.label[first:end].tolist())

    def votes(self, place: int) -> list[Vote]:
        """The answers to one item."""
        inferred = str(self.items["label"].iloc[place])
        named = [(self.answer_name(label), n) for label, n in self.answers(place).most_common()]
        return [(name, n, name == inferred) for name, n in named]

    # The rest

    def warnings(self) -> list[str]:
        """What the reader of this result should know, whichever method gave it."""
        return []

    def departures(self) -> list[str]:
        """A warning that the fit is so far from the baseline that it should not be preferred unchecked."""
        return []

    def sections(self) -> list[Section]:
        """The task's own parts of the report."""
        return []

    def gain(self) -> Gain:
        raise InputError(f"suggest cannot weigh further labels for the task {self.result.task}.")


def count_wrong(right: Figure, n: float, meaning: str, remark: str = "") -> Answer:
    """How many of `n` things are wrong. The interval is rounded outwards, so that it never claims too much."""
    low, high = math.floor(n * (1 - right.high) + 1e-6), math.ceil(n * (1 - right.low) - 1e-6)
    wrong = Figure(right.name, n * (1 - right.value), low, high, right.basis)
    return Answer.of(WRONG, wrong, meaning, text="{:,.0f}".format, remark=remark)
