"""How `compare` scores held-out tags: whole sentences are held out, and each token counts as an item."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_tags import with_gold_tags
from pplcrowd.data.sequences import TaggedSentences, as_tagged, lengths_of
from pplcrowd.tasks.classification.validation import HeldOutClasses
from pplcrowd.tasks.labels import LabelKind


class HeldOutSentences(HeldOutClasses):
    methods_with_features = ("majority-vote", "auto", "em", "crowd-layer")
    score_meaning, gold_meaning = "log probability of each held-out crowd tag", "token accuracy"

    def __init__(self, kind: LabelKind, y: Any, X: Any, gold: Any) -> None:
        tagged, self.truth = with_gold_tags(as_tagged(y, None) if X is None else as_tagged(X, y), gold, [])
        self.labels, self.X = replace(tagged.annotations, gold=None), tagged.tokens
        kind.check(self.labels)

    def prepare(self, encoder: str | None, device: Any, verbose: bool) -> dict[str, Any]:
        return {"encoder": encoder}

    @cached_property
    def unit(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.X)), lengths_of(self.X))

    def fit(self, estimator: Any, kept: np.ndarray) -> tuple[Annotations, np.ndarray]:
        labels = self.labels
        sentences = ~np.isin(np.arange(len(self.X)), self.unit[labels.item[~kept]])
        tokens = sentences[self.unit]  # those that nobody tagged stay, as their neighbours need them
        item = (np.cumsum(tokens) - 1)[labels.item[kept]]
        seen = replace(labels.select(kept), item=item, item_ids=pd.RangeIndex(tokens.sum(), name="item"))
        estimator.fit(TaggedSentences([self.X[number] for number in np.flatnonzero(sentences)], seen))
        return seen, self.inferred(estimator.result_)

    def predict(self, estimator: Any, items: np.ndarray) -> np.ndarray:
        sentences = np.unique(self.unit[items])
        beliefs = np.concatenate(estimator.predict_proba([self.X[number] for number in sentences]))
        return beliefs[np.searchsorted(np.flatnonzero(np.isin(self.unit, sentences)), items)]


VALIDATION = HeldOutSentences
