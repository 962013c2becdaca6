"""Correcting a fit's class probabilities with random gold.

A likelihood counts a gold item as one among thousands, so gold cannot talk a wrong model round. Here the gold alone
fits logistic regressions from the fit's probabilities and the votes to the true class. They differ in how far their
priors let them stray from the fit, and are averaged by how well they predict held-out gold.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse
from scipy.special import log_softmax, softmax

from pplcrowd.data.annotations import Annotations

TERMS = ("fit", "share", "count", "class", "confusion", "annotator", "answer")
"""What a class's score is a weighted sum of, in the order in which a run stores the weights: the fit's log
probability, the class's share and number of the votes, a constant for each class, every other class's share of the
votes, and each annotator's vote, whatever its class and for each class apart."""


@dataclass(frozen=True)
class Prior:
    """Independent normal priors on the weights of one regression."""

    sd: dict[str, float]
    """By term. The other terms' weights stay at their centres."""
    fit: float = 1.0
    share: float = 0.0
    """The centres of the weights of those two terms. All the others are centred on 0."""


PRIORS = (
    Prior({}),
    Prior({"fit": 0.25}),
    Prior({"fit": 0.25, "share": 1, "class": 0.5}),
    Prior(dict(zip(TERMS, (0.4, 1.5, 1, 0.5, 0.7, 0.5, 0.5), strict=True))),
    Prior(dict(zip(TERMS, (0.3, 2, 2, 0.7, 1, 1.5, 1), strict=True)), fit=0.3, share=1),
    Prior({"fit": 0.1, "class": 0.3, "annotator": 4}, fit=0),
)
"""From the fit as it stands, by way of a temperature and class offsets, to the annotators' votes alone."""
EVIDENCE_POWER = 0.5  # held-out scores of a few items are noisy, and at full power one regression takes all
FOLDS = 10
_FLOOR = 1e-3  # spread over the classes, so that a fit's certainty is not infinite on the log scale
_CONFUSED_CLASSES = 20  # with more, gold is too thin to fit a weight for each pair of classes
_MOST_CELLS, _ENOUGH_ITEMS = 20_000, 300  # of gold items × classes that are learned from
_MOST_GAPS = (
    12  # n random items leave about 2 / n of the others outside their range, and 12 / n once in 10,000
)
_CELLS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Votes:
    """Some items' probabilities (n, C) under the fit, and their labels, sorted by item."""

    probabilities: np.ndarray
    item: np.ndarray
    annotator: np.ndarray
    """Positions among the fit's annotators, and -1 for a newcomer."""
    label: np.ndarray

    def take(self, rows: np.ndarray) -> "Votes":
        """Those of the sorted `rows`."""
        span = slice(*np.searchsorted(self.item, [rows[0], rows[-1] + 1]))
        place = np.searchsorted(rows, self.item[span])
        kept = rows[place] == self.item[span]
        return Votes(
            self.probabilities[rows], place[kept], self.annotator[span][kept], self.label[span][kept]
        )

    def terms(self, n_annotators: int) -> list[sparse.csr_array]:
        """A matrix for each of `TERMS`, with a row for each item and class."""
        n, n_classes = self.probabilities.shape
        cell, known = self.item * n_classes + self.label, self.annotator >= 0
        counts = np.bincount(cell, minlength=n * n_classes).reshape(n, n_classes)
        shares = counts / counts.sum(1, keepdims=True).clip(min=1)

        def voted(column: np.ndarray, width: int) -> sparse.csr_array:
            return sparse.csr_array(
                (np.ones(known.sum()), (cell[known], column[known])), (counts.size, width)
            )

        each_class = sparse.eye(n_classes)
        columns = (np.log(self.probabilities + _FLOOR / n_classes), shares, counts)
        return [
            *(sparse.csr_array(column.reshape(-1, 1)) for column in columns),
            sparse.kron(np.ones((n, 1)), each_class, "csr"),
            sparse.kron(shares, each_class, "csr")
            if n_classes <= _CONFUSED_CLASSES
            else sparse.csr_array((counts.size, 0)),
            voted(self.annotator, n_annotators),
            voted(self.annotator * n_classes + self.label, n_annotators * n_classes),
        ]


