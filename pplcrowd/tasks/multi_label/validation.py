"""How `compare` scores held-out sets of tags."""

from functools import cached_property

import numpy as np
from scipy import sparse

from pplcrowd.data.annotations import Annotations
from pplcrowd.tasks.multi_label.estimates import chosen, counted_rates
from pplcrowd.tasks.multi_label.scoring import f1
from pplcrowd.tasks.multi_label.tag_sets import TagSets
from pplcrowd.tasks.validation import CrossValidation


class HeldOutSets(CrossValidation):
    methods = methods_with_features = ("majority-vote", "auto")
    score_meaning = "log probability of each held-out answer"
    reference_name, gold_meaning = "majority vote", "mean F1"

    @cached_property
    def members(self) -> sparse.csr_array:
        return TagSets.of(self.labels.classes).members()

    def score(
        self, seen: Annotations, inferred: np.ndarray, beliefs: np.ndarray, who: np.ndarray, given: np.ndarray
    ) -> np.ndarray:
        rates = counted_rates(seen, inferred)
        miss, invent = (
            np.append(rates[name], rates[name].mean())[who, None] for name in ("miss_rate", "invent_rate")
        )
        chance = 0.005 + 0.99 * (beliefs * (1 - miss) + (1 - beliefs) * invent)  # so that no one tick decides
        return np.log(np.where(self.members[given].toarray(), chance, 1 - chance)).sum(1)

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        true = self.members[truth.clip(min=0)].toarray() > 0
        return np.where(truth >= 0, f1(chosen(beliefs), true, 1), np.nan)


VALIDATION = HeldOutSets
