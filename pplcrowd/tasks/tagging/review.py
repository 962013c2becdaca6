"""How a result with tagged sentences is reviewed and scored. Each token is an item."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.attach import attach_gold
from pplcrowd.data.notes import warn
from pplcrowd.errors import InputError
from pplcrowd.results.result import Result
from pplcrowd.tasks.classification.gain import class_gain
from pplcrowd.tasks.classification.review import ClassReview, HeldOutClasses
from pplcrowd.tasks.labels import LabelKind
from pplcrowd.tasks.review import Gain, Measure, Words
from pplcrowd.tasks.tagging.bio import tag_scores
from pplcrowd.tasks.tagging.conll import read_conll
from pplcrowd.tasks.tagging.gold import gold_rows
from pplcrowd.tasks.tagging.labels import as_labels, as_tokens
from pplcrowd.tasks.tagging.sentences import TaggedSentences, lengths_of
from pplcrowd.tasks.tagging.span_files import SPANS, is_table


class TagReview(ClassReview):
    words = Words(item="token", unit="sentence", label="tag", classes="tags")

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
        tagged, self.truth = attach_gold(*as_tokens(as_labels(X, y), gold, []), [], sees_all=True)
        self.labels, self.X = replace(tagged.annotations, item_table=None), tagged.tokens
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


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    """On the sentences that both files have. A character span is right if its label and both its ends are."""
    if is_table(gold):
        path = path.with_name("labels.csv") if path.name == "labels.conll" else path
        return SPANS.score(
            path, gold, encoding, {"": lambda ours, true: (ours[:, None] == true).all(2).sum()}
        )
    found, notes = read_conll(path, last_column=True, encoding=encoding), list[str]()
    truth = gold_rows(found.tokens, read_conll(gold, last_column=True, encoding=encoding), notes)
    pairs = [(row, tags.get(1, [None])) for row, tags in zip(truth, found.tags, strict=True) if row]
    if any(None in tags for _, tags in pairs):
        raise InputError(f"{path} has tokens with no tag, so it cannot be scored.")
    for note in notes:
        warn([], note)
    return {"n_sentences": len(pairs), **tag_scores(*zip(*pairs, strict=True))}


REVIEW, VALIDATION = TagReview, HeldOutSentences
