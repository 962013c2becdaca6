"""Annotators and items of a multi-label run, judged for the report."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pplcrowd.results.figures import Figure, Figures
from pplcrowd.tasks.answers import NEW_ITEMS, WRONG, Answer, share_text, wrong_among
from pplcrowd.tasks.gold_record import FEWEST_GOLD, GoldRecord
from pplcrowd.tasks.multi_label.estimates import chosen
from pplcrowd.tasks.multi_label.gain import tag_gain
from pplcrowd.tasks.multi_label.tag_sets import TagSets, set_names, split_tags, summed
from pplcrowd.tasks.review import SURE, Gain, Histogram, Measure, Review, share_interval
from pplcrowd.wording import percent

_BEHIND = 0.15  # F1 below the median annotator's
_FAR_ON_GOLD = 3.0  # standard errors
_NONE = "none"


class SetReview(Review):
    labels_noun, classes_noun, votes_title = "answers", "tags", "Ticks"
    doubt_reason = f"a tag at under {SURE:.0%} confidence"
    no_doubt = "Every tag of every item has over 99% confidence."
    overruled_meaning = (
        "Here the inferred tags are not those that most annotators ticked, once it is allowed for who misses tags "
        "and who invents them. The surest cases come first."
    )
    annotator_columns, item_columns = ("miss_rate", "invent_rate"), ("Least sure of", "Confidence")

    @cached_property
    def sets(self) -> TagSets:
        return TagSets.of(self.labels.classes)

    @cached_property
    def members(self) -> sparse.csr_array:
        return self.sets.members()

    def about_labels(self, figures: Figures) -> Answer:
        """1 − F1 is the number of wrong and missing tags, over that of the inferred and the true ones together."""
        quality, n_inferred = figures.label_quality, int(chosen(self.result.probabilities.to_numpy()).sum())
        assert quality is not None and figures.shares is not None
        wrong = wrong_among(quality, n_inferred + figures.shares["share"].sum() * self.labels.n_items)
        meaning = f"tags are probably wrong or missing, where {n_inferred:,} were inferred"
        remark = f"That is an F1 of {quality.value:.1%} ({quality.low:.1%} to {quality.high:.1%})."
        return Answer.of(WRONG, wrong, "{:,.0f}".format, meaning, remark)

    def about_model(self, quality: Figure) -> Answer:
        meaning = "is the F1 that the model's tags will have on new items like these"
        remark = "F1 is 100% if no tag is wrong and none is missing."
        return Answer.of(NEW_ITEMS, quality, share_text, meaning, remark)

    @property
    def measure(self) -> Measure:
        meaning = (
            "F1 is how well an annotator's ticks match the true tags. The miss rate is the share of the true tags "
            "that they leave out, and the invent rate is the share of the other tags that they tick."
        )
        return Measure("f1", "F1", meaning, is_share=True)

    def approximate_interval(self) -> tuple[np.ndarray, np.ndarray]:
        labels, present = self.labels, self.result.probabilities.to_numpy().sum(1)
        tags = (self.members.sum(axis=1)[labels.label] + present[labels.item]) / 2
        return share_interval(
            self.result.annotators["f1"].to_numpy(), np.bincount(labels.annotator, tags).clip(min=1)
        )

    def why_poor(self, table: pd.DataFrame) -> np.ndarray:
        typical, habits = table["f1"].median(), self.habits()
        reasons = np.full(len(table), "", dtype=object)
        for at in np.flatnonzero(table["f1_high"] < typical - _BEHIND):
            reasons[at] = (
                f"Well below the typical annotator's {typical:.0%}. {habits.get(table.index[at], '')}".strip()
            )
        return reasons

    def habits(self) -> dict[Any, str]:
        table, found = self.result.annotators, dict[Any, str]()
        for name, words in (
            ("miss_rate", "Misses {} of the true tags"),
            ("invent_rate", "Ticks {} of the absent tags"),
        ):
            typical = table[name].median()
            for who, rate in table[name][table[name] > max(1.5 * typical, typical + 0.05)].items():
                sentence = f"{words.format(percent(rate))}, where {percent(typical)} is typical."
                found[who] = f"{found.get(who, '')} {sentence}".strip()
        return found

    def label_losses(self) -> np.ndarray:
        """1 less the F1 of each answer against its item's gold."""
        losses, rows = np.zeros(self.labels.n_labels), np.flatnonzero(self.gold.known[self.labels.item])
        given = self.members[self.labels.label[rows]]
        true = self.members[self.gold.value[self.labels.item[rows]]]
        losses[rows] = abs(given - true).sum(axis=1) / (given + true).sum(axis=1).clip(min=1)
        return losses

    def gold_scores(self, loss: np.ndarray) -> dict[str, np.ndarray]:
        return {"gold_f1": 1 - loss}

    def poor_on_gold(self, record: GoldRecord) -> dict[int, str]:
        # A few equal losses have no spread, so the error has a floor.
        error = np.maximum(record.error, 0.25 / np.sqrt(record.n.clip(min=1)))
        poor = (record.n >= FEWEST_GOLD) & (record.loss - _FAR_ON_GOLD * error > record.others + _BEHIND)
        return {
            int(at): (
                f"An F1 of {1 - record.loss[at]:.0%} on {record.n[at]:,} random gold items, where the others "
                f"had {1 - record.others[at]:.0%}."
            )
            for at in np.flatnonzero(poor)
        }

    def gold_verdict(self) -> tuple[int, int]:
        if (probabilities := self.result.extras.get("without_gold")) is None:
            return 0, 0
        places = np.flatnonzero(self.gold.known)
        lead, truth = self._lead()[places], self.members[self.gold.value[places]].toarray() > 0
        overruled = (lead != 0) & (chosen(probabilities) != (lead > 0))
        score = (overruled * np.where(chosen(probabilities) == truth, 1, -1)).sum(1)
        return int((score > 0).sum()), int((score < 0).sum())

    def item_flags(self) -> pd.DataFrame:
        result, chance, lead = self.result, self.result.probabilities.to_numpy(), self._lead()
        sure = np.maximum(chance, 1 - chance)
        return result.items[["label", "n_labels"]].assign(
            least_sure=self.sets.tags[sure.argmin(1)],
            confidence=sure.min(1),
            majority=set_names(lead > 0, self.sets.tags),
            tied=(lead == 0).any(1),
            gold=result.has_gold,
            doubtful=sure.min(1) < SURE - 1e-6,
            overruled=((lead != 0) & (chosen(chance) != (lead > 0))).any(1),
        )

    def doubt(self, flags: pd.DataFrame) -> np.ndarray:
        return 1 - flags["confidence"].to_numpy()

    def doubt_meaning(self, flags: pd.DataFrame) -> str:
        counted = self.result.posterior is None
        meaning = "the share of the answers that agree" if counted else "the estimated chance of being right"
        return (
            f"These items have the least certain tags. Confidence is {meaning} about the tag that is most in doubt. "
            "It cannot see a tag that all the annotators miss, so take it as optimistic."
        )

    def answer_name(self, label: Any) -> str:
        return str(np.asarray(self.labels.classes)[int(label)])

    def item_cells(self, row: Mapping[str, Any]) -> tuple[str, str, list[str]]:
        confidence = row["confidence"] if row["gold"] else min(row["confidence"], 0.999)
        least_sure = "" if row["gold"] else str(row["least_sure"])
        return ", ".join(split_tags(row["label"])) or _NONE, "", [least_sure, percent(confidence)]

    def votes(self, place: int, row: Mapping[str, Any]) -> list[tuple[str, int, bool]]:
        ticks, inferred = Counter[str](), split_tags(row["label"])
        for answer, n in self.answers(place).items():
            ticks.update(dict.fromkeys([self.sets.tags[tag] for tag in self.sets.sets[answer]] or [_NONE], n))
        votes = [(tag, n, tag in (inferred or [_NONE])) for tag, n in ticks.most_common()]
        shown = votes if len(votes) <= 8 else [*votes[:7], ("…", 0, False)]
        return [*shown, (f"of {row['n_labels']:,}", 0, False)]

    def certainty(self) -> Histogram:
        chance = self.result.probabilities.to_numpy()
        confidence = np.clip(np.maximum(chance, 1 - chance).min(1) + 1e-6, 0, 1)
        return Histogram(
            *np.histogram(confidence, np.linspace(0.5, 1, 11)), "Confidence in the least sure tag", SURE
        )

    def gain(self) -> Gain:
        return tag_gain(self.result)

    def _lead(self) -> np.ndarray:
        """(N, K) the answers that have each tag, less those that lack it."""
        labels = self.labels
        ticks = summed(self.members[labels.label], labels.item, labels.n_items).toarray()
        return 2 * ticks - np.bincount(labels.item)[:, None]


REVIEW = SetReview