@dataclass(frozen=True)
class Correction:
    weights: np.ndarray
    """(P, H) of each regression, for the columns of `Votes.terms`."""
    mix: np.ndarray
    """(H,) each regression's part in the average."""
    support: np.ndarray
    """The lowest and the highest confidence of the fit that are corrected."""

    def __call__(self, votes: Votes, n_annotators: int) -> np.ndarray:
        """(n, C) the corrected probabilities."""
        corrected = np.empty_like(votes.probabilities)
        for rows in np.array_split(np.arange(len(corrected)), -(-corrected.size // _CELLS_AT_ONCE)):
            scores = sparse.hstack(votes.take(rows).terms(n_annotators), "csr") @ self.weights
            corrected[rows] = softmax(scores.reshape(len(rows), -1, len(self.mix)), 1) @ self.mix
        outside = _outside(votes.probabilities.max(1), self.support)
        corrected[outside] = votes.probabilities[outside]
        return corrected


def correct(
    labels: Annotations, probabilities: np.ndarray, gold: np.ndarray
) -> tuple[np.ndarray, Correction]:
    """The corrected probabilities (N, C), each made without its item's own gold, and the correction itself.

    `gold` (N,) has the true classes of the random gold items, and -1 for the other items.
    """
    votes, n_classes = Votes(probabilities, labels.item, labels.annotator, labels.label), labels.n_classes
    rows = np.flatnonzero(gold >= 0)
    rows = rows[:: -(-len(rows) // max(_ENOUGH_ITEMS, _MOST_CELLS // n_classes))]
    terms, truth = votes.take(rows).terms(labels.n_annotators), gold[rows]
    centre, sd = _priors([term.shape[1] for term in terms], labels.n_labels / labels.n_items)
    fold = np.arange(len(rows)) % FOLDS
    weights, held_out = fit_regressions(sparse.hstack(terms, "csr"), truth, fold, centre, sd)

    scores = EVIDENCE_POWER * held_out[np.arange(len(rows)), truth]
    evidence = scores.sum(0)
    correction = Correction(weights, softmax(evidence), _support(probabilities.max(1), rows))
    corrected = correction(votes, labels.n_annotators)
    corrected[rows] = np.einsum("nch,nh->nc", np.exp(held_out), softmax(evidence - scores, 1))
    return corrected, correction


def _support(confidence: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The range of confidence that the gold `rows` speak for: all of it, unless they miss more than luck explains."""
    seen = np.array([confidence[rows].min(), confidence[rows].max()])
    return seen if _outside(confidence, seen).mean() > _MOST_GAPS / len(rows) else np.array([0.0, 1.0])


def _outside(confidence: np.ndarray, support: np.ndarray) -> np.ndarray:
    return (confidence < support[0] - 1e-5) | (confidence > support[1] + 1e-5)


def _priors(widths: list[int], votes_each: float) -> tuple[np.ndarray, np.ndarray]:
    """The weights' centres and sds, both (P, H). A sum over votes has the same prior however many there are."""
    units = {"count": votes_each, "annotator": votes_each**0.5, "answer": votes_each**0.5}
    sd = [[prior.sd.get(term, 0) / units.get(term, 1) for prior in PRIORS] for term in TERMS]
    centre = np.zeros((sum(widths), len(PRIORS)))
    centre[:2] = [prior.fit for prior in PRIORS], [prior.share for prior in PRIORS]
    return centre, np.repeat(sd, widths, axis=0)


def fit_regressions(
    design: sparse.csr_array, truth: np.ndarray, fold: np.ndarray, centre: np.ndarray, sd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each regression's posterior mode (P, H), and the log probabilities (n, C, H) from fits without the item's fold.

    All the regressions are solved as one problem, once without each fold and once with all the gold.
    """
    n, used = len(truth), np.unique(design.indices)
    design, shape = design[:, used], (len(used), centre.shape[1], FOLDS + 1)
    transposed, start, scale = design.T.tocsr(), centre[used, :, None], sd[used, :, None]
    counted = (fold[:, None] != np.arange(FOLDS + 1))[:, None, :]

    def log_probabilities(steps: np.ndarray) -> np.ndarray:
        scores = design @ (start + scale * steps.reshape(shape)).reshape(len(used), -1)
        return log_softmax(scores.reshape(n, -1, *shape[1:]), 1)

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_probabilities(steps)
        errors = np.exp(logs)
        errors[np.arange(n), truth] -= 1
        slope = transposed @ (errors * counted[:, None]).reshape(design.shape[0], -1)
        value = steps @ steps / 2 - (logs[np.arange(n), truth] * counted).sum()
        return value, steps + (scale * slope.reshape(shape)).ravel()

    options = {"maxiter": 100, "ftol": 1e-6, "maxcor": 5}
    steps = optimize.minimize(loss, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options).x
    weights = centre.copy()
    weights[used] += (scale * steps.reshape(shape))[..., FOLDS]
    return weights, log_probabilities(steps)[np.arange(n), :, :, fold]
