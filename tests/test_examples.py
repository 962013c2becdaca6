import ast
import runpy
import sys
from pathlib import Path

import pyro
import pytest
import torch

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter", r"ignore:\s*ArviZ is undergoing")


def run(name):
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_stock_svi_loop_beats_the_annotators():
    found = run("svi_loop.py")
    assert found["accuracy"] > max(0.85, found["crowd"].accuracy.mean() + 0.1)


def test_the_tour_draws_its_plots_and_finds_the_copier(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["arviz_tour.py", str(tmp_path)])
    found = run("arviz_tour.py")
    assert found["suspects"] == ("a0", "copier")
    assert {path.name for path in tmp_path.iterdir()} == {"posterior_forest.png", "posterior_agreement.png"}


def test_the_new_model_passes_its_check_and_wins_on_its_own_crowd():
    found = run("new_annotator_model.py")
    assert found["check"]
    assert found["ranking"].index[0] == "ordinal"


def test_the_new_model_is_short_and_is_the_one_in_the_docs():
    source = (ROOT / "examples" / "new_annotator_model.py").read_text(encoding="utf-8")
    (model,) = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    text = ast.get_source_segment(source, model)
    assert len(text.splitlines()) <= 25
    assert text in (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")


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
