"""Simulated crowds whose work is not handed out at random, or whose annotators are not independent."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from pplcrowd.data import Annotations

Answers = tuple[np.ndarray, np.ndarray]
"""Items × annotators: what each would answer, and whether they did."""


class _Simulator:
    def __init__(self, seed: int, n_items: int, n_classes: int, uneven: bool) -> None:
        self.rng, self.n_items, self.n_classes = np.random.default_rng(seed), n_items, n_classes
        shares = np.linspace(3 if uneven else 1, 1, n_classes)
        self.truth = self.rng.choice(n_classes, n_items, p=shares / shares.sum())

    def answers(self, accuracy: np.ndarray) -> np.ndarray:
        """`accuracy` is by annotator, or by item and annotator. Errors are even."""
        shape = (self.n_items, accuracy.shape[-1])
        slip = self.rng.integers(1, self.n_classes, shape) * (self.rng.random(shape) >= accuracy)
        return (self.truth[:, None] + slip) % self.n_classes

    def some(self, n_annotators: int, each: np.ndarray | int) -> np.ndarray:
        return self.rng.random((self.n_items, n_annotators)).argsort(1) < np.reshape(each, (-1, 1))

    def hard_items(self, on_hard: int, on_easy: int) -> Answers:
        hard = self.rng.random(self.n_items) < 0.25
        accuracy = np.where(hard, 0.45 if self.n_classes > 2 else 0.6, 0.95)
        return self.answers(np.tile(accuracy, (20, 1)).T), self.some(20, np.where(hard, on_hard, on_easy))

    def teams(self) -> Answers:
        team, size = self.answers(np.array([0.9])), 5 * self.n_classes
        given = np.tile(self.some(5, 3), self.n_classes) & (np.arange(size) // 5 == team)
        return self.answers(np.full(size, 0.85)), given

    def skipping(self) -> Answers:
        answers = self.answers(np.full(12, 0.75))
        kept = (answers != np.arange(12) % self.n_classes) | (self.rng.random(answers.shape) < 0.05)
        return answers, self.some(12, 5) & kept

    def rules(self) -> Answers:
        own = np.arange(5 * self.n_classes) % self.n_classes
        hits, misses = self.rng.uniform(0.15, 0.4, len(own)), self.rng.uniform(0.03, 0.15, len(own))
        rate = np.where(self.truth[:, None] == own, hits, misses / (self.n_classes - 1))
        return np.tile(own, (self.n_items, 1)), self.rng.random(rate.shape) < rate

    def copies(self) -> Answers:
        return self.answers(np.array([0.6, 0.8, 0.8, 0.8, 0.8]))[:, [0, 0, 0, 1, 2, 3, 4]], self.some(7, 7)

    def adversaries(self) -> Answers:
        answers = self.answers(np.full(10, 0.85))
        return (answers + (np.arange(10) < 4)) % self.n_classes, self.some(10, 5)

    def colluders(self) -> Answers:
        answers = self.answers(np.full(20, 0.8))
        answers[:, :7] = self.rng.integers(self.n_classes, size=(self.n_items, 1))
        return answers, self.some(20, 6)

    def spammers(self) -> Answers:
        return self.answers(np.full(20, 0.85)) * (np.arange(20) >= 8), self.some(20, 5)


KINDS: dict[str, Callable[[_Simulator], Answers]] = {
    "hard items get 12 labels, easy ones 1": lambda crowd: crowd.hard_items(12, 1),
    "hard items get 10 labels, easy ones 3": lambda crowd: crowd.hard_items(10, 3),
    "90% of items go to the team of their class": _Simulator.teams,
    "each annotator mostly skips one class": _Simulator.skipping,
    "rules that give one class or stay silent": _Simulator.rules,
    "3 copies of a weak annotator beside 4 good ones": _Simulator.copies,
    "4 of 10 are adversaries": _Simulator.adversaries,
    "7 of 20 collude on a random answer": _Simulator.colluders,
    "8 of 20 always give the first class": _Simulator.spammers,
}


def uneven_crowd(
    kind: str, seed: int, n_items: int = 2000, n_classes: int = 3, uneven_shares: bool = False
) -> tuple[Annotations, pd.Series]:
    """The labels, and the truth of the items that got any. Uneven shares fall from 3 parts to 1."""
    simulator = _Simulator(seed, n_items, n_classes, uneven_shares)
    answers, given = KINDS[kind](simulator)
    item, annotator = np.nonzero(given)
    labels = Annotations.from_long(
        pd.DataFrame({"item": item, "annotator": annotator, "label": answers[given]})
    )
    return labels, pd.Series(simulator.truth)[labels.item_ids]
