"""Runs that a release saved must open, whole, in every later one. Never regenerate these folders.

Each was fitted to a tiny simulated crowd. Beside it stand the inputs that `predict` was given, and its output.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pplcrowd
from pplcrowd.cli import main
from pplcrowd.inference.problem import Blueprint
from pplcrowd.tasks import find_task
from tests.every_method import make, numbers

RUNS = sorted((Path(__file__).parent.parent / "fixtures").glob("format_*/*/run"))
INPUTS = ("features", "texts", "tokens", "labels")


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    assert stop.value.code == 0


def test_the_present_format_has_stored_runs():
    from pplcrowd.results.folder import FORMAT_VERSION

    assert any(run.parent.parent.name == f"format_{FORMAT_VERSION}" for run in RUNS)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.parent.name}/{run.parent.name}")
def test_a_stored_run_opens_whole_and_predicts_as_it_did(run, tmp_path):
    fitted = pplcrowd.load(run)
    stored = pd.read_csv(run / "annotators.csv", index_col=0)
    stored = stored.drop(
        columns=["n_gold", "gold_accuracy", "flag"], errors="ignore"
    )  # added as the file is written
    pd.testing.assert_frame_equal(
        fitted.annotators_[stored.columns].reset_index(drop=True),
        stored.reset_index(drop=True),
        check_dtype=False,
    )
    labels = fitted.result_.annotations
    assert fitted.items_["n_labels"].sum() == labels.n_labels * (1 + len(labels.further))
    if (run / "posterior.nc").exists():
        by, table = ("item", fitted.items_) if labels.further else ("annotator", fitted.annotators_)
        assert list(fitted.to_arviz().posterior[by].values) == list(table.index)
    result = fitted.result_
    assert fitted.latents_.indexes["annotator"].tolist() == list(fitted.annotators_.index)
    if not labels.further:
        again = fitted.predict_from_labels(find_task(result.task).labels.of_run(result))
        assert again.index.equals(fitted.items_.index) and again.notna().all(axis=None)
        if isinstance(fitted, pplcrowd.Aggregator) or result.method in ("mean", "majority-vote"):
            gap = (again.select_dtypes("float") - fitted.items_.select_dtypes("float")).abs()
            assert gap.iloc[:, 0].mean() < 0.05
    copy = shutil.copytree(run, tmp_path / "run")
    command("suggest", copy, "--budget", 1, "--out", tmp_path / "next.csv")
    for given in (path for path in run.parent.iterdir() if path.stem in INPUTS):
        command("predict", copy, f"--{given.stem}", given, "--out", tmp_path / "predicted.txt")
        now, then = (pd.read_csv(folder / "predicted.txt") for folder in (tmp_path, run.parent))
        pd.testing.assert_frame_equal(now, then, atol=1e-4)


@pytest.mark.parametrize("name", ["classification-lfcx", "regression-auto", "regression-mean", "tags"])
def test_a_later_default_changes_no_stored_run(name, tmp_path, monkeypatch):
    old = next(run for run in RUNS if run.parent.name == name and run.parent.parent.name == "format_1")
    pplcrowd.load(old).save(tmp_path / "again")
    estimator, arguments = make("classification/lfc0/features", hidden=None)
    estimator.fit(*arguments).save(tmp_path / "new")
    settings = json.loads((tmp_path / "new" / "run.json").read_text())["settings"]
    assert (settings["hidden"], settings["dropout"], settings["likelihood"]) == ([128], 0.5, "per-label")
    assert settings["learning_rate"] > 0

    setting = Blueprint.setting
    monkeypatch.setattr(
        Blueprint,
        "setting",
        lambda self, key, default: setting(self, key, (7,) if key == "hidden" else default),
    )
    np.testing.assert_array_equal(numbers(pplcrowd.load(tmp_path / "again")), numbers(pplcrowd.load(old)))
    loaded = pplcrowd.load(tmp_path / "new")
    np.testing.assert_array_equal(loaded.predict_proba(arguments[0]), estimator.predict_proba(arguments[0]))
    assert loaded.hidden is None
