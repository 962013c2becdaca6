"""How a result with sets of tags is reviewed and scored. Each tag is a question with two answers."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold import read_gold
from pplcrowd.data.io.tables import read_table
from pplcrowd.results.figures import Figures
from pplcrowd.tasks.classification.gain import AnswerGain
from pplcrowd.tasks.classification.review import CHANCE_ALPHA, answer_scores
from pplcrowd.tasks.multi_label.estimates import chosen
from pplcrowd.tasks.multi_label.labels import check_gold_tags, indicators
from pplcrowd.tasks.multi_label.tag_sets import TagSets, set_names, split_tags, summed
from pplcrowd.tasks.review import SURE, Answer, Gain, Measure, Review, Vote, Words, count_wrong
from pplcrowd.tasks.scoring import LEAST_PROBABILITY, Validation, probability_columns, shared_items
from pplcrowd.wording import percent

_HABITS = {"miss_rate": "Misses {} of the true tags", "invent_rate": "Ticks {} of the absent tags"}


class SetReview(Review):
    words = Words(
        labels="answers",
        classes="tags",
        votes="Ticks",
        doubt=f"a tag at under {SURE:.0%} confidence",
        doubtful="Confidence is the estimated chance of being right about the tag that is most in doubt.",
        overruled="Here allowing for who misses tags and who invents them points away from what most ticked.",
    )
    measure = Measure(
        "f1",
        "F1",
        "F1 is how well an annotator's ticks match the true tags. The miss rate is the share of the true tags "
        "that they leave out, and the invent rate is the share of the other tags that they tick.",
        others=tuple(_HABITS),
        on_gold="gold_f1",
    )

    @cached_property
    def members(self) -> sparse.csr_array:
        return TagSets.of(self.labels.classes).members()

    @cached_property
    def chance(self) -> np.ndarray:
        return self.result.probabilities.to_numpy()

    @cached_property
    def ticks(self) -> np.ndarray:
        """(N, K) how many answers have each tag."""
        return summed(self.members[self.labels.label], self.labels.item, self.labels.n_items).toarray()

    def losses(self, against_gold: bool) -> np.ndarray:
        """1 less each answer's F1. The inferred tags of a gold item are its gold."""
        given, true = self.members[self.labels.label], sparse.csr_array(chosen(self.chance))[self.labels.item]
        return abs(given - true).sum(axis=1) / (given + true).sum(axis=1).clip(min=1)

    def about_labels(self, figures: Figures) -> Answer:
        """1 − F1 is the number of wrong and missing tags, over that of the inferred and the true ones together."""
        quality, n_inferred = figures.label_quality, chosen(self.chance).sum()
        assert quality is not None and figures.shares is not None
        meaning = f"tags are probably wrong or missing, where {n_inferred:,} were inferred"
        remark = f"That is an F1 of {quality.value:.1%} ({quality.low:.1%} to {quality.high:.1%})."
        n_true = figures.shares["share"].sum() * len(self.chance)
        return count_wrong(quality, n_inferred + n_true, meaning, remark)

    def trials(self) -> np.ndarray:
        tags = (self.members.sum(axis=1)[self.labels.label] + self.chance.sum(1)[self.labels.item]) / 2
        return np.bincount(self.labels.annotator, tags).clip(min=1)

    def habits(self) -> dict[Any, str]:
        found = dict[Any, str]()
        for name, words in _HABITS.items():
            typical = (rates := self.result.annotators[name]).median()
            for who, rate in rates[rates > max(1.5 * typical, typical + 0.05)].items():
                habit = f"{words.format(percent(rate))}, where {percent(typical)} is typical."
                found[who] = f"{found.get(who, '')} {habit}".strip()
        return found

    @cached_property
    def items(self) -> pd.DataFrame:
        tags, sure = self.result.probabilities.columns.to_numpy(), 0.5 + abs(self.chance - 0.5)
        lead = 2 * self.ticks - np.bincount(self.labels.item)[:, None]  # ticks less the other answers
        table = self.result.items[["label", "n_labels"]].assign(least_sure=tags[sure.argmin(1)])
        table = table.assign(confidence=sure.min(1), majority=set_names(lead > 0, tags))
        overruled = ((lead != 0) & (chosen(self.chance) != (lead > 0))).any(1)
        return self.flagged(table, tied=(lead == 0).any(1), overruled=overruled)

    def cells(self, row: Mapping[str, Any]) -> dict[str, str]:
        shown = super().cells(row) | {"Inferred": ", ".join(split_tags(row["label"])) or "none"}
        return shown | {"Least sure of": "" if row["gold"] else row["least_sure"]}

    def votes(self, place: int) -> list[Vote]:
        tags, ticks, ours = self.result.probabilities.columns, self.ticks[place], chosen(self.chance[place])
        votes = [(tags[at], int(ticks[at]), ours[at]) for at in np.argsort(-ticks) if ticks[at]]
        return [*(votes or [("none", 0, False)]), (f"of {self.answers(place).total():,}", 0, False)]

    def warnings(self) -> list[str]:
        if not (alpha := self.alpha()[0]) < CHANCE_ALPHA:
            return []
        return [
            f"The annotators agree no more than chance would have them (Krippendorff's alpha is {alpha:.3f}), so the "
            "inferred tags say little. Check that the right columns were read, and that the task can be done."
        ]

    def gain(self) -> Gain:
        labels, chance, n = self.labels, self.chance, np.bincount(self.labels.item)[:, None]
        if self.result.method == "majority-vote":  # shares of the votes would call a single answer certain
            chance = np.where(self.gold.known[:, None], chance, (n * chance + chance.mean(0)) / (n + 1))
        miss, invent = (self.result.annotators[name].to_numpy() for name in _HABITS)
        confusions = np.stack([1 - invent, invent, miss, 1 - miss], 1).reshape(-1, 2, 2)
        sizes = np.full(len(chance), chance.shape[1])
        return AnswerGain(_two_answers(chance), confusions, sizes, labels.item_ids, labels.item)


