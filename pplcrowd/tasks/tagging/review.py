"""How a result with tagged sentences is reviewed and scored. Each token is an item."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.attach import attach_gold
from pplcrowd.data.sequences import TaggedSentences, as_tagged, lengths_of
from pplcrowd.results.result import Result
from pplcrowd.tasks.classification.gain import class_gain
from pplcrowd.tasks.classification.review import ClassReview, HeldOutClasses
from pplcrowd.tasks.labels import LabelKind
from pplcrowd.tasks.review import Gain, Measure, Words
from pplcrowd.tasks.tagging.scoring import score_file as score_file


class TagReview(ClassReview):
    words = Words(
        item="token",
        unit="sentence",
        label="tag",
        classes="tags",
        no_sheet="Gold for tags is whole sentences. Copy some from the run's labels.conll, have an expert correct "
        "their tags, and fit again with that file as --gold.",
    )

    @property
    def n_units(self) -> int:
        return len(self.result.extras["lengths"])

    @cached_property
    def measure(self) -> Measure:  # type: ignore[override]
        """Where there are spans most tokens are outside them, so that accuracy on tokens says little."""
        meaning = "Span F1 is how well an annotator's spans match the inferred ones, counting missed and wrong spans."
        spans = Measure("span_f1", "Span F1", meaning, on_gold="gold_accuracy")
        return spans if spans.column in self.result.annotators else super().measure

    def trials(self) -> np.ndarray:
        if self.measure.column != "span_f1":
            return super().trials()
        labels, opens = self.labels, pd.Index(self.labels.classes).str.startswith("B").astype(float)
        spans = (opens[labels.label] + opens[self.result.label_codes[labels.item]]) / 2
        return np.bincount(labels.annotator, spans, labels.n_annotators).clip(min=1)

    def gain(self) -> Gain:
        return class_gain(self.result, self.result.extras["lengths"])


class HeldOutSentences(HeldOutClasses):
    methods_with_features = ("majority-vote", "auto", "em", "crowd-layer")
    score_meaning, gold_meaning = "log probability of each held-out crowd tag", "token accuracy"

    def __init__(self, kind: LabelKind, y: Any, X: Any, gold: Any) -> None:
        tagged = as_tagged(y, None) if X is None else as_tagged(X, y)
        tagged, self.truth = attach_gold(tagged, gold, [], sees_all=True)
        self.labels, self.X = tagged.annotations, tagged.tokens
        self.unit = np.repeat(np.arange(len(self.X)), lengths_of(self.X))

    def fit(self, estimator: Any, kept: np.ndarray) -> Result:
        labels = self.labels
        sentences = ~np.isin(np.arange(len(self.X)), self.unit[labels.item[~kept]])
        tokens = sentences[self.unit]  # those that nobody tagged stay, as their neighbours need them
        item = (np.cumsum(tokens) - 1)[labels.item[kept]]
        seen = replace(labels.select(kept), item=item, item_ids=pd.RangeIndex(tokens.sum(), name="item"))
        return estimator.fit(TaggedSentences([self.X[at] for at in np.flatnonzero(sentences)], seen)).result_

    def predict(self, estimator: Any, items: np.ndarray) -> np.ndarray:
        sentences = np.unique(self.unit[items])
        beliefs = np.concatenate(estimator.predict_proba([self.X[number] for number in sentences]))
        return beliefs[np.searchsorted(np.flatnonzero(np.isin(self.unit, sentences)), items)]


REVIEW, VALIDATION = TagReview, HeldOutSentences
