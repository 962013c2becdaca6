"""What one more comparison is expected to tell about the scores."""

import numpy as np
import pandas as pd
from scipy.special import expit

from pplcrowd.results.result import Result
from pplcrowd.tasks.pairwise.pairs import Pairs


class ComparisonGain:
    """The fall in the variances v of the two scores: (v₁² + v₂²) / (v₁ + v₂ + 1 / information).

    As in a Swiss tournament, each item is on offer with one neighbour in its group's ranking.
    """

    width = 64

    def __init__(self, result: Result) -> None:
        labels, table = result.annotations, result.annotators
        group, n_items = Pairs.of(labels).group, labels.n_items
        self.unit_size = result.details["log_odds_unit"]
        score = result.items["score"].to_numpy() / self.unit_size
        self.variance = (result.items["sd"].to_numpy() / self.unit_size) ** 2
        near = np.sort(_neighbours(score, group, self.variance))
        asked = np.sort(np.c_[labels.item, labels.further["right"]])
        codes, place = np.unique(np.r_[asked, near] @ [n_items, 1], return_inverse=True)
        self.unit, on_offer = place[: len(asked)], np.isin(np.arange(len(codes)), place[len(asked) :])
        # Which item is on the left alternates, so that a liking for one side favours none.
        sides = np.divmod(codes, n_items)
        self.left, self.right = np.where(np.arange(len(codes)) % 2, sides[::-1], sides)
        ids = [labels.item_ids[self.left], labels.item_ids[self.right]]
        self.ids = pd.MultiIndex.from_arrays(ids, names=["left", "right"])

        chance = expit(score[self.left] - score[self.right])
        self.information = chance * (1 - chance) * on_offer
        # Someone who chooses the wrong way round would inform the model, but nobody would want to hire them.
        reliability = table.get("reliability", 2 * table["accuracy"] - 1).clip(lower=0).to_numpy()
        self.worth = np.append(reliability, np.median(reliability)) ** 2
        self.doubt = self.first(np.arange(len(codes)), int(self.worth.argmax()))

    def first(self, units: np.ndarray, annotator: int) -> np.ndarray:
        return self.unit_size**2 * self._falls(units, annotator).sum(0)

    def further(self, unit: int, annotators: np.ndarray) -> np.ndarray:
        return self.unit_size**2 * self._falls(np.array([unit]), annotators).sum(0)

    def ask(self, unit: int, annotator: int) -> None:
        self.variance[[self.left[unit], self.right[unit]]] -= self._falls(np.array([unit]), annotator)[:, 0]

    def _falls(self, units: np.ndarray, annotators: np.ndarray | int) -> np.ndarray:
        """(2, ...) in the variance of the left and of the right score."""
        variance = self.variance[np.stack([self.left[units], self.right[units]])]
        information = self.information[units] * self.worth[annotators]
        return variance**2 * information / (1 + information * variance.sum(0))


def _neighbours(score: np.ndarray, group: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(pairs, 2) each group's first item with its second, its third with its fourth, and so on."""
    table = pd.DataFrame({"group": group, "variance": variance}).iloc[np.lexsort((score, group))]
    is_odd = np.bincount(group)[table["group"]] % 2 == 1
    # In a group of odd size the surest item sits out, of those that leave the others next to each other.
    spare = table[is_odd & (table.groupby("group").cumcount() % 2 == 0)].groupby("group")["variance"].idxmin()
    return table.index.drop(spare).to_numpy().reshape(-1, 2)
