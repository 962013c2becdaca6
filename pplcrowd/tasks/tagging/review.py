"""Annotators and tokens of a tagging run, judged for the report."""

import numpy as np

from pplcrowd.tasks.classification.gain import ClassGain
from pplcrowd.tasks.classification.review import ClassReview
from pplcrowd.tasks.review import Gain, Measure


class TagReview(ClassReview):
    item_noun, unit_noun, classes_noun = "token", "sentence", "tags"
    label_noun = "tag"
    unit_numbering = " Sentences are numbered from 0."
    without_sheet = (
        "Copy some sentences from the run's labels.conll, have an expert correct their tags, and fit again with "
        "that file as --gold."
    )
    no_sheet = (
        f"A review sheet has one label for each item, and gold for tags is whole sentences. {without_sheet}"
    )
    gold_is_measure = False

    @property
    def has_spans(self) -> bool:
        """Most tokens are then outside any span, so that accuracy on tokens says little."""
        return "span_f1" in self.result.annotators

    @property
    def measure(self) -> Measure:
        meaning = "Span F1 is how well an annotator's spans match the inferred ones, counting missed and wrong spans."
        return Measure("span_f1", "Span F1", meaning, is_share=True) if self.has_spans else super().measure

    @property
    def guess(self) -> float:
        return -np.inf if self.has_spans else super().guess

    def trials(self) -> np.ndarray:
        if not self.has_spans:
            return super().trials()
        labels = self.labels
        opens = np.array([str(tag).startswith("B") for tag in np.asarray(labels.classes)])
        spans = (opens[labels.label].astype(float) + opens[self.result.label_codes[labels.item]]) / 2
        return np.maximum(np.bincount(labels.annotator, spans, labels.n_annotators), 1)

    @property
    def n_units(self) -> int:
        return len(self.result.extras["lengths"])

    def gain(self) -> Gain:
        return ClassGain(self.result, self.result.extras["lengths"])


REVIEW = TagReview
