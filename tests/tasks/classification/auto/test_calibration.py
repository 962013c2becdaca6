"""The logistic regressions by which random gold corrects a fit."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from pplcrowd import Annotations
from pplcrowd.tasks.classification import correction


def test_a_regression_is_the_posterior_mode_that_scikit_learn_finds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 3))
    truth, fold = (x[:, 0] + rng.logistic(size=80) > 0).astype(int), np.arange(80) % 10
    design = sparse.csr_array(np.stack([np.zeros_like(x), x], 1).reshape(160, 3))
    weights, held_out = correction.fit_regressions(
        design, truth, fold, np.zeros((3, 1)), np.full((3, 1), 2.0)
    )
    reference = LogisticRegression(C=4, fit_intercept=False, tol=1e-8)
    np.testing.assert_allclose(weights.T, reference.fit(x, truth).coef_, atol=0.02)
    reference.fit(x[fold != 3], truth[fold != 3])
    np.testing.assert_allclose(
        np.exp(held_out[fold == 3, :, 0]), reference.predict_proba(x[fold == 3]), atol=0.01
    )


def test_an_items_own_gold_does_not_reach_its_own_prediction():
    rng = np.random.default_rng(0)
    labels = Annotations.from_wide(rng.integers(2, size=(40, 30)))
    gold = rng.integers(2, size=40)
    flipped = gold ^ (np.arange(40) == 7)
    votes = correction.Votes(np.full((40, 2), 0.5), labels.item, labels.annotator, labels.label)
    (first, one), (second, other) = (
        correction.correct(labels, votes.probabilities, each) for each in (gold, flipped)
    )
    assert abs(first - second)[7, 0] < 0.2 * abs(one(votes, 30) - other(votes, 30))[7, 0]
