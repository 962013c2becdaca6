"""Which judges are needed, against simulated panels and the test's definition."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

from pplcrowd import Aggregator, analysis
from pplcrowd.analysis import report, review_judges, sections

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
EXPERTS = ["e0", "e1", "e2", "e3"]


def answers(accuracies, n_items, n_classes=2, seed=0):
    """A wide table, and the truth."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_items)
    wrong = (truth[:, None] + rng.integers(1, n_classes, (n_items, len(accuracies)))) % n_classes
    right = rng.random(wrong.shape) < list(accuracies.values())
    return pd.DataFrame(np.where(right, truth[:, None], wrong), columns=list(accuracies)), pd.Series(truth)


def test_the_panel_leaves_out_copies_and_guessers():
    wide, truth = answers({"a": 0.8, "b": 0.8, "c": 0.8, "coin": 0.5, "dice": 0.5}, 1200)
    wide["copy of a"] = wide["a"]
    table = review_judges(Aggregator("majority-vote").fit(wide, truth[:1000], random_gold=True))
    assert {name[-1] for name in table.index[table["in_panel"]]} == set("abc") and table[
        "in_panel"
    ].sum() == 3
    expected = wide[:1000].ne(truth[:1000], axis=0).mean()
    np.testing.assert_allclose(table["loss"], expected[table.index])
    # Three independent judges at 80% are right by a majority 89.6% of the time.
    assert table.attrs["panel_loss"][2] == pytest.approx(0.104, abs=0.025) and "winning_rate" not in table


def test_one_good_judge_is_enough_and_only_random_gold_counts():
    wide, truth = answers({"good": 0.97, "a": 0.6, "b": 0.6}, 400, 3)
    gold = pd.DataFrame({"item": range(300), "label": truth[:300], "selection": ["random", "targeted"] * 150})
    table = review_judges(Aggregator("majority-vote").fit(wide, gold))
    assert table.index[table["in_panel"]].tolist() == ["good"] and set(table["n"]) == {150}
    assert review_judges(Aggregator("majority-vote").fit(wide)).empty


def by_definition(judge, experts, alignment):
    """The winning rate and the advantage probability, one case at a time."""
    p_values, advantages = [], []
    for name in experts:
        cases = experts[experts[name].notna() & (experts.count(axis=1) > 1)]
        ours, theirs = np.transpose(
            [
                [alignment(answer, row.drop(name).dropna()) for answer in (judge[item], row[name])]
                for item, row in cases.iterrows()
            ]
        )
        wins, losses = ours >= theirs - 1e-12, theirs >= ours - 1e-12
        p_values.append(ttest_1samp(1 * losses - wins, 0.2, alternative="less").pvalue)
        advantages.append(wins.mean())
    rank = np.arange(1, len(p_values) + 1)
    passed = np.sort(p_values) <= 0.05 * rank / len(rank) / np.sum(1 / rank)
    return rank[passed].max(initial=0) / len(rank), np.mean(advantages)


@pytest.mark.parametrize(
    ("task", "method"),
    [("classification", "majority-vote"), ("ordinal", "majority-vote"), ("regression", "mean")],
)
def test_the_alternative_annotator_test_follows_its_definition(task, method):
    judges = {"good": 0.9, "fair": 0.72, "poor": 0.4}
    wide = answers(judges | dict(zip(EXPERTS, (0.9, 0.85, 0.8, 0.7), strict=True)), 90, 4)[0].astype(float)
    wide[EXPERTS] = wide[EXPERTS].mask(np.random.default_rng(1).random((90, 4)) < 0.25)
    table = review_judges(Aggregator(method, task=task).fit(wide, experts=EXPERTS))

    def alignment(answer, others):
        return (
            (answer == others).mean()
            if task == "classification"
            else -np.sqrt(((answer - others) ** 2).mean())
        )

    for name in judges:
        found = table.loc[name, ["winning_rate", "advantage_probability"]].to_numpy(float)
        np.testing.assert_allclose(found, by_definition(wide[name], wide[EXPERTS], alignment))
    assert table.loc["good", "winning_rate"] >= 0.5 > table.loc["poor", "winning_rate"]


def test_comparisons_are_matched_by_pair_and_prompt_whichever_side_is_left(tmp_path, monkeypatch):
    wide = answers({"good": 1.0, "poor": 0.5, "e0": 0.9, "e1": 0.9, "e2": 0.9}, 120)[0]
    long = wide.rename_axis(index="question", columns="annotator").stack().rename("first").reset_index()
    pair = np.array([["a", "b"], ["b", "c"], ["a", "c"]])[long["question"] % 3]
    turned = np.random.default_rng(0).random(len(long)) < 0.5
    long[["left", "right"]] = np.where(turned[:, None], pair[:, ::-1], pair)
    long = long.assign(label=np.where(long["first"] != turned, "left", "right"), prompt=long["question"] // 3)
    fit = Aggregator("win-rate", task="pairwise").fit(
        long.drop(columns=["question", "first"]), experts=EXPERTS[:3]
    )
    table = review_judges(fit)
    assert table.loc["poor", "loss"] == pytest.approx(
        wide[EXPERTS[:3]].ne(wide["poor"], axis=0).mean(axis=None)
    )
    assert table["winning_rate"].to_dict() == {"good": 1, "poor": 0}

    for module in (report, sections):
        monkeypatch.setattr(module, "plot_uri", lambda draw, size: "")
    analysis.write_report(fit, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "has 1 judge: “good”" in page and "not stated to be a random draw" in page


def test_sets_of_tags_are_judged_tag_by_tag():
    wide, truth = answers({"good": 0.95, "poor": 0.4}, 100, 3)
    names = np.array(["a", "b", "a|b"])
    fit = Aggregator("majority-vote", task="multi-label").fit(
        wide.map(names.item), truth.map(names.item)[:60]
    )
    has = np.array([[1, 0], [0, 1], [1, 1]])
    assert review_judges(fit).loc["poor", "loss"] == pytest.approx(
        np.mean((has[wide["poor"]] != has[truth])[:60])
    )
