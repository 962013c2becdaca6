"""The report on systems: estimates by group, and leaderboards with prompts."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pplcrowd
from pplcrowd import Aggregator, Annotations, analysis
from pplcrowd.analysis import report
from pplcrowd.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


@pytest.fixture(autouse=True)
def few_plots(monkeypatch):
    monkeypatch.setattr(report, "plot_uri", lambda draw, size: "")


def call(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    assert stop.value.code == 0


def section(path, name):
    found = re.search(f'<section id="{name}">(.*?)</section>', path.read_text(encoding="utf-8"), re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<(?!img).*?>", " ", found)).split())


def test_fit_by_a_column_reports_the_groups_and_report_writes_them_again(tmp_path, capsys):
    rng, system = np.random.default_rng(0), np.repeat(["<b>strong", "$weak$", "twin"], 200)
    truth = rng.random(600) < np.where(system == "<b>strong", 0.8, 0.3)
    truth[400:] = truth[200:400]
    items = pd.DataFrame({"item": range(600), "system": system, "prompt": np.arange(600) % 200})
    judged = [items.assign(annotator=name, label=1 * (truth ^ (rng.random(600) < 0.1))) for name in "abc"]
    pd.concat(judged).to_csv(tmp_path / "labels.csv", index=False)
    items.assign(label=1 * truth)[["item", "label"]].sample(150, random_state=0).to_csv(
        tmp_path / "gold.csv", index=False
    )
    flags = ["--gold", tmp_path / "gold.csv", "--random-gold", "--by", "system", "--paired-by", "prompt"]
    call("fit", tmp_path / "labels.csv", *flags, "--method", "dawid-skene", "--out", tmp_path / "run")

    page, found = tmp_path / "run" / "report.html", pplcrowd.estimate(tmp_path / "run", "system", "prompt")
    shown = section(page, "groups")
    assert "Of 3 differences, 2 are real" in shown and found.summary() in capsys.readouterr().out
    for row in found.groups[found.groups["class"] == found.shown_classes[0]].itertuples():
        assert f"{row.group} 1 {row.estimate:.1%} ({row.low:.1%} to {row.high:.1%})" in shown
    assert "data:image/svg+xml" in shown and f"{found.annotators['accuracy'][0]:.0%} (" in shown
    assert "<b>strong" not in page.read_text(encoding="utf-8") and "--by=system" in page.read_text(
        encoding="utf-8"
    )
    page.unlink()
    call("report", tmp_path / "run")
    assert section(page, "groups") == shown


@pytest.fixture(scope="module")
def battles():
    """Four judges of five systems. A prompt suits some systems, and the judges mostly see that alike."""
    rng = np.random.default_rng(0)
    prompt = np.arange(300).repeat(4)
    pair = rng.random((300, 5)).argsort(1)[prompt, :2]
    first_wins = (0.3 * (pair[:, 0] - pair[:, 1]) + rng.normal(size=300)[prompt] > 0) ^ (
        rng.random(1200) < 0.08
    )
    turned = rng.random(1200) < 0.5
    left, right = np.where(turned, pair.T[::-1], pair.T)
    label = np.where(first_wins != turned, "left", "right")
    table = pd.DataFrame(
        {"prompt": prompt, "annotator": np.tile(list("abcd"), 300), "left": left, "right": right}
    )
    return table.assign(label=label), pd.DataFrame(first_wins.reshape(300, 4))


def test_alpha_takes_the_prompt_as_part_of_the_unit(battles):
    table, verdicts = battles
    both_ways = Annotations.from_wide(1 * pd.concat([verdicts, ~verdicts], ignore_index=True))
    alpha = analysis.krippendorff_alpha(Annotations.from_long(table, task="pairwise"))
    assert alpha == pytest.approx(analysis.krippendorff_alpha(both_ways)) and alpha > 0.6


def test_a_leaderboard_has_ranks_with_intervals_and_asks_for_neighbours_on_new_prompts(battles, tmp_path):
    fit = Aggregator("bradley-terry", task="pairwise").fit(battles[0])
    asked, rank = pplcrowd.suggest(fit, 100), fit.items_["rank"]
    assert len(asked) == 100 and (asked["gain"] > 0).all() and asked["annotator"].nunique() > 1
    assert set(abs(rank[asked["left"]].to_numpy() - rank[asked["right"]].to_numpy())) == {1}
    tied = fit.result_.items.assign(score=[0, 10, 10.01, 20, 30])
    asked = pplcrowd.suggest(replace(fit.result_, items=tied), 20)
    assert set(asked["left"]) | set(asked["right"]) == {1, 2}
    analysis.write_report(fit, tmp_path / "page.html")
    for row in fit.items_.itertuples():
        assert f"{row.Index} {row.rank} ({row.rank_low} to {row.rank_high})" in section(
            tmp_path / "page.html", "ranking"
        )
