import numpy as np
import pandas as pd
import pytest
import torch
from pplcrowd.tasks.classification.auto.blending import blend
from pplcrowd.tasks.classification.auto.confidence import PLAIN_CORRELATION, Overlap
from pplcrowd.tasks.classification.auto.stacked import StackedFolds
from scipy import sparse, stats

import pplcrowd
from pplcrowd import Aggregator, CrowdClassifier
from pplcrowd.analysis import classification_scores
from pplcrowd.data import Annotations, CrowdData, simulate_clustering, simulate_uniform
from pplcrowd.models import Classifier, mlp


def auto(kind=Aggregator, **settings):
    return kind(random_state=0, draws=20, **settings)


def test_the_blend_ignores_noise_and_keeps_a_real_imbalance():
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 2) + torch.tensor([4.0, 0.0])
    truth = torch.distributions.Categorical(logits=logits).sample()
    evidence, noise = torch.eye(2)[truth].clamp(min=1e-6).log(), torch.randn(4000, 2)
    found = blend([0.5 * logits + 7, noise], evidence)
    np.testing.assert_allclose(found.weights, [2, 0], atol=0.2)
    assert found.log_probs.exp()[:, 1].mean().item() == pytest.approx(truth.float().mean().item(), abs=0.03)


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
    assert independent.details_["dependence"] < 0.05
    assert classification_scores(independent.result_.probabilities, truth)["calibration_error"] < 0.03
    given, truth = shared_mistakes(0.25)
    ours, theirs = auto().fit(given), Aggregator("dawid-skene").fit(given)
    assert ours.details_["dependence"] > 0.15
    assert any("errors overlap" in sentence for sentence in ours.details_["summary"])
    ours, theirs = (classification_scores(fit.result_.probabilities, truth) for fit in (ours, theirs))
    assert ours["calibration_error"] < theirs["calibration_error"] - 0.03
    assert ours["log_loss"] < theirs["log_loss"]


@pytest.mark.parametrize("correlation", [-0.02, 0.01, 0.03])
def test_the_strength_of_overlap_is_its_posterior_mean(correlation):
    grid = np.linspace(-3, 5, 8001)
    prior = 0.85 * stats.norm.pdf(grid, 1, 0.5) / 1000 + 0.15 * (np.abs(grid) < 1e-9)
    posterior = prior * stats.norm.pdf(correlation, 0.25 * PLAIN_CORRELATION * grid, 0.017)
    expected = grid @ posterior / posterior.sum()
    assert Overlap(correlation, 0.017, 0.25, 1, 1).strength() == pytest.approx(expected, abs=1e-3)


def test_an_overlap_that_the_labels_cannot_show_is_called_an_assumption():
    summary = auto().fit(shared_mistakes(0, n_items=200)[0][:, :3]).details_["summary"]
    assert any("cannot show whether" in sentence for sentence in summary)


def test_the_point_estimate_has_the_same_labels_and_no_intervals():
    given, _ = shared_mistakes(0, n_items=100)
    point = auto(inference="map").fit(given)
    pd.testing.assert_frame_equal(point.items_, auto().fit(given).items_)
    assert point.annotators_["accuracy_low"].isna().all()


def test_gold_exposes_mistakes_that_everyone_shares():
    given, truth = shared_mistakes(0)
    truth = truth.where(np.arange(len(truth)) % 5 > 0, 1 - truth)  # nobody can see it on a fifth of the items
    blind, told = auto().fit(given), auto().fit(given, gold=truth[:150])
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


def test_skill_depends_on_the_item_only_where_it_does(tmp_path):
    X, truth = blobs(600)
    plain = auto(CrowdClassifier, epochs=10).fit(X, simulate_uniform(truth, random_state=0))
    assert not plain.details_["local_skill"]["used"]
    labels = simulate_clustering(truth, X[:, 4:], accuracy_elsewhere=0.4, random_state=0)
    local = auto(CrowdClassifier, epochs=10).fit(X, labels)
    assert local.details_["local_skill"]["used"]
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
    assert [each["name"] for each in fitted.details_["classifiers"]] == ["linear model"]
    assert fitted.score(sparse.csr_matrix(X > 2.0, dtype=float), truth) > 0.85


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
@pytest.mark.parametrize("n_items", [2, 3])
def test_a_handful_of_items(n_items):
    given = np.tile(np.arange(n_items) % 2, (3, 1)).T
    fitted = auto(CrowdClassifier, epochs=5).fit(np.eye(n_items), given)
    assert fitted.items_["label"].tolist() == given[:, 0].tolist()
    assert np.isfinite(fitted.predict_proba(np.eye(n_items))).all()


@pytest.mark.parametrize("mixup", [False, True])
def test_stacked_folds_train_each_network_on_the_other_folds_alone(mixup):
    torch.manual_seed(0)
    X, targets, fold = torch.randn(30, 4), torch.randn(30, 3).softmax(1), torch.arange(30) % 3
    classifiers = [Classifier(mlp(4, (5, 6), dropout=0), 6, 3) for _ in range(3)]

    def gradient(loss):
        return torch.autograd.grad(loss, classifiers[1].network[1].weight)[0]

    def stacked(X, targets):
        torch.manual_seed(1)
        batch = CrowdData(Annotations.from_wide(np.arange(30)[:, None] % 3), X).full()
        return gradient(StackedFolds(classifiers, fold, targets, X if mixup else None)(batch))

    own = (fold == 1).unsqueeze(1)
    torch.testing.assert_close(stacked(X + own, targets.roll(1, 1).where(own, targets)), stacked(X, targets))
    if not mixup:
        alone = -(targets * classifiers[1].classify(X)[0]).sum(1)[fold != 1].mean()
        torch.testing.assert_close(stacked(X, targets), gradient(alone))
