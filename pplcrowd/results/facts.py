"""What a task says about its true values, so that shares, errors and estimates by group are written once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.registry import task_part
from pplcrowd.results.gold import Gold
from pplcrowd.results.means import Means, Numbers, group_means, sums
from pplcrowd.results.result import Result

if TYPE_CHECKING:
    from pplcrowd.results.figures import Qualities

EVERY = slice(None)
MEAN = pd.Index(["mean"], name="statistic")
_DRAWN_CELLS, _DRAWN_ROWS = 20_000, (20, 2000)  # of items × columns, and of items, whose errors are drawn

Measure = Callable[[np.ndarray, Any], np.ndarray]
"""Gives a number (..., n) for some items from beliefs (..., n, K) about them and their rows."""


@dataclass
class Facts:
    """A task's `figures.py` has a subclass as `FACTS`.

    An item's true value is K numbers, such as 1 for its class and 0 for the others, and a belief is their expected
    values. An answer is a label in whichever compact form the task's `loss` takes.
    """

    result: Result

    bounds = (0.0, 1.0)
    step = 1.0
    sum_to_one = False
    """As in `Numbers`."""
    has_shares = True
    """Whether the means over all the items are worth a table."""
    has_label_losses = True
    """Whether an annotator's label is an answer about one item, so that `loss` applies to it."""
    fits_all_gold = False
    """Whether the methods see all the gold, so that none is laid over their results."""

    @property
    def names(self) -> pd.Index:
        """Of the K numbers."""
        raise NotImplementedError

    @cached_property
    def expected(self) -> np.ndarray:
        """(N, K) the beliefs that the result states."""
        return self.result.probabilities.to_numpy()

    @cached_property
    def variance(self) -> np.ndarray:
        """(N, K) the doubt about the items that have no gold."""
        return _share_variance(self.blind)

    def values(self, label: np.ndarray) -> np.ndarray:
        """(n, K) the numbers of labels that are in the form of `Annotations.label`."""
        raise NotImplementedError

    def answers(self, label: np.ndarray) -> np.ndarray:
        """The same labels as answers."""
        return label

    def decide(self, beliefs: np.ndarray) -> np.ndarray:
        """The best answer for each of the beliefs (n, K)."""
        raise NotImplementedError

    def loss(self, answers: np.ndarray, beliefs: np.ndarray, rows: Any = EVERY) -> np.ndarray:
        """(..., n) the loss of each answer, given the true values or beliefs (..., N, K) in these `rows`."""
        raise NotImplementedError

    def table(self, ids: pd.Index, beliefs: np.ndarray) -> pd.DataFrame:
        """The columns of `Result.items` that follow from these beliefs."""
        raise NotImplementedError

    def qualities(self) -> "Qualities":
        """The `label_quality`, `model_quality` and `wrong` of `Figures`. `mean_losses` gives most of that."""
        return None, None, None

    def traits(self) -> dict[tuple[str, str], np.ndarray]:
        """Numbers (N,) in which a random draw is like the other items, each by the words for being low and high."""
        # A fit's beliefs on the gold items are cross-validated, which alone can set them apart from the others.
        doubt = _share_variance(self.votes) if self.has_label_losses else self.variance
        return {("are less often in doubt", "are more often in doubt"): doubt.sum(1).round(6)}

    @classmethod
    def consensus(cls, experts: Annotations) -> pd.Series | None:
        """By item, the gold that several experts' labels amount to. None if the methods read the experts' labels."""
        return None

    @staticmethod
    def say(experts: Annotations) -> np.ndarray:
        """(L,) weights for the experts' labels that are all but equal, so that chance settles a tie."""
        return 1 + 1e-6 * np.random.default_rng(0).random(experts.n_labels)

    # What follows from those

    @property
    def labels(self) -> Annotations:
        return self.result.annotations

    @cached_property
    def gold(self) -> Gold:
        return Gold.of(self.labels)

    @cached_property
    def truth(self) -> np.ndarray:
        """(G, K) the true values of the gold items."""
        return self.values(self.gold.value[self.gold.known]) if self.gold.known.any() else self.expected[:0]

    @property
    def unit(self) -> np.ndarray | None:
        """As in `Numbers`."""
        return None

    @cached_property
    def blind(self) -> np.ndarray:
        """(N, K) beliefs that no item's own gold went into.

        For a method that keeps none, whichever of `stand_ins` is nearest to the result takes its place.
        """
        if not self.gold.is_sample:
            return self.expected
        if "without_gold" not in self.result.extras:
            return min(self.stand_ins(), key=self.distance)
        beliefs = self.expected.copy()
        beliefs[self.gold.known] = self.result.extras["without_gold"].reshape(-1, beliefs.shape[1])
        return beliefs

    def stand_ins(self) -> list[np.ndarray]:
        """Beliefs (N, K) from the crowd's labels alone."""
        return [self.votes]

    @cached_property
    def votes(self) -> np.ndarray:
        """(N, K) the mean of each item's labels."""
        return self.mean_label(self.labels.item, self.labels.label)

    def mean_label(self, item: np.ndarray, label: np.ndarray) -> np.ndarray:
        """(N, K) the mean of these labels' values for each item."""
        n_labels = np.bincount(item, minlength=self.labels.n_items)
        return sums(self.values(label), item, self.labels.n_items) / n_labels.clip(min=1)[:, None]

    def distance(self, beliefs: np.ndarray) -> float:
        """How far the mean loss of the result's answers can be from that of the answers under other beliefs."""
        ours, theirs = self.decide(self.expected), self.decide(beliefs)
        differ = (ours != theirs).reshape(len(ours), -1).mean(1)
        return float(differ @ ~self.gold.known / len(ours))

    def held_out(self) -> np.ndarray | None:
        """The answers from the features alone, by a model that did not train on the item."""
        return self.result.extras.get("held_out")

    @cached_property
    def draws(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Some rows that have no gold, and the method's draws (S, n, K) of the beliefs about them."""
        methods = {method.name: method for method in task_part(self.result.task, "methods").METHODS}
        method, rows = methods.get(self.result.method), np.flatnonzero(~self.gold.known)
        if method is None or not hasattr(method.procedure, "probability_draws"):
            return None
        n_rows = np.clip(_DRAWN_CELLS // len(self.names), *_DRAWN_ROWS)
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:n_rows])
        draws = method.procedure.probability_draws(self.result, rows)
        return None if draws is None else (rows, draws)

    def numbers(self) -> Numbers:
        """The K numbers, ready to be averaged."""
        numbers = Numbers(self.blind, self.variance, self.truth, self.bounds, self.step, self.sum_to_one)
        return replace(
            numbers, shrunk=True, errors=self.errors_of(lambda beliefs, _: beliefs), unit=self.unit
        )

    @cached_property
    def by_group(self) -> tuple[pd.Index, Numbers]:
        """What groups of items are compared by."""
        return self.names, self.numbers()

    def group_means(self, group: np.ndarray, pair: np.ndarray | None) -> Means:
        return group_means(self.by_group[1], self.gold, group, pair)

    def measured(self, measure: Measure) -> Numbers:
        """One number between 0 and 1 for each item, which is linear in its true value."""
        expected = measure(self.blind, EVERY)[:, None]
        errors = self.errors_of(lambda beliefs, rows: measure(beliefs, rows)[..., None])
        truth = measure(self.truth, self.gold.known)[:, None]
        return Numbers(expected, _share_variance(expected), truth, errors=errors, unit=self.unit)

    def losses(self, answers: np.ndarray) -> Numbers:
        """The loss of an answer for each item."""
        return self.measured(lambda beliefs, rows: self.loss(answers[rows], beliefs))

    def label_losses(self) -> Numbers:
        """The loss of each of the crowd's labels."""
        item, answers = self.labels.item, self.answers(self.labels.label)
        expected, checked = self.loss(answers, self.blind, item)[:, None], self.gold.known[item]
        truth = self.loss(answers[checked], self.truth, (np.cumsum(self.gold.known) - 1)[item[checked]])
        unit = item if self.unit is None else self.unit[item]
        return Numbers(expected, _share_variance(expected), truth[:, None], unit=unit)

    def errors_of(self, measure: Measure) -> Callable[[], tuple[np.ndarray, np.ndarray] | None]:
        """`Numbers.errors` for what `measure` makes of the beliefs."""

        def errors() -> tuple[np.ndarray, np.ndarray] | None:
            if self.draws is None:
                return None
            values = measure(self.draws[1], self.draws[0])
            return self.draws[0], values - values.mean(0)

        return errors


def _share_variance(share: np.ndarray) -> np.ndarray:
    return (share * (1 - share)).clip(min=0)


def facts_of(result: Result) -> Facts:
    return task_part(result.task, "figures").FACTS(result)
