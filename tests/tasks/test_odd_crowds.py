"""Crowds of unusual shape, given to the methods that most people run."""

import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator, CrowdClassifier

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
COMMON = ["majority-vote", "dawid-skene", "auto"]
AGREED = [(item, who, "ab"[item % 2]) for item in range(6) for who in "xy"]


def long(rows):
    return pd.DataFrame(rows, columns=["item", "annotator", "label"])


def infer(rows, method="auto", gold=None, **settings):
    return Aggregator(method, random_state=0, **settings).fit(long(rows), gold=gold).items_


@pytest.mark.parametrize("method", COMMON)
def test_a_tie_is_even_and_goes_to_the_first_class(method):
    items = infer([*AGREED, (6, "x", "b"), (6, "y", "a"), (7, "x", "a"), (7, "y", "b")], method)
    assert items.loc[[6, 7], "label"].tolist() == ["a", "a"]
    np.testing.assert_allclose(items.loc[[6, 7], "confidence"], 0.5, atol=1e-6)


def test_a_classifier_of_the_vote_learns_no_preference_from_ties():
    votes = np.array([[0, 0], [1, 1], [0, 1], [1, 0]] * 10)
    X = np.eye(3)[[0, 1, 2, 2] * 10]
    fitted = CrowdClassifier("majority-vote", dropout=0, random_state=0).fit(X, votes)
    np.testing.assert_allclose(fitted.predict_proba(np.eye(3))[:, 1], [0, 1, 0.5], atol=0.05)


def test_a_split_vote_goes_to_the_better_annotator():
    rows = [*AGREED, (6, "x", "b"), (6, "y", "a")]
    assert infer(rows, prior_accuracy={"x": 0.95, "y": 0.6}, prior_strength=50).loc[6, "p_b"] > 0.7


@pytest.mark.parametrize("method", COMMON)
@pytest.mark.parametrize(("every", "gold"), [(29, None), (30, None), (30, {1: "common"})])
def test_a_rare_class_that_nobody_disputes_comes_back(method, every, gold):
    given = ["common" if item % every else "rare" for item in range(300)]
    rows = [(item, who, given[item]) for item in range(300) for who in ([0, 1] if item < 20 else [item % 5])]
    assert infer(rows, method, gold)["label"].tolist() == given


def test_thousands_of_labels_on_one_item_move_the_others_little():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=61)
    rows = [
        (item, who, truth[item] if rng.random() < 0.7 else rng.integers(3))
        for item in range(1, 61)
        for who in rng.choice(5, 3, replace=False)
    ]
    screening = [(0, who, int(rng.random() < 0.7)) for who in range(5, 3005)]
    without, beside = infer(rows), infer(rows + screening)
    assert beside.loc[0, "label"] == 1
    moved = (beside.drop(0).filter(like="p_") - without.filter(like="p_")).abs().sum(axis=1) / 2
    assert moved.mean() < 0.12  # 0.18 if that item counts in full
