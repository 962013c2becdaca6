from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from pplcrowd import Aggregator, Annotations
from pplcrowd.analysis import review_annotators, review_items


def flags(run):
    table = review_annotators(run)
    return table["flag"][table["flag"] != ""].to_dict()


def test_flags_the_guesser_and_the_stuck_but_nobody_on_two_labels(fit):
    assert flags(fit) == {"guesser": "poor", "stuck": "one answer"}
    table = review_annotators(fit)
    assert table["accuracy"].is_monotonic_decreasing
    assert "“dog”" in table.loc["stuck", "reason"] and "guessing" in table.loc["guesser", "reason"]


def test_a_point_estimate_gets_wilsons_interval(stated_result):
    result = stated_result(
        [(item, "a", item % 2) for item in range(20)], [[0.5, 0.5]] * 20, [[[0.8, 0.2], [0.2, 0.8]]]
    )
    interval = review_annotators(result).loc["a", ["accuracy_low", "accuracy_high"]].astype(float)
    np.testing.assert_allclose(interval, binomtest(16, 20).proportion_ci(0.9, "wilson"))


def test_one_answer_is_no_fault_where_the_others_gave_it_too():
    wide = pd.DataFrame(dict.fromkeys("abc", ["yes"] * 40 + ["no"] * 40))
    wide["only saw yes"] = ["yes"] * 40 + [None] * 40
    wide["saw both"] = [None] * 20 + ["yes"] * 40 + [None] * 20
    assert flags(Aggregator("dawid-skene").fit(Annotations.from_wide(wide))) == {"saw both": "one answer"}


def test_an_even_crowd_has_no_flags():
    rng = np.random.default_rng(0)
    truth = rng.random((1500, 1)) < 0.15
    wide = pd.DataFrame(1.0 * (truth ^ (rng.random((1500, 300)) < 0.1))).mask(rng.random((1500, 300)) > 0.02)
    assert flags(Aggregator("dawid-skene").fit(Annotations.from_wide(wide))) == {}


def test_ratings_flag_noise_and_a_constant_but_not_bias(ratings_fit):
    assert flags(ratings_fit) == {"noisy": "poor", "stuck": "one answer"}
    assert set(review_annotators(ratings_fit).index[-2:]) == {"noisy", "stuck"}
    table = review_items(ratings_fit)
    given = ratings_fit.result_.annotations.to_long().groupby("item")["label"].agg(["mean", "std"])
    np.testing.assert_allclose(table[["mean", "spread"]], given.loc[table.index])
    assert table.query("n_slips == 0")["spread"].dropna().is_monotonic_decreasing


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), min_size=1, max_size=8), st.integers(0, 99)
)
def test_overruled_means_another_class_has_more_votes(stated_result, votes, seed):
    rows = [(item, who, label) for item, given in enumerate(votes) for who, label in enumerate(given)]
    beliefs = np.random.default_rng(seed).dirichlet(np.ones(3), len(votes))
    table = review_items(stated_result(rows, beliefs, [np.eye(3)] * max(map(len, votes))))
    assert table["confidence"].is_monotonic_increasing
    for item, row in table.iterrows():
        counts = Counter(votes[item])
        most = max(counts.values())
        assert row["overruled"] == (counts[beliefs[item].argmax()] < most)
        assert counts[row["majority"]] == most
        assert row["tied"] == (list(counts.values()).count(most) > 1)
        assert row["doubtful"] == (beliefs[item].max() < 0.8)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_plain_averaging_overrules_only_by_gold(task):
    labels = Annotations.from_wide([[1, 1, 1], [2, 2, 1], [1, 2, 1], [2, 2, 2]], task=task)
    method = "majority-vote" if task == "classification" else "mean"
    table = review_items(Aggregator(method, task=task).fit(labels, gold=pd.Series({0: 2})))
    assert list(table.index[table["overruled"]]) == list(table.index[table["gold"]]) == [0]
