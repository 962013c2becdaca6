import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import pplcrowd
from pplcrowd import Aggregator, CrowdClassifier
from pplcrowd.analysis import classification_scores
from pplcrowd.data import Annotations, CrowdData, simulate_clustering, simulate_uniform
from pplcrowd.inference.calibration import Regression, Terms
from pplcrowd.inference.em import Counts
from pplcrowd.models import CrowdModel
from pplcrowd.models.predictors.base import FixedPredictor
from pplcrowd.tasks.classification.auto.average import MEMBERS
from pplcrowd.tasks.classification.auto.members import expectation_maximisation


def auto(kind=Aggregator, **settings):
    return kind(random_state=0, draws=20, **settings)


def shared_mistakes(misled, n_items=1500):
    """Seven annotators, each 80% right about what an item looks like; `misled` items look like a blur."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, n_items)
    right = np.where(rng.random(n_items) < misled, rng.uniform(0.1, 0.6, n_items), 0.8 + misled / 3)
    given = np.where(rng.random((n_items, 7)) < right[:, None], truth[:, None], 1 - truth[:, None])
    return given, pd.Series(truth)


def test_votes_are_discounted_only_where_errors_overlap():
    given, truth = shared_mistakes(0)
    independent = auto().fit(given)
    assert independent.details_["chance_of_overlap"] < 0.1
    assert classification_scores(independent.result_.probabilities, truth)["calibration_error"] < 0.03
    given, truth = shared_mistakes(0.25)
    ours, theirs = auto().fit(given), Aggregator("dawid-skene").fit(given)
    assert ours.details_["chance_of_overlap"] > 0.4
    ours, theirs = (classification_scores(fit.result_.probabilities, truth) for fit in (ours, theirs))
    assert ours["calibration_error"] < theirs["calibration_error"] - 0.03
    assert ours["log_loss"] < theirs["log_loss"]


def test_the_point_estimate_has_the_same_labels_and_no_intervals():
    given, _ = shared_mistakes(0, n_items=100)
    point = auto(inference="map").fit(given)
    pd.testing.assert_frame_equal(point.items_, auto().fit(given).items_)
    assert point.annotators_["accuracy_low"].isna().all()


def test_gold_exposes_mistakes_that_everyone_shares():
    given, truth = shared_mistakes(0)
    truth = truth.where(np.arange(len(truth)) % 5 > 0, 1 - truth)  # nobody can see it on a fifth of the items
    blind, told = auto().fit(given), auto().fit(given, gold=truth[:150], random_gold=True)
    blind, told = (classification_scores(fit.result_.probabilities, truth[150:]) for fit in (blind, told))
    assert blind["calibration_error"] > 0.15 > 0.1 > told["calibration_error"]


def test_saying_it_again_does_not_outvote_the_others():
    labels = simulate_uniform(np.arange(200) % 2, accuracies=[0.8] * 4, coverage=1, random_state=0).to_long()
    who = labels["annotator"].unique()
    extra = [(200, who[0], 0)] * 9 + [(200, other, 1) for other in who[1:]]
    labels = pd.concat([labels, pd.DataFrame(extra, columns=labels.columns)])
    assert auto().fit_predict(labels)[200] == 1
    assert Aggregator("dawid-skene").fit_predict(labels)[200] == 0


def blobs(n_items, n_classes=4):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, n_classes, n_items)
    regions = 6 * np.eye(5)[rng.integers(0, 5, n_items)]
    return np.c_[4 * np.eye(n_classes)[truth], regions] + rng.normal(size=(n_items, n_classes + 5)), truth


def test_features_see_through_annotators_who_are_good_only_on_some_items(tmp_path):
    X, truth = blobs(600)
    labels = simulate_clustering(truth, X[:, 4:], accuracy_elsewhere=0.4, random_state=0)
    local = auto(CrowdClassifier, epochs=10).fit(X, labels)
    assert local.score(X, truth) > 0.93
    local.save(tmp_path / "run")
    loaded = pplcrowd.load(tmp_path / "run")
    np.testing.assert_array_equal(loaded.predict_proba(X), local.predict_proba(X))


def test_useless_features_do_no_harm_and_are_not_believed():
    given, truth = shared_mistakes(0, n_items=300)
    X = np.random.default_rng(1).normal(size=(300, 40))
    fitted = auto(CrowdClassifier).fit(X, given)
    assert (fitted.items_["label"] == truth).mean() >= (auto().fit_predict(given) == truth).mean() - 0.01
    assert fitted.predict_proba(np.random.default_rng(2).normal(size=(300, 40))).max(1).mean() < 0.6


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
def test_a_weak_crowd_with_useless_features_keeps_its_classes():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, 300)
    labels = simulate_uniform(truth, accuracies=[0.66] * 3, coverage=1, random_state=0)
    fitted = auto(CrowdClassifier, epochs=5).fit(rng.normal(size=(300, 4)), labels)
    vote = Aggregator("majority-vote").fit_predict(labels)
    assert (fitted.items_["label"] == truth).mean() > (vote == truth).mean() - 0.03


def test_sparse_features_get_a_linear_model():
    X, truth = blobs(200)
    fitted = auto(CrowdClassifier).fit(
        sparse.csr_matrix(X > 2.0, dtype=float), simulate_uniform(truth, random_state=0)
    )
    assert [each["name"] for each in fitted.details_["classifiers"]] == ["ridge"]
    assert fitted.score(sparse.csr_matrix(X > 2.0, dtype=float), truth) > 0.85


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
@pytest.mark.parametrize("n_items", [2, 3])
def test_a_handful_of_items(n_items):
    given = np.tile(np.arange(n_items) % 2, (3, 1)).T
    fitted = auto(CrowdClassifier, epochs=5).fit(np.eye(n_items), given)
    assert fitted.items_["label"].tolist() == given[:, 0].tolist()
    assert np.isfinite(fitted.predict_proba(np.eye(n_items))).all()


@pytest.mark.parametrize("member", list(MEMBERS))
def test_each_members_em_ends_at_the_mode_of_its_pyro_model(member):
    data = CrowdData(Annotations.from_wide(shared_mistakes(0, 60)[0]), weight=np.ones(420))
    annotators = MEMBERS[member](torch.full((7,), 0.7), torch.full((7,), 5.0))
    model = CrowdModel(FixedPredictor(torch.zeros(60, 2)), annotators, collapsed=True).build(data.sizes)
    start = torch.tensor(data.annotations.to_wide().mean(axis=1).to_numpy()).float()
    found, _ = expectation_maximisation(
        model, data.labels, Counts(data), torch.stack([1 - start, start], 1), 200
    )
    sites = pyro.poutine.trace(model).get_trace(data.full()).nodes
    links = {name: torch.distributions.biject_to(sites[name]["fn"].support) for name in found}
    free = {name: links[name].inv(value).requires_grad_() for name, value in found.items()}
    given = {name: links[name](value) for name, value in free.items()}
    density = pyro.poutine.trace(pyro.condition(model, given)).get_trace(data.full()).log_prob_sum()
    density += sum(links[name].log_abs_det_jacobian(free[name], given[name]).sum() for name in free)
    assert all(slope.abs().max() < 0.02 for slope in torch.autograd.grad(density, list(free.values())))


def test_the_calibration_is_the_posterior_mode_that_scikit_learn_finds():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(300, 2))
    truth = (inputs @ [2, -1] + rng.logistic(size=300) > 0).astype(int)
    terms = Terms(np.stack([0 * inputs, inputs], 1).astype(np.float32))
    mode = Regression(terms, truth, np.array([[0.0] * 4, [1, 1, 1e-6, 1e-6], [0.0] * 4])).mode
    np.testing.assert_allclose(
        mode[:2], LogisticRegression(fit_intercept=False).fit(inputs, truth).coef_[0], atol=0.01
    )
