"""What every method for ratings must do, and what `auto` must do besides."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import pplcrowd
from pplcrowd import Aggregator, CrowdRegressor, CrowdWarning, InputError
from simulators.ratings import WAYS, worked
from tests.every_method import METHODS

NAMES = list(METHODS["regression"])
LABELS_ONLY = [name for name in NAMES if METHODS["regression"][name].without_features]


def crowd(truth, seed=0, n_annotators=8, per_item=3, bias=0.6, noise=(0.2, 0.9), scale=0.0):
    """A wide matrix of ratings, and the annotators' biases, noise sds and scales."""
    rng = np.random.default_rng(seed)
    biases, scales = rng.normal(0, bias, n_annotators), rng.normal(0, scale, n_annotators)
    biases, scales = biases - biases.mean(), 1 + scales - scales.mean()
    sds = np.geomspace(*noise, n_annotators)
    ratings = truth.mean() + biases + scales * (truth - truth.mean())[:, None]
    ratings = ratings + sds * rng.normal(size=ratings.shape)
    ratings[rng.permuted(np.tile(np.arange(n_annotators) >= per_item, (len(truth), 1)), axis=1)] = np.nan
    return ratings, biases, sds, scales


def values(n_items, seed=1):
    return np.random.default_rng(seed).normal(5, 2, n_items)


def rmse(found, truth):
    return float(np.sqrt(np.mean((np.asarray(found) - truth) ** 2)))


def coverage(found, sd, truth):
    return float(np.mean(np.abs(np.asarray(found) - truth) < 1.645 * np.asarray(sd)))


def aggregate(ratings, method="auto", gold=None, random_gold=False, **settings):
    settings = {"inference": "em" if method == "auto" else None} | settings
    model = Aggregator(method, task="regression", random_state=0, **settings)
    return model.fit(ratings, gold, random_gold=random_gold)


@cache
def documents():
    """Word counts whose mix of two topics sets the true value; the first 120 are rated."""
    rng = np.random.default_rng(0)
    share = rng.uniform(size=240)
    topics = rng.dirichlet(np.full(12, 0.5), 2)
    counts = rng.poisson(80 * (np.outer(share, topics[0]) + np.outer(1 - share, topics[1])))
    truth = 2 + 6 * share
    return counts.astype(float), truth, crowd(truth[:120])[0]


def regressor(name, **settings):
    fast = {"epochs": 20, "draws": 20, "batch_size": 40, "learning_rate": 0.02, "random_state": 0}
    return CrowdRegressor(name, **fast | settings)


@cache
def fitted(name):
    X, truth, ratings = documents()
    return regressor(name).fit(X[:120], ratings, gold=pd.Series(truth[:5]))


@pytest.mark.parametrize("name", NAMES)
def test_every_method_learns_and_fills_its_tables(name):
    (X, truth, _), model = documents(), fitted(name)
    predicted, sd = model.predict(X[120:], return_std=True)
    assert model.score(X[120:], truth[120:]) > 0.7
    assert 0.4 < sd.mean() / rmse(predicted, truth[120:]) < 2.5
    assert list(model.items_) == ["label", "sd", "n_labels"]
    assert rmse(model.items_["label"], truth[:120]) < 0.6
    np.testing.assert_array_equal(model.items_["label"][:5], truth[:5])
    assert (model.items_["sd"][:5] == 0).all() and (model.items_["sd"][5:] > 0).all()
    table, (_, biases, sds, _) = model.annotators_, crowd(truth[:120])
    assert np.corrcoef(table["bias"], biases)[0, 1] > 0.85
    assert np.corrcoef(table["noise_sd"], sds)[0, 1] > 0.6
    if model.result_.inference == "svi":
        for column in ("bias", "noise_sd"):
            assert (table[f"{column}_low"] < table[column]).all()
            assert (table[column] < table[f"{column}_high"]).all()
    else:
        assert table[["bias_low", "noise_sd_high"]].isna().all(axis=None)
        with pytest.raises(InputError, match="no posterior"):
            model.to_arviz()


@pytest.mark.parametrize("name", NAMES)
def test_every_method_saves_and_loads(name, tmp_path):
    X, model = documents()[0], fitted(name)
    model.save(tmp_path / "run")
    again = pplcrowd.load(tmp_path / "run")
    pd.testing.assert_frame_equal(again.predict_table(X), model.predict_table(X), check_exact=True)
    pd.testing.assert_frame_equal(again.annotators_, model.annotators_)
    assert (tmp_path / "run/labels.csv").read_text().startswith("item,label,sd,n_labels")


