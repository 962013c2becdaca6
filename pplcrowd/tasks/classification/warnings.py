"""Warnings about a classification result, whichever method gave it."""

import numpy as np
from scipy import sparse

from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.data.annotations import Annotations
from pplcrowd.results.result import Result
from pplcrowd.wording import short

CHANCE_ALPHA = 0.04  # that of two classes and annotators who are right 60% of the time; 65% gives 0.09
_SETTLING_GOLD = 10
_FEWEST_OVERRULED = 5
_UNANIMOUS_SHARE, _LONE_SHARE = 0.05, 0.3  # of such items, overruled
_MOVED_SHARE = 0.15  # of all items, from some classes to others


def chance_warnings(labels: Annotations) -> list[str]:
    """Judged on raw agreement, as a fit would call a crowd that is below chance good and swap the classes."""
    gold = labels.gold
    settled = gold is not None and len(gold) >= _SETTLING_GOLD and gold.nunique() >= labels.n_classes - 1
    if settled or labels.n_annotators == 1 or labels.n_labels == labels.n_items:
        return []
    alpha = krippendorff_alpha(labels)
    # Agreement by chance varies less with more classes.
    if not alpha < CHANCE_ALPHA / np.sqrt(labels.n_classes - 1):
        return []
    return [
        f"The crowd looks no better than chance (Krippendorff's alpha is {alpha:.3f}), so the labels cannot "
        "tell which class is which, and the classes may be swapped in every result. Give the true labels "
        f"of {max(_SETTLING_GOLD, 2 * labels.n_classes)} items that cover the classes (--gold, or gold=) "
        "to settle it."
    ]


def departure_warnings(votes: sparse.csr_array, result: Result, rows: np.ndarray, noun: str) -> list[str]:
    """For a fit that overrules many unanimous items, or moves the class shares far. `votes` are those of the `rows`."""
    inferred = result.label_codes[rows]
    n_votes = votes.sum(axis=1)
    classes = np.asarray(result.annotations.classes)
    most = votes.max(axis=1).toarray().ravel()
    leading = (votes.data == np.repeat(most, np.diff(votes.indptr))).astype(float)
    leaders = sparse.csr_array((leading, votes.indices, votes.indptr), votes.shape)
    voted = np.flatnonzero(n_votes > 0)
    overruled = np.zeros(len(inferred), dtype=bool)
    overruled[voted] = leaders[voted, inferred[voted]] == 0
    found = []
    for among, share, kind in (
        ((most == n_votes) & (n_votes > 1), _UNANIMOUS_SHARE, "on which all the annotators agree"),
        (n_votes == 1, _LONE_SHARE, "that have one label"),
    ):
        if (n := overruled[among].sum()) >= max(_FEWEST_OVERRULED, share * among.sum()):
            found.append(f"It overrules {n:,} of the {among.sum():,} {noun}s {kind}.")
    # Breaking a tie goes against no vote, so only the overruled items move the shares.
    by_vote = inferred.copy()
    leader_or_none = np.where(leading, votes.indices, len(classes))
    first_leader = np.minimum.reduceat(leader_or_none, votes.indptr[voted])  # scipy's argmax loops in Python
    by_vote[overruled] = first_leader[overruled[voted]]
    ours, theirs = (np.bincount(codes, minlength=len(classes)) / len(codes) for codes in (inferred, by_vote))
    if np.abs(ours - theirs).sum() / 2 > _MOVED_SHARE and overruled.sum() >= _FEWEST_OVERRULED:
        at = np.abs(ours - theirs).argmax()
        found.append(
            f"It gives “{short(classes[at], 40)}” to {ours[at]:.0%} of the {noun}s, where the majority vote gives it "
            f"to {theirs[at]:.0%}."
        )
    advice = (
        f"That is right if the annotators are biased, and wrong if the model does not suit how they were given "
        f"their work. The true labels of 50 to 100 random {noun}s (--gold) would settle it."
    )
    return [" ".join(["This fit is far from the votes.", *found, advice])] if found else []
