"""Estimates by group, against the simulated truth."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pplcrowd import Aggregator, CrowdWarning, InputError, estimate
from simulators.pairwise import battles
from simulators.systems import judged

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
BIASED = judged([0.4, 0.55, 0.7], 300, favour=0.7)


def fit(made, n_gold=0, seed=0, method="majority-vote", **options):
    gold = made.truth.sample(n_gold, random_state=seed) if n_gold else None
    return Aggregator(method, random_state=0, **options).fit(made.labels, gold, random_gold=bool(n_gold))


def right(table):
    return table[table["class"] == 1]


def holds(table, true):
    return (table["low"].to_numpy() <= true) & (true <= table["high"].to_numpy())


def test_groups_differences_ranks_and_annotators_are_covered_though_the_judges_favour_a_system():
    rates, labels = BIASED.rates.to_numpy(), BIASED.labels
    agrees = labels["label"] == BIASED.truth[labels["item"]].to_numpy()
    accuracy = agrees.groupby([labels["annotator"], labels["system"]]).mean().to_numpy()
    covered = []
    for seed in range(30):
        found = estimate(fit(BIASED, 150, seed), by="system", paired_by="prompt")
        groups, ranks = right(found.groups), np.array([3, 2, 1])
        covered.append(
            [
                holds(groups, rates).mean(),
                holds(right(found.differences), np.array([a - b for a, b in combinations(rates, 2)])).mean(),
                holds(found.annotators, accuracy).mean(),
                ((groups["rank_low"] <= ranks) & (ranks <= groups["rank_high"])).mean(),
            ]
        )
    *intervals, ranks = np.mean(covered, 0)
    assert 0.82 < min(intervals) <= max(intervals) < 0.98 and ranks > 0.9
    assert list(found.groups) == [
        "group",
        "class",
        "estimate",
        "low",
        "high",
        "n_items",
        "n_gold",
        "rank_low",
        "rank_high",
    ]
    assert list(found.differences) == ["first", "second", "class", "estimate", "low", "high"]


def test_without_gold_the_groups_are_not_drawn_together_and_a_warning_says_what_they_rest_on():
    made = judged([0.7, 0.3], 2000, accuracies=[0.75] * 3)
    fitted = fit(made, method="dawid-skene")
    with pytest.warns(CrowdWarning, match="too little gold.*rest on the model"):
        groups = right(estimate(fitted, by="system").groups)
    assert fitted.items_["p_1"].groupby(made.items["system"]).mean().diff().iloc[1] > -0.25
    assert np.diff(groups["estimate"]) == pytest.approx(np.diff(made.rates), abs=0.04)
    assert holds(groups, made.rates.to_numpy()).all()


def test_a_group_with_too_little_gold_is_named():
    gold = BIASED.truth[~BIASED.truth.index.str.startswith("s2")].sample(80, random_state=0)
    with pytest.warns(CrowdWarning, match="too little gold for 's2':"):
        found = estimate(Aggregator("majority-vote").fit(BIASED.labels, gold, random_gold=True), by="system")
    assert "too little gold for 's2'" in found.summary() and right(found.groups)["n_gold"].iloc[2] == 0


def test_with_all_the_gold_the_luck_of_the_prompts_is_that_of_a_paired_test():
    made = judged([0.5, 0.56], 600)
    one, other = made.truth.to_numpy().reshape(2, -1)
    paired, apart = (estimate(fit(made, 1200), "system", each) for each in ("prompt", None))
    np.testing.assert_allclose(
        right(paired.differences)[["estimate", "low", "high"]], one.mean() - other.mean()
    )
    for found, test in ((paired, stats.ttest_rel), (apart, stats.ttest_ind)):
        expected = test(one, other).confidence_interval(0.9)
        np.testing.assert_allclose(right(found.in_general)[["low", "high"]].iloc[0], expected, atol=2e-4)
    assert "s1 is above s0" in paired.summary()


def test_systems_are_compared_on_the_prompts_that_they_share():
    made = judged([0.5, 0.5], 200)
    truth = made.truth.drop(
        made.truth[:200][made.truth[:200] == 0].index[:60]
    )  # s0 skips prompts that it fails
    fitted = Aggregator("majority-vote").fit(made.labels[made.labels["item"].isin(truth.index)], truth)
    wide = (
        truth.to_frame("right")
        .join(made.items)
        .pivot(index="prompt", columns="system", values="right")
        .dropna()
    )
    found = estimate(fitted, by="system", paired_by=made.items["prompt"])
    assert right(found.differences)["estimate"].item() == pytest.approx((wide["s0"] - wide["s1"]).mean())


def test_the_gold_that_it_asks_for_halves_the_intervals():
    def widths(found):
        return (right(found.groups)["high"] - right(found.groups)["low"]).mean()

    first = [estimate(fit(BIASED, 120, seed), by="system") for seed in range(4)]
    more = np.mean([right(each.more_gold).query("goal == 'halve'")["more_gold"].sum() for each in first])
    second = estimate(fit(BIASED, 120 + int(more)), by="system")
    assert widths(second) / np.mean([widths(each) for each in first]) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("task", ["regression", "ordinal", "multi-label"])
def test_ratings_levels_and_tags(task):
    def spelt(values):
        return values.map({0: "[]", 1: "right"}) if task == "multi-label" else 2 * values + 1

    labels, gold = (
        BIASED.labels.assign(label=spelt(BIASED.labels["label"])),
        BIASED.truth.sample(450, random_state=0),
    )
    fitted = Aggregator("mean" if task == "regression" else "majority-vote", task=task)
    found = estimate(fitted.fit(labels, spelt(gold), random_gold=True), by="system", paired_by="prompt")
    rates = BIASED.rates if task == "multi-label" else 2 * BIASED.rates + 1
    assert set(found.groups["class"]) == {"right" if task == "multi-label" else "mean"}
    assert (
        np.abs(found.groups["estimate"] - rates.to_numpy()) < found.groups["high"] - found.groups["low"]
    ).all()
    first = found.annotators.iloc[:3, 2]
    assert (first.argmax() if task == "regression" else first.argmin()) == 0


@pytest.mark.parametrize(
    ("by", "paired_by", "message"),
    [
        ("model", None, "no column 'model'.*'system', 'prompt'"),
        ("system", "question", "no column 'question'"),
        ("seconds", None, "'seconds' varies within an item"),
        ("annotator", None, "varies within an item"),
        ("item", None, "a group for nearly every item"),
        ("system", "system", "No two groups share"),
        (None, "prompt", "needs --by"),
        (pd.Series(["a", "b"]), None, "ids as its index"),
        (["a", "b"], None, "Series by item, not list"),
    ],
)
def test_a_grouping_that_cannot_be_meant_is_refused(by, paired_by, message):
    fitted = Aggregator("majority-vote").fit(BIASED.labels.assign(seconds=BIASED.labels.index))
    with pytest.raises(InputError, match=message):
        estimate(fitted, by=by, paired_by=paired_by)


def test_a_leaderboards_differences_and_the_means_of_its_families():
    labels, score = battles()
    fitted = Aggregator(task="pairwise", random_state=0).fit(labels)
    found, items = estimate(fitted), fitted.items_
    pd.testing.assert_series_equal(
        found.groups.set_index("group")["estimate"], items["score"], check_names=False, check_dtype=False
    )
    real = found.in_general[found.in_general["real"]]
    true = score[real["first"]].to_numpy() - score[real["second"]].to_numpy()
    assert len(real) > len(found.differences) / 3 and np.mean(true * real["estimate"] > 0) > 0.95
    family = pd.Series(np.arange(len(items)) % 2, items.index)
    np.testing.assert_allclose(
        estimate(fitted, family).groups["estimate"], items["score"].groupby(family).mean(), atol=1e-5
    )
    assert "are real" in found.summary() and "gold" not in found.summary()
