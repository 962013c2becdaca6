import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from pplcrowd import Aggregator
from pplcrowd.data import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.data.simulate import simulate_confusions
from pplcrowd.inference import em
from pplcrowd.inference.em import dawid_skene, vote_shares


def crowd(seed, n_items=30, n_classes=3):
    rng = np.random.default_rng(seed)
    confusions = 0.5 * np.eye(n_classes) + 0.5 * rng.dirichlet(np.ones(n_classes), (4, n_classes))
    return simulate_confusions(np.arange(n_items) % n_classes, confusions, 3, random_state=rng), confusions


@given(st.integers(0, 1000))
def test_one_unsmoothed_iteration_is_dawid_and_skenes_and_later_ones_never_lose(seed):
    labels, _ = crowd(seed)
    data, triples = CrowdData(labels), list(zip(labels.item, labels.annotator, labels.label, strict=True))
    shares, counts = vote_shares(data).numpy(), np.zeros((4, 3, 3))
    for item, annotator, label in triples:
        counts[annotator, :, label] += shares[item]
    joint = np.tile(shares.mean(0), (labels.n_items, 1))
    for item, annotator, label in triples:
        joint[item] *= counts[annotator, :, label] / counts[annotator].sum(1)
    fit = dawid_skene(data, iterations=1, prior_strength=0)
    np.testing.assert_allclose(fit.probabilities, joint / joint.sum(1, keepdims=True), atol=1e-5)
    assert fit.losses == pytest.approx([-np.log(joint.sum(1)).mean()], rel=1e-5)
    losses = dawid_skene(data, iterations=15, tolerance=0, prior_strength=0).losses
    assert all(later <= earlier + 1e-5 for earlier, later in itertools.pairwise(losses))


def test_simulated_confusions_are_recovered():
    labels, confusions = crowd(0, n_items=30_000)
    fit = dawid_skene(CrowdData(labels))
    np.testing.assert_allclose(fit.confusions, confusions[labels.annotator_ids], atol=0.03)


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
def test_only_random_gold_settles_which_class_is_which_among_liars():
    truth = np.arange(300) % 2
    labels = simulate_confusions(truth, np.tile([[0.1, 0.9], [0.9, 0.1]], (3, 1, 1)), 3, random_state=0)
    for is_random, least, most in ((False, 0, 0.1), (True, 0.9, 1)):
        fit = Aggregator("dawid-skene").fit(labels, pd.Series(truth[:8]), random_gold=is_random)
        assert least <= (fit.items_["label"] == truth).mean() <= most


def test_the_anaesthetists_prevalences_are_the_published_ones(shared_data):
    labels = Annotations.from_long(pd.read_csv(shared_data / "labels_only" / "anaesthetists" / "labels.csv"))
    fit = dawid_skene(CrowdData(labels), prior_strength=0)
    np.testing.assert_allclose(fit.prevalence, [0.400, 0.422, 0.112, 0.067], atol=0.001)


def test_on_large_data_momentum_reaches_the_same_optimum_sooner(monkeypatch):
    data = CrowdData(crowd(0, n_items=3000)[0])
    plain = dawid_skene(data, iterations=1000, tolerance=1e-7)
    monkeypatch.setattr(em, "_MANY_LABELS", 0)
    hurried = dawid_skene(data, iterations=1000, tolerance=1e-7)
    assert len(hurried.losses) < len(plain.losses)
    np.testing.assert_allclose(hurried.confusions, plain.confusions, atol=0.003)
    exact = dawid_skene(data, iterations=10, tolerance=0)  # with scipy's product, and no momentum
    np.testing.assert_allclose(exact.losses, plain.losses[:10], rtol=1e-6)


@pytest.mark.parametrize("per_item", [3, 400])
def test_the_e_step_is_bayes_rule_even_where_the_product_would_underflow(per_item):
    confusions = np.tile(0.3 * np.eye(3) + 0.7 / 3, (400, 1, 1))
    labels = simulate_confusions(np.arange(6) % 3, confusions, per_item, random_state=0)
    log_joint = np.tile(np.log([0.5, 0.3, 0.2]), (6, 1))
    np.add.at(log_joint, labels.item, np.log(confusions[0][:, labels.label].T))
    given = torch.tensor(confusions[: labels.n_annotators]).float(), torch.tensor([0.5, 0.3, 0.2])
    probabilities, log_likelihood = em.Counts(CrowdData(labels)).posterior(*given, None)
    np.testing.assert_allclose(probabilities, softmax(log_joint, 1), atol=1e-5)
    np.testing.assert_allclose(log_likelihood, logsumexp(log_joint, 1), rtol=1e-5)