@pytest.mark.parametrize("name", NAMES)
def test_every_method_gives_the_same_in_other_units(name):
    (X, truth, ratings), model = documents(), fitted(name)
    other = regressor(name).fit(X[:120], 1e9 + 1024 * ratings, gold=pd.Series(1e9 + 1024 * truth[:5]))
    np.testing.assert_allclose((other.predict(X) - 1e9) / 1024, model.predict(X), atol=0.02)
    np.testing.assert_allclose((other.items_["label"] - 1e9) / 1024, model.items_["label"], atol=0.02)
    np.testing.assert_allclose(other.annotators_["noise_sd"] / 1024, model.annotators_["noise_sd"], rtol=0.03)


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
@pytest.mark.parametrize("name", NAMES)
def test_every_method_survives_three_items_and_a_wild_rating(name):
    X, ratings = np.array([[1.0, 0], [0, 3], [0, 0]]), np.array([[1, np.nan], [2, 1e30], [3, 3.5]])
    model = regressor(name, epochs=2, draws=2).fit(X, ratings)
    assert np.isfinite(model.predict(X, return_std=True)).all()
    assert np.isfinite(model.items_.to_numpy(float)).all()


@pytest.mark.parametrize("name", LABELS_ONLY)
def test_ratings_that_all_agree_come_back(name):
    truth = np.tile([1.0, 2, 3, 5], 5)
    np.testing.assert_allclose(aggregate(np.tile(truth, (3, 1)).T, name).items_["label"], truth, atol=0.01)


def test_mean_is_the_mean_and_em_weighs_by_precision():
    truth = values(400)
    ratings, _, sds, _ = crowd(truth, bias=0, noise=(0.2, 2))
    np.testing.assert_allclose(aggregate(ratings, "mean").items_["label"], np.nanmean(ratings, 1), atol=1e-9)
    weights = np.isfinite(ratings) / sds**2
    oracle = np.nansum(weights * ratings, 1) / weights.sum(1)
    assert rmse(aggregate(ratings, "em").items_["label"], truth) < 1.05 * rmse(oracle, truth)


def test_crowd_layers_learn_the_part_that_they_have():
    X = np.random.default_rng(0).normal(size=(300, 2))
    ratings, biases, _, scales = crowd(X[:, 0] * 2, scale=0.3)
    both = CrowdRegressor("crowd-layer-sb", hidden=(), learning_rate=0.05, epochs=40, random_state=0)
    table = both.fit(X, ratings).annotators_
    np.testing.assert_allclose(table["scale"], scales, atol=0.1)
    np.testing.assert_allclose(table["bias"], biases, atol=0.25)
    assert (fitted("crowd-layer-b").annotators_["scale"] == 1).all()


def test_weighted_doctor_net_turns_away_from_a_contrary_annotator():
    X = np.random.default_rng(0).normal(size=(200, 2))
    ratings = crowd(X[:, 0], bias=0, n_annotators=5)[0]
    ratings[:, 0] *= -1
    settings = {"hidden": (), "learning_rate": 0.05, "epochs": 60, "random_state": 0}
    mixing = CrowdRegressor("weighted-doctor-net", **settings).fit(X, ratings).model_.predictor.network.mixing
    assert mixing.argmin() == 0 and mixing.sum().item() == pytest.approx(1)


def test_intervals_cover_what_was_simulated():
    truth = values(700)
    ratings, biases, sds, _ = crowd(truth, n_annotators=120, per_item=4)
    model = aggregate(ratings, inference="svi", epochs=80, draws=120)
    table, items = model.annotators_, model.items_
    assert 0.82 < ((table["bias_low"] < biases) & (biases < table["bias_high"])).mean() < 0.98
    assert 0.78 < ((table["noise_sd_low"] < sds) & (sds < table["noise_sd_high"])).mean() < 0.98
    assert 0.85 < coverage(items["label"], items["sd"], truth) < 0.95
    assert rmse(items["label"], truth) < 0.7 * rmse(np.nanmean(ratings, 1), truth)


def test_a_scale_is_fitted_only_where_there_is_one():
    truth = values(300)
    assert (aggregate(crowd(truth)[0]).annotators_["scale"] == 1).all()
    ratings, _, _, scales = crowd(truth, scale=0.3)
    assert np.corrcoef(aggregate(ratings).annotators_["scale"], scales)[0, 1] > 0.97


def test_a_typo_among_three_ratings_does_not_drag_its_item():
    truth = values(100).clip(2, 9)
    ratings = crowd(truth)[0]
    typos = ratings.copy()
    typos[np.arange(6), np.isfinite(ratings[:6]).argmax(1)] *= 10
    without = np.where(typos == ratings, ratings, np.nan)
    model = aggregate(typos)
    np.testing.assert_allclose(model.items_["label"], aggregate(without).items_["label"], atol=0.1)
    assert 6 <= model.annotators_["n_slips"].sum() <= 7
    tiny = aggregate(np.array([[5.5, 5.4, 55], [3, 3.2, 2.9], [7, 7.1, 6.8]]))
    assert tiny.items_["label"].iloc[0] == pytest.approx(5.45, abs=0.15)