class HeldOutSets(Validation):
    score_meaning, gold_meaning = "log probability of each held-out answer", "mean F1"

    def predictive(self, beliefs: np.ndarray, labels: Annotations, known: np.ndarray) -> np.ndarray:
        ticks = TagSets.of(labels.classes).members()[labels.label].toarray().astype(int)
        who, known = (each.repeat(ticks.shape[1]) for each in (labels.annotator, known))
        return answer_scores(_two_answers(beliefs), who, ticks.ravel(), known).reshape(ticks.shape).sum(1)

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        true = TagSets.of(self.labels.classes).members()[truth.clip(min=0)].toarray() > 0
        return np.where(truth >= 0, f1(chosen(beliefs), true, 1), np.nan)


def _two_answers(chance: np.ndarray) -> np.ndarray:
    return np.c_[1 - chance.ravel(), chance.ravel()]


def f1(found: np.ndarray, true: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Of two boolean arrays (N, K), over all their cells or along an axis. Two empty sets match fully."""
    both, each = (found & true).sum(axis), found.sum(axis) + true.sum(axis)
    return np.where(each > 0, 2 * both / np.maximum(each, 1), 1.0)


def set_scores(label: pd.Series, probabilities: pd.DataFrame, gold: pd.Series) -> dict[str, float]:
    """On the items that have gold. A tag that only the gold has counts as missed.

    `macro_f1` is the mean over the tags that occur in either. `log_loss` is per item and tag.
    """
    rows, gold = shared_items(label.index, gold)
    tags = probabilities.columns.to_numpy()
    check_gold_tags(gold.unique(), tags)
    cells = indicators([*label.iloc[rows], *gold], tags)
    (found, true), chance = np.split(cells, 2), np.zeros((len(rows), cells.shape[1]))
    chance[:, : len(tags)] = probabilities.to_numpy(float)[rows]
    used, both = cells.any(0), (found & true).sum()
    return {
        "n_items": len(rows),
        "micro_f1": float(f1(found, true)),
        "macro_f1": float(f1(found, true, 0)[used].mean()) if used.any() else 1.0,
        "precision": float(both / found.sum()) if found.any() else float("nan"),
        "recall": float(both / true.sum()) if true.any() else float("nan"),
        "exact_match": float((found == true).all(1).mean()),
        "log_loss": float(-np.log(np.maximum(np.where(true, chance, 1 - chance), LEAST_PROBABILITY)).mean()),
    }


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    table = read_table(path, encoding)
    label, truth = (read_gold(each, "multi-label", encoding=encoding) for each in (path, gold))
    return set_scores(label, probability_columns(table, label.index), truth)


REVIEW, VALIDATION = SetReview, HeldOutSets
