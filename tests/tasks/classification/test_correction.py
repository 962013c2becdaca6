"""Gold corrects `auto`, measures the other methods, and has the last word on annotators."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pplcrowd
from pplcrowd import Aggregator, Annotations, CrowdClassifier, CrowdWarning
from pplcrowd.analysis import classification_scores, review_annotators, review_items
from pplcrowd.analysis.overview import Overview
from pplcrowd.data import simulate_uniform
from pplcrowd.data.simulate import simulate_confusions
from pplcrowd.tasks import find_task
from simulators.overlapping import panel_of_judges

pytestmark = pytest.mark.filterwarnings("error::pplcrowd.errors.CrowdWarning")
figures = find_task("classification").figures


def auto(**settings):
    return Aggregator(random_state=0, draws=200, **settings)


@pytest.fixture(scope="module")
def panel():
    labels, truth = panel_of_judges(0)
    return labels, truth, truth.sample(150, random_state=0)


@pytest.fixture(scope="module")
def corrected(panel):
    return auto().fit(panel[0], panel[2], random_gold=True)


@pytest.fixture(scope="module")
def sound():
    """A crowd that the model suits."""
    truth = pd.Series(np.random.default_rng(0).choice(3, 1500, p=[0.6, 0.3, 0.1]))
    labels = simulate_uniform(truth, accuracies=np.linspace(0.55, 0.9, 12), coverage=0.35, random_state=0)
    return labels, truth[labels.item_ids]


def test_sixty_gold_items_find_the_one_good_judge():
    accuracies = []
    for seed in range(4):
        labels, truth = panel_of_judges(seed)
        gold = truth.sample(60, random_state=seed)
        fitted = auto().fit(labels, gold, random_gold=True)
        accuracies.append((fitted.items_["label"] == truth).drop(gold.index).mean())
        table = review_annotators(fitted)
        assert table.index[0] == 5 and table.loc[5, "flag"] == ""
    assert np.mean(accuracies) > 0.87


def test_the_annotators_follow_the_gold_in_every_output(panel, corrected):
    (labels, truth, gold), table = panel, corrected.annotators_
    right = labels.to_wide().eq(truth, axis=0)
    assert right.mean().between(table["accuracy_low"], table["accuracy_high"]).all()
    assert (table["accuracy_high"] - table["accuracy_low"]).max() < 0.2
    assert (table["n_gold"] == 150).all()
    np.testing.assert_allclose(table["gold_accuracy"], right.loc[gold.index].mean())
    np.testing.assert_allclose(table["recall_1"], corrected.confusions_[:, 1, 1], atol=1e-6)
    np.testing.assert_allclose(table["recall_1"], right[truth == 1].mean(), atol=0.1)
    draws = corrected.to_arviz().posterior["accuracy"].to_numpy()[0]
    np.testing.assert_allclose(draws.mean(0), table["accuracy"], atol=0.01)
    np.testing.assert_allclose(np.quantile(draws, 0.05, axis=0), table["accuracy_low"], atol=0.004)


def test_the_figures_hold_the_truth_and_survive_saving(panel, corrected, tmp_path):
    truth, found = panel[1], figures(corrected.result_)
    assert found.label_quality.basis == corrected.shares_.attrs["basis"] == "gold"
    assert found.label_quality.low < (corrected.items_["label"] == truth).mean() < found.label_quality.high
    assert found.shares.loc[1, "share_low"] < truth.mean() < found.shares.loc[1, "share_high"]
    corrected.save(tmp_path / "run")
    loaded = pplcrowd.load(tmp_path / "run")
    pd.testing.assert_frame_equal(loaded.shares_, corrected.shares_)
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "run" / "shares.csv", index_col="class"), corrected.shares_
    )
    assert loaded.to_arviz().posterior["accuracy"].equals(corrected.to_arviz().posterior["accuracy"])


def test_later_items_get_the_same_correction(panel, corrected):
    labels, _, gold = panel
    later = labels.to_long().assign(item=lambda long: long["item"] + 5000)
    found = corrected.predict_from_labels(later)["p_1"].set_axis(labels.item_ids)
    np.testing.assert_allclose(found.drop(gold.index), corrected.items_["p_1"].drop(gold.index), atol=1e-3)


@pytest.mark.parametrize("method", ["dawid-skene", "one-coin"])
def test_a_published_method_keeps_its_labels_but_warns_and_advises_nothing_against_the_gold(panel, method):
    labels, truth, gold = panel
    with pytest.warns(
        CrowdWarning, match=r"contradicts the fit's confidence.*view of some annotators.*Trust the gold"
    ):
        fitted = Aggregator(method, random_state=0).fit(labels, gold, random_gold=True)
    accuracy, quality = (fitted.items_["label"] == truth).mean(), figures(fitted.result_).label_quality
    assert quality.low < accuracy < 0.8 and accuracy < quality.high < 0.9
    assert fitted.annotators_["accuracy"].idxmin() == 5
    assert (review_annotators(fitted)["flag"] == "").all()
    assert review_annotators(Aggregator(method, random_state=0).fit(labels)).loc[5, "flag"] == "poor"


def test_someone_who_fails_the_gold_is_flagged_though_the_fit_trusts_them():
    rng = np.random.default_rng(0)
    truth, guess = rng.integers(3, size=(2, 2000))
    guess[::5] = truth[::5]  # or luck would decide which class is which
    careful = np.where(rng.random((2000, 2)) < 0.9, truth[:, None], rng.integers(3, size=(2000, 2)))
    labels = Annotations.from_wide(np.c_[guess, guess, guess, careful])
    with pytest.warns(CrowdWarning, match="gold contradicts"):
        fitted = Aggregator("dawid-skene").fit(labels, pd.Series(truth[:150]), random_gold=True)
    assert fitted.annotators_["accuracy"][0] > 0.8
    assert review_annotators(fitted)["flag"].sort_index().tolist() == ["poor"] * 3 + [""] * 2


def test_the_advice_does_not_prefer_the_fit_where_the_gold_sides_with_the_vote():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=1000)
    copied = truth ^ (rng.random(1000) < 0.4)
    votes = np.c_[copied, copied, copied, truth[:, None] ^ (rng.random((1000, 4)) < 0.2)]
    labels, gold = Annotations.from_wide(votes), pd.Series(truth).sample(100, random_state=0)
    with pytest.warns(CrowdWarning, match="gold contradicts"):
        advice = Overview(Aggregator("dawid-skene").fit(labels, gold, random_gold=True)).actions()[2].advice
    assert "gold sides with the majority vote" in advice and "fix these" not in advice


@pytest.mark.parametrize("n_gold", [10, 30, 100])
def test_gold_does_no_harm_and_raises_no_alarm_where_the_model_is_right(sound, n_gold):
    (labels, truth), losses = sound, []
    blind = auto().fit(labels).result_.probabilities
    for seed in range(3):
        gold = truth.sample(n_gold, random_state=seed)
        told = auto().fit(labels, gold, random_gold=True).result_.probabilities
        before, after = (classification_scores(each, truth.drop(gold.index)) for each in (blind, told))
        losses.append([before["accuracy"] - after["accuracy"], after["log_loss"] - before["log_loss"]])
    assert (np.mean(losses, 0) < [0.01, 0.03]).all()


def test_targeted_gold_fixes_its_own_labels_and_changes_no_other(sound):
    labels, truth = sound
    blind = auto().fit(labels)
    gold = truth[review_items(blind).index[:200]].rename("label").rename_axis("item")
    told = auto().fit(labels, gold.to_frame().assign(selection="targeted"))
    pd.testing.assert_frame_equal(told.items_.drop(gold.index), blind.items_.drop(gold.index))
    assert (told.items_["label"][gold.index] == gold).all() and told.shares_.attrs["basis"] == "model"


@pytest.mark.parametrize("method", ["auto", "dawid-skene", "majority-vote"])
def test_gold_that_was_targeted_at_mistakes_does_not_swap_the_classes(panel, method):
    labels, truth, _ = panel
    blind = Aggregator(method, random_state=0).fit(labels).items_["label"]
    wrong = truth[blind != truth][:100].rename("label").rename_axis("item").to_frame()
    told = Aggregator(method, random_state=0).fit(labels, wrong.assign(selection="targeted"))
    assert (told.items_["label"] == blind).drop(wrong.index).mean() > 0.95


def test_recalls_agree_with_accuracy_where_the_votes_are_discounted():
    rng = np.random.default_rng(0)
    truth, hard = rng.integers(2, size=1500), rng.random((1500, 1)) < 0.4
    fitted = auto().fit(truth[:, None] ^ (rng.random((1500, 9)) < np.where(hard, 0.5, 0.05)))
    by_recalls = fitted.annotators_.filter(like="recall_").to_numpy() @ fitted.result_.probabilities.mean()
    assert fitted.details_["chance_of_overlap"] > 0.9
    np.testing.assert_allclose(by_recalls, fitted.annotators_["accuracy"], atol=0.003)


@pytest.mark.parametrize(
    ("choose", "words"),
    [
        (lambda fit, truth: review_items(fit).index[:60], "more often in doubt"),
        (lambda fit, truth: review_items(fit).index[-60:], "less often in doubt"),
        (lambda fit, truth: fit.items_["n_labels"].nlargest(60).index, "have more labels"),
        (lambda fit, truth: truth.groupby(truth).head(30).index, "in other proportions"),
    ],
)
def test_gold_that_is_said_to_be_random_and_plainly_is_not_is_warned_about(sound, choose, words):
    labels, truth = sound
    with pytest.warns(CrowdWarning) as caught:
        fitted = auto().fit(labels, truth[choose(auto().fit(labels), truth)], random_gold=True)
    assert (
        "does not look like a random draw" in str(caught[0].message) and words in fitted.result_.warnings[0]
    )
    assert fitted.shares_.attrs["basis"] == "gold"


def test_without_gold_the_figures_rest_on_the_model_and_an_older_run_gets_them_too(sound):
    labels, truth = sound
    fitted = auto().fit(labels)
    shares, quality = fitted.shares_, figures(fitted.result_).label_quality
    assert shares.attrs["basis"] == quality.basis == "model"
    assert (
        truth.value_counts(normalize=True)
        .sort_index()
        .between(shares["share_low"], shares["share_high"])
        .all()
    )
    assert quality.low < (fitted.items_["label"] == truth).mean() < quality.high
    assert "rest on the model" in Overview(fitted).estimates()[-1]
    pd.testing.assert_frame_equal(figures(replace(fitted.result_, details={})).shares, shares)


def test_the_intervals_allow_for_a_discount_that_three_labels_an_item_cannot_check():
    truth, rates = np.arange(500) % 4, np.linspace(0.6, 0.9, 8)
    confusions = np.where(np.eye(4), rates[:, None, None], (1 - rates[:, None, None]) / 3)
    fitted = auto().fit(simulate_confusions(truth, confusions, 3, random_state=0))
    table, quality = fitted.annotators_, figures(fitted.result_).label_quality
    assert ((table["accuracy_low"] < rates) & (rates < table["accuracy_high"])).sum() >= 7
    assert quality.low < (fitted.items_["label"] == truth).mean() < quality.high


def test_gold_for_every_item_leaves_no_doubt(sound):
    labels, truth = sound
    fitted = auto().fit(labels, truth)
    for column in fitted.shares_:
        np.testing.assert_allclose(fitted.shares_[column], truth.value_counts(normalize=True).sort_index())
    assert figures(fitted.result_).label_quality.low == pytest.approx(1)


def test_the_classifier_learns_from_the_corrected_labels():
    labels, truth = panel_of_judges(0, 400)
    opinion = labels.to_wide().iloc[:, :5].median(axis=1)
    X = 4 * np.c_[truth, opinion].astype(float) + np.random.default_rng(0).normal(size=(400, 2))
    told = CrowdClassifier(random_state=0, draws=20, epochs=3).fit(X, labels, truth[:60], random_gold=True)
    assert (opinion == truth).mean() < 0.78 and told.score(X, truth) > 0.9


def test_gold_measures_the_model_on_new_items_where_the_crowd_draws_the_line_elsewhere():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3600, 2))
    truth, seen = (X[:, 0] + rng.normal(0, 0.5, 3600) > 0).astype(int), X[:600, 0] + X[:600, 1] > 0
    votes = seen[:, None] ^ (rng.random((600, 3)) < 0.1)
    settings = {"random_state": 0, "draws": 20, "epochs": 5}
    blind = CrowdClassifier(**settings).fit(X[:600], votes.astype(int))
    told = CrowdClassifier(**settings).fit(
        X[:600], votes.astype(int), pd.Series(truth[:100]), random_gold=True
    )
    by_model, by_gold = (figures(each.result_).model_quality for each in (blind, told))
    assert by_model.basis == "model" and by_model.low > blind.score(X[600:], truth[600:])
    assert by_gold.basis == "gold" and by_gold.low < told.score(X[600:], truth[600:]) < by_gold.high
