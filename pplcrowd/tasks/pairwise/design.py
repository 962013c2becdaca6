"""What the comparisons show of how they were collected: verdicts that depend on each other, and sorted sides."""

import numpy as np
import pandas as pd
from scipy.special import betaln

from pplcrowd.data.annotations import Annotations
from pplcrowd.inference.weights import Weighing
from pplcrowd.tasks.pairwise.pairs import RIGHT, TIE, codes_of

_SHOWN, _SORTED = (3, 3), (8, 1)  # beta priors on the share of wins of the side that wins more often
_SCORES_EVIDENCE = 3.0  # in log odds; a design that shows the better item first also makes it lead
_CROWD_EVIDENCE = 5.0  # the most that the rest of the crowd says of one annotator


def clusters(labels: Annotations) -> list[np.ndarray]:
    """(L,) each label's prompt and its ranking, where the labels name them and any has more than one label."""
    found = (codes_of(labels, name) for name in ("prompt", "ranking"))
    return [codes for codes in found if codes is not None and codes.max() + 1 < len(codes)]


def design_effect(
    labels: Annotations, cluster: np.ndarray, residual: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """(L,) Kish's design effect: how many verdicts like this one tell as much as an independent one.

    An item's luck within a cluster, such as a system's answer to one prompt, is in all its verdicts there. So two
    verdicts of a cluster have a correlation of ρ/2 for each item that they share. ρ is estimated by the method of
    moments, from how much more the sum of an item's residuals in a cluster varies than the residuals do.

    Args:
        labels: the comparisons.
        cluster: (L,) numbers from 0.
        residual, information: (L,) the slope of each log likelihood in left − right, and its Fisher information.
    """
    correlation, overlap = _correlation(labels, cluster, residual, information)
    return 1 + correlation * overlap


def _correlation(
    labels: Annotations, cluster: np.ndarray, residual: np.ndarray, information: np.ndarray
) -> tuple[float, np.ndarray]:
    """ρ, and (L,) how many other verdicts of its cluster a verdict overlaps with, one shared item being a half."""
    item, pair = np.r_[labels.item, labels.further["right"]], _joint(cluster, _either_way(labels))
    cell = _joint(np.tile(cluster, 2), item)
    overlap = (np.bincount(cell)[cell] + np.tile(np.bincount(pair)[pair], 2)) / 2 - 1
    # A score takes up the luck of a cluster in proportion to that cluster's part in the item's information.
    information = np.tile(information, 2) + 1e-12
    unabsorbed = 1 - np.bincount(cell, information)[cell] / np.bincount(item, information)[item]
    is_free, squares = unabsorbed > 1e-6, unabsorbed * np.tile(residual, 2) ** 2
    excess = np.sum(np.bincount(cell, is_free * np.r_[residual, -residual]) ** 2) - squares.sum()
    correlation = np.clip(excess / (squares @ overlap + 1e-12), 0, 1)
    return correlation, (is_free * overlap).reshape(2, -1).mean(0)


def repeat_weights(labels: Annotations, residual: np.ndarray, information: np.ndarray) -> np.ndarray:
    """(L,) weights under which one annotator's verdicts on a question, and those of their copies, count once.

    Where no column names the prompt, a pair that is met again may be on another one, and a slight correlation is
    only the annotator's taste. Repeats then count for less as their correlation rises from a half to 1. The
    arguments are those of `design_effect`.
    """
    prompt = codes_of(labels, "prompt")
    question = _joint(_either_way(labels), 0 * labels.item if prompt is None else prompt)
    label = np.where(labels.item < labels.further["right"], labels.label, RIGHT - labels.label)
    ids = pd.RangeIndex(question.max() + 1)
    by_question = Annotations(question, labels.annotator, label, ids, labels.annotator_ids, labels.classes)
    repeat = _joint(question, Weighing.of(by_question.sorted()).groups()[labels.annotator])
    same = 1 if prompt is not None else max(0, 2 * _correlation(labels, repeat, residual, information)[0] - 1)
    return 1 / (1 + same * (np.bincount(repeat)[repeat] - 1))


def sorted_sides(labels: Annotations, difference: np.ndarray) -> np.ndarray:
    """(R,) whether an annotator's winners were written on one side after the verdict, as in chosen,rejected data.

    The wins of one side cannot tell that from a position bias, but the other verdicts can. A bias does not put the
    better item on the favoured side, and sorting does. The two are compared by Bayes factors: first for the whole
    crowd, which gives the prior odds for each annotator.

    Args:
        labels: the comparisons.
        difference: (L,) left − right by scores that allow for no bias and did not see that verdict.
    """
    sign, difference = TIE - labels.label, difference / (difference.std() + 1e-3)

    def by_wins(who: np.ndarray) -> np.ndarray:
        fewer, more = np.sort([np.bincount(who, sign > 0), np.bincount(who, sign < 0)], 0)
        logs = (betaln(more + a, fewer + b) - betaln(a, b) for a, b in (_SORTED, _SHOWN))
        return np.subtract(*logs) - np.log(2)

    def by_scores(who: np.ndarray) -> np.ndarray:
        """Of difference = slope · sign, against slope · (sign − its mean), which is 0 on average."""
        centred = sign - (np.bincount(who, sign) / np.bincount(who))[who]
        sums = (
            (np.bincount(who, each * difference), 1 + np.bincount(who, each**2)) for each in (sign, centred)
        )
        return np.subtract(*((total**2 / size - np.log(size)) / 2 for total, size in sums))

    who = labels.annotator
    crowd = by_wins(0 * who) + by_scores(0 * who).clip(-_SCORES_EVIDENCE, _SCORES_EVIDENCE)
    own = np.minimum(by_scores(who), by_wins(who))
    return crowd.clip(-_CROWD_EVIDENCE, _CROWD_EVIDENCE) + own > 0


def _either_way(labels: Annotations) -> np.ndarray:
    """(L,) a number for each pair of items, whichever was on the left."""
    left, right = labels.item, labels.further["right"]
    return _joint(np.minimum(left, right), np.maximum(left, right))


def _joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number from 0 for each combination of the two."""
    return pd.factorize(first * (second.max() + 1) + second)[0]
