"""Runs that a release saved must open, whole, in every later one. Never regenerate these folders.

Each was fitted to a tiny simulated crowd. Beside it stand the inputs that `predict` was given, and its output.
opened.json has what its last release gave on opening it: the shares, and each ArviZ variable's axes and mean.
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
from pplcrowd.results.folder import FORMAT_VERSION
from pplcrowd.results.gold import Gold
from pplcrowd.tasks import find_task
from tests.every_method import make, numbers

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = sorted(FIXTURES.glob("format_*/*/run"))
INPUTS = ("features", "texts", "tokens", "labels")


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    assert stop.value.code == 0


every_run = pytest.mark.parametrize(
    "run", RUNS, ids=lambda run: f"{run.parent.parent.name}/{run.parent.name}"
)


def test_every_format_has_stored_runs():
    assert {run.parent.parent.name for run in RUNS} >= {f"format_{n}" for n in range(1, FORMAT_VERSION + 1)}


def assert_same_table(table, file):
    stored = pd.read_csv(file, index_col=0, converters={0: str}, keep_default_na=False, na_values=[""])
    stored = stored.drop(
        columns=["n_gold", "gold_accuracy", "flag"], errors="ignore"
    )  # added to the file alone
    assert table.index.astype(str).tolist() == stored.index.astype(str).tolist()
    numeric = table[stored.columns].select_dtypes("number").columns
    np.testing.assert_allclose(table[numeric], stored[numeric].astype(float), rtol=1e-5, atol=1e-9)
    if "label" in stored.columns.difference(numeric):
        assert table["label"].astype(str).tolist() == stored["label"].fillna("").astype(str).tolist()


def assert_same_posterior(fitted, then):
    """Draws that are made again need not be the same draws, so only their names and axes must be."""
    now = fitted.to_arviz()
    for group, variables in then.items():
        for name, (dims, mean) in variables.items():
            values = now[group][name]
            assert list(values.dims) == dims, (group, name)
            if mean is not None and np.isfinite(mean):
                assert np.isfinite(values.mean()), (group, name)
                if group == "observed_data" or (group, name) == ("posterior", "accuracy"):
                    assert float(values.mean()) == pytest.approx(mean, abs=0.05, rel=1e-3), (group, name)
    by, table = (
        ("item", fitted.items_) if fitted.result_.annotations.further else ("annotator", fitted.annotators_)
    )
    assert list(now.posterior[by].values) == list(table.index)


@every_run
def test_a_stored_run_opens_whole_and_predicts_as_it_did(run, tmp_path):
    fitted, opened = pplcrowd.load(run), json.loads((run.parent / "opened.json").read_text())
    assert_same_table(fitted.annotators_, run / "annotators.csv")
    if (run / "labels.csv").exists():
        assert_same_table(fitted.items_, run / "labels.csv")
    if (run / "shares.csv").exists():
        np.testing.assert_allclose(fitted.shares_, opened["shares"], atol=1e-5)
    if (run / "posterior.nc").exists():
        assert_same_posterior(fitted, opened["arviz"])
    result, labels = fitted.result_, fitted.result_.annotations
    if result.task == "boxes":  # its table has a row for each object, and it has nothing to suggest
        return
    assert fitted.items_["n_labels"].sum() == labels.n_labels * (1 + len(labels.further))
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


@pytest.mark.parametrize(
    ("name", "n_gold"),
    [("classification-auto-labels", 12), ("gold-partly-targeted", 20), ("gold-appended", 14)],
)
def test_a_refit_takes_an_old_runs_gold_for_a_random_draw_only_when_told(name, n_gold, tmp_path):
    run = FIXTURES / "format_2" / name / "run"
    pplcrowd.load(run).save(tmp_path / "again")
    for source, flags, basis in [
        (run, [], "model"),
        (tmp_path / "again", [], "model"),
        (run, ["--random-gold"], "gold"),
    ]:
        command("fit", source, "--method", "majority-vote", *flags, "--out", tmp_path / "new", "--overwrite")
        refit = pplcrowd.load(tmp_path / "new")
        assert refit.result_.has_gold.sum() == n_gold and refit.shares_.attrs["basis"] == basis
    assert Gold.of(refit.result_.annotations).random.sum() == (12 if "targeted" in name else n_gold)


def test_a_run_of_format_1_still_leaves_out_those_whom_it_named_in_a_note(tmp_path):
    run = shutil.copytree(FIXTURES / "format_1" / "dawid-skene" / "run", tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["reading_notes"] = ["""Left out 2 labels by 'p', "O'Neil, Jo", as asked."""]
    (run / "run.json").write_text(json.dumps(manifest))
    assert pplcrowd.load(run).result_.annotations.origin.excluded == ("p", "O'Neil, Jo")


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
