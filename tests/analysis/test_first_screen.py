"""What the report opens with: the figures, and commands that are run here as a shell would read them."""

import html
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pplcrowd
from pplcrowd import Aggregator, Annotations, analysis
from pplcrowd.analysis import report
from pplcrowd.analysis.overview import Overview
from pplcrowd.analysis.steps import next_steps
from pplcrowd.cli import main
from pplcrowd.data.io.tables import read_table
from tests import every_method

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
RELEASED = Path(__file__).parent.parent / "fixtures" / "format_1"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, whose name a shell and a browser would both misread. Fits are short and nothing is drawn."""
    every_method.abridge(monkeypatch)
    monkeypatch.setattr(report, "plot_uri", lambda draw, size: "")
    folder = tmp_path / "Jo's $HOME & <b>data"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


def call(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(arguments))
    assert stop.value.code == 0, arguments


def cards(page):
    """The text of each box of the first screen, by its id."""
    top = page.read_text(encoding="utf-8").split('<section id="annotators">')[0]
    found = re.findall(r'id="([\w-]+)">(.*?)(?=<div class="card"|<p class="small"|$)', top, re.DOTALL)
    return {name: " ".join(html.unescape(re.sub("<.*?>", " ", text)).split()) for name, text in found}


def follow(page, monkeypatch, **names):
    """Paste each of the page's commands, in another folder. Gives the names of those that ran."""
    lines, ran = re.findall("<pre>(.*?)</pre>", page.read_text(encoding="utf-8"), re.DOTALL), []
    monkeypatch.chdir(page.absolute().parent.parent.parent)
    for line in map(html.unescape, lines):
        if not line.startswith("pplcrowd"):
            exec(line, names)
            continue
        shell = subprocess.run(
            ["sh", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True, check=True
        )
        _, *words, _ = shell.stdout.split("\0")
        call(*words)
        if words[0] == "review":  # the expert gives each item its commonest vote
            sheet = read_table(Path(words[-1]))
            sheet.assign(label=sheet["votes"].str.split(" (", regex=False).str[0]).to_csv(
                words[-1], index=False
            )
        ran.append(words[0])
    return ran


def test_a_fit_from_files_names_them_and_its_commands_keep_its_features_and_flags(folder, crowd, monkeypatch):
    crowd.rename(columns={"stuck": "-it's stuck"}).rename_axis("item").to_csv("a crowd.csv")
    pd.DataFrame({"item": crowd.index, "x": np.arange(len(crowd))}).to_csv("x $1.csv", index=False)
    flags = ["--features", "x $1.csv", "--method", "majority-vote", "--epochs", "1"]
    call("fit", "a crowd.csv", *flags, "--out", "my run")
    Path("a crowd.csv").unlink()
    shown = cards(Path("my run/report.html"))
    assert re.search(
        r"a crowd.csv on \d{4}-\d\d-\d\d at \d\d:\d\d UTC.* features came from x \$1.csv", shown["read"]
    )
    assert "not tested" in shown["new-items"]

    assert follow(Path("my run/report.html"), monkeypatch) == ["review", "fit", "suggest", "fit"]
    checked, without = (
        pplcrowd.load(folder / name).result_ for name in ("my run-v2", "my run-without-flagged")
    )
    assert checked.has_gold.sum() == 100 and checked.has_features and without.has_features
    assert (checked.method, checked.settings["epochs"]) == ("majority-vote", 1)
    assert set(crowd) - set(without.annotators.index) == {"stuck"}
    again = cards(folder / "my run-v2" / "report.html")
    assert (
        "my run-review.csv" in again["read"]
        and "rests on gold" in again["wrong"]
        and "run-v3" in again["next"]
    )


@pytest.mark.parametrize(
    "case",
    [
        "regression/mean/labels",
        "ordinal/majority-vote/labels",
        "multi-label/majority-vote/labels",
        "pairwise/win-rate/labels",
    ],
)
def test_each_task_has_its_figures_and_commands_from_python(case, folder, monkeypatch):
    fit = every_method.fit(case, epochs=None)
    fit.save("run", report=True)
    shown = cards(Path("run/report.html"))
    for name in ("wrong", "shares", "trust"):
        assert "rests on the model" in shown[name] and re.search(r"\d%? to -?\d", shown[name])
    assert "does not record" in shown["read"] and "no model for new items" in shown["new-items"]
    analysis.write_report(fit, "page.html")
    ran = follow(Path("page.html"), monkeypatch, fit=fit)
    assert ran[: ran.index("suggest")] == ([] if case.startswith("pairwise") else ["review", "fit"])
    assert len(pd.read_csv(folder / "page-run-next.csv")) > 0


@pytest.mark.parametrize("name", ["dawid-skene", "regression-mean", "tags"])
def test_a_run_of_the_last_release_gets_figures_and_commands(name, folder, monkeypatch):
    shutil.copytree(RELEASED / name / "run", "run")
    call("report", "run")
    shown = cards(Path("run/report.html"))
    assert all(re.search(r"\d%? to -?\d", shown[card]) for card in ("wrong", "shares", "trust"))
    assert ("add --features" in shown["next"]) == (
        name != "tags" and pplcrowd.load("run").result_.has_features
    )
    assert "suggest" in follow(Path("run/report.html"), monkeypatch)


def test_the_wrong_labels_are_counted_from_the_chances(stated_result):
    rows = [(item, who, item % 2) for item in range(200) for who in "ab"]
    chances = np.tile([[0.9, 0.1], [0.2, 0.8]], (100, 1))
    overview = Overview(stated_result(rows, chances, [np.eye(2)] * 2))
    wrong, (low, high) = overview.about_labels(), map(int, overview.about_labels().interval.split(" to "))
    assert (wrong.value, wrong.basis) == ("30", "model") and low < 30 < high and "(15.0%)" in wrong.meaning
    assert overview.review.about_shares(overview.figures).rows["share"].to_dict() == pytest.approx(
        {0: 0.55, 1: 0.45}
    )

    guesses = replace(overview.result, extras={"held_out": np.zeros(200, dtype=int)})
    assert Overview(guesses).about_model().value == "55.0%"
    assert (
        "do not rely" in Overview(replace(guesses, details={"features_ignored": True})).about_model().remark
    )

    alone = Overview(stated_result(rows[::2], np.eye(2)[np.arange(200) % 2], [np.eye(2)]))
    assert not alone.about_labels().value and "not known" in alone.about_labels().remark


@pytest.fixture(scope="module")
def panel():
    """Five judges who share an opinion that is 75% right, and a sixth who is 92% right."""
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=600)
    opinion = truth ^ (rng.random(600) < 0.25)
    votes = np.c_[opinion[:, None] ^ (rng.random((600, 5)) < 0.05), truth ^ (rng.random(600) < 0.08)]
    return Annotations.from_wide(pd.DataFrame(votes).add_prefix("judge")), pd.Series(truth)


