import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator, CrowdClassifier, InputError, TaggedSentences, compare
from pplcrowd.data import simulate_uniform
from pplcrowd.estimators.base import CrowdEstimator


@pytest.fixture(scope="module")
def crowd():
    rng = np.random.default_rng(0)
    truth = pd.Series(rng.integers(0, 3, 400), [f"i{number}" for number in range(400)])
    labels = simulate_uniform(truth, accuracies=[0.34] * 5 + [0.95] * 3, coverage=0.8, random_state=0)
    return pd.DataFrame(2 * np.eye(3)[truth] + rng.normal(size=(400, 3)), truth.index), labels, truth


def test_held_out_labels_rank_as_gold_does_and_no_fit_sees_it(crowd, monkeypatch):
    _, labels, truth = crowd
    fit, seen = CrowdEstimator._fit, []

    def watched(self, X, y, gold, *rest, **more):
        seen.append(y.gold if gold is None else gold)
        return fit(self, X, y, gold, *rest, **more)

    monkeypatch.setattr(CrowdEstimator, "_fit", watched)
    table = compare(labels, methods=["dawid-skene"], gold=truth)
    assert seen == [None] * 8
    assert table.index.tolist() == ["dawid-skene", "majority-vote"]
    assert table["gold_inferred"].is_monotonic_decreasing
    assert table.loc["dawid-skene", "gain"] > 3 * table.loc["dawid-skene", "gain_se"] > 0
    assert table.loc["majority-vote", "gain"] == 0
    pd.testing.assert_frame_equal(compare(labels, methods=["dawid-skene"]), table.iloc[:, :4])


def test_nothing_beats_chance_on_labels_that_are_noise():
    noise = np.random.default_rng(0).integers(0, 3, (300, 5))
    assert (compare(noise, methods="dawid-skene", prior_accuracy=0.8)["score"] < np.log(1 / 3)).all()


def test_with_features_whole_items_are_held_out(crowd):
    X, labels, truth = crowd
    table = compare(labels, X.sample(frac=1, random_state=0), methods=["lfc0"], gold=truth, epochs=25)
    assert table["gold_predicted"].between(0.75, 0.92).all()  # the features allow about 0.87
    assert table.loc["lfc0", "gold_inferred"] > table.loc["majority-vote", "gold_inferred"]


def test_ratings_are_compared_with_the_mean():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=300)
    given = truth[:, None] + rng.normal(size=(300, 6)) * [0.1, 0.1, 0.2, 0.2, 2, 2]
    table = compare(given, task="regression", methods=["em"], gold=truth)
    assert table.index.tolist() == ["em", "mean"]
    assert table["gold_inferred"].is_monotonic_increasing


def test_what_cannot_be_compared_says_why(crowd):
    with pytest.raises(InputError, match="needs the items' features"):
        compare(crowd[1], methods=["lfcx"])
    with pytest.raises(InputError, match="two annotators"):
        compare(np.arange(9)[:, None] % 3)


def test_for_tagging_whole_sentences_are_held_out():
    rng = np.random.default_rng(0)
    words = [list(rng.choice(["Ann", "saw", "Rome", "now"], 4)) for _ in range(45)]
    truth = [[{"Ann": "B-PER", "Rome": "B-LOC"}.get(word, "O") for word in sentence] for sentence in words]
    given = [{who: [tag if rng.random() < 0.85 else "O" for tag in tags] for who in "abc"} for tags in truth]
    given[3] = {}
    tagged = TaggedSentences.from_lists(words, given)
    table = compare(tagged, task="tagging", methods=["em"], gold=dict(enumerate(truth)), epochs=9, hidden=16)
    assert set(table.index) == {"majority-vote", "em"}
    assert (table["gold_predicted"] > 0.95).all() and (
        table["score"] > -0.45
    ).all()  # a guess scores about -1


def test_configured_estimators_keep_their_settings(crowd):
    labels, stubborn = crowd[1], Aggregator("dawid-skene", prior_accuracy=0.7, prior_strength=1e6)
    table = compare(labels, methods=["dawid-skene", stubborn, Aggregator("majority-vote")], prior_strength=5)
    name = "dawid-skene (prior_accuracy=0.7, prior_strength=1000000.0)"
    assert set(table.index) == {"dawid-skene", name, "majority-vote"} and not hasattr(stubborn, "result_")
    # With everyone held to be equally good, Dawid-Skene cannot find the three good annotators.
    assert table.loc["dawid-skene", "gain"] > table.loc[name, "gain"] + 0.01
    named = compare(labels, methods={"mine": stubborn})
    pd.testing.assert_series_equal(named.loc["mine"], table.loc[name], check_names=False)
    for wrong in (CrowdClassifier(), Aggregator(task="regression")):
        with pytest.raises(InputError, match=r"takes estimators like Aggregator\(\)"):
            compare(labels, methods=[wrong])


def test_honest_doubt_costs_nothing(crowd):
    class Doubting(Aggregator):
        """Gives the same labels, with less confidence."""

        def fit(self, y):
            items = super().fit(y).result_.items
            softer = items.filter(like="p_") ** 0.25
            items[softer.columns] = softer.div(softer.sum(axis=1), axis=0)
            return self

    table = compare(crowd[1], methods={"sure": "dawid-skene", "doubting": Doubting("dawid-skene")})
    assert table.loc["doubting", "score"] == pytest.approx(table.loc["sure", "score"], abs=0.005)
    assert table.index[-1] == "majority-vote"


def test_the_vote_does_not_win_by_knowing_which_items_are_ambiguous():
    rng = np.random.default_rng(0)
    truth, hard = rng.integers(3, size=(1500, 1)), rng.random((1500, 1)) < 0.2
    given = np.where(rng.random((1500, 6)) < np.where(hard, 0.5, 0.02), (truth + 1) % 3, truth)
    assert compare(given, methods=["majority-vote", "auto"]).loc["auto", "gain"] > -0.015
