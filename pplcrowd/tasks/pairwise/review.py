"""Annotators and items of a run on comparisons, judged for the report."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, betaincinv, ndtri

from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.results.figures import MODEL, Figure, Figures
from pplcrowd.results.tables import INTERVAL
from pplcrowd.tasks.answers import NEW_ITEMS, WRONG, Answer, Row, complement, share_text
from pplcrowd.tasks.pairwise.gain import ComparisonGain
from pplcrowd.tasks.pairwise.pairs import LEFT, OUTCOMES, RIGHT, TIE, Pairs
from pplcrowd.tasks.review import Gain, Histogram, Measure, Review
from pplcrowd.wording import percent

_POOR = 1 / 3  # of the way from a coin's accuracy to the median annotator's
_DOUBTFUL = 0.5  # sd, as a share of the sd of all the scores
_N_TOP = 5
_MOVED = 0.25  # of a group's length


class ComparisonReview(Review):
    labels_noun, votes_title = "comparisons", "Record"
    baseline, overruling = "win rate", "item is ranked far from"
    doubt_reason = "a score whose likely error is over half the spread of all the scores"
    no_doubt = "Every score is known exactly."
    least_doubt = 1e-12
    overruled_meaning = (
        "The fit allows for how strong an item's rivals were and for who judged it. That moves these items by over a "
        "quarter of the ranking from where their share of wins would put them. The largest move comes first."
    )
    without_sheet = (
        "Have an expert compare some pairs, and add their answers to the labels as one more annotator's. Or have "
        "them rate some items on a scale of their own, and fit again with that file as --gold."
    )
    no_sheet = f"A review sheet asks for each item's label, and these items have only scores. {without_sheet}"
    item_columns = ("± sd", "Rank", "Win rate")

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs.of(self.labels)

    @cached_property
    def outcomes(self) -> np.ndarray:
        """(R, 3) how often each annotator gave each outcome."""
        labels = self.labels
        cell = 3 * labels.annotator + labels.label
        return np.bincount(cell, minlength=3 * labels.n_annotators).reshape(-1, 3)

    def about_labels(self, figures: Figures) -> Answer:
        assert figures.label_quality is not None
        pairs = "pairs of items" if self.pairs.n_groups == 1 else "pairs of items within a group"
        meaning = f"of all {pairs} are probably ranked in the wrong order"
        return Answer.of(WRONG, complement(figures.label_quality), share_text, meaning)

    def about_shares(self, figures: Figures) -> Answer:
        """Comparisons have no classes, so this gives the best items, of those whose scores share a scale."""
        n_groups, table = self.pairs.n_groups, self.result.items[self.pairs.group == 0]
        top = table.nlargest(_N_TOP, "score")
        ends = top["score"].to_numpy()[:, None] + np.outer(top["sd"], [0, *ndtri(INTERVAL)])
        decimals = int(np.clip(np.ceil(1.2 - np.log10(table["score"].std(ddof=0) or 1)), 0, 12))
        text, span = f"{{:z,.{decimals}f}}".format, (table["score"].min(), ends.max())
        rows = [Row.of(name, each, text, span) for name, each in zip(top.index, ends, strict=True)]
        remark = (
            f"These are from the largest of {n_groups:,} groups that were never compared with each other."
        )
        return Answer("The highest scores", basis=MODEL, rows=rows, remark=remark if n_groups > 1 else "")

    def about_model(self, quality: Figure) -> Answer:
        meaning = "of pairs of new items like these will be put in the right order by the model"
        return Answer.of(NEW_ITEMS, quality, share_text, meaning, "A coin would get 50%.")

    @property
    def measure(self) -> Measure:
        meaning = (
            "Accuracy is how often an annotator chooses the better item of a typical pair, with ties left out. "
            "A coin gets 50%."
        )
        return Measure("accuracy", "Accuracy", meaning, is_share=True)

    def approximate_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Jeffreys' interval, over the comparisons in which they chose."""
        n = self.outcomes[:, LEFT] + self.outcomes[:, RIGHT]
        right = self.result.annotators["accuracy"].to_numpy() * n
        low, high = (betaincinv(right + 0.5, n - right + 0.5, level) for level in INTERVAL)
        return low, high

    def why_poor(self, table: pd.DataFrame) -> np.ndarray:
        typical, high = table["accuracy"].median(), table["accuracy_high"].to_numpy()
        reasons = np.full(len(table), "", dtype=object)
        reasons[high < 0.5 + _POOR * (typical - 0.5)] = (
            f"Little better than a coin, where the typical annotator is right {percent(typical)} of the time."
        )
        reasons[high < 0.5] = "They choose the worse item more often than not."
        return reasons

    def habits(self) -> Mapping[Any, str]:
        """Beyond luck, and beyond the crowd's own share, since the better item may mostly be shown on one side."""
        found, chose = {}, self.outcomes[:, LEFT] + self.outcomes[:, RIGHT]
        for outcome, n, habit in (
            (TIE, self.outcomes.sum(1), "Calls a tie"),
            (LEFT, chose, "Chooses the left item"),
            (RIGHT, chose, "Chooses the right item"),
        ):
            given = self.outcomes[:, outcome]
            usual = given.sum() / n.sum()
            clear = (given > (usual + 0.15) * n) & (bdtrc(given - 1, n, usual) < 0.1 / max(10, len(n)))
            for at in np.flatnonzero(clear):
                found[self.labels.annotator_ids[at]] = (
                    f"{habit} {percent(given[at] / n[at])} of the time, where the crowd does so {percent(usual)}."
                )
        return found

    def one_answer(self) -> dict[int, str]:
        return Review.one_answer(ComparisonReview(replace(self.result, annotations=self.pairs.labels)))

    def item_flags(self) -> pd.DataFrame:
        pairs, gold = self.pairs, self.result.has_gold
        table = self.result.items.assign(group=pairs.group + 1, win_rate=pairs.win_rate)
        by_group = table.groupby("group")
        # Items with equal win rates could stand anywhere among themselves.
        place = by_group["score"].rank()
        low = by_group["win_rate"].rank("min")
        high = by_group["win_rate"].rank("max")
        moved = place - place.clip(low, high)
        return table.assign(
            places_moved=moved,
            gold=gold,
            doubtful=table["sd"] > _DOUBTFUL * table["score"].std(ddof=0),
            overruled=moved.abs() > np.maximum(1, _MOVED * by_group["score"].transform("size")),
        )

    def doubt(self, flags: pd.DataFrame) -> np.ndarray:
        return flags["sd"].to_numpy()

    def surprise(self, flags: pd.DataFrame) -> np.ndarray:
        return flags["places_moved"].abs().to_numpy()

    def doubt_meaning(self, flags: pd.DataFrame) -> str:
        return (
            "The scores of these items are the least certain, as they were compared seldom, or only with far "
            "better or far worse items. A score is usually within two standard deviations (sd) of the truth."
        )

    def answer_name(self, label: Any) -> str:
        return OUTCOMES[int(label)]

    def item_cells(self, row: Mapping[str, Any]) -> tuple[str, str, list[str]]:
        return f"{row['score']:z.3g}", "", [f"{row['sd']:.2g}", f"{row['rank']:,}", f"{row['win_rate']:.0%}"]

    def votes(self, place: int, row: Mapping[str, Any]) -> list[tuple[str, int, bool]]:
        record = zip(("won", "tied", "lost"), self.pairs.record[place].tolist(), strict=True)
        return [(name, n, False) for name, n in record if n]

    def certainty(self) -> Histogram:
        return Histogram(*np.histogram(self.result.items["sd"], 20), "Likely error of the score (sd)")

    def alpha(self) -> tuple[float, str]:
        """On the pairs that were compared more than once, whichever item was on the left.

        Each label also counts mirrored, so that the order of the ids cannot make one outcome the usual one.
        """
        labels = self.labels
        left, right = labels.item, labels.further["right"]
        pairs, pair = np.unique(
            np.r_[left * labels.n_items + right, right * labels.n_items + left], return_inverse=True
        )
        mirrored = replace(
            labels,
            item=pair,
            annotator=np.tile(labels.annotator, 2),
            label=np.r_[labels.label, RIGHT - labels.label],
            item_ids=pd.RangeIndex(len(pairs)),
        )
        return krippendorff_alpha(mirrored), " on the pairs that were compared more than once"

    def gain(self) -> Gain:
        return ComparisonGain(self.result)


REVIEW = ComparisonReview
