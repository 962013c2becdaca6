import json

import numpy as np
import pandas as pd
import pytest
import torch

import pplcrowd
from pplcrowd import CrowdClassifier
from pplcrowd.data import Annotations, simulate_clustering, simulate_uniform
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference import Guide, Trainer
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.two_stage import Stages
from pplcrowd.models import LFCX, CrowdModel
from pplcrowd.models.annotators import lfcx as lfcx_model
from pplcrowd.models.annotators.lfcx import implied_accuracy, pseudo_counts
from pplcrowd.models.label_model import Given
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.predictors.networks import mlp
from pplcrowd.tasks.classification.lfcx_authors import FreeLFCX, SecondSoftmax
from simulators.datasets import generated
from tests.every_method import make
from tests.released.test_stored_runs import RUNS

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


def stages_of(method, monkeypatch, **settings):
    """For each stage: its name and epochs, and the classifier's weights, V and π before it and after it."""
    seen, run = [], Trainer.run

    def state(objective):
        model = objective.model
        with isolated(), Given(objective.guide.median()):
            free = isinstance(model.annotators, FreeLFCX)
            pi = objective.guide.locs[0].softmax(2) if free else model.annotators.log_confusion().exp()
        weights = torch.nn.utils.parameters_to_vector(model.predictor.parameters())
        v = torch.cat([torch.zeros(1), *(each.flatten() for each in model.annotators.second_stage())])
        return {name: value.detach().clone() for name, value in {"w": weights, "v": v, "pi": pi}.items()}

    def watched(trainer, objective, data, stage):
        before = state(objective)
        run(trainer, objective, data, stage)
        seen.append(((stage.name, stage.epochs), before, state(objective)))

    monkeypatch.setattr(Trainer, "run", watched)
    estimator, arguments = make(f"classification/{method}/features", **settings)
    estimator.fit(*arguments)
    return zip(*seen, strict=True)


@pytest.mark.parametrize(
    ("method", "epochs", "restarts", "pi_frozen"),
    [("lfcx", 2, False, True), ("lfcx-restart", 4, True, True), ("lfcx-authors", 4, True, False)],
)
def test_what_each_stage_trains(method, epochs, restarts, pi_frozen, monkeypatch):
    stages, before, after = stages_of(method, monkeypatch)
    assert stages == (("stage 1", epochs), ("stage 2", epochs))
    assert not after[0]["v"].any() and after[1]["v"].any()
    assert not torch.equal(before[0]["w"], after[0]["w"])
    assert torch.equal(before[1]["w"], (before if restarts else after)[0]["w"])
    assert not torch.equal(before[0]["pi"], after[0]["pi"]) and torch.equal(after[0]["pi"], before[1]["pi"])
    assert torch.equal(before[1]["pi"], after[1]["pi"]) == pi_frozen


@pytest.mark.parametrize("method", ["lfcx", "lfcx-restart", "lfcx-authors", "lfc0", "lfcx-one-stage"])
def test_the_start_is_equation_10(method, monkeypatch):
    pi = list(stages_of(method, monkeypatch))[1][0]["pi"]
    torch.testing.assert_close(pi, torch.where(torch.eye(3) > 0, 0.54, 0.23).expand_as(pi))


def test_a_stated_accuracy_is_its_annotators_start_and_leaves_the_others_pooled(monkeypatch):
    pi = list(stages_of("lfcx", monkeypatch, prior_accuracy={0: 0.9}))[1][0]["pi"]
    np.testing.assert_allclose(pi[:, 0, 0], [0.9] + [0.54] * 5, rtol=1e-5)


def test_equation_10s_start_leaves_the_prior_as_it_is():
    fits = [make(f"classification/{name}/features") for name in ("lfcx-restart", "aggnet")]
    fits[1][0].set_params(inference="map")
    ours, usual = (estimator.fit(*arguments).model_.annotators.prior for estimator, arguments in fits)
    assert torch.equal(ours, usual)


def small_model(annotators):
    made = generated(n_items=24)
    data = CrowdData(made.labels, made.X_train.to_numpy(copy=True))
    model = CrowdModel(Classifier(mlp(8, [4], 0), 4, 3), annotators, "per-label", collapsed=True)
    guide = Guide(model.build(data.sizes), data.full(), point=True)
    for parameter in (*guide.parameters(), annotators.impact.weight):
        torch.nn.init.normal_(parameter)
    return data, model, guide


def test_the_authors_loss_is_a_cross_entropy_of_probabilities_taken_as_logits():
    with isolated():
        data, model, guide = small_model(FreeLFCX())
        batch, expected = data.full(), 0
        log_prior, hidden = model.predictor.classify(batch.x)
        for item, who, label in zip(batch.item, batch.annotator, batch.label, strict=True):
            shift = (model.annotators.impact.weight[who] @ hidden[item]).view(3, 3)
            p = log_prior[item].exp() @ (guide.locs[0][who] + shift).softmax(1)
            expected += torch.nn.functional.cross_entropy(p, label) / len(data)
        torch.testing.assert_close(SecondSoftmax(model, guide)(batch), expected)


def test_the_anchor_adds_half_a_pseudo_label_for_each_label():
    with isolated():
        data, model, guide = small_model(LFCX())
        model.annotators.first_stage, batch = True, data.full()
        plain = Elbo(model, guide)(batch)
        model.annotators.pseudo_counts = anchor = pseudo_counts(data)
        with Given(guide.median()):
            log_pi = model.annotators.log_confusion()
        added = sum(anchor[y] @ log_pi[r, y] for r, y in zip(batch.annotator, batch.label, strict=True))
        torch.testing.assert_close(anchor.sum(1), torch.full((3,), 0.5))
        torch.testing.assert_close(Elbo(model, guide)(batch), plain - added / len(data))


