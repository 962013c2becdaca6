"""How much each label counts, for every kind of label.

Repeats and copies count once, and an account that gives one answer whatever the item counts for nothing. Both are
matters of probability, so a weight falls smoothly as the evidence grows. Labels are only compared for equality.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from scipy.special import expit, gammainc
from scipy.stats import norm

from pplcrowd.data.annotations import Annotations

_LEAST = 1e-3  # an item that only such accounts labelled still has a vote
_BUSIEST, _MOST_PAIRS = 300, 3_000_000  # annotators, and pairs of labels, among which copies are sought
_COPY = 1 / 3, 0.003  # copies disagree less than this share as often as others would; the prior odds
_ONE_ANSWER = 1 / 10, 0.1  # the same for giving any answer but one's favourite
_MARGIN = 2.5  # standard errors
_TEAM_STEPS = 3  # from items to their annotators and back
UNCHECKED = 0.8
"""The accuracy of labels that nothing can check: those of a rule, and an item's only one."""
FEW_ITEMS = 3.0
"""How many items' worth an estimate is drawn towards its default."""


@dataclass(frozen=True)
class Weighing:
    """What the labels show of who should count."""

    same: sparse.csr_array
    """(R, R) the probability that two annotators are copies of one another, or in one stated group."""
    worth: np.ndarray
    """(R,) from 0, for one answer whatever the item, to 1."""
    one_answer: np.ndarray
    """(R,) the probability that the annotator keeps to one answer, as an idle account or a labelling rule does."""

    @classmethod
    def of(cls, labels: Annotations, groups: np.ndarray | None = None) -> "Weighing":
        """`groups` (R,) has a number below R that the members of a stated group share."""
        size = labels.n_annotators
        groups = np.arange(size) if groups is None else groups
        subject, who, answer = _subjects(labels), labels.annotator, pd.factorize(labels.label)[0]
        member = _table(np.arange(size), groups, (size, size))
        one_answer, worth = _one_answer(subject, who, answer)
        same = copies(subject, who, answer, groups).maximum(_same_rules(subject, who, answer, one_answer))
        return cls(same.maximum(member @ member.T), worth, one_answer)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """For a fit's `extras`."""
        return {"same": np.stack(sparse.find(self.same)), "worth": self.worth, "one_answer": self.one_answer}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Weighing":
        rows, columns, chances = arrays["same"]
        same = sparse.csr_array((chances, (rows.astype(int), columns.astype(int))))
        return cls(same, arrays["worth"], arrays["one_answer"])

    def groups(self) -> np.ndarray:
        """(R,) a number that annotators share if they are more likely than not to be copies."""
        return connected_components(self.same > 0.5, directed=False)[1]

    def weights(self, labels: Annotations) -> np.ndarray:
        """(L,) for these or later labels, in which any annotators after the R known ones count in full."""
        new = labels.n_annotators - len(self.worth)
        same = sparse.block_diag([self.same, sparse.eye(new)], "csr")
        worth = np.append(self.worth, np.ones(new)).clip(min=_LEAST)[labels.annotator]
        if same.nnz == labels.n_annotators and not labels.n_repeats:
            return worth
        subject = _subjects(labels)
        given = _table(subject, labels.annotator, (subject[-1] + 1, labels.n_annotators))
        return worth / (given @ same).multiply(given > 0).tocsr()[subject, labels.annotator.copy()]


