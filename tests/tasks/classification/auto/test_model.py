"""The closed-form EM against the Pyro model that defines it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

from experiments.uneven_crowds import uneven_crowd
from pplcrowd import Aggregator
from pplcrowd.data import CrowdData, simulate_uniform
from pplcrowd.data.simulate import simulate_confusions
from pplcrowd.inference.scope import LogJoint, isolated
from pplcrowd.inference.summary import log_joints
from pplcrowd.models.annotators import pooled
from pplcrowd.models.label_model import Given
from pplcrowd.tasks.classification.auto.fit import Auto
from tests.every_method import METHODS


def differing_annotators(n_classes, n_items=1500, n_annotators=8):
    rng = np.random.default_rng(0)
    truth = pd.Series(rng.choice(n_classes, n_items, p=softmax(np.linspace(0.7, 0, n_classes))))
    logits = rng.normal(0, 0.6, (n_annotators, n_classes, n_classes))
    confusions = softmax(logits + rng.uniform(1.2, 3, (n_annotators, 1, 1)) * np.eye(n_classes), 2)
    return simulate_confusions(truth, confusions, 5, random_state=rng), truth, confusions


CROWDS = {
    "two classes": lambda: differing_annotators(2)[0],
    "four classes": lambda: differing_annotators(4)[0],
    "teams": lambda: uneven_crowd("90% of items go to the team of their class", 0, 500)[0],
    "skipping": lambda: uneven_crowd("each annotator mostly skips one class", 0, 1000)[0],
    "rules": lambda: uneven_crowd("rules that give one class or stay silent", 0, 500)[0],
}


@pytest.mark.parametrize("mix_ups", [True, False])
@pytest.mark.parametrize("crowd", CROWDS)
def test_the_pyro_model_gives_the_fits_confusions_and_probabilities(crowd, mix_ups, monkeypatch):
    monkeypatch.setitem(
        METHODS["classification"], "auto", replace(Auto(temper=False).method(), corrected=False)
    )
    monkeypatch.setattr(pooled, "_MIX_UP_CELLS", 10**6 * mix_ups)
    labels = CROWDS[crowd]()
    fitted, data = Aggregator(inference="map", prior_accuracy={0: 0.9}).fit(labels), CrowdData(labels)
    with isolated(), Given(fitted._latents):
        np.testing.assert_allclose(
            fitted.model_.annotators.log_confusion().exp(), fitted.confusions_, atol=1e-4
        )
    posterior, several = log_joints(fitted.model_, data, fitted._latents).softmax(1), data.counts > 1
    np.testing.assert_allclose(posterior[several], fitted.result_.probabilities[several], atol=1e-4)


def test_em_ends_where_the_pyro_models_gradient_vanishes():
    labels = differing_annotators(2)[0]
    fitted = Aggregator(epochs=300).fit(labels)
    values = {name: value.clone().requires_grad_() for name, value in fitted._latents.items()}
    with isolated(), LogJoint(values) as log_joint:
        fitted.model_(CrowdData(labels).labels)
    log_joint.total.backward()
    for name in ("crowd", "ability", "habit"):
        assert values[f"annotators.{name}"].grad.abs().max() < 0.02, name
    assert torch.cat([value.flatten() for value in fitted._latents.values()]).abs().max() > 1


@pytest.mark.parametrize("n_classes", [2, 4])
def test_confusion_matrices_are_recovered(n_classes):
    labels, _, confusions = differing_annotators(n_classes, 4000)
    assert np.abs(Aggregator().fit(labels).confusions_.to_numpy() - confusions).mean() < 0.02


def test_the_models_intervals_are_the_posteriors_and_near_those_of_nuts(monkeypatch):
    monkeypatch.setitem(METHODS["classification"], "auto", replace(Auto().method(), corrected=False))
    truth = np.arange(150) % 3
    labels = simulate_uniform(truth, accuracies=[0.55, 0.7, 0.8, 0.85, 0.9], coverage=1, random_state=0)
    columns = ["accuracy_low", "accuracy_high"]
    fitted = Aggregator(random_state=0).fit(labels)
    draws = fitted.to_arviz().posterior["accuracy"].quantile([0.05, 0.95], ["chain", "draw"]).T
    np.testing.assert_allclose(fitted.annotators_[columns], draws, atol=0.015)
    sampled = Aggregator(inference="nuts", chains=1, draws=150, random_state=0).fit(labels)
    np.testing.assert_allclose(fitted.annotators_["accuracy"], sampled.annotators_["accuracy"], atol=0.02)
    ours, exact = (np.diff(each.annotators_[columns]) for each in (fitted, sampled))
    assert (
        0.9 < (ours / exact).mean() < 1.7
    )  # a mean field adds the variances of departures that offset each other
    pd.testing.assert_frame_equal(sampled.items_, fitted.items_)


def test_a_firm_prior_holds_an_annotators_accuracy():
    labels = simulate_uniform(np.arange(60) % 3, accuracies=[0.9] * 4, coverage=1, random_state=0)
    first = labels.annotator_ids[0]
    fitted = Aggregator(inference="map", prior_accuracy={first: 0.5}, prior_strength={first: 5000}).fit(
        labels
    )
    assert fitted.confusions_[0].to_numpy().diagonal().mean() == pytest.approx(0.5, abs=0.03)
    assert (fitted.annotators_.filter(like="recall_").iloc[1:].mean(axis=1) > 0.8).all()
