"""Annotators and items of a classification run, judged for the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import bdtr

from pplcrowd.results.figures import MODEL, Figure, Figures
from pplcrowd.results.gold import FEWEST_RANDOM, Gold
from pplcrowd.results.tables import most_likely
from pplcrowd.tasks.answers import NEW_ITEMS, WRONG, Answer, share_text, wrong_among
from pplcrowd.tasks.classification.gain import ClassGain
from pplcrowd.tasks.classification.warnings import departure_warnings
from pplcrowd.tasks.gold_record import GoldRecord
from pplcrowd.tasks.review import BOTH, SURE, Gain, Histogram, Measure, Review, share_interval
from pplcrowd.wording import percent, short

_BEHIND = 0.15  # accuracy below the median annotator's
_NEAR_GUESSING = 0.05  # accuracy above a guess's
# Annotators who err independently agree less often than they are right.
_TOO_ALIKE = 0.03  # agreement above accuracy


class ClassReview(Review):
    classes_noun = "classes"
    label_noun = "label"

    def about_labels(self, figures: Figures) -> Answer:
        quality, n = figures.label_quality, self.labels.n_items
        assert quality is not None
        meaning = f"of the {n:,} inferred {self.label_noun}s ({1 - quality.value:.1%}) are probably wrong"
        remark = ""
        if self.result.method == "majority-vote" and quality.basis == MODEL:
            remark = "This is only rough, as the vote takes the share of dissenting votes for the chance of a mistake."
        return Answer.of(WRONG, wrong_among(quality, n), "{:,.0f}".format, meaning, remark)

    def about_model(self, quality: Figure) -> Answer:
        times = np.bincount(self.result.label_codes)
        commonest = short(self.answer_name(times.argmax()), 30)
        meaning = f"of new {self.item_noun}s like these will get the right {self.label_noun} from the model"
        share = percent(times.max() / times.sum())
        remark = f"Always answering “{commonest}” would match {share} of the inferred {self.label_noun}s."
        return Answer.of(NEW_ITEMS, quality, share_text, meaning, remark)

    @property
    def annotators_basis(self) -> str:
        return BOTH if "correction" in self.result.extras else MODEL

    @property
    def measure(self) -> Measure:
        meaning = "Accuracy is the estimated chance that an annotator's label is right."
        return Measure("accuracy", "Accuracy", meaning, is_share=True)

    @property
    def guess(self) -> float:
        """The measure of an annotator who answers at random."""
        return 1 / self.labels.n_classes

    def trials(self) -> np.ndarray:
        """(R,) the count that each annotator's measure is a share of."""
        return self.result.annotators["n_labels"].to_numpy(float)

    def approximate_interval(self) -> tuple[np.ndarray, np.ndarray]:
        return share_interval(self.result.annotators[self.measure.column].to_numpy(float), self.trials())

    def why_poor(self, table: pd.DataFrame) -> np.ndarray:
        measure, guess = self.measure, self.guess
        value, _, high = (table[name].to_numpy() for name in measure.columns)
        typical, reasons = table[measure.column].median(), np.full(len(table), "", dtype=object)
        for at in np.flatnonzero(high < max(typical - _BEHIND, min(guess + _NEAR_GUESSING, typical))):
            verdict = f"Well below the typical annotator's {typical:.0%}."
            if high[at] < guess:
                verdict = f"Worse than guessing ({guess:.0%}). They may have misread the task."
            elif value[at] < guess + _NEAR_GUESSING:
                verdict = f"About as good as guessing ({guess:.0%})."
            reasons[at] = verdict
        return reasons

    def habits(self) -> dict[Any, str]:
        """Each annotator's commonest mistake among those made 4 times and on a fifth of a class."""
        labels = self.labels
        classes = np.asarray(labels.classes)
        n_classes = labels.n_classes
        inferred = self.result.label_codes[labels.item]
        row, wrong = labels.annotator * n_classes + inferred, labels.label != inferred
        cells, times = np.unique(row[wrong] * n_classes + labels.label[wrong], return_counts=True)
        out_of = np.bincount(row)[cells // n_classes]
        often = np.flatnonzero((times >= 4) & (5 * times >= out_of))
        often = often[np.argsort(times[often], kind="stable")]
        commonest = dict(zip((cells[often] // n_classes**2).tolist(), often.tolist(), strict=True))
        mistakes = {}
        for annotator, at in commonest.items():
            true, given = (short(classes[code], 30) for code in divmod(cells[at] % n_classes**2, n_classes))
            mistakes[labels.annotator_ids[annotator]] = (
                f"Took “{true}” for “{given}” {times[at]:,} times out of {out_of[at]:,}."
            )
        return mistakes

    def label_losses(self) -> np.ndarray:
        return (self.labels.label != self.gold.value[self.labels.item]).astype(float)

    def gold_scores(self, loss: np.ndarray) -> dict[str, np.ndarray]:
        return {"gold_accuracy": 1 - loss}

    def poor_on_gold(self, record: GoldRecord) -> dict[int, str]:
        right, bar = (record.n * (1 - record.loss)).round(), (1 - record.others - _BEHIND).clip(0, 1)
        poor = bdtr(right, record.n, bar) < min(0.01, 0.1 / len(right))
        return {
            int(at): (
                f"Right on {right[at]:,.0f} of {record.n[at]:,} random gold {self.item_noun}s, where the others "
                f"got {1 - record.others[at]:.0%} right."
            )
            for at in np.flatnonzero(poor)
        }

    def gold_verdict(self) -> tuple[int, int]:
        if (probabilities := self.result.extras.get("without_gold")) is None or self.labels.gold is None:
            return 0, 0
        places = np.flatnonzero(self.gold.known)
        votes, truth = self._vote_counts()[places].toarray(), self.gold.value[places]
        leads = votes == votes.max(1, keepdims=True)
        rows = np.arange(len(places))
        inferred = most_likely(probabilities)
        overruled = ~leads[rows, inferred]
        return int((overruled & (inferred == truth)).sum()), int((overruled & leads[rows, truth]).sum())

    def item_flags(self) -> pd.DataFrame:
        result, labels, best = self.result, self.labels, self.result.label_codes
        votes, rows = self._vote_counts(), np.arange(labels.n_items)
        most = votes.max(axis=1).toarray().ravel()
        row = np.repeat(rows.astype(np.int32), np.diff(votes.indptr))
        leads = np.flatnonzero(votes.data == most[row])[::-1]
        overruled = np.bincount(labels.item[labels.label == best[labels.item]], minlength=len(rows)) < most
        majority = best.copy()
        majority[row[leads]] = votes.indices[leads]
        table = result.items[[name for name in result.items if not name.startswith("p_")]]
        return table.assign(
            majority=pd.Categorical.from_codes(np.where(overruled, majority, best), pd.Index(labels.classes)),
            tied=np.bincount(row[leads], minlength=len(rows)) > 1,
            gold=result.has_gold,
            doubtful=table["confidence"] < SURE - 1e-6,
            overruled=overruled,
        )

    def doubt(self, flags: pd.DataFrame) -> np.ndarray:
        return 1 - flags["confidence"].to_numpy()

    def departures(self) -> list[str]:
        """Only gold can tell whether the fit or the votes are right, so a sample of it ends these warnings."""
        gold = Gold.of(self.labels)
        if gold.is_sample or gold.known.all():
            return []
        return departure_warnings(
            self._vote_counts()[np.flatnonzero(~gold.known)], self.result, ~gold.known, self.item_noun
        )

    def doubt_meaning(self, flags: pd.DataFrame) -> str:
        counted = self.result.method == "majority-vote"
        meaning = (
            "the label's share of the votes" if counted else "the estimated chance that the label is right"
        )
        caveat = (
            "It was calibrated on the random gold."
            if "correction" in self.result.extras
            else "It cannot see a mistake that all the annotators share, so take it as optimistic."
        )
        return f"These {self.item_noun}s have the least certain labels. Confidence is {meaning}. {caveat}"

    def answer_name(self, label: Any) -> str:
        return str(np.asarray(self.labels.classes)[int(label)])

    def item_cells(self, row: Mapping[str, Any]) -> tuple[str, str, list[str]]:
        confidence = row["confidence"] if row["gold"] else min(row["confidence"], 0.999)
        return str(row["label"]), "", [percent(confidence)]

    def votes(self, place: int, row: Mapping[str, Any]) -> list[tuple[str, int, bool]]:
        named = [(self.answer_name(label), n) for label, n in self.answers(place).most_common()]
        votes = [(name, n, name == str(row["label"])) for name, n in named]
        return votes if len(votes) <= 8 else [*votes[:5], ("…", 0, False)]

    def certainty(self) -> Histogram:
        edges = np.linspace(0, 1, 21)[20 // self.labels.n_classes :]
        confidence = np.clip(self.result.items["confidence"].to_numpy(float) + 1e-6, 0, 1)
        return Histogram(*np.histogram(confidence, edges), "Confidence in the inferred label", SURE)

    def raw_agreement(self) -> tuple[float, float] | None:
        """Only labels by different annotators are compared, as people mostly agree with themselves."""
        labels = self.labels
        n = np.bincount(labels.item, minlength=labels.n_items)
        own_same = own_pairs = n
        if labels.n_repeats:
            rows = pd.DataFrame({"item": labels.item, "annotator": labels.annotator, "label": labels.label})
            own_same, own_pairs = (
                (rows.value_counts(keys) ** 2).groupby("item").sum().to_numpy()
                for keys in (["item", "annotator", "label"], ["item", "annotator"])
            )
        same, pairs = self._vote_counts().astype(np.int64).power(2).sum(axis=1) - own_same, n**2 - own_pairs
        if not pairs.any():
            return None
        return np.mean(same[pairs > 0] / pairs[pairs > 0]), np.mean((same == pairs)[pairs > 0])

    def shared_mistakes(self) -> list[str]:
        votes = self._vote_counts()
        places = np.flatnonzero(self.gold.random & (votes.sum(axis=1) > 1))
        if len(places) < FEWEST_RANDOM:
            return []
        votes = votes[places].toarray().astype(float)
        n = votes.sum(1)
        agree = np.mean(((votes**2).sum(1) - n) / (n * (n - 1)))
        right = np.mean(votes[np.arange(len(places)), self.gold.value[places]] / n)
        if agree < right + _TOO_ALIKE:
            return []
        return [
            f"The annotators share their mistakes: on the random gold they agree with each other {percent(agree)} of "
            f"the time, and with the truth only {percent(right)}."
        ]

    def gain(self) -> Gain:
        return ClassGain(self.result)

    def _vote_counts(self) -> sparse.csr_array:
        """(N, C)"""
        labels = self.labels
        cells = labels.item.astype(np.int32), labels.label.astype(np.int32)
        return sparse.csr_array(
            (np.ones(labels.n_labels, np.int32), cells), (labels.n_items, labels.n_classes)
        )


REVIEW = ClassReview
