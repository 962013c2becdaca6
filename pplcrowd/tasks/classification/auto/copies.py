"""Finding annotators who copy each other: they agree far more than their agreement with everyone else implies.

Among independent annotators Cohen's kappa factorises, κ_ab = θ_a θ_b. Two experts agree because both θ are high,
which shows in how well the others agree with each of them. Copies agree whatever their θ.
"""

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from pplcrowd.data.annotations import Annotations

_MOST_ANNOTATORS, _MOST_PAIRS = 300, 3_000_000
_FEWEST_SHARED = 20
_DISAGREEMENT = 1 / 3  # copies disagree less than this share of what independent annotators like them would
_SURE = 2.5  # standard errors
_SAME_FIRING = 0.9  # items on which both rules fire, as a share of those on which either does


def find_copies(labels: Annotations, voice: np.ndarray, rule: np.ndarray) -> np.ndarray:
    """`voice` (R,), in which the copies among the busiest annotators now share a number too."""
    given = np.bincount(labels.annotator, minlength=labels.n_annotators)
    busy = np.argsort(-given, kind="stable")[:_MOST_ANNOTATORS]
    busy = busy[given[busy] >= _FEWEST_SHARED]
    if len(busy) < 2:
        return voice
    shared, agreed, by_chance = _pair_counts(labels, busy)
    rules, voice = rule[busy], voice.copy()
    either = np.diag(shared)[:, None] + np.diag(shared) - shared
    twins = np.outer(rules, rules) & (agreed >= _SAME_FIRING * np.maximum(either, _FEWEST_SHARED))
    possible = np.where(np.outer(~rules, ~rules), shared - by_chance, 0)
    kappa = np.where(possible > 0, agreed - by_chance, 0) / np.maximum(possible, 1e-9)
    apart = voice[busy, None] != voice[busy]
    for group in [*np.argwhere(np.triu(twins, 1)), *_tight_clusters(kappa, possible, apart)]:
        joined = np.isin(voice, voice[busy[group]])
        voice[joined] = voice[joined].min()
    return voice


def _pair_counts(labels: Annotations, busy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair of the `busy`: the items shared, the agreements on them, and the agreements due to chance."""
    size, n_classes = len(busy), labels.n_classes
    place = np.full(labels.n_annotators, -1)
    place[busy] = np.arange(size)
    kept = np.flatnonzero(place[labels.annotator] >= 0)
    item, who, answer = labels.item[kept], place[labels.annotator[kept]], labels.label[kept]
    stride = -(-int((np.bincount(item) ** 2).sum()) // _MOST_PAIRS)
    once = np.append(True, (item[1:] != item[:-1]) | (who[1:] != who[:-1])) & (item % stride == 0)
    item, who, answer = item[once], who[once], answer[once]
    ones = np.ones(len(item), dtype=np.float32)
    said = sparse.csr_array((ones, (item, who * n_classes + answer)), (labels.n_items, size * n_classes))
    together = (said.T @ said).tocoo()
    (a, own), (b, other) = np.divmod(together.row, n_classes), np.divmod(together.col, n_classes)
    pair, count = a.astype(np.int64) * size + b, together.data.astype(float)
    shared, agreed = (np.bincount(pair, each, size**2) for each in (count, count * (own == other)))
    mine, theirs = (sparse.csr_array((count, (pair, each)), (size**2, n_classes)) for each in (own, other))
    by_chance = mine.multiply(theirs).sum(1) / np.maximum(shared, 1)
    return shared.reshape(size, size), agreed.reshape(size, size), by_chance.reshape(size, size)


def _tight_clusters(kappa: np.ndarray, possible: np.ndarray, apart: np.ndarray) -> list[list[int]]:
    """The nodes of an average-linkage tree that surely disagree too little, the tightest first.

    `possible` counts the disagreements that chance would give. `apart` marks the pairs not known to be one voice.
    """
    distance = np.where(possible >= _FEWEST_SHARED / 2, 1 - kappa, 1).clip(0)
    nodes, found, weight = [[each] for each in range(len(kappa))], [], possible * apart
    for left, right, between, _ in linkage(squareform(distance, checks=False), "average"):
        if between > _DISAGREEMENT:
            break
        a, b = nodes[int(left)], nodes[int(right)]
        nodes.append(a + b)
        chances = possible[np.ix_(a, b)].mean()
        most = (np.sqrt(between * chances) + _SURE / 2) ** 2 / chances + 1 / chances  # a Poisson bound
        if most < _DISAGREEMENT and most < _DISAGREEMENT * (1 - _implied_kappa(a, b, kappa, weight)):
            found.append(a + b)
            weight[np.ix_(a + b, a + b)] = 0
    return found


def _implied_kappa(a: list[int], b: list[int], kappa: np.ndarray, weight: np.ndarray) -> float:
    """An upper bound on θ_a θ_b, from the annotators outside both. It is 1 where they cannot tell."""
    outside = np.setdiff1d(np.arange(len(kappa)), a + b)
    among = weight[np.ix_(outside, outside)]
    weighted, theta = among * kappa[np.ix_(outside, outside)], np.full(len(outside), 0.5)
    for _ in range(10):
        theta = (theta + weighted @ theta / (among @ theta**2 + 1)) / 2
    support = theta**2 @ among @ theta**2 / 2
    if support <= _SURE**2:
        return 1.0
    bound = 1 / (1 - _SURE / np.sqrt(support))
    for side in (a, b):
        cells = np.ix_(np.asarray(side), outside)
        precision = weight[cells].mean(0) @ theta**2 + 1e-9
        bound *= abs((weight[cells] * kappa[cells]).mean(0) @ theta) / precision + _SURE / np.sqrt(
            2 * precision
        )
    return float(bound)
