import runpy
from pathlib import Path

import pyro
import pytest
import torch

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter", r"ignore:\s*ArviZ is undergoing")


def run(name):
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_served_model_agrees_with_the_estimator():
    pytest.importorskip("onnxscript")
    found = run("serve.py")
    assert abs(found["served"] - found["expected"]).max() < 1e-4


def test_a_new_batch_is_scored_better_than_by_the_vote_and_then_appended():
    found = run("new_batches.py")
    labels = found["second"].result_.annotations
    assert found["accuracy"] > found["vote_accuracy"] + 0.03
    assert (labels.n_items, labels.n_annotators, len(labels.gold)) == (600, 5, 10)


def test_your_own_guide_recovers_the_simulated_annotators():
    found = run("own_inference.py")
    simulated = found["crowd"].accuracy.to_numpy()
    assert abs(found["summary"]["mean"].astype(float) - simulated).max() < 0.1
    assert found["ability"].argmin() == simulated.argmin() and found["ranking"].index[0] == "each their own"


def test_the_model_of_figure_1_is_trained_drawn_and_inspected_with_stock_pyro(monkeypatch):
    monkeypatch.setattr("sys.argv", ["lfcx_by_hand.py"])
    found = run("lfcx_by_hand.py")
    assert found["accuracy"] > 0.93 and "true_label -> labels" in found["graph"].source
    assert abs(found["summary"]["mean"].astype(float) - found["simulated"]).max() < 0.1
    assert found["model"].annotators.impact.weight.abs().max() > 0
