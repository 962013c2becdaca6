"""The baselines recover what simulated crowds hide."""

import numpy as np
import pandas as pd
import pytest
from torch import nn

import pplcrowd
from pplcrowd import CrowdClassifier
from pplcrowd.data.simulate import simulate_confusions, simulate_pair_flips, simulate_uniform
from pplcrowd.errors import CrowdWarning, InputError
from simulators.datasets import generated

NAMES = [
    "raykar",
    "aggnet",
    "crowd-layer",
    "crowd-layer-vw",
    "crowd-layer-vwb",
    "doctor-net",
    "weighted-doctor-net",
    "max-mig",
    "lfcx",
    "lfcx-restart",
    "lfcx-authors",
    "lfcx-one-stage",
    "lfcx-dot",
]
BRIEF = {"epochs": 24, "batch_size": 100, "learning_rate": 0.02, "random_state": 0}


def blobs(n_classes, n_items=300):
    truth = np.arange(n_items) % n_classes
    return 4 * np.eye(4)[truth] + np.random.default_rng(0).normal(size=(n_items, 4)), truth


def fit(name, X, labels, gold=None, **settings):
    hidden = None if name == "raykar" else 16
    return CrowdClassifier(name, hidden=hidden, **BRIEF | settings).fit(
        X, labels, gold, random_gold=gold is not None
    )


@pytest.mark.parametrize("name", NAMES)
def test_features_lift_the_labels_above_the_vote_and_the_annotators_are_ranked(name):
    X, truth = blobs(3)
    labels = simulate_uniform(truth, accuracies=(0.4, 0.65, 0.9), coverage=0.7, random_state=0)
    model, vote = fit(name, X, labels), pplcrowd.Aggregator("majority-vote").fit(labels)
    right = [np.mean(each.items_["label"] == truth[each.items_.index]) for each in (model, vote)]
    assert right[0] > right[1] + 0.08
    assert np.mean(model.predict(X) == truth) > 0.93
    assert model.annotators_["accuracy"].is_monotonic_increasing


@pytest.mark.parametrize("name", NAMES)
def test_a_few_gold_labels_turn_a_crowd_of_liars_round(name):
    X, truth = blobs(2)
    labels = simulate_uniform(truth, accuracies=(0.2, 0.25, 0.3), coverage=1, random_state=0)
    model = fit(name, X, labels, pd.Series(truth[:12]), epochs=45)
    assert np.mean(model.predict(X) == truth) > 0.9
    assert np.mean(model.items_["label"] == truth) > 0.8
    assert (model.items_["confidence"][:12] == 1).all()


@pytest.mark.parametrize(("name", "inference"), [("raykar", "em"), ("aggnet", "em"), ("raykar", "map")])
def test_confusions_are_recovered(name, inference):
    X, truth = blobs(2, 2000)
    confusions = np.array([[[0.9, 0.1], [0.35, 0.65]], [[0.6, 0.4], [0.05, 0.95]], [[0.8, 0.2], [0.2, 0.8]]])
    labels = simulate_confusions(truth, confusions, 2, random_state=0)
    model = fit(name, X, labels, inference=inference, epochs=60, batch_size=500)
    np.testing.assert_allclose(model.confusions_, confusions, atol=0.05)


@pytest.mark.parametrize("name", ["lfcx", "crowd-layer"])
@pytest.mark.parametrize("loss", ["ce", "sl", "gce"])
def test_singly_labelled_data_needs_no_annotator_column(name, loss):
    X, truth = blobs(3)
    noisy = simulate_pair_flips(truth, {0: 2}, 0.25, random_state=0)
    table = pd.DataFrame({"item": noisy.item_ids[noisy.item], "label": noisy.classes[noisy.label]})
    with pytest.warns(CrowdWarning, match="one annotator"):
        model = fit(name, X, table, loss=loss)
    assert np.mean(model.predict(X) == truth) > 0.93


def test_the_weighted_doctor_net_trusts_the_best_head_most():
    X, truth = blobs(3)
    good, biased = 0.85 * np.eye(3) + 0.05, np.tile([0.9, 0.05, 0.05], (3, 1))
    labels = simulate_confusions(truth, [good, good, good, biased], 2, random_state=0)
    assert fit("weighted-doctor-net", X, labels).model_.predictor.trust.argmin() == 3
    assert not fit("doctor-net", X, labels, epochs=2).model_.predictor.trust.any()


@pytest.mark.parametrize("kind", ["table", "pixels", "texts"])
def test_raykar_is_one_linear_layer_whatever_the_input(kind, tmp_path):
    data = generated(kind, n_items=40)
    model = CrowdClassifier("raykar", epochs=2, random_state=0).fit(data.X_train, data.labels)
    assert [type(m) for m in model.model_.modules() if list(m.parameters(recurse=False))] == [nn.Linear]
    model.save(tmp_path / "run")
    again = pplcrowd.load(tmp_path / "run")
    np.testing.assert_array_equal(again.predict_proba(data.X_test), model.predict_proba(data.X_test))


def test_the_crowd_layer_refuses_the_joint_likelihood_and_labels_alone():
    data = generated(n_items=40)
    with pytest.raises(InputError, match="no use for likelihood"):
        CrowdClassifier("crowd-layer", likelihood="joint").fit(data.X_train, data.labels)
    with pytest.raises(InputError, match="needs the items' features"):
        pplcrowd.Aggregator("crowd-layer").fit(data.labels)


def test_raykars_rates_follow_from_the_number_of_features():
    data = generated()
    settings = CrowdClassifier("raykar", epochs=2).fit(data.X_train, data.labels).result_.settings
    assert (settings["learning_rate"], settings["weight_decay"]) == pytest.approx(
        (0.1 / 8**0.5, 0.02 * 8**0.5)
    )