def test_a_panel_that_agrees_too_much_is_told_so_and_the_gold_says_whom_to_trust(panel):
    labels, truth = panel
    overview = Overview(Aggregator("dawid-skene").fit(labels, truth[:60], random_gold=True))
    assert overview.annotators.index[-1] == "judge5"
    trusted = overview.about_annotators()
    assert (trusted.rows.index[0], trusted.basis) == ("judge5", "gold")
    assert "share their mistakes" in overview.too_alike()[0] and "low" not in overview.agreement()
    assert not re.search("Retrain|been using it", str(overview.actions()))
    assert "cannot tell which items are wrong" in overview.actions()[1].finding
    assert next_steps(overview, Path("run"))[0].command == "pplcrowd fit run --out run-auto"


def test_independent_annotators_are_not_said_to_share_mistakes(panel):
    truth = panel[1]
    votes = truth.to_numpy()[:, None] ^ (np.random.default_rng(1).random((600, 6)) < 0.25)
    assert not Overview(
        Aggregator("dawid-skene").fit(Annotations.from_wide(votes), truth[:60], random_gold=True)
    ).too_alike()


def test_copies_are_named_at_the_top_and_a_rule_is_not_flagged(fit, folder):
    copies = [["good0", "good1"]]
    details = {"annotator_groups": copies, "copies_found": copies, "rules": ["stuck"]}
    analysis.write_report(replace(fit.result_, details=details), "page.html")
    shown = cards(Path("page.html"))["trust"]
    assert "“good0” and “good1” answer so alike" in shown and "guesser" in shown and "one answer" not in shown
