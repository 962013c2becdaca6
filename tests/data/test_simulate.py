import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd.data.simulate import (
    simulate_clustering,
    simulate_confusions,
    simulate_pair_flips,
    simulate_uniform,
)
from pplcrowd.errors import InputError

TRUTH = np.arange(12_000) % 3


def confusions_of(labels, truth=TRUTH):
    counts = np.zeros((labels.n_annotators, labels.n_classes, labels.n_classes))
    np.add.at(counts, (labels.annotator, truth[labels.item_ids[labels.item]], labels.label), 1)
    return counts / counts.sum(2, keepdims=True)


def test_uniform_annotators_have_their_accuracy_and_coverage_and_err_evenly():
    labels = simulate_uniform(TRUTH, random_state=0)
    accuracy = np.array([0.3, 0.4, 0.5, 0.6, 0.7])[:, None, None]
    np.testing.assert_allclose(
        confusions_of(labels), np.where(np.eye(3), accuracy, (1 - accuracy) / 2), atol=0.035
    )
    coverage = np.bincount(labels.annotator) / len(TRUTH)
    assert coverage.min() > 0.49 and coverage.max() < 0.71 and np.ptp(coverage) > 0.05
    assert labels.n_repeats == 0


def test_each_clustering_annotator_is_always_right_in_one_cluster_of_their_own():
    blob = np.arange(len(TRUTH)) % 5
    X = pd.DataFrame(100 * np.eye(5)[blob]).iloc[::-1]
    labels = simulate_clustering(pd.Series(TRUTH), X, random_state=0).to_long()
    right = labels["label"] == TRUTH[labels["item"]]
    accuracy = right.groupby([labels["annotator"], blob[labels["item"]]]).mean().unstack().to_numpy()
    expert = accuracy == 1
    assert (expert.sum(0) == 1).all() and (expert.sum(1) == 1).all()
    assert accuracy[~expert].min() > 0.16 and accuracy[~expert].max() < 0.34


def test_pair_flips_touch_only_the_first_class_of_a_pair():
    names = np.array(["bird", "deer", "plane"])
    labels = simulate_pair_flips(names[TRUTH], {"plane": "bird"}, 0.4, random_state=0)
    assert labels.n_labels == len(TRUTH) and list(labels.classes) == list(names)
    np.testing.assert_array_equal(confusions_of(labels)[0, :2], np.eye(3)[:2])
    np.testing.assert_allclose(confusions_of(labels)[0, 2], [0.4, 0, 0.6], atol=0.025)


def test_confusions_are_followed_and_annotators_are_chosen_evenly():
    confusions = np.random.default_rng(0).dirichlet(np.ones(3), size=(5, 3))
    confusions[0] = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
    labels = simulate_confusions(TRUTH, confusions, 3, random_state=0)
    np.testing.assert_array_equal(confusions_of(labels)[0], confusions[0])
    np.testing.assert_allclose(confusions_of(labels), confusions, atol=0.035)
    np.testing.assert_allclose(np.bincount(labels.annotator) / len(TRUTH), 0.6, atol=0.015)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=20), st.integers(0, 99))
def test_items_get_their_count_of_different_annotators(counts, seed):
    truth = np.arange(len(counts)) % 2
    labels = simulate_confusions(truth, np.tile(np.eye(3), (6, 1, 1)), counts, random_state=seed)
    assert np.bincount(labels.item).tolist() == counts and labels.n_repeats == 0
    assert list(labels.classes) == [0, 1, 2] and (labels.label == truth[labels.item]).all()


def test_ids_and_classes_are_those_of_the_truth_and_a_seed_repeats():
    truth = pd.Series(["NA", "-1", "cat", "Cat"], index=["007", "7", "b", "a"])
    labels = simulate_uniform(truth, accuracies=[1, 1], coverage=1)
    assert labels.to_wide()[0].to_dict() == truth.to_dict()
    first, again, other = (simulate_uniform(TRUTH, random_state=seed).to_long() for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate_uniform([0, 0]), "two classes"),
        (lambda: simulate_uniform([0, 1, None]), "no label for the items '2'"),
        (lambda: simulate_uniform([0, 1], accuracies=[70]), "accuracies must be between"),
        (lambda: simulate_clustering(TRUTH, np.eye(9)), "9 rows"),
        (lambda: simulate_pair_flips([0, 1], [(0, 5)], 0.1), "5 in pairs"),
        (lambda: simulate_confusions([0, 1], np.ones((2, 2, 2)), 1), "sum to 1"),
        (lambda: simulate_confusions([0, 1], [np.eye(2)], 2), "up to 1"),
        (lambda: simulate_confusions(TRUTH, [np.eye(2)], 1), "3 classes but the confusions have 2"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
