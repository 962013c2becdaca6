import ast
import inspect

import numpy as np
import pytest
import torch

from pplcrowd import Aggregator, CrowdClassifier, load, models
from pplcrowd.inference import simulate_crowd
from pplcrowd.inference.checking import _ClassTrial
from pplcrowd.inference.scope import isolated
from pplcrowd.models import GLAD, CoNAL, Hierarchical, OneCoin


@pytest.mark.parametrize("kind", [GLAD, CoNAL])
def test_the_variants_use_public_names_only(kind):
    imports = [
        node
        for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(kind))))
        if isinstance(node, ast.ImportFrom)
    ]
    ours = {alias.name for node in imports if node.module.startswith("pplcrowd") for alias in node.names}
    assert "Context" in ours
    assert ours <= set(models.__all__)


@pytest.mark.parametrize("kind", [OneCoin, GLAD, CoNAL, Hierarchical])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_each_is_a_proper_model(kind, n_classes):
    with isolated():
        torch.manual_seed(0)
        trial = _ClassTrial(kind(), n_classes, 0)
        for check in (
            trial.shapes,
            trial.normalises,
            trial.minibatches,
            trial.items,
            trial.start,
            trial.gradients,
        ):
            passed, seen = check()
            assert passed, seen


def test_glad_finds_the_hard_items():
    difficulty = np.repeat([-1.0, 1.0], 40)
    fixed = {"difficulty": difficulty, "crowd": 0.0}
    crowd = simulate_crowd(GLAD(), n_items=80, labels_per_item=15, latents=fixed, random_state=0)
    fit = Aggregator("glad", epochs=25, batch_size=40, draws=20, random_state=0).fit(crowd.labels)
    found = fit.result_.posterior["posterior"]["difficulty"]
    assert found.dims == ("chain", "draw", "item")
    assert np.corrcoef(found.mean(("chain", "draw")), difficulty)[0, 1] > 0.8


def test_a_stated_prior_is_worth_its_labels():
    """Against gold, one coin's posterior is Beta's: 40 labels at 0.75, and about 40 more as observed."""
    crowd = simulate_crowd(
        OneCoin(), n_items=40, n_annotators=5, latents={"crowd": -0.5, "ability": 0.0}, random_state=0
    )
    prior = {"prior_accuracy": {0: 0.75}, "prior_strength": {0: 40}}
    fit = Aggregator("one-coin", epochs=150, draws=200, random_state=0, **prior).fit(
        crowd.labels, crowd.truth, random_gold=True
    )
    long = crowd.labels.to_long()
    observed = (long["label"] == crowd.truth[long["item"]].to_numpy()).groupby(long["annotator"]).mean()
    assert fit.annotators_["accuracy"][0] == pytest.approx((0.75 + observed[0]) / 2, abs=0.04)
    np.testing.assert_allclose(fit.annotators_["accuracy"][1:], observed[1:], atol=0.05)


def test_conal_learns_a_classifier_and_survives_saving(tmp_path):
    crowd = simulate_crowd(CoNAL(), n_items=200, n_annotators=6, latents={"own.crowd": 0.0}, random_state=0)
    fit = CrowdClassifier("conal", epochs=40, learning_rate=0.01, random_state=0).fit(crowd.X, crowd.labels)
    assert np.mean(fit.predict(crowd.X) == crowd.truth) > 0.65
    fit.save(tmp_path / "run")
    np.testing.assert_array_equal(
        load(tmp_path / "run").transitions(crowd.X[:4]), fit.transitions(crowd.X[:4])
    )
