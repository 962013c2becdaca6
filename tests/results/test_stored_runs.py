"""Runs that a release saved must open, whole, in every later one. Never regenerate these folders.

Each was fitted to a tiny simulated crowd. Beside it stand the inputs that `predict` was given, and its output.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import pplcrowd
from pplcrowd.cli import main

RUNS = sorted((Path(__file__).parent.parent / "fixtures").glob("format_*/*/run"))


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
    pd.testing.assert_frame_equal(
        fitted.annotators_[stored.columns].reset_index(drop=True),
        stored.reset_index(drop=True),
        check_dtype=False,
    )
    assert fitted.items_["n_labels"].sum() == fitted.result_.annotations.n_labels
    if (run / "posterior.nc").exists():
        assert list(fitted.to_arviz().posterior["annotator"].values) == list(fitted.annotators_.index)
    copy = shutil.copytree(run, tmp_path / "run")
    command("suggest", copy, "--budget", 1, "--out", tmp_path / "next.csv")
    for given in (path for path in run.parent.iterdir() if path.stem in ("features", "texts", "tokens")):
        command("predict", copy, f"--{given.stem}", given, "--out", tmp_path / "predicted.txt")
        now, then = (pd.read_csv(folder / "predicted.txt") for folder in (tmp_path, run.parent))
        pd.testing.assert_frame_equal(now, then, atol=1e-4)
