"""How `compare` scores held-out classes."""

import numpy as np
import torch

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.em import Counts
from pplcrowd.results.tables import most_likely
from pplcrowd.tasks.validation import CrossValidation


class HeldOutClasses(CrossValidation):
    methods: tuple[str, ...] = ("majority-vote", "auto", "dawid-skene", "one-coin", "glad")
    methods_with_features: tuple[str, ...] = ("majority-vote", "auto", "dawid-skene", "lfcx", "crowd-layer")
    score_meaning = "log probability of each held-out crowd label"
    reference_name, gold_meaning = "majority vote", "accuracy"

    def score(
        self, seen: Annotations, inferred: np.ndarray, beliefs: np.ndarray, who: np.ndarray, given: np.ndarray
    ) -> np.ndarray:
        counts = Counts(CrowdData(seen))
        confusions = counts.confusions(torch.tensor(inferred, dtype=torch.get_default_dtype())).numpy()
        confusions = np.concatenate([confusions, confusions.mean(0, keepdims=True)])
        chance = (beliefs * confusions[who, :, given]).sum(1)
        return np.log(0.99 * chance + 0.01 / seen.n_classes)  # so that no one label decides the ranking

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.where(truth >= 0, most_likely(beliefs) == truth, np.nan)


VALIDATION = HeldOutClasses