@pytest.mark.parametrize(
    ("accuracy", "shares"), [(0.6, [1 / 3] * 3), (0.95, [0.9, 0.05, 0.05]), (1, [0.5, 0.5])]
)
def test_agreement_gives_back_the_accuracy_of_equal_annotators(accuracy, shares):
    truth = np.random.default_rng(0).choice(len(shares), 4000, p=shares)
    data = CrowdData(simulate_uniform(truth, accuracies=[accuracy] * 5, random_state=0))
    assert implied_accuracy(data) == pytest.approx(accuracy, abs=0.015)


def test_with_one_label_an_item_the_anchor_is_the_priors_accuracy():
    anchor = pseudo_counts(CrowdData(Annotations.from_wide(np.arange(9)[:, None] % 3)))
    torch.testing.assert_close(anchor.diagonal(), torch.full((3,), 0.35))


@pytest.fixture(scope="module")
def clustered():
    """Each annotator is right in one region of the features, and worse than chance in the others."""
    rng = np.random.default_rng(0)
    truth, region = rng.integers(0, 3, 2000), rng.integers(0, 5, 2000)
    where = 4 * np.eye(5)[region] + rng.normal(size=(2000, 5))
    X = np.hstack([3 * np.eye(3)[truth] + rng.normal(size=(2000, 3)), where])
    labels = simulate_clustering(truth, where, coverage=1, random_state=0)

    def fit(method, **settings):
        options = {"hidden": 32, "epochs": 50, "batch_size": 250, "learning_rate": 0.01, "random_state": 0}
        model = CrowdClassifier(method, **options | settings).fit(X, labels)
        return np.mean(model.predict(X) == truth)

    return {"lfcx": fit("lfcx"), "lfc0": fit("lfc0"), "no anchor": fit("lfcx", prior_strength=5)}


def test_the_anchor_keeps_the_class_names_where_noise_depends_on_the_item(clustered):
    assert clustered["lfcx"] > 0.88
    assert max(clustered["lfc0"], clustered["no anchor"]) < clustered["lfcx"] - 0.1


def test_lfcx_beats_lfc0_where_noise_depends_on_the_item():
    """Each annotator guesses in a region of their own. Both fits have one stated prior, so only V differs."""
    rng = np.random.default_rng(0)
    truth, region = rng.integers(0, 3, 1500), rng.integers(0, 3, 1500)
    X = np.hstack([1.5 * np.eye(3)[truth], 5 * np.eye(3)[region]]) + rng.normal(size=(1500, 6))
    given = np.where(region[:, None] == np.arange(3), truth[:, None], rng.integers(0, 3, (1500, 3)))
    options = {
        "hidden": 32,
        "epochs": 50,
        "learning_rate": 0.01,
        "prior_accuracy": 0.6,
        "prior_strength": 500,
    }
    right = {}
    for method in ("lfc0", "lfcx"):
        model = CrowdClassifier(method, random_state=0, **options).fit(X, given)
        right[method] = np.mean(model.items_["label"] == truth)
    assert right["lfcx"] > right["lfc0"] + 0.05


@pytest.mark.parametrize("method", ["lfc0", "lfcx-restart"])
def test_two_classes_that_stage_1_has_swapped_get_their_names_back(method, monkeypatch):
    """A start under chance swaps them surely, as an unlucky untrained network does now and then."""
    data, start = generated(n_classes=2), Stages.start_from_accuracy

    def accuracy(**settings):
        model = CrowdClassifier(method, epochs=30, random_state=0, **settings).fit(data.X_train, data.labels)
        return model.score(data.X_test, data.gold_test)

    unswapped = accuracy()
    monkeypatch.setattr(Stages, "start_from_accuracy", lambda stages, _: start(stages, 0.3))
    assert accuracy() >= unswapped - 0.05 > 0.7
    assert (
        accuracy(prior_accuracy=0.3) < 0.3
    )  # a crowd that is said to be worse than chance is believed to be


@pytest.mark.parametrize("method", ["lfcx", LFCX()], ids=["by name", "as an object"])
@pytest.mark.parametrize(("then", "now", "rank"), [(10**6, 150, "full"), (150, 10**6, 2)])
def test_a_later_limit_on_the_impacts_size_changes_no_stored_run(
    method, then, now, rank, tmp_path, monkeypatch
):
    monkeypatch.setattr(lfcx_model, "_RANK", 4)
    monkeypatch.setattr(lfcx_model, "_FULL_LIMIT", then)
    estimator, (X, y) = make("classification/lfcx/features")
    estimator.set_params(method=method).fit(X, y).save(tmp_path / "run")
    assert json.loads((tmp_path / "run" / "run.json").read_text())["model"]["choices"] == {"rank": rank}
    monkeypatch.setattr(lfcx_model, "_FULL_LIMIT", now)
    assert pplcrowd.load(tmp_path / "run", method=method).transitions(X).equals(estimator.transitions(X))


def test_nor_one_of_format_1(monkeypatch):
    run = next(run for run in RUNS if run.parent.match("format_1/classification-lfcx"))
    X = pd.read_csv(run.parent / "features.csv", index_col=0)
    expected = pplcrowd.load(run).transitions(X)
    monkeypatch.setattr(lfcx_model, "_RANK", 1)
    monkeypatch.setattr(lfcx_model, "_FULL_LIMIT", 1)
    assert pplcrowd.load(run).transitions(X).equals(expected)


def test_the_model_as_an_object_is_trained_just_as_the_method_is():
    estimator, (X, y) = make("classification/lfcx/features")
    by_name = estimator.fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(estimator.set_params(method=LFCX()).fit(X, y).predict_proba(X), by_name)
