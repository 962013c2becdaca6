"""What `auto` calibrates, and how wrong its average is expected to be."""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from scipy.stats import norm

from pplcrowd.inference.calibration import Prior, Terms
from pplcrowd.tasks.classification.auto.average import Average
from pplcrowd.tasks.classification.auto.votes import Votes, batch_means

LEARNED = json.loads(files(__package__).joinpath("priors.json").read_text())
"""What real crowds are like. experiments/calibration_prior.py writes it."""
_INDEPENDENT = Prior((0.3, 0.8, 0, 0), (0.1, 0.1, 0.1, 0.1), 0.1, (0.1, 0.1, 0.1, 0.1))
"""Here the members are right, and the vote has blunted their mean a little."""
SPREADS = (0.3, 1.0, 3.0)
"""The kinds of real crowd differ by these factors on the sd of every weight but the first, which gives heavy tails."""
_BUSIEST = 40  # annotators, who have weights of their own
_FEW_CLASSES = 20  # with more, gold is too thin to give a weight to each pair of classes
_SCORED_CELLS = 300_000


def terms_of(
    votes: Votes, log_mean: np.ndarray, batch: np.ndarray, extras: Mapping[str, np.ndarray]
) -> Terms:
    """For a class: the average, its share of the votes, and its share of the batch; and then the further terms.

    Those are every class's share of the votes, each busy annotator's vote or score, the same for each class apart,
    and the mean score. Terms that name a class are 0 in a batch that the gold does not stand for, so that it cannot
    force its own class shares on that batch.
    """
    labels, (n, n_classes, _) = votes.labels, log_mean.shape
    inputs = np.dstack([log_mean, votes.shares, np.log(extras["batch_shares"][batch])])
    named = extras["batch_is_covered"][batch] * np.float32(n_classes <= _FEW_CLASSES)
    width = n_classes if n_classes <= _FEW_CLASSES else 0
    others = sparse.kron(
        sparse.csr_array((votes.shares * named[:, None])[:, :width]), sparse.eye(n_classes, dtype="f4"), "csr"
    )

    busy, scores = extras["busiest"], votes.standardised()
    place = np.full(labels.n_annotators, -1)
    place[busy] = np.arange(len(busy))
    own = np.flatnonzero(place[labels.annotator] >= 0)
    item, who, answer = labels.item[own], place[labels.annotator[own]], votes.answer[own]
    cell, say = item * n_classes + answer, votes.weight[own] / np.sqrt(extras["votes_each"])

    def block(values: np.ndarray, rows: np.ndarray, columns: np.ndarray | int, size: int) -> sparse.csr_array:
        values, rows, columns = (each.ravel() for each in np.broadcast_arrays(values, rows, columns))
        kept = values != 0
        return sparse.csr_array(
            (values[kept].astype("f4"), (rows[kept], columns[kept])), (n * n_classes, size)
        )

    each = block(say, cell, who, len(busy))
    mean_score = sparse.csr_array((n * n_classes, int("score_scales" in extras)), dtype="f4")
    if scores is not None:
        cells = labels.item[:, None] * n_classes + np.arange(n_classes)
        part = votes.weight[:, None] / votes.n[labels.item]
        each = block(say * ~scores[own].any(1), cell, who, len(busy))
        each += block(scores[own] * say[:, None] / 2, cells[own], who[:, None], len(busy))
        mean_score = block(scores * part, cells, 0, 1)
    by_class = block(say * named[item], cell, who * width + answer, len(busy) * width)
    return Terms(
        inputs, batch, [sparse.csr_array(others), each, by_class, mean_score], len(extras["batch_shares"])
    )


def layout(votes: Votes, log_mean: np.ndarray, batch: np.ndarray, gold: np.ndarray) -> dict[str, np.ndarray]:
    """What `terms_of` keeps from the fit. `gold` (N,) has the random gold classes, and else -1."""
    shares = np.ones((batch.max() + 1, log_mean.shape[1]), np.float32)
    covered = np.zeros(batch.max() + 1, bool)
    shares[batch] = batch_means(softmax(log_mean[..., 0], 1), batch)
    covered[batch[(gold >= 0) | (gold < 0).all()]] = True
    return {
        "batch_shares": shares,
        "batch_is_covered": covered,
        "busiest": np.argsort(-np.bincount(votes.labels.annotator, votes.weight), kind="stable")[:_BUSIEST],
        "votes_each": np.array([votes.n.mean()]),
    }


def overlap(average: Average) -> tuple[float, float, float]:
    """The correlation of two annotators' errors on one item, its standard error, and the share of it that can show.

    It is 0 if Dawid and Skene's model is right. A fit takes some shared errors for the truth, and so with n labels
    an item it leaves only (n − 2)² / n² of the correlation to be seen.
    """
    votes, labels, fitted = average.votes, average.votes.labels, average.fitted
    kept = labels.item % (1 + labels.n_labels * labels.n_classes // _SCORED_CELLS) == 0
    who, answer, weight = (
        labels.annotator[kept],
        votes.answer[kept],
        votes.judged[kept, None] ** 4,
    )  # copies have no part
    if (matrices := fitted.get("dawid-skene/annotators.confusion")) is None:
        return 0.0, 1.0, 0.0
    starts = np.flatnonzero(np.diff(labels.item[kept], prepend=-1))

    def pairs(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts) ** 2 - np.add.reduceat(values**2, starts)

    evidence = np.add.reduceat(np.log(matrices[who, :, answer] + 1e-30) * votes.judged[kept, None], starts)
    beliefs = softmax(evidence + np.log(votes.leaders.sum(0) + 1), 1)
    n = np.add.reduceat(weight, starts)[:, 0].clip(min=1)
    recall = matrices.diagonal(axis1=1, axis2=2)[who]
    errors, sd = (answer[:, None] == np.arange(labels.n_classes)) - recall, np.sqrt(recall * (1 - recall))
    shared, possible = ((pairs(weight * each) * beliefs).sum(1) / n for each in (errors, sd))
    correlation = shared.sum() / (possible.sum() + 1)
    error = (np.linalg.norm(shared - correlation * possible) + 1) / (possible.sum() + 1)
    return float(correlation), float(error), float((n - 1) @ ((n - 2).clip(0) / n) ** 2 / ((n - 1).sum() + 1))


def chance_of_overlap(correlation: float, error: float, visible: float) -> float:
    """The probability that the crowd is like the real ones, from even odds and what `overlap` gives."""
    mean, sd, slack = LEARNED["correlation"]
    noise = np.hypot(error, slack)
    seen = np.clip(correlation, -noise, max(noise, mean * visible))
    return float(
        expit(norm.logpdf(seen, mean * visible, np.hypot(noise, sd * visible)) - norm.logpdf(seen, 0, noise))
    )


def priors(chance: float, learned: Mapping[str, Any] = LEARNED) -> list[Prior]:
    """For independent errors, and then for each kind of real crowd. `chance` is that of all the latter."""
    chance, (slope, *rest) = np.clip(chance, 0.02, 0.999), learned["sd"].values()
    return [replace(_INDEPENDENT, chance=1 - chance)] + [
        Prior((learned["slope"], 0, 0, 0), (slope, *sds[:3]), sds[3], sds[4:], chance * share)
        for sds, share in zip(np.outer(SPREADS, rest), learned["chances"], strict=True)
    ]
