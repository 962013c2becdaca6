"""What `auto` finds in simulated ticks, whose truth is known."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from pplcrowd import Aggregator, CrowdMultiLabelClassifier, suggest
from pplcrowd.analysis import review_annotators, review_items
from pplcrowd.tasks.multi_label.review import f1
from pplcrowd.tasks.multi_label.tag_sets import set_names
from simulators import multi_label
from simulators.crowd import covered


def fit(labels, gold=None, method="auto", **settings):
    return Aggregator(method, task="multi-label", random_state=0, **settings).fit(
        labels, gold, random_gold=gold is not None
    )


def score(found, truth, rows=slice(None)):
    return f1(found.result_.probabilities.to_numpy()[rows] > 0.5, truth[rows])


def as_labels(ticks):
    """From (items, annotators, tags)."""
    names = set_names(ticks.reshape(-1, ticks.shape[2]), multi_label.tag_names(ticks.shape[2]))
    return names.reshape(ticks.shape[:2])


@pytest.fixture(scope="module")
def spammers():
    made = multi_label.crowd("spammers", 500, 20, 5)
    return made, fit(made.labels)


def test_it_beats_the_vote_and_is_calibrated(spammers):
    made, auto = spammers
    assert score(auto, made.truth) > score(fit(made.labels, method="majority-vote"), made.truth) + 0.15
    chance = auto.result_.probabilities.to_numpy()
    unsure = (chance > 0.05) & (chance < 0.95)
    assert chance[unsure].mean() == pytest.approx(made.truth[unsure].mean(), abs=0.07)
    assert auto.details_["tags_per_item"] == pytest.approx(made.truth.sum(1).mean(), abs=0.1)
    assert auto.details_["dependence"] < 0.005


def test_it_recovers_the_annotators_and_flags_the_spammers(spammers):
    made, auto = spammers
    for name, error in (("f1", 0.03), ("miss_rate", 0.04), ("invent_rate", 0.01)):
        assert (auto.annotators_[name] - made.annotators[name]).abs().mean() < error
    assert min(covered(auto.annotators_, made.annotators).values()) >= 0.75
    assert {0, 1, 2, 10, 11, 12} <= set(review_annotators(auto).query("flag != ''").index)
    shares, true = auto.shares_, made.truth.mean(0)
    assert ((shares["share_low"] <= true) & (true <= shares["share_high"])).mean() >= 0.75


def test_the_posterior_opens_in_arviz_and_simulates_as_many_ticks(spammers):
    data = spammers[1].to_arviz()
    assert data.posterior_predictive["label"].dims == ("chain", "draw", "given", "tag")
    np.testing.assert_allclose(
        data.posterior_predictive["label"].mean(("chain", "draw", "given")),
        data.observed_data["label"].mean("given"),
        atol=0.015,
    )
    assert np.isfinite(
        az.summary(data, var_names=["miss_rate", "size_weight"], kind="stats").to_numpy(float)
    ).all()


def test_later_votes_are_weighed_as_the_fits_were(spammers):
    made, auto = spammers
    again = auto.predict_from_labels(made.labels)
    np.testing.assert_allclose(again.filter(regex="^p_"), auto.result_.probabilities, atol=0.1)
    votes = pd.DataFrame(
        {"item": ["x"] * 4, "annotator": [1, 11, 98, 99], "label": ["[]", "[]", "t03", "t03"]}
    )
    assert auto.predict_from_labels(votes)["label"].item() == "t03"  # two who never tick, and two newcomers


def test_the_next_answer_is_worth_its_information_summed_over_the_tags(spammers):
    _, auto = spammers
    best = suggest(auto, 1).iloc[0]
    chance = auto.result_.probabilities.loc[best["item"]].to_numpy(float)
    miss, invent = auto.annotators_.loc[best["annotator"], ["miss_rate", "invent_rate"]]

    def bits(p):
        return -p * np.log2(p) - (1 - p) * np.log2(1 - p)

    expected = (
        bits(chance * (1 - miss) + (1 - chance) * invent) - chance * bits(miss) - (1 - chance) * bits(invent)
    )
    assert best["gain"] == pytest.approx(expected.sum(), rel=1e-3) and best["annotator"] % 10 > 2
    assert review_items(auto).loc[best["item"], "doubtful"]


def test_it_learns_that_every_item_has_one_tag():
    made = multi_label.crowd("one tag", 400)
    auto = fit(made.labels, draws=20, epochs=100)
    assert np.abs(auto.result_.probabilities.sum(axis=1) - 1).mean() < 0.1
    assert score(auto, made.truth) > score(fit(made.labels, method="majority-vote"), made.truth) + 0.05


def test_where_many_tick_a_look_alike_the_votes_hold_the_model_back():
    rng = np.random.default_rng(0)
    truth = np.eye(6, dtype=bool)[rng.integers(6, size=40)]
    lure = np.eye(6)[rng.integers(6, size=40)] * rng.uniform(0.2, 0.55, (40, 1))
    labels = as_labels(rng.random((40, 60, 6)) < np.where(truth, 0.8, 0.05 + lure)[:, None])
    auto = fit(labels, draws=20, epochs=100)
    assert auto.details_["dependence"] > 0.02
    assert score(auto, truth) > score(fit(labels, method="majority-vote"), truth) - 0.02
    auto.result_.details["dependence"] = 0
    alone = auto.predict_from_labels(labels).filter(regex="^p_").to_numpy() > 0.5
    assert score(auto, truth) > f1(alone, truth) + 0.05


def test_random_gold_shows_that_a_single_tick_can_be_trusted():
    rng = np.random.default_rng(0)
    truth, faint = rng.random((600, 5)) < 0.3, rng.random((600, 5)) < 0.6
    labels = as_labels(rng.random((600, 3, 5)) < (truth * np.where(faint, 0.25, 0.97))[:, None])
    gold = pd.Series(as_labels(truth[:80, None])[:, 0])
    auto, rest = fit(labels, gold, draws=20), slice(80, None)
    assert score(auto, truth, rest) > score(fit(labels, draws=20, epochs=100), truth, rest) + 0.05
    assert auto.items_["label"][:80].tolist() == gold.tolist()
    quality, shares = auto.details_["figures"]["label_quality"], auto.shares_
    assert quality["basis"] == "gold" and quality["high"] - quality["low"] < 0.1
    # One sample misses a 90% interval too often for a test, so this allows twice as much.
    assert abs(quality["value"] - score(auto, truth)) < quality["high"] - quality["low"]
    assert ((shares["share_low"] <= truth.mean(0)) & (truth.mean(0) <= shares["share_high"])).mean() >= 0.8
    again = auto.predict_from_labels(labels).filter(regex="^p_")
    np.testing.assert_allclose(again, auto.result_.probabilities, atol=0.1)


def test_features_improve_the_labels_and_predict_new_items():
    X, made, new, truth = multi_label.featured(190, 3)
    model, new = (
        CrowdMultiLabelClassifier(random_state=0, draws=20).fit(pd.DataFrame(X), made.labels),
        pd.DataFrame(new),
    )
    assert score(model, made.truth) > score(fit(made.labels, draws=20, epochs=100), made.truth)
    predicted = model.predict(new)
    from_truth = OneVsRestClassifier(LogisticRegression()).fit(X, made.truth).predict(new.to_numpy())
    assert f1(predicted > 0, truth) > f1(from_truth > 0, truth) - 0.06
    assert model.predict_proba(new).mean() == pytest.approx(truth.mean(), abs=0.04)
    assert model.score(new, pd.Series(as_labels(truth[:, None])[:, 0])) == pytest.approx(
        f1(predicted > 0, truth)
    )
    assert model.predict_table(new)["label"].tolist() == as_labels(predicted[:, None] > 0)[:, 0].tolist()


def test_shares_of_tags_by_gold_need_not_sum_to_one():
    sets = ["a|b", "a|b|c", "a", "a|b"] * 10
    votes = pd.DataFrame({"ann": sets, "ben": sets, "cy": sets})
    fit = Aggregator("majority-vote", task="multi-label").fit(
        votes, gold=dict(enumerate(sets[:20])), random_gold=True
    )
    assert fit.shares_.attrs["basis"] == "gold"
    assert fit.shares_["share"].to_dict() == pytest.approx({"a": 1, "b": 0.75, "c": 0.25}, abs=0.01)
