"""What one more label is expected to tell about an item's class, a sentence's tags or a set of tags."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from pplcrowd.results.result import Result

_TINY = 1e-30
_VALUES = 1_000_000  # probabilities worked on at once
_MOST_OUTCOMES = 64


class AnswerGain:
    """The mutual information in bits between an answer y and the true label t: H(p π) − Σ_t p_t H(π[t]).

    A unit that has been asked about holds the beliefs that the pending answers could lead to, each with its
    chance, and a further answer is worth its mean over them. A unit may ask several questions, as a sentence does.

    `beliefs`, (Q, C), are of the questions, and `confusions` are (R, C, C). Unit u has the next `sizes[u]` questions.
    `ids` and `unit` are those of `Gain`.
    """

    def __init__(
        self, beliefs: np.ndarray, confusions: np.ndarray, sizes: np.ndarray, ids: pd.Index, unit: np.ndarray
    ) -> None:
        self.beliefs, self.starts, self.ids = beliefs, np.append(0, np.cumsum(sizes)), ids
        self.unit: np.ndarray | None = unit
        self.confusions = np.concatenate([confusions, confusions.mean(0, keepdims=True)])
        self.noise, doubt = (
            np.concatenate([_entropy(part) for part in np.array_split(each, 1 + each.size // _VALUES)])
            for each in (self.confusions, beliefs)
        )
        self.doubt = np.add.reduceat(doubt, self.starts[:-1])
        self.pending: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def worth(self, unit: int, annotators: np.ndarray) -> np.ndarray:
        chances, beliefs = self._outcomes(unit)
        surprise = _entropy(beliefs @ self.confusions[annotators])
        return (surprise - self.noise[annotators] @ beliefs.T) @ chances

    def ask(self, unit: int, annotator: int) -> None:
        (chances, beliefs), matrix = self._outcomes(unit), self.confusions[annotator]
        chances = (chances[:, None] * (beliefs @ matrix)).ravel()
        kept = np.flatnonzero(chances > 0)
        if len(kept) > _MOST_OUTCOMES:  # systematic resampling, with no random number
            step = chances.sum() / _MOST_OUTCOMES
            drawn = chances.cumsum().searchsorted((np.arange(_MOST_OUTCOMES) + 0.5) * step)
            kept, times = np.unique(drawn, return_counts=True)
            chances[kept] = times * step
        before, answer = np.divmod(kept, len(matrix))
        after = beliefs[before] * matrix.T[answer]
        self.pending[unit] = chances[kept], after / after.sum(1, keepdims=True)

    def _outcomes(self, unit: int) -> tuple[np.ndarray, np.ndarray]:
        beliefs = self.beliefs[self.starts[unit] : self.starts[unit + 1]].astype(float)
        return self.pending.get(unit, (np.ones(len(beliefs)), beliefs))


def class_gain(result: Result, lengths: np.ndarray | None = None) -> AnswerGain:
    """With `lengths`, the units are sentences of so many items."""
    labels, beliefs = result.annotations, result.probabilities.to_numpy()
    assert result.confusions is not None
    confusions = result.confusions.to_numpy()
    if result.method == "majority-vote":  # shares call one vote certain, so Bayes' rule replaces them
        by_answer = np.log(confusions + _TINY).transpose(0, 2, 1).reshape(-1, labels.n_classes)
        cells = labels.item, labels.annotator * labels.n_classes + labels.label
        answers = sparse.csr_array((np.ones(labels.n_labels), cells), (len(beliefs), len(by_answer)))
        found = softmax(answers @ by_answer + np.log(beliefs.mean(0) + _TINY), axis=1)
        beliefs = np.where(result.has_gold[:, None], beliefs, found)
    sizes = np.ones(labels.n_items, int) if lengths is None else lengths
    ids = labels.item_ids if lengths is None else pd.RangeIndex(len(lengths))
    return AnswerGain(beliefs, confusions, sizes, ids, np.arange(len(sizes)).repeat(sizes)[labels.item])


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    probabilities = probabilities.astype(float, copy=False)
    return -np.einsum("...c,...c", probabilities, np.log2(probabilities + _TINY))
