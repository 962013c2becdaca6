"""How `compare` scores held-out ratings."""

from typing import Any

import numpy as np

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.matching import take
from pplcrowd.results.result import Result
from pplcrowd.tasks.validation import CrossValidation

_BIAS_PRIOR = 5  # ratings with no bias that each annotator's is shrunk by


class HeldOutRatings(CrossValidation):
    methods = ("mean", "auto", "em")
    methods_with_features = (*methods, "crowd-layer-b")
    score_meaning = "negative error on each held-out rating"
    reference_name, gold_meaning = "the mean", "absolute error"

    def inferred(self, result: Result) -> np.ndarray:
        return result.items["label"].to_numpy(float)

    def predict(self, estimator: Any, items: np.ndarray) -> np.ndarray:
        return estimator.predict(take(self.X, items))

    def score(
        self, seen: Annotations, inferred: np.ndarray, beliefs: np.ndarray, who: np.ndarray, given: np.ndarray
    ) -> np.ndarray:
        excess = np.bincount(seen.annotator, seen.label - inferred[seen.item])
        bias = excess / (np.bincount(seen.annotator) + _BIAS_PRIOR)
        return -np.abs(given - beliefs - np.append(bias, 0)[who])

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.abs(beliefs - truth)


VALIDATION = HeldOutRatings
