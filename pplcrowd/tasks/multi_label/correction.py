"""Correcting the tags' probabilities with random gold, as `inference/correction.py` corrects classes.

Each tag of each gold item is one case of a logistic regression from the fit's log odds and the ticks to the truth.
Three such regressions, from the fit as it stands to one with terms for each tag, are averaged by held-out gold.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, softmax

from pplcrowd.tasks.classification.correction import EVIDENCE_POWER, FOLDS, fit_regressions

_SHARED_SD = np.array([[0, 0.25, 0.4], [0, 1.5, 2], [0, 1.5, 2], [0, 0.5, 1]])
"""By regression, the prior sds of the weights on the log odds, the share of ticks, any tick at all, and a constant."""
_TAG_SD = np.array([0, 0, 1.0])
"""The same for each tag's own constant, and its own weight on any tick at all."""
_FLOOR = 1e-3  # so that a fit's certainty is not infinite
_MOST_CASES, _ENOUGH_ITEMS = 20_000, 100


def _shared_terms(probabilities: np.ndarray, shares: np.ndarray) -> list[np.ndarray]:
    return [logit(probabilities.clip(_FLOOR, 1 - _FLOOR)), shares, shares > 0, np.ones_like(shares)]


def fit_correction(
    probabilities: np.ndarray, shares: np.ndarray, truth: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """From the random gold items' probabilities, shares of ticks and true tags, each (n, K).

    Returns the arrays that `corrected` needs, the rows that were learned from, and those rows' probabilities from
    regressions that did not see them.
    """
    n_tags = truth.shape[1]
    rows = np.arange(len(truth))[:: -(-len(truth) // max(_ENOUGH_ITEMS, _MOST_CASES // n_tags))]
    shared = np.stack([term.ravel() for term in _shared_terms(probabilities[rows], shares[rows])], 1)
    by_tag = sparse.kron(np.ones((len(rows), 1)), sparse.eye(n_tags), "csr")
    present = sparse.hstack([sparse.csr_array(shared), by_tag, by_tag.multiply(shared[:, 2:3])])
    sd = np.concatenate([_SHARED_SD, np.tile(_TAG_SD, (2 * n_tags, 1))])
    centre, true = np.zeros_like(sd), truth[rows].ravel().astype(int)
    centre[0] = 1
    # A case has a row for "absent", whose score is 0, and one for "present".
    design, fold = sparse.kron(present, [[0], [1]], "csr"), np.repeat(np.arange(len(rows)) % FOLDS, n_tags)
    weights, held_out = fit_regressions(design, true, fold, centre, sd)
    scores = EVIDENCE_POWER * held_out[np.arange(len(true)), true].reshape(len(rows), n_tags, -1).sum(1)
    present_by_regression = np.exp(held_out[:, 1]).reshape(len(rows), n_tags, -1)
    unseen = np.einsum("nkh,nh->nk", present_by_regression, softmax(scores.sum(0) - scores, 1))
    return {"correction": weights, "correction_mix": softmax(scores.sum(0))}, rows, unseen


def corrected(stored: dict[str, np.ndarray], probabilities: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(N, K) for any items."""
    terms, total = _shared_terms(probabilities, shares), np.zeros_like(probabilities)
    for weights, part in zip(stored["correction"].T, stored["correction_mix"], strict=True):
        offset, on_any = weights[len(terms) :].reshape(2, -1)
        score = sum(weight * term for weight, term in zip(weights, terms, strict=False))
        total += part * expit(score + offset + on_any * terms[2])
    return total.clip(0, 1)
