"""How `compare` scores held-out comparisons. Beliefs are (N, 2): each item's score, and its group."""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_expit

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.matching import take
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError
from pplcrowd.results.result import Result
from pplcrowd.tasks.pairwise.pairs import TIE, Pairs
from pplcrowd.tasks.validation import CrossValidation

_PRIOR_LABELS = 10  # labels of the crowd's quality that each annotator's is shrunk by
_RIVALS = 300  # gold items that each item's place is checked against


class HeldOutComparisons(CrossValidation):
    methods = ("win-rate", "auto", "bradley-terry")
    methods_with_features = ("bradley-terry", "auto")
    score_meaning = "log probability of each held-out choice"
    reference_name = "win-rate (with features, bradley-terry)"
    gold_meaning = "share of pairs in the right order"

    def folds(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """Without features single comparisons are held out. With them, those between two items of one fold are."""
        labels, pairs = self.labels, Pairs.of(self.labels)
        left, right = labels.item, labels.further["right"]
        if self.X is None:
            fold = np.where(
                np.minimum(*pairs.n_labels[[left, right]]) > 1, rng.permutation(len(left)) % n_folds, -1
            )
        else:
            self.item_fold = pairs.deal(n_folds, rng)
            fold = np.where(self.item_fold[left] == self.item_fold[right], self.item_fold[left], -1)
        if len(np.unique(fold[fold >= 0])) < 2:
            raise InputError(
                "Too few items were compared with several others, so compare can hold nothing out."
            )
        return fold

    def held_out(self, estimator: Any, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels, kept = self.labels, ~held_out
        left, right = labels.item, labels.further["right"]
        if self.X is not None:
            unseen = self.item_fold == self.item_fold[left[held_out][0]]
            kept = ~unseen[left] & ~unseen[right]
        seen, inferred = self.fit(estimator, kept)
        if self.X is None:  # an item that was held out altogether is taken for an average one
            beliefs = np.tile([inferred[:, 0].mean(), 0], (labels.n_items, 1))
            beliefs[seen.item_ids] = inferred
        else:
            beliefs = self.predict(estimator, np.arange(labels.n_items))
        who = match_ids(labels.annotator_ids, seen.annotator_ids)[labels.annotator[held_out]]
        difference = beliefs[left[held_out], 0] - beliefs[right[held_out], 0]
        return self.score(seen, inferred, difference, who, labels.label[held_out]), beliefs[left[held_out]]

    def inferred(self, result: Result) -> np.ndarray:
        return np.c_[result.items["score"], Pairs.of(result.annotations).group]

    def predict(self, estimator: Any, items: np.ndarray) -> np.ndarray:
        return np.c_[estimator.predict(take(self.X, items)), np.zeros(len(items))]

    def score(
        self, seen: Annotations, inferred: np.ndarray, beliefs: np.ndarray, who: np.ndarray, given: np.ndarray
    ) -> np.ndarray:
        """Here `beliefs` are left − right. A tie counts as half of each choice.

        Methods differ in their units, so each gets the one factor from differences to log odds that suits it best.
        """
        agreement = (TIE - seen.label) * np.sign(inferred[seen.item, 0] - inferred[seen.further["right"], 0])
        totals, n = np.bincount(seen.annotator, agreement), np.bincount(seen.annotator)
        quality = (totals + _PRIOR_LABELS * agreement.mean()) / (n + _PRIOR_LABELS)
        lead, share = beliefs * np.append(quality, agreement.mean())[who], (1 + TIE - given) / 2
        lead = lead / (np.abs(lead).mean() or 1)

        def scores(factor: float) -> np.ndarray:
            return share * log_expit(factor * lead) + (1 - share) * log_expit(-factor * lead)

        return scores(minimize_scalar(lambda factor: -scores(factor).mean(), bounds=(0, 20)).x)

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """The share of the other items in its group that each item is on the right side of."""
        shares, known = np.full(len(truth), np.nan), np.flatnonzero(~np.isnan(truth))
        known = known[np.argsort(beliefs[known, 1], kind="stable")]
        for rows in np.split(known, np.flatnonzero(np.diff(beliefs[known, 1])) + 1):
            right, n = np.zeros(len(rows)), np.zeros(len(rows))
            for rival in rows[:: 1 + len(rows) // _RIVALS]:
                order = np.sign(truth[rows] - truth[rival])
                right += order * np.sign(beliefs[rows, 0] - beliefs[rival, 0])
                n += order != 0
            shares[rows] = 0.5 + 0.5 * right / np.where(n > 0, n, np.nan)
        return shares


VALIDATION = HeldOutComparisons