@pytest.mark.parametrize("habit", ["random", "constant", "another scale", "reversed"])
def test_one_bad_annotator_of_three_does_not_drag_the_items(habit):
    truth = values(150)
    ratings = crowd(truth, n_annotators=3, bias=0, noise=(0.3, 0.3))[0]
    random = np.random.default_rng(2).uniform(0, 10, 150)
    ratings[:, 0] = {"random": random, "constant": 10, "another scale": 10 * truth, "reversed": 10 - truth}[
        habit
    ]
    assert rmse(aggregate(ratings).items_["label"], truth) < 1.4 * rmse(ratings[:, 1:].mean(1), truth)


def test_two_who_flatly_disagree_leave_a_wide_sd():
    ratings = crowd(values(100), n_annotators=2, bias=0, noise=(0.1, 0.1))[0]
    ratings[0] = 3, 7
    sd = aggregate(ratings).items_["sd"]
    assert sd.iloc[0] > 1.5 and sd.iloc[1:].max() < 0.3


def test_repeats_by_one_annotator_count_once():
    ratings = crowd(values(60))[0]
    long = pplcrowd.Annotations.from_wide(ratings, task="regression").to_long()
    twice = aggregate(pd.concat([long, long])).items_
    np.testing.assert_allclose(twice[["label", "sd"]], aggregate(long).items_[["label", "sd"]], atol=0.03)


def test_gold_reveals_what_the_whole_crowd_gets_wrong():
    truth = values(300)
    shared = np.random.default_rng(3).normal(0, 0.6, 300)
    ratings = crowd(1 + 0.7 * truth + shared)[0]
    items = aggregate(ratings, gold=pd.Series(truth[:60]), random_gold=True).items_[60:]
    assert abs((items["label"] - truth[60:]).mean()) < 0.25
    assert 0.8 < coverage(items["label"], items["sd"], truth[60:]) < 0.97


def test_corrections_fix_their_own_items_and_move_no_other():
    truth = values(200)
    ratings = crowd(truth)[0]
    before = aggregate(ratings).items_
    worst = (before["label"] - truth).nlargest(12).index
    after = aggregate(ratings, gold=pd.Series(truth)[worst]).items_
    np.testing.assert_array_equal(after["label"][worst], truth[worst])
    pd.testing.assert_frame_equal(after.drop(worst), before.drop(worst))


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
def test_corrections_do_not_shift_the_model_for_new_items():
    X, truth, ratings = documents()
    before = CrowdRegressor(inference="em", random_state=0).fit(X[:120], ratings)
    worst = (before.items_["label"] - truth[:120]).nlargest(12).index
    after = CrowdRegressor(**before.get_params()).fit(X[:120], ratings, gold=pd.Series(truth)[worst])
    assert abs((after.items_["label"] - before.items_["label"]).drop(worst).mean()) < 0.02
    assert rmse(after.predict(X[120:]), truth[120:]) < 1.03 * rmse(before.predict(X[120:]), truth[120:])


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
@pytest.mark.parametrize("way", WAYS)
def test_auto_beats_the_real_annotators_mean_however_the_work_was_done(way):
    labels, truth, mean = worked(way)
    model = aggregate(labels)
    assert rmse(model.items_["label"], truth) < 0.95 * rmse(mean, truth)
    np.testing.assert_allclose(model.predict_from_labels(labels)["label"], model.items_["label"], atol=1.2)
    if "piles" in way:  # the piles' means are 2.2 apart
        assert np.ptp(model.annotators_["bias"].groupby(np.arange(12) % 3).mean()) < 0.6
    if way == "one answer":
        assert (model.annotators_["scale"][12:] == 0).all()
        np.testing.assert_allclose(model.annotators_["bias"][12:], 7 - truth.mean(), atol=0.2)


def test_skewed_ratings_are_not_drawn_to_their_mode():
    rng = np.random.default_rng(0)
    truth = rng.exponential(15, 250)
    ratings = truth[:, None] * (rng.uniform(size=(250, 8)) < 0.3) / 0.3 * rng.uniform(0.6, 1.4, (250, 8))
    items = aggregate(ratings.round().clip(max=100)).items_
    assert rmse(items["label"], truth) < 1.15 * rmse(ratings.clip(max=100).mean(1), truth)


def test_single_ratings_are_hardly_shrunk():
    truth = values(200)
    ratings = crowd(truth, per_item=1)[0]
    with pytest.warns(CrowdWarning, match="No item has more than one label"):
        items = aggregate(ratings).items_
    assert rmse(items["label"], truth) < 1.05 * rmse(np.nanmean(ratings, 1), truth)


