"""Tagged sentences, as shares and estimates see them: each token has a class, and gold comes by the sentence."""

import numpy as np

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.facts import Facts
from pplcrowd.tasks.classification.figures import ClassFacts


class TokenFacts(ClassFacts):
    fits_all_gold = True

    @property
    def unit(self) -> np.ndarray:
        lengths = self.result.extras["lengths"]
        return np.repeat(np.arange(len(lengths)), lengths)

    def stand_ins(self) -> list[np.ndarray]:
        return Facts.stand_ins(self)

    @staticmethod
    def say(experts: Annotations) -> np.ndarray:
        """One expert wins all the ties, so that a span is not pieced together from several."""
        return 1 - 1e-6 * experts.annotator


FACTS = TokenFacts
