"""MACE, IBCC, EBCC and BWA against published accuracies and simulated parameters."""

import numpy as np
import pandas as pd
import pytest

from experiments import datasets
from experiments.label_only_published import PUBLISHED
from pplcrowd import Aggregator, CrowdWarning
from pplcrowd.analysis.overview import Overview
from pplcrowd.data import simulate_confusions


@pytest.mark.parametrize("name", ["bluebird", "dog", "face", "rte"])
@pytest.mark.parametrize("method", PUBLISHED)
@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
def test_the_published_accuracy_comes_back(method, name, shared_data):
    data = datasets.load(shared_data, name)
    found = Aggregator(method, random_state=0).fit_predict(data.labels)[data.gold_train.index]
    room = 3 if method == "ebcc" else 0.3  # EBCC starts at random
    assert 100 * (found == data.gold_train).mean() == pytest.approx(PUBLISHED[method][name], abs=room)


def spamming_crowd():
    rng = np.random.default_rng(0)
    truth, competence = rng.integers(0, 3, 1500), np.array([0.0, 0.1, 0.5, 0.7, 0.9])
    habit = rng.dirichlet(np.full(3, 3), 5)
    confusions = competence[:, None, None] * np.eye(3) + (1 - competence[:, None, None]) * habit[:, None]
    return simulate_confusions(truth, confusions, 5, random_state=0), truth, confusions


@pytest.mark.parametrize("method", ["mace", "ibcc"])
def test_the_simulated_confusions_come_back(method):
    labels, _, confusions = spamming_crowd()
    found = np.exp(Aggregator(method).fit(labels).result_.extras["log_answers"])
    np.testing.assert_allclose(found, confusions, atol=0.07)


@pytest.mark.parametrize("method", ["mace", "ibcc", "ebcc"])
def test_no_iteration_lowers_the_bound(method):
    loss = Aggregator(method, epochs=25, random_state=0).fit(spamming_crowd()[0]).history_["loss"]
    assert (np.diff(loss) < 1e-5).all() and loss.iloc[-1] < loss.iloc[0] - 0.01


@pytest.mark.parametrize("method", ["mace", "ibcc", "ebcc", "bwa"])
def test_the_fits_own_votes_give_its_labels_back(method):
    labels = spamming_crowd()[0]
    fit = Aggregator(method, random_state=0).fit(labels)
    pd.testing.assert_frame_equal(fit.predict_from_labels(labels), fit.items_, atol=1e-4, check_dtype=False)


def test_a_fit_far_from_the_votes_warns_and_is_not_recommended_until_gold_settles_it():
    """Each rule gives one class or stays silent, so its confusion matrix says nothing."""
    rng = np.random.default_rng(0)
    truth, hard = rng.integers(0, 2, 600), np.arange(600) < 150
    rules = [
        (item, f"{label}-{rule}", label)
        for item in range(600)
        for label in (0, 1)
        for rule in range(3)
        if rng.random() < (0.5 if label == truth[item] else 0.3 if hard[item] else 0.02)
    ]
    labels = pd.DataFrame(rules, columns=["item", "annotator", "label"])
    with pytest.warns(CrowdWarning, match=r"far from the votes.*on which all the annotators agree.*--gold"):
        fit = Aggregator("dawid-skene").fit(labels)
    assert "been using it" not in Overview(fit).actions()[-1].advice
    assert not Aggregator("majority-vote").fit(labels).result_.warnings
    gold = pd.Series(truth)[fit.items_.index[::6]]
    with pytest.warns(CrowdWarning):
        assert "far from the votes" not in str(
            Aggregator("dawid-skene").fit(labels, gold, random_gold=True).result_.warnings
        )
