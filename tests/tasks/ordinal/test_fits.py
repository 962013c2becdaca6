"""What `auto` finds in simulated grades, whose truth is known."""

import arviz as az
import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator, CrowdOrdinalClassifier
from pplcrowd.analysis import check_agreement, review_annotators
from pplcrowd.tasks.ordinal.auto import AUTO
from simulators import ordinal
from simulators.crowd import covered


def fit(labels, gold=None, method="auto", **settings):
    return Aggregator(method, task="ordinal", random_state=0, **settings).fit(
        labels, gold, random_gold=gold is not None
    )


@pytest.fixture(scope="module")
def spammers():
    made = ordinal.crowd("spammers", 500, 20, 5)
    return made, fit(made.labels)


def test_it_beats_the_vote_and_the_mean_rating(spammers):
    made, auto = spammers
    found, vote = auto.items_, fit(made.labels, method="majority-vote").items_
    assert np.mean(found["label"] == made.truth) > np.mean(vote["label"] == made.truth) + 0.08
    assert np.corrcoef(found["mean"], made.truth)[0, 1] > np.corrcoef(vote["mean"], made.truth)[0, 1] + 0.02
    np.testing.assert_allclose(found["mean"], found.filter(regex="^p_") @ np.arange(1, 6), atol=1e-5)
    assert auto.details_["forms"]["distinct"] > 0.5 and auto.details_["dependence"] < 0.01


def test_it_recovers_the_annotators_and_flags_the_spammers(spammers):
    made, auto = spammers
    for name, error in (("accuracy", 0.05), ("bias", 0.12), ("noise_sd", 0.1)):
        assert (auto.annotators_[name] - made.annotators[name]).abs().mean() < error
    assert min(covered(auto.annotators_, made.annotators).values()) >= 0.75
    flagged = review_annotators(auto).query("flag != ''").index
    assert set(flagged) == {0, 1, 2, 10, 11, 12}


def test_the_posterior_opens_in_arviz_and_its_labels_agree_as_the_real_ones_do(spammers):
    _, auto = spammers
    data = auto.to_arviz()
    assert data.posterior["threshold"].dims == ("chain", "draw", "annotator", "lower_level")
    np.testing.assert_allclose(
        data.posterior["bias"].mean(("chain", "draw")), auto.annotators_["bias"], atol=1e-5
    )
    assert np.isfinite(az.summary(data, var_names=["noise_sd"], kind="stats").to_numpy(float)).all()
    overall = check_agreement(auto).attrs["overall"]
    assert overall["predicted"] == pytest.approx(overall["observed"], abs=0.04)


def test_later_votes_are_weighed_as_the_fits_were(spammers):
    made, auto = spammers
    np.testing.assert_allclose(auto.predict_from_labels(made.labels)["mean"], auto.items_["mean"], atol=0.15)
    votes = pd.DataFrame({"item": ["x"] * 3, "annotator": [2, 12, 99], "label": [4, 4, 1]})
    assert auto.predict_from_labels(votes)["mean"].item() < 2.2  # two who always say 4, and a newcomer


def test_a_lenient_annotator_is_understood_and_not_flagged():
    value = np.random.default_rng(0).normal(3, 1.1, 400)
    seen = value[:, None] + [0, 0, 0, 0, 1.3] + np.random.default_rng(1).normal(0, 0.35, (400, 5))
    auto = fit(seen.round().clip(1, 5))
    table = review_annotators(auto)
    assert auto.details_["forms"]["continuous"] > 0.8
    assert table.loc[4, "bias"] > 0.8 and table.loc[4, "accuracy"] < 0.35 and (table["flag"] == "").all()


def test_a_votes_weight_is_its_signal_to_noise_ratio():
    confusions = np.array([[[0.8, 0.2], [0.2, 0.8]], [[0, 1], [0, 1]], [[0.2, 0.8], [0.8, 0.2]], np.eye(2)])
    np.testing.assert_allclose(
        AUTO.skill({"confusion": confusions}, np.full(2, 0.5)), [0.36 / 0.64, 0.01, 0.01, 100]
    )


def test_annotators_who_copy_each_other_make_it_less_sure():
    rng = np.random.default_rng(0)
    seen = rng.normal(3, 1.1, (150, 1)) + rng.normal(0, 0.7, (150, 3))
    labels = seen.round().clip(1, 5).repeat(3, axis=1)
    auto = fit(labels, epochs=60, draws=20)
    split = np.ptp(labels, axis=1) > 0
    assert auto.details_["dependence"] > 0.03 and auto.items_["confidence"][split].mean() < 0.8
    np.testing.assert_allclose(auto.predict_from_labels(labels)["mean"], auto.items_["mean"], atol=0.15)


def test_random_gold_corrects_a_crowd_that_is_lenient_as_a_whole():
    truth = np.random.default_rng(0).integers(1, 5, 400)
    labels = (truth[:, None] + 1 + np.random.default_rng(1).normal(0, 0.4, (400, 4))).round().clip(1, 5)
    auto = fit(labels, pd.Series(truth[:60]), epochs=100)
    assert np.mean(auto.items_["label"][60:] == truth[60:]) > 0.85
    assert auto.items_["mean"].mean() == pytest.approx(truth.mean(), abs=0.15)
    assert auto.shares_.attrs["basis"] == "gold"
    np.testing.assert_allclose(auto.predict_from_labels(labels)["mean"], auto.items_["mean"], atol=0.2)


def test_features_improve_the_labels_and_predict_new_items():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(690, 4)))
    value = 3 + X[0] - 0.5 * X[1] + np.random.default_rng(1).normal(0, 0.3, 690)
    truth, made = value.round().clip(1, 5), ordinal.crowd("continuous", value[:190].to_numpy(), 8, 2)
    model = CrowdOrdinalClassifier(random_state=0).fit(X[:190], made.labels)
    table, alone = model.predict_table(X[190:]), fit(made.labels, method="majority-vote").items_
    assert (model.items_["mean"] - made.truth).abs().mean() < 0.85 * (alone["mean"] - made.truth).abs().mean()
    assert table["mean"].corr(truth[190:]) > 0.9
    right = np.mean(model.predict(X[190:]) == truth[190:])
    assert right > 0.6 and table["confidence"].mean() == pytest.approx(right, abs=0.12)
