"""Simulated crowds, one for each way in which labelling work is handed out or done, for classes, levels and tags."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pplcrowd import Aggregator
from pplcrowd.data import Annotations

TASKS = ("classification", "ordinal", "multi-label")
Work = tuple[np.ndarray, np.ndarray]
"""Items × annotators: what each would answer, and whether they did."""


@dataclass(frozen=True)
class Crowd:
    labels: Annotations
    truth: pd.Series
    """Of `labels.item_ids`: a class or a level from 0, or a set of tags as the bits of a number."""
    vote: float
    """The accuracy of the real annotators' plurality, a tie counting as a guess. For tags it is of each tag's."""
    fake: list[int]
    """The annotators who are left out of that vote: copies beyond the first, and one-answer accounts."""


class _Simulator:
    """An answer is a class, a level, or the bits of a set of tags. `size` counts the classes, levels or tags."""

    def __init__(self, task: str, seed: int, n_items: int, size: int, skill: float, uneven: bool) -> None:
        self.task, self.n_items, self.size, self.skill = task, n_items, size, skill
        self.rng, self.fake = np.random.default_rng(seed), np.arange(0)
        shares = np.linspace(3 if uneven else 1, 1, size)
        if task == "multi-label":
            self.truth = (self.rng.random((n_items, size)) < 0.4 * shares / shares[0]) @ 2 ** np.arange(size)
        else:
            self.truth = self.rng.choice(size, n_items, p=shares / shares.sum())

    def people(self, n: int) -> np.ndarray:
        """The accuracies of `n` annotators, whose odds lie around those of the skill."""
        odds = self.skill / (1 - self.skill) * np.exp(self.rng.uniform(-0.4, 0.4, n))
        return odds / (1 + odds)

    def answers(self, accuracy: np.ndarray) -> np.ndarray:
        """`accuracy` is by annotator, or by item and annotator. For tags it is that of each tag."""
        shape, truth = (self.n_items, accuracy.shape[-1]), self.truth[:, None]
        if self.task == "multi-label":
            slips = self.rng.random((*shape, self.size)) >= accuracy[..., None]
            return truth ^ slips @ 2 ** np.arange(self.size)
        wrong = self.rng.random(shape) >= accuracy
        if self.task == "classification":
            return (truth + wrong * self.rng.integers(1, self.size, shape)) % self.size
        step = wrong * self.rng.choice([-1, 1], shape)
        return np.where((truth + step < 0) | (truth + step >= self.size), truth - step, truth + step)

    def some(self, n_annotators: int, each: np.ndarray | int) -> np.ndarray:
        return self.places(n_annotators) < np.reshape(each, (-1, 1))

    def places(self, n_annotators: int) -> np.ndarray:
        """Each annotator's place in a random queue for each item."""
        return self.rng.random((self.n_items, n_annotators)).argsort(1)

    def kind(self, answers: np.ndarray) -> np.ndarray:
        """What a manager would sort the answers by: the class, the level, or whether the first tag is there."""
        return answers % 2 if self.task == "multi-label" else answers

    @property
    def n_kinds(self) -> int:
        return 2 if self.task == "multi-label" else self.size

    @property
    def guess(self) -> float:
        return 1 / self.n_kinds

    def random(self) -> Work:
        return self.answers(self.people(20)), self.some(20, 3)

    def routed(self) -> Work:
        """Nine items in ten go to the team of their class."""
        team, n = self.kind(self.answers(np.array([0.9]))), 5 * self.n_kinds
        return self.answers(self.people(n)), np.tile(self.some(5, 3), self.n_kinds) & (
            np.arange(n) // 5 == team
        )

    def by_topic(self) -> Work:
        """Each of two teams, with good and poor members, gets one half of the classes or levels."""
        team = self.kind(self.answers(np.array([0.97]))) * 2 // self.n_kinds
        accuracy = np.where(np.arange(12) % 2, self.people(12), (self.guess + self.skill) / 2)
        return self.answers(accuracy), np.tile(self.some(6, 4), 2) & (np.arange(12) // 6 == team)

    def escalated(self) -> Work:
        """One label, and two more only if it is of the last kind."""
        answers, place = self.answers(self.people(12)), self.places(12)
        return answers, place < np.where(self.kind(answers[place == 0]) == self.n_kinds - 1, 3, 1)[:, None]

    def escalated_to_seniors(self) -> Work:
        """The same, but the further labels come from a team that sees no other items."""
        answers, first = self.answers(self.people(12)), self.some(6, 1)
        positive = self.kind(answers[:, :6][first]) == self.n_kinds - 1
        return answers, np.c_[first, self.some(6, 2 * positive)]

    def until_two_agree(self) -> Work:
        answers, place = self.answers(self.people(12)), self.places(12)
        in_turn = np.take_along_axis(answers, place.argsort(1), 1)[:, :5]
        repeats = np.tril(in_turn[:, :, None] == in_turn[:, None], -1).any(2)
        return answers, place <= np.where(repeats.any(1), repeats.argmax(1), 4)[:, None]

    def adjudicated(self) -> Work:
        """Two labels, and that of a better annotator if they differ."""
        answers, place = self.answers(np.append(self.people(10), (1 + self.skill) / 2)), self.places(10)
        return answers, np.c_[place < 2, answers[:, :10][place == 0] != answers[:, :10][place == 1]]

    def hard_items(self, on_hard: int, on_easy: int) -> Work:
        hard = self.rng.random(self.n_items) < 0.25
        accuracy = np.where(hard, 0.8 * self.guess + 0.2, (3 + self.skill) / 4)
        return self.answers(np.tile(accuracy, (20, 1)).T), self.some(20, np.where(hard, on_hard, on_easy))

    def skipping(self) -> Work:
        """Each annotator mostly skips the items that they would put in one class."""
        answers = self.answers(self.people(12))
        kept = (self.kind(answers) != np.arange(12) % self.n_kinds) | (self.rng.random(answers.shape) < 0.05)
        return answers, self.some(12, 5) & kept

    def copies(self) -> Work:
        """A weak annotator and two copies, beside four others."""
        self.fake = np.array([1, 2])
        answers = self.answers(np.append((self.guess + self.skill) / 2 - 0.05, self.people(4)))
        return answers[:, [0, 0, 0, 1, 2, 3, 4]], self.some(7, 7)

    def one_answer(self) -> Work:
        """Three real labels an item, and four accounts that give the first answer to most of the items."""
        self.fake, (answers, given) = np.arange(20, 24), self.random()
        shown = self.rng.random((self.n_items, 4)) < [1, 1, 0.8, 0.5]
        return np.c_[answers, np.zeros(shown.shape, dtype=int)], np.c_[given, shown]

    def rules(self) -> Work:
        """Rules that give one class, level or tag, and else stay silent."""
        own, truth = np.arange(5 * self.size) % self.size, self.truth[:, None]
        hits = self.rng.uniform(0.15, 0.4, len(own))
        misses = hits * (1 / self.people(len(own)) - 1)
        if self.task == "multi-label":
            own, rate = 2**own, np.where(truth & 2**own, hits, misses / 2)
        else:
            rate = np.where(truth == own, hits, misses / (self.size - 1))
        return np.tile(own, (self.n_items, 1)), self.rng.random(rate.shape) < rate

    def adversaries(self) -> Work:
        """Three in ten give the next class, the reverse level or the other tags."""
        answers = self.answers(self.people(10))
        opposite = {
            "classification": (answers + 1) % self.size,
            "ordinal": self.size - 1 - answers,
            "multi-label": 2**self.size - 1 - answers,
        }
        return np.where(np.arange(10) < 3, opposite[self.task], answers), self.some(10, 5)

    def colluders(self) -> Work:
        """Seven in twenty share an answer that has nothing to do with the item."""
        answers = self.answers(self.people(20))
        answers[:, :7] = self.rng.permutation(self.truth)[:, None]
        return answers, self.some(20, 6)

    def lazy_majority(self) -> Work:
        """Twelve in twenty give the first answer to four items in five, without looking."""
        answers = self.answers(self.people(20))
        lazy = (np.arange(20) < 12) & (self.rng.random(answers.shape) < 0.8)
        return np.where(lazy, 0, answers), self.some(20, 9)


WAYS: dict[str, Callable[[_Simulator], Work]] = {
    "random": _Simulator.random,
    "routed": _Simulator.routed,
    "by topic": _Simulator.by_topic,
    "escalated": _Simulator.escalated,
    "escalated to seniors": _Simulator.escalated_to_seniors,
    "until two agree": _Simulator.until_two_agree,
    "adjudicated": _Simulator.adjudicated,
    "more for hard items": lambda crowd: crowd.hard_items(10, 3),
    "one label unless hard": lambda crowd: crowd.hard_items(12, 1),
    "skipping": _Simulator.skipping,
    "copies": _Simulator.copies,
    "one-answer accounts": _Simulator.one_answer,
    "rules": _Simulator.rules,
    "adversaries": _Simulator.adversaries,
    "colluders": _Simulator.colluders,
    "lazy majority": _Simulator.lazy_majority,
}


def simulate(
    way: str,
    task: str = "classification",
    *,
    seed: int = 0,
    n_items: int = 1000,
    size: int = 3,
    skill: float = 0.8,
    uneven: bool = False,
) -> Crowd:
    """A crowd that works in one of the `WAYS`.

    Args:
        way: a key of `WAYS`.
        task: one of `TASKS`. Classes and levels are named 0, 1, ..., and tags t0, t1, ...
        seed: of the random numbers.
        n_items: how many items there are. Those that got no label are left out.
        size: the number of classes, levels or tags.
        skill: an ordinary annotator's accuracy.
        uneven: whether the classes' shares fall from 3 parts to 1, in place of being equal.
    """
    simulator = _Simulator(task, seed, n_items, size, skill, uneven)
    answers, given = WAYS[way](simulator)
    item, annotator = np.nonzero(given)
    label = [tag_names(each) for each in answers[given]] if task == "multi-label" else answers[given]
    table = pd.DataFrame({"item": item, "annotator": annotator, "label": label})
    labels = Annotations.from_long(table, task=task, classes=None if task == "multi-label" else range(size))
    kept, real = given.any(1), given & ~np.isin(np.arange(given.shape[1]), simulator.fake)
    answers, real, truth = answers[kept], real[kept], simulator.truth[kept]
    if task == "multi-label":
        vote = np.mean([_vote(answers >> tag & 1, real, truth >> tag & 1, 2) for tag in range(size)])
    else:
        vote = _vote(answers, real, truth, size)
    return Crowd(labels, pd.Series(truth, labels.item_ids), float(vote), simulator.fake.tolist())


def tag_names(bits: int) -> str:
    """A set of tags as a label file has it."""
    return "|".join(f"t{tag}" for tag in range(int(bits).bit_length()) if bits >> tag & 1) or "[]"


def _vote(answers: np.ndarray, counted: np.ndarray, truth: np.ndarray, size: int) -> float:
    votes = ((answers[..., None] == np.arange(size)) & counted[..., None]).sum(1)
    leaders = votes == votes.max(1, keepdims=True)
    return float(np.mean(leaders[np.arange(len(truth)), truth] / leaders.sum(1)))


def rightness(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(N,) whether the likeliest class is the true one. A tie counts as a guess."""
    leaders = probabilities >= probabilities.max(1, keepdims=True) - 1e-6
    return (leaders * (truth[:, None] == np.arange(leaders.shape[1]))).sum(1) / leaders.sum(1)


def on_simulated(crowd: Crowd) -> dict[str, float]:
    """In percent: the accuracy of the vote and of the default, and the share of labels that it expects to be wrong."""
    task, truth = crowd.labels.task, crowd.truth.to_numpy()
    chances = Aggregator(task=task, random_state=0, draws=20).fit(crowd.labels).result_.probabilities
    if task == "multi-label":  # each tag of each item is a label
        truth = (truth[:, None] >> np.array([int(tag[1:]) for tag in chances.columns]) & 1).ravel()
        chances = pd.DataFrame({0: 1 - chances.to_numpy().ravel(), 1: chances.to_numpy().ravel()})
    return {
        "vote": 100 * crowd.vote,
        "auto": 100 * rightness(chances.to_numpy(), truth).mean(),
        "said to be wrong": 100 * (1 - chances.max(axis=1).mean()),
    }
