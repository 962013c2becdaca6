"""What one more label is expected to tell about an item's class, or about a sentence's tags."""

import numpy as np
import pandas as pd
from scipy import sparse

from pplcrowd.results.result import Result

_TINY = 1e-30
_VALUES = 1_000_000  # probabilities worked on at once
_MOST_OUTCOMES = 64


class AnswerGain:
    """The mutual information in bits between an answer y and the true label t: H(p π) − Σ_t p_t H(π[t]).

    A unit that has been asked about holds the beliefs that the pending answers could lead to, each with its
    chance, and a further answer is worth its mean over them. A unit may ask several questions, as a sentence does.

    `beliefs`, (Q, C), are of the questions, `known`, (Q,), marks those with gold, and `confusions` are (R, C, C).
    Unit u has the questions from `starts[u]` up to `starts[u + 1]`. `ids` and `unit` are those of `Gain`.
    """

    def __init__(
        self,
        beliefs: np.ndarray,
        confusions: np.ndarray,
        known: np.ndarray,
        starts: np.ndarray,
        ids: pd.Index,
        unit: np.ndarray,
    ) -> None:
        self.beliefs, self.confusions, self.newcomer = beliefs, confusions, confusions.mean(0)
        self.starts, self.ids, self.unit = starts, ids, unit
        self.noise = np.concatenate([*map(_entropy, _parts(confusions)), [_entropy(self.newcomer)]])
        self.width = int(np.clip(100_000 // beliefs.shape[1] ** 2, 32, 128))
        doubt = np.concatenate([_entropy(part) for part in _parts(beliefs)]) * ~known
        self.doubt = np.add.reduceat(doubt, starts[:-1])
        self.pending: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def first(self, units: np.ndarray, annotator: int) -> np.ndarray:
        matrix, noise = self._matrix(annotator), self.noise[annotator]
        if len(self.ids) == len(self.beliefs):
            return _information(self.beliefs[units], matrix, noise)
        lengths = self.starts[units + 1] - self.starts[units]
        firsts = np.cumsum(lengths) - lengths
        tokens = np.repeat(self.starts[units] - firsts, lengths) + np.arange(lengths.sum())
        return np.add.reduceat(_information(self.beliefs[tokens], matrix, noise), firsts)

    def further(self, unit: int, annotators: np.ndarray) -> np.ndarray:
        chances, beliefs = self._outcomes(unit)
        matrices = self.confusions.take(annotators, axis=0, mode="clip")
        matrices[annotators == len(self.confusions)] = self.newcomer
        return _information(beliefs, matrices, self.noise[annotators]) @ chances

    def ask(self, unit: int, annotator: int) -> None:
        chances, beliefs = self._outcomes(unit)
        matrix = self._matrix(annotator)
        chances = (chances[:, None] * (beliefs @ matrix)).ravel()
        kept = np.flatnonzero(chances > 0)
        if len(kept) > _MOST_OUTCOMES:  # systematic resampling, with no random number
            edges = np.cumsum(chances, dtype=float)
            step = edges[-1] / _MOST_OUTCOMES
            kept, times = np.unique(
                edges.searchsorted((np.arange(_MOST_OUTCOMES) + 0.5) * step), return_counts=True
            )
            chances[kept] = times * step
        before, answer = np.divmod(kept, len(matrix))
        after = beliefs[before] * matrix.T[answer]
        self.pending[unit] = chances[kept], after / after.sum(1, keepdims=True)

    def _outcomes(self, unit: int) -> tuple[np.ndarray, np.ndarray]:
        if unit in self.pending:
            return self.pending[unit]
        beliefs = self.beliefs[self.starts[unit] : self.starts[unit + 1]]
        return np.ones(len(beliefs)), beliefs

    def _matrix(self, annotator: int) -> np.ndarray:
        return self.newcomer if annotator == len(self.confusions) else self.confusions[annotator]


class ClassGain(AnswerGain):
    """Of a result with classes. With `lengths`, the units are sentences of so many items."""

    def __init__(self, result: Result, lengths: np.ndarray | None = None) -> None:
        labels = result.annotations
        assert result.confusions is not None
        starts, ids, unit = np.arange(labels.n_items + 1), labels.item_ids, labels.item
        if lengths is not None:
            starts, ids = np.append(0, np.cumsum(lengths)), pd.RangeIndex(len(lengths))
            unit = np.repeat(np.arange(len(lengths)), lengths)[labels.item]
        super().__init__(_beliefs(result), result.confusions.to_numpy(), result.has_gold, starts, ids, unit)


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    probabilities = probabilities.astype(float, copy=False)
    return -np.einsum("...c,...c", probabilities, np.log2(probabilities + _TINY))


def _information(beliefs: np.ndarray, matrices: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Beliefs (P, C), confusions (..., C, C) and their rows' entropies (..., C) -> (..., P)."""
    beliefs = beliefs.astype(float)
    return _entropy(beliefs @ matrices) - noise @ beliefs.T


def _parts(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, 1 + values.size // _VALUES)


def _beliefs(result: Result) -> np.ndarray:
    """(N, C). Vote shares call a single vote certain, so Bayes' rule on the counted confusions replaces them."""
    probabilities, labels = result.probabilities.to_numpy(), result.annotations
    if result.method != "majority-vote":
        return probabilities
    assert result.confusions is not None
    by_answer = np.log(result.confusions.to_numpy() + _TINY).transpose(0, 2, 1).reshape(-1, labels.n_classes)
    answers = sparse.csr_array(
        (
            np.ones(labels.n_labels, by_answer.dtype),
            (labels.item, labels.annotator * labels.n_classes + labels.label),
        ),
        shape=(labels.n_items, len(by_answer)),
    )
    beliefs = answers @ by_answer
    beliefs += np.log(probabilities.mean(0) + _TINY)
    beliefs -= beliefs.max(1, keepdims=True)
    np.exp(beliefs, out=beliefs)
    beliefs /= beliefs.sum(1, keepdims=True)
    return beliefs