def team_means(parts: sparse.csr_array, n: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(R, C) how far the `values` (N, C) of the work of each annotator's team lie above those of all the work.

    A team is those who share items. People who are called in after some labels share their items with the rest, so
    they are no team, and the label that called them is not counted twice.

    Args:
        parts: (N, R) each annotator's part in each item.
        n: (N, 1) the weight of each item's labels.
        values: with a mean of 0.
    """
    work, shared = parts.sum(0)[:, None], parts * (n - 1).clip(0.01, 1)
    of_team = parts.T @ values / (work + FEW_ITEMS)
    for _ in range(_TEAM_STEPS):
        of_team = shared.T @ (parts @ of_team) / shared.sum(0)[:, None].clip(min=1e-6)
    return of_team - work.T @ of_team / (work.sum() + 1)


def _subjects(labels: Annotations) -> np.ndarray:
    """(L,) each label's item, or pair of items, numbered from 0."""
    return np.cumsum(np.append(0, np.diff(labels.subject) != 0))


def _table(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _far_fewer(seen: Any, expected: np.ndarray, share: float, prior_odds: float) -> np.ndarray:
    """The probability that the mean of a Poisson count is under a `share` of the `expected` one."""
    chance = gammainc(seen + 1, share * expected)
    return prior_odds * chance / (prior_odds * chance + 1 - chance)


def _one_answer(subject: np.ndarray, who: np.ndarray, answer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(R,) the probability of keeping to one answer, and (R,) what each annotator's labels are worth.

    A labelling rule, or a team that is sent one class, gives its answer where the others give it too. Someone
    who is only cautious has the others on their side when they do give another answer. An idle account's items
    are like all the rest. Where no one can tell, the answer counts for less the more items it is given to.
    """
    answers = _table(who, answer, (who.max() + 1, answer.max() + 1))
    n, favourite = answers.sum(1), answers.argmax(1)
    others, counted = n - answers.max(1).toarray().ravel(), np.ones(len(n))
    share, odds = _ONE_ANSWER
    for _ in range(5):  # such accounts have little part in what is usual, and make others like them likelier
        expected = n * (1 - (counted @ answers / (counted @ n))[favourite])
        one_answer = _far_fewer(others, expected, share, odds)
        counted, odds = 1 - 0.9 * one_answer, _ONE_ANSWER[1] + one_answer @ n / ((1 - one_answer) @ n + 1)
    one_answer[one_answer < _LEAST] = 0
    doubted = np.flatnonzero(one_answer[who])
    if not len(doubted):
        return one_answer, 1 - one_answer

    judge = ((1 - one_answer) * (others / expected.clip(min=1)).clip(max=1))[who]
    at, given, key = subject[doubted], answer[doubted], (2 * who + (answer != favourite[who]))[doubted]
    n_judges = np.bincount(subject, judge)[at] - judge[doubted]
    agreed = sparse.csr_array((judge, (subject, answer)))[at, given] - judge[doubted]
    usual = (np.bincount(answer, judge) + 1) / (judge.sum() + 2)
    parts = (np.ones(len(at)), agreed / n_judges.clip(min=_LEAST), usual[given])
    judged, seen, by_chance = (np.bincount(key, each * n_judges.clip(0, 1), 2 * len(n)) for each in parts)
    # The lift is how much more the others give the answer on these items than on the rest, as a share of the room.
    rest = (1 - np.bincount(key, minlength=2 * len(n)) / (subject[-1] + 1)).clip(min=1e-6)
    room = (judged - by_chance + 1e-9) * rest
    lift, noise = (seen - by_chance) / room, (by_chance + 1e-9) / room / (judged + 1e-9)
    log_odds = norm.logpdf(lift, 0.5, np.sqrt(noise + 0.2**2)) - norm.logpdf(
        lift, 0, np.sqrt(noise + 0.02**2)
    )
    log_odds = np.where(lift < 0, log_odds.clip(max=0), log_odds)
    backed, idle = expit([log_odds - 2, -log_odds - 2]) / (1 + noise)
    # Someone whose rare other answers are backed is only cautious, unless they also pick their items as a rule does.
    one_answer *= 1 - backed[1::2] * (1 - backed[::2] * rest[::2])
    # The rules of a common class rightly fire more, so each is measured against the others of its class.
    silent = rest[::2]
    of_class = np.bincount(favourite, one_answer * silent) / (np.bincount(favourite, one_answer) + 1e-9)
    unjudged = (silent * (1 + of_class.max() - of_class[favourite])).clip(max=1)
    return one_answer, 1 - one_answer * (1 - backed[::2] - (1 - backed - idle)[::2] * unjudged)


def _same_rules(
    subject: np.ndarray, who: np.ndarray, answer: np.ndarray, rule: np.ndarray
) -> sparse.csr_array:
    """(R, R) the probability that two annotators who keep to one answer, by `rule` (R,), pick the same items."""
    kept, n, n_items = rule[who] > 0, np.bincount(who), subject[-1] + 1
    vote = pd.factorize(subject[kept] * (answer.max() + 1) + answer[kept])[0]
    fired = _table(vote, who[kept], (len(vote), len(n)))
    a, b, both = sparse.find(fired.T @ fired)
    either = n[a] + n[b]
    by_chance = (either - 2 * n[a] * n[b] / n_items).clip(0)
    same = rule[a] * rule[b] * _far_fewer((either - 2 * both).clip(0), by_chance, *_ONE_ANSWER)
    return sparse.csr_array((same * (same > 10 * _LEAST), (a, b)), (len(n), len(n)))


def copies(subject: np.ndarray, who: np.ndarray, answer: np.ndarray, groups: np.ndarray) -> sparse.csr_array:
    """(R, R) the probability that two annotators agree far more than their agreement with everyone else implies.

    Among independent annotators Cohen's kappa factorises, κ_ab = θ_a θ_b. Two experts agree because both θ are high,
    which shows in how well the others agree with each. Copies agree whatever their θ. The candidates are the nodes
    of an average-linkage tree, the tightest first.
    """
    busy = np.argsort(-np.bincount(who), kind="stable")[:_BUSIEST]
    same = np.zeros((len(busy), len(busy)))
    if len(busy) > 1:
        kappa, chances = _kappas(subject, who, answer, busy)
        differed = (1 - kappa) * chances
        distance = ((differed + 1) / (chances + 1)).clip(0)
        nodes, weight = [[each] for each in range(len(busy))], chances * (groups[busy, None] != groups[busy])
        for left, right, _, _ in linkage(squareform(distance, checks=False), "average"):
            a, b = nodes[int(left)], nodes[int(right)]
            nodes.append(a + b)
            between, both = np.ix_(a, b), np.ix_(a + b, a + b)
            expected, seen = chances[between].mean(), max(0, differed[between].mean())
            if _far_fewer(seen, expected, *_COPY) > _LEAST:
                expected *= max(0, 1 - _implied_kappa(a, b, kappa, weight))
                same[both] = np.maximum(same[both], _far_fewer(seen, expected, *_COPY))
                weight[both] *= 1 - same[both]
    rows, columns = np.nonzero(same > 10 * _LEAST)
    return sparse.csr_array((same[rows, columns], (busy[rows], busy[columns])), (len(groups), len(groups)))


def _kappas(
    subject: np.ndarray, who: np.ndarray, answer: np.ndarray, busy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of the `busy`: kappa on the items that they share, and the disagreements that chance would give."""
    size, n_answers = len(busy), answer.max() + 1
    place = np.full(who.max() + 1, -1)
    place[busy] = np.arange(size)
    subject, who, answer = (each[place[who] >= 0] for each in (subject, place[who], answer))
    stride = -(-int((np.bincount(subject) ** 2).sum()) // _MOST_PAIRS)
    once = np.append(True, (np.diff(subject) != 0) | (np.diff(who) != 0)) & (subject % stride == 0)
    cell, cells = pd.factorize(who[once].astype(np.int64) * n_answers + answer[once])
    said = _table(subject[once], cell, (subject[-1] + 1, len(cells)))
    together = (said.T @ said).tocoo()
    (a, own), (b, other) = (np.divmod(cells[each], n_answers) for each in (together.row, together.col))
    pair, count = a * size + b, together.data
    shared, agreed = (np.bincount(pair, each, size**2) for each in (count, count * (own == other)))
    mine, theirs = (sparse.csr_array((count, (pair, each)), (size**2, n_answers)) for each in (own, other))
    by_chance = mine.multiply(theirs).sum(1) / np.maximum(shared, 1)
    chances = (shared - by_chance).reshape(size, size) * (1 - np.eye(size))
    return (agreed - by_chance).reshape(size, size) * (chances > 0) / np.maximum(chances, 1e-9), chances


def _implied_kappa(a: list[int], b: list[int], kappa: np.ndarray, weight: np.ndarray) -> float:
    """An upper bound on θ_a θ_b, from the annotators outside both. It is 1 or more where they cannot tell."""
    outside = np.setdiff1d(np.arange(len(kappa)), a + b)
    among = weight[np.ix_(outside, outside)]
    weighted, theta = among * kappa[np.ix_(outside, outside)], np.full(len(outside), 0.5)
    for _ in range(10):
        theta = (theta + weighted @ theta / (among @ theta**2 + 1)) / 2
    support = np.sqrt(theta**2 @ among @ theta**2 / 2)
    bound = (support + 1e-9) / max(support - _MARGIN, 1e-18)
    for side in (a, b):
        cells = np.ix_(np.asarray(side), outside)
        precision = weight[cells].mean(0) @ theta**2 + 1e-9
        own = abs((weight[cells] * kappa[cells]).mean(0) @ theta) / precision
        bound *= own + _MARGIN / np.sqrt(2 * precision)
    return float(bound)
