"""What a task says about its annotators and items, in `review_annotators`, `review_items` and the report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import bdtrc, ndtri

from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.results.figures import MODEL, Figure, Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.result import Result
from pplcrowd.results.tables import INTERVAL
from pplcrowd.tasks.answers import Answer, Row, share_text
from pplcrowd.tasks.gold_record import GoldRecord
from pplcrowd.wording import percent, short

SURE = 0.8
"""A label with less confidence is doubtful."""
FEWEST_LABELS = 5
"""Nobody is flagged on fewer."""
BOTH = "model and gold"
"""What the annotators' figures rest on when gold has corrected the fit."""
_SAME = 0.95  # share of an annotator's labels


@dataclass(frozen=True)
class Measure:
    """What annotators are ranked by."""

    column: str
    title: str
    meaning: str
    """A sentence that explains it in the report."""
    is_share: bool
    """A share, of which more is better. Otherwise it is noise, of which less is."""
    decimals: int = 0

    @property
    def columns(self) -> list[str]:
        return [self.column, f"{self.column}_low", f"{self.column}_high"]

    def text(self, value: float) -> str:
        return "" if np.isnan(value) else f"{value:.0%}" if self.is_share else f"{value:z,.{self.decimals}f}"


def share_interval(share: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 90% interval for shares of so many trials."""
    value, pull = share.clip(0, 1), ndtri(INTERVAL[1]) ** 2 / trials
    centre, half = value + pull / 2, np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    return (centre - half) / (1 + pull), (centre + half) / (1 + pull)


class Gain(Protocol):
    """What one more label is expected to tell. A unit is what goes to an annotator: an item, or a sentence.

    Annotator number R, one past the last, is a newcomer who is taken to be like the crowd.
    """

    ids: pd.Index
    """The units."""
    unit: np.ndarray
    """(n_labels,) the unit that each label belongs to."""
    doubt: np.ndarray
    """(units,) the most that can be gained; 0 where the truth is known."""
    width: int
    """How many annotators are worth weighing for one unit."""

    def first(self, units: np.ndarray, annotator: int) -> np.ndarray:
        """The gain from asking `annotator` about each of `units`, and nobody else."""

    def further(self, unit: int, annotators: np.ndarray) -> np.ndarray:
        """The gain from asking each of `annotators`, on top of those who were asked already."""

    def ask(self, unit: int, annotator: int) -> None:
        """Count on an answer that is not known yet."""


@dataclass(frozen=True)
class Histogram:
    """Of how sure the inferred labels are."""

    counts: np.ndarray
    edges: np.ndarray
    title: str
    doubtful_below: float | None = None
    """Given where the values are confidences, which are then drawn as percentages."""


class Review:
    """Reads one result. The class attributes are the words that the report uses for this task."""

    item_noun = "item"
    unit_noun = "item"
    """What one request to an annotator is about."""
    unit_numbering = ""
    """How `suggest` names the units, if not by the user's ids."""
    labels_noun = "labels"
    votes_title = "Votes"
    classes_noun: str | None = None
    baseline = "majority vote"
    """What the user would do without a model."""
    overruling = "inferred label goes against"
    doubt_reason = f"under {SURE:.0%} confidence"
    least_doubt = 0.005
    """The report lists no item with less `doubt`."""
    no_doubt = "Every label has over 99% confidence."
    overruled_meaning = (
        "Here most votes went to another class, but weighing who gave them and what else is known points the "
        "other way. The surest cases come first."
    )
    annotator_columns: tuple[str, ...] = ()
    """Further columns of the annotators' table to show, in the measure's units."""
    item_columns: tuple[str, ...] = ("Confidence",)
    """The titles of `item_cells`."""
    no_sheet = ""
    """Why `review` cannot write a sheet for an expert, where gold is not a table of items and labels."""
    without_sheet = ""
    """How an expert can help then."""
    gold_is_measure = True
    """Whether 1 less the mean of an annotator's `label_losses` is their `measure` on gold."""

    def __init__(self, result: Result) -> None:
        self.result, self.labels = result, result.annotations

    # The figures

    def about_labels(self, figures: Figures) -> Answer:
        """How much of what was inferred is wrong."""
        raise NotImplementedError

    def about_shares(self, figures: Figures) -> Answer:
        """What the items are like as a whole."""
        assert figures.shares is not None
        table = figures.shares.sort_values("share", ascending=False, kind="stable")
        span = (0, table["share_high"].max())
        rows = [Row.of(name, ends, share_text, span) for name, *ends in table.itertuples()]
        return Answer(f"Shares of {self.classes_noun}", basis=figures.shares_basis, rows=rows)

    def about_model(self, quality: Figure) -> Answer:
        """How well the model will do on new items."""
        raise NotImplementedError

    # Annotators

    @property
    def annotators_basis(self) -> str:
        return MODEL

    @property
    def measure(self) -> Measure:
        raise NotImplementedError

    @property
    def has_intervals(self) -> bool:
        """Whether the fit gave the measure's intervals itself."""
        low = self.result.annotators.get(self.measure.columns[1])
        return low is not None and bool(low.notna().any())

    def approximate_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The measure's 90% interval from each annotator's number of labels, for a fit that gave none."""
        raise NotImplementedError

    def why_poor(self, table: pd.DataFrame) -> np.ndarray:
        """(R,) a sentence for each annotator whose whole interval in `table` is poor, and "" for the others."""
        raise NotImplementedError

    def habits(self) -> Mapping[Any, str]:
        """By annotator id, a sentence on how they usually err."""
        return {}

    def one_answer(self) -> dict[int, str]:
        """Those who keep to one answer far more than the others do on the same items, and not by luck."""
        labels = self.labels
        n_given = np.bincount(labels.annotator, minlength=labels.n_annotators)
        # An answer that makes up over half of someone's labels is their median.
        usual = (
            pd.Series(labels.label).groupby(labels.annotator).median().reindex(range(len(n_given))).to_numpy()
        )
        n_same = np.bincount(
            labels.annotator[labels.label == usual[labels.annotator]], minlength=len(n_given)
        )
        suspects = (n_same >= _SAME * n_given) & (n_given >= FEWEST_LABELS) & (n_given < labels.n_labels)
        # A labelling rule gives one class by design.
        suspects &= ~labels.annotator_ids.isin(self.result.details.get("rules", ()))
        found = {}
        for answer in np.unique(usual[suspects]):
            gives, group = labels.label == answer, suspects & (usual == answer)
            rows = np.flatnonzero(group[labels.annotator])
            item, who = labels.item[rows], labels.annotator[rows]
            others = np.searchsorted(labels.item, item, "right") - np.searchsorted(labels.item, item) - 1
            agreeing = np.bincount(labels.item[gives], minlength=labels.n_items)[item] - gives[rows]
            overall = (gives.sum() - n_same[who]) / (labels.n_labels - n_given[who])
            rate = np.where(others > 0, agreeing / np.maximum(others, 1), overall)
            for at, total in zip(
                np.flatnonzero(group), np.bincount(who, rate, len(group))[group], strict=True
            ):
                n, same = int(n_given[at]), int(n_same[at])
                luck = bdtrc(same - 1, n, (total + 1) / (n + 2))
                if n - same <= (n - total) / 10 and luck < min(0.01, 0.1 / len(n_given)):
                    name = short(self.answer_name(answer), 60)
                    found[int(at)] = (
                        f"Answered “{name}” {same:,} times out of {n:,}; others do so {percent(total / n)} of the time."
                    )
        return found

    # Gold

    @cached_property
    def gold(self) -> Gold:
        return Gold.of(self.labels)

    def label_losses(self) -> np.ndarray | None:
        """(n_labels,) how far each label is from its item's `gold.value`. None if the task cannot say."""
        return None

    @cached_property
    def gold_records(self) -> tuple[GoldRecord, GoldRecord] | None:
        """The annotators' records on all the gold, and on its random part. None if there are none."""
        if self.labels.gold is None or (losses := self.label_losses()) is None:
            return None
        everything = GoldRecord.of(self.labels, losses, self.gold.known)
        return everything, GoldRecord.of(self.labels, losses, self.gold.random)

    def gold_scores(self, loss: np.ndarray) -> dict[str, np.ndarray]:
        """The annotators' mean losses on gold, as a column of their table by its name."""
        return {}

    def gold_columns(self) -> dict[str, np.ndarray]:
        """`n_gold` and `gold_scores`, if the task has any."""
        n, loss = np.zeros(self.labels.n_annotators, dtype=int), np.full(self.labels.n_annotators, np.nan)
        if self.gold_records is not None:
            n, loss = self.gold_records[0].n, self.gold_records[0].loss
        scores = self.gold_scores(loss)
        return {"n_gold": n, **scores} if scores else {}

    def poor_on_gold(self, record: GoldRecord) -> dict[int, str]:
        """By position, a sentence for each annotator whom the random gold alone shows to be poor."""
        return {}

    def gold_verdict(self) -> tuple[int, int]:
        """Of the gold items on which the fit would have overruled the `baseline`, how many side with each in turn."""
        return 0, 0

    # Items

    def item_flags(self) -> pd.DataFrame:
        """`review_items` in the order of the result, with at least `gold`, `doubtful` and `overruled`."""
        raise NotImplementedError

    def doubt(self, flags: pd.DataFrame) -> np.ndarray:
        """(N,) larger for items that are more likely mislabelled."""
        raise NotImplementedError

    def surprise(self, flags: pd.DataFrame) -> np.ndarray:
        """(N,) larger for the overruled items that should be listed first."""
        return -self.doubt(flags)

    def departures(self) -> list[str]:
        """Warnings that the fit is so far from the baseline that it should not be preferred unchecked."""
        return []

    def doubt_meaning(self, flags: pd.DataFrame) -> str:
        """A paragraph above the report's doubtful items."""
        raise NotImplementedError

    def answer_name(self, label: Any) -> str:
        """One value of `labels.label` as the user wrote it."""
        raise NotImplementedError

    def item_cells(self, row: Mapping[str, Any]) -> tuple[str, str, list[str]]:
        """For a row of `item_flags`: the inferred label, a word to mark it with or "", and the `item_columns`."""
        raise NotImplementedError

    def votes(self, place: int, row: Mapping[str, Any]) -> list[tuple[str, int, bool]]:
        """The answers to one item: each one's name, its count (0 to hide it) and whether it is the inferred label."""
        raise NotImplementedError

    def answers(self, place: int) -> Counter[Any]:
        first, end = np.searchsorted(self.labels.item, [place, place + 1])
        return Counter(self.labels.label[first:end].tolist())

    def certainty(self) -> Histogram:
        raise NotImplementedError

    # The crowd

    def alpha(self) -> tuple[float, str]:
        """Krippendorff's alpha, and any words on which labels it leaves out."""
        return krippendorff_alpha(self.labels), ""

    def raw_agreement(self) -> tuple[float, float] | None:
        """The share of pairs of labels on one item that are equal, and that of the items that are unanimous."""
        return None

    def shared_mistakes(self) -> list[str]:
        """A sentence if the random gold shows that the annotators agree with each other more than with the truth."""
        return []

    @property
    def n_units(self) -> int:
        return self.labels.n_items

    def gain(self) -> Gain:
        raise NotImplementedError
