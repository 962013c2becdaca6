import numpy as np
import pandas as pd
import pytest

import pplcrowd
from pplcrowd.analysis import report
from pplcrowd.cli import main


def call(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(each) for each in arguments])
    return stop.value.code


@pytest.fixture
def labels(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=60)
    rows = [(f"{item:03}", "=lazy\x1b[2J", "yes") for item in range(40)]
    for item in range(60):
        for who in rng.choice(["ann", "bo, jr", "cy", "di", "ed"], 3, replace=False):
            rows.append((f"{item:03}", who, ["no", "yes"][truth[item] ^ (rng.random() < 0.1)]))
    pd.DataFrame(rows, columns=["item", "annotator", "label"]).to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path / "labels.csv"


def test_fit_summarises_and_report_rebuilds_the_same_page(labels, tmp_path, capsys):
    run = tmp_path / "run"
    assert call("fit", labels, "--method", "dawid-skene", "--out", run) == 0
    summary = capsys.readouterr().out
    assert "1 annotator gives one answer only" in summary and "=lazy\\x1b[2J" in summary
    assert str(run / "report.html") in summary and len(summary.splitlines()) <= 10
    page = (run / "report.html").read_bytes()
    (run / "report.html").unlink()
    labels.unlink()
    assert call("report", run) == 0
    assert (run / "report.html").read_bytes() == page
    assert call("report", tmp_path) == 2 and "not a run folder" in capsys.readouterr().err


def test_a_fit_survives_a_report_that_fails(labels, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(report, "render", lambda *_: 1 / 0)
    assert call("fit", labels, "--method", "dawid-skene", "--out", tmp_path / "run") == 0
    printed = capsys.readouterr()
    assert "saved without its report" in printed.err and "report.html" not in printed.out
    assert len(pplcrowd.load(tmp_path / "run").items_) == 60


def test_suggest_label_and_refit(labels, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(report, "render", lambda *_: "")
    run, out = tmp_path / "run", tmp_path / "next.csv"
    assert call("fit", labels, "--method", "dawid-skene", "--out", run, "--quiet") == 0
    assert (
        call(
            "suggest", run, "--budget", 6, "--annotators", 'ann,"bo, jr"', "--per-annotator", 3, "--out", out
        )
        == 0
    )
    asked = pd.read_csv(out, dtype={"item": str})
    expected = pplcrowd.suggest(run, 6, annotators=["ann", "bo, jr"], per_annotator=3)
    pd.testing.assert_frame_equal(asked, expected, check_dtype=False)
    advice = capsys.readouterr().err
    assert "small rounds of up to 15 requests" in advice and "Warning" not in advice

    asked.drop(columns="gain").assign(label="no").to_csv(tmp_path / "more.csv", index=False)
    again = ["--start-from", run, "--exclude-annotator", "=lazy\x1b[2J", "--out", run, "--overwrite"]
    assert call("fit", labels, tmp_path / "more.csv", "--method", "dawid-skene", *again) == 0
    people = pplcrowd.load(run).annotators_
    assert len(people) == 5 and people["n_labels"].sum() == 186

    assert call("suggest", run, "--budget", 40, "--out", out, "--overwrite") == 0
    assert "Warning: A large budget" in capsys.readouterr().err
    assert call("suggest", run, "--budget", 4, "--out", run / "labels.csv") == 2
    assert (
        call("suggest", run, "--budget", 0, "--out", out, "--overwrite") == 2 and len(pd.read_csv(out)) == 40
    )