def test_auto_takes_a_curve_where_held_out_ratings_prefer_it(tmp_path):
    X = np.random.default_rng(0).uniform(-2, 2, (520, 2))
    truth = 2 * np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + np.random.default_rng(1).normal(0, 0.4, 520)
    model = CrowdRegressor(inference="em", epochs=30, random_state=0).fit(X[:220], crowd(truth[:220])[0])
    predicted, sd = model.predict(X[220:], return_std=True)
    assert model.details_["predictor"]["ridge"]["weight"] < 0.2
    assert rmse(predicted, truth[220:]) < 0.6
    assert 0.82 < coverage(predicted, sd, truth[220:]) < 0.97
    model.save(tmp_path / "run")
    np.testing.assert_array_equal(pplcrowd.load(tmp_path / "run").predict(X[220:]), predicted)


def test_useless_features_give_a_warning_and_an_honest_sd():
    X, truth = np.random.default_rng(0).normal(size=(150, 300)), values(150)
    with pytest.warns(CrowdWarning, match="do not predict"):
        model = CrowdRegressor(inference="em", random_state=0).fit(X, crowd(truth)[0])
    assert model.predict(X, return_std=True)[1][0] == pytest.approx(truth.std(), rel=0.15)


def test_auto_cross_fits_the_users_network(tmp_path):
    X, truth, ratings = documents()
    network = torch.nn.Sequential(torch.nn.Linear(12, 6), torch.nn.Tanh())
    before = network[0].weight.clone()
    model = regressor("auto", network=network, inference="em").fit(X[:120], ratings)
    assert list(model.details_["predictor"]) == ["network"]
    assert model.score(X[120:], truth[120:]) > 0.75 and torch.equal(network[0].weight, before)
    model.save(tmp_path / "run")
    np.testing.assert_array_equal(
        pplcrowd.load(tmp_path / "run", network=network).predict(X), model.predict(X)
    )


def test_the_search_on_a_sample_of_many_ratings_is_as_good(monkeypatch):
    monkeypatch.setattr("pplcrowd.tasks.regression.forms._SEARCH_LABELS", 200)
    monkeypatch.setattr("pplcrowd.tasks.regression.em.BATCH_LABELS", 200)
    X, truth, ratings = documents()
    model = CrowdRegressor(inference="em", random_state=0).fit(X[:120], ratings)
    assert model.score(X[120:], truth[120:]) > 0.8
    assert rmse(model.items_["label"], truth[:120]) < 0.4


def test_the_posterior_works_in_arviz():
    import arviz

    model = fitted("auto")
    tree = model.to_arviz()
    assert tree["posterior"]["bias"].dims == ("chain", "draw", "annotator")
    np.testing.assert_allclose(
        tree["posterior"]["bias"].mean(("chain", "draw")), model.annotators_["bias"], atol=1e-6
    )
    assert len(arviz.summary(tree, var_names=["noise_sd"], kind="stats")) == 8
    assert tree["log_likelihood"]["labels"].shape == (1, 20, 120)
    observed, replicated = tree["observed_data"]["label"], tree["posterior_predictive"]["label"]
    assert float(abs(replicated.median() - observed.median())) < 0.4
    assert tree["prior"]["bias"].std("draw").min() > tree["posterior"]["bias"].std("draw").max()


def test_nuts_agrees_with_svi():
    ratings = crowd(values(25), n_annotators=3, noise=(0.4, 0.6))[0]
    nuts = aggregate(ratings, inference="nuts", chains=1, draws=16, epochs=30)
    np.testing.assert_allclose(nuts.items_["label"], aggregate(ratings).items_["label"], atol=0.3)
    assert nuts.to_arviz()["sample_stats"]["diverging"].shape == (1, 16)


def test_it_works_in_scikit_learn():
    X, _, ratings = documents()
    assert cross_val_score(clone(regressor("mean")), X[:120], ratings, cv=2).min() > 0.5


def test_refusals():
    with pytest.raises(InputError, match="Every rating is 3"):
        aggregate(np.full((4, 2), 3.0))
    with pytest.raises(InputError, match="needs the items' features"):
        aggregate(crowd(values(9))[0], "crowd-layer-b")
    with pytest.raises(InputError, match="Aggregator"):
        CrowdRegressor().fit(None, crowd(values(9))[0])


def test_real_ratings(shared_data):
    for name, measure, holds in (
        ("movie_reviews", "r2", lambda r2: r2 >= 0.92),
        ("labels_only/emotion", "mae", lambda mae: mae <= 12.6),
    ):
        labels = pplcrowd.read_annotations(shared_data / name / "labels.csv", task="regression")
        gold = pplcrowd.read_gold(shared_data / name / "gold.csv", task="regression")
        assert holds(pplcrowd.analysis.regression_scores(aggregate(labels).items_["label"], gold)[measure])
