"""How much each label counts: repeats and copies are one voice, and a rule is weighed by how seldom it fires."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit, rel_entr

from pplcrowd.data.annotations import Annotations

_ITEM_SHARE, _FULL_VOTERS = 0.05, 20  # an item may always count for this share of all labels, or this many
_RULE_PRECISION = 0.85
_ONE_SIDED = 0.5  # of the variety (Gini impurity) of the whole crowd's answers
_BEYOND_CHANCE = 5.0  # nats
_DUE, _WITHHELD = (
    5.0,
    0.1,
)  # answers due by the crowd's shares; the share of the classes that were due and never came
_FIXED_DESIGN = 0.8  # of the items have the same number of labels
_AGREEING = 0.1  # kappa


@dataclass(frozen=True)
class Voices:
    voice: np.ndarray
    """(R,) a number that copies of one another share."""
    rule: np.ndarray
    """(R,) whether the annotator is a rule."""
    weight: np.ndarray
    """(L,) how much each label counts."""
    first: np.ndarray
    """(L,) whether it is its voice's first label for an item that counts in full."""
    alone: np.ndarray
    """(N,) whether the item has one voice only."""
    n_people: np.ndarray
    """(N, 1) how many voices the item has, without the rules."""

    @classmethod
    def of(cls, labels: Annotations, voice: np.ndarray, rule: np.ndarray) -> "Voices":
        """One voice's labels for an item count as one.

        An item that holds much of all the labels, as a screening question may, counts for less, or its own
        ambiguity would pass for the whole crowd's confusion.
        """
        first, share = np.ones(labels.n_labels, dtype=bool), np.ones(labels.n_labels)
        if labels.n_repeats or len(np.unique(voice)) < len(voice):
            pair = pd.factorize(labels.item.astype(np.int64) * (voice.max() + 1) + voice[labels.annotator])[0]
            first[1:], share = pair[1:] > np.maximum.accumulate(pair)[:-1], 1 / np.bincount(pair)[pair]
        voters = np.bincount(labels.item[first])
        least, most = max(_FULL_VOTERS, 2 * float(np.median(voters))), np.inf
        if voters.max() > least:
            for _ in range(20):
                most = max(least, _ITEM_SHARE * np.minimum(voters, most).sum())
            share *= np.minimum(1, most / voters)[labels.item]
            first &= (voters <= most)[labels.item]
        n_people = np.bincount(labels.item, share * ~rule[labels.annotator])
        return cls(voice, rule, share, first, voters == 1, n_people[:, None])


def answer_counts(labels: Annotations) -> np.ndarray:
    """(R, C) how often each annotator gave each answer."""
    cell = labels.annotator.astype(np.int64) * labels.n_classes + labels.label
    return np.bincount(cell, minlength=labels.n_annotators * labels.n_classes).reshape(-1, labels.n_classes)


def find_one_sided(answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(R,) who keeps to one answer far more than the crowd does; and (R,) who does so beyond chance."""
    given, overall = answers.sum(1), answers.sum(0) / answers.sum()
    own = answers / given[:, None]
    one_sided = 1 - (own**2).sum(1) < _ONE_SIDED * (1 - (overall**2).sum())
    return one_sided, one_sided & (given * rel_entr(own, overall).sum(1) > _BEYOND_CHANCE)


def find_rules(labels: Annotations) -> np.ndarray:
    """(R,) which annotators give only some of the classes and else stay silent, so that speaking is their evidence.

    Someone who gives one answer to whatever they are shown looks the same, and deserves no vote. So such annotators
    are rules only if they give two thirds of the labels, or a third and the others tend to agree with them.
    """
    answers = answer_counts(labels)
    given, overall = answers.sum(1), answers.sum(0) / labels.n_labels
    own = answers / given[:, None]
    one_sided, plainly = find_one_sided(answers)
    by_side = np.bincount(own.argmax(1), given * plainly) / labels.n_labels
    # Rules fire where they please, so their items do not all have the same number of labels.
    per_item = np.bincount(np.bincount(labels.item))
    withheld = ((answers == 0) & (np.outer(given, overall) >= _DUE)) @ overall > _WITHHELD
    withheld &= per_item.max() < _FIXED_DESIGN * labels.n_items
    # People who were given batches of a common class are one-sided too, but all on the same side.
    if by_side.sum() > 2 / 3 and by_side.max() < 0.9 * by_side.sum():
        return one_sided | withheld
    always = own.max(1) == 1
    share = given[(plainly & always) | withheld].sum() / labels.n_labels
    if share > 2 / 3 or (share > 1 / 3 and _agreement_with_others(labels, always | withheld) > _AGREEING):
        return always | withheld
    return np.zeros(labels.n_annotators, dtype=bool)


def _agreement_with_others(labels: Annotations, chosen: np.ndarray) -> float:
    """Cohen's kappa between the labels of the `chosen` annotators and the others' labels of the same items."""
    own, vote = chosen[labels.annotator], labels.item.astype(np.int64) * labels.n_classes + labels.label
    others = np.bincount(vote[~own], minlength=labels.n_items * labels.n_classes).reshape(labels.n_items, -1)
    pairs = others.sum(1)[labels.item[own]]
    chance = pairs @ (others.sum(0) / max(1, others.sum()))[labels.label[own]]
    return float((others.ravel()[vote[own]].sum() - chance) / max(1, pairs.sum() - chance))


def rule_skill(labels: Annotations, rule: np.ndarray) -> np.ndarray:
    """The logit of the precision that each of the annotators marked in `rule` (R,) is taken to have.

    The weight of its vote falls with its coverage, since a rule that fires on everything says nothing. The rules of
    a common class rightly fire more, so each is measured against the others of its class. A rule that gives several
    classes is measured by its commonest.
    """
    answers = answer_counts(labels)[rule]
    coverage, own = answers.max(1) / labels.n_items, answers.argmax(1)
    of_class = np.bincount(own, coverage)[own] / np.bincount(own)[own]
    coverage = np.clip(coverage - of_class + coverage.mean(), 0, 0.99)
    chance = -math.log(labels.n_classes - 1)
    return chance + (1 - coverage) * (logit(_RULE_PRECISION) - chance)
