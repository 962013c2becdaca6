"""What every classification method promises beyond the contract of all tasks, with features and without."""

from functools import cache

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from sklearn.base import clone

import pplcrowd
from pplcrowd import Aggregator, CrowdClassifier
from pplcrowd.data import simulate_uniform
from tests.every_method import METHODS, abridge

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")

ROWS = METHODS["classification"]
CASES = [(name, True) for name, row in ROWS.items() if row.with_features]
CASES += [(name, False) for name, row in ROWS.items() if row.without_features]
every_case = pytest.mark.parametrize(("name", "features"), CASES)
CLASSES = np.array(["ant", "bee", "=cow"])


def crowd(n_items=150):
    """Features are counts, so that the topic model takes them too."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, n_items)
    ids = pd.Index([f"{number:04d}" for number in range(n_items)], name="item")
    X = pd.DataFrame(rng.poisson(1 + 5 * np.repeat(np.eye(3), 3, 1)[truth]), ids).add_prefix("f")
    truth = pd.Series(CLASSES[truth], ids)
    labels = simulate_uniform(truth, accuracies=(0.45, 0.6, 0.7, 0.8, 0.95), coverage=0.8, random_state=0)
    return X, labels.to_long(), truth


def fit(name, features, X, labels, gold=None, **settings):
    settings = {"random_state": 0, "draws": 40} | settings
    if features:
        return CrowdClassifier(name, **{"epochs": 40} | settings).fit(X, labels, gold)
    return Aggregator(name, **settings).fit(labels, gold)


@cache
def fitted(name, features):
    return fit(name, features, *crowd()[:2])


def assert_well_formed(estimator, with_gold=False):
    items, annotators, confusions = estimator.items_, estimator.annotators_, estimator.confusions_
    classes = list(estimator.classes_)
    assert list(items.columns) == ["label", "confidence", "n_labels", *(f"p_{name}" for name in classes)]
    assert list(annotators.columns) == [
        *("n_labels", "accuracy", "accuracy_low", "accuracy_high"),
        *(f"recall_{name}" for name in classes),
        *(("n_gold", "gold_accuracy") if with_gold else ()),
    ]
    probabilities = items.iloc[:, 3:].to_numpy()
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(items["confidence"], probabilities.max(1), atol=1e-5)
    np.testing.assert_allclose(items["confidence"], [row[f"p_{row.label}"] for _, row in items.iterrows()])
    assert confusions.dims == ("annotator", "true_class", "given_class")
    assert list(confusions["annotator"].values) == list(annotators.index)
    np.testing.assert_allclose(confusions.sum("given_class"), 1, atol=1e-5)
    assert annotators["accuracy"].between(0, 1).all()
    assert items["n_labels"].sum() == annotators["n_labels"].sum()
    if estimator.result_.posterior is None:
        assert annotators[["accuracy_low", "accuracy_high"]].isna().all(axis=None)
    else:
        assert (annotators["accuracy_low"] < annotators["accuracy_high"]).all()


@every_case
def test_it_learns_and_survives_saving(name, features, tmp_path):
    X, _, truth = crowd()
    estimator = fitted(name, features)
    assert_well_formed(estimator)
    accuracy, vote = (
        (each.items_["label"] == truth[each.items_.index]).mean()
        for each in (estimator, fitted("majority-vote", False))
    )
    assert accuracy > (0.84 if name == "majority-vote" else vote + 0.02)
    assert estimator.annotators_["accuracy"].iloc[-1] > estimator.annotators_["accuracy"].iloc[0]
    estimator.save(tmp_path / "run")
    loaded = pplcrowd.load(tmp_path / "run")
    assert type(loaded) is type(estimator)
    pd.testing.assert_frame_equal(loaded.items_, estimator.items_)
    pd.testing.assert_frame_equal(loaded.annotators_, estimator.annotators_)
    assert loaded.confusions_.equals(estimator.confusions_)
    assert loaded.details_ == estimator.details_
    if features:
        assert (estimator.predict(X) == truth).mean() > 0.85
        np.testing.assert_array_equal(loaded.predict_proba(X[X.columns[::-1]]), estimator.predict_proba(X))


@every_case
def test_the_seed_alone_decides_and_nothing_global_is_touched(name, features, monkeypatch):
    abridge(monkeypatch)
    X, labels, _ = crowd(40)
    store, state = pyro.get_param_store(), torch.get_rng_state()
    with store.scope():
        pyro.param("mine", torch.ones(2))
        first = fit(name, features, X, labels)
        before = first.predict_proba(X) if features else None
        shuffled = (X.sample(frac=1, random_state=1), labels.sample(frac=1, random_state=1))
        second = clone(first).fit(*(shuffled if features else shuffled[1:]))
        assert list(store.keys()) == ["mine"]
    assert torch.equal(state, torch.get_rng_state())
    assert not pyro.settings.get("module_local_params")
    pd.testing.assert_frame_equal(first.items_, second.items_)
    pd.testing.assert_frame_equal(first.annotators_, second.annotators_)
    if features:
        np.testing.assert_array_equal(first.predict_proba(X), before)
        np.testing.assert_array_equal(second.predict_proba(X), before)


@every_case
def test_an_awkward_crowd_with_gold(name, features, monkeypatch):
    abridge(monkeypatch)
    X, labels, _ = crowd(33)  # in batches of 32, one is left over
    extra = [("0000", f"crowd{number}", "ant") for number in range(300)]
    extra += [("0001", "twice", "bee")] * 2 + [("0002", "once", "rare")]
    labels = pd.concat([labels[labels["item"] != "0003"], pd.DataFrame(extra, columns=labels.columns)])
    labels.loc[len(labels) + 1000] = ("0003", "loner", "bee")
    X = X.assign(constant=1, wild=X["f0"] * (1 if ROWS[name].counts else 1e200))
    estimator = fit(name, features, X, labels, gold={"0004": "only-gold", "0000": "bee"}, batch_size=32)
    assert_well_formed(estimator, with_gold=True)
    assert {"rare", "only-gold"} < set(estimator.classes_)
    assert estimator.items_.loc[["0004", "0000"], "label"].tolist() == ["only-gold", "bee"]
    assert estimator.items_.loc["0000", "confidence"] == 1
    assert any("repeat" in note for note in estimator.result_.notes)
    if features:
        assert np.isfinite(estimator.predict_proba(X)).all()


LABELS_ONLY = pytest.mark.parametrize("name", [name for name, features in CASES if not features])


@LABELS_ONLY
def test_unanimous_labels_come_back(name):
    truth = np.arange(30) % 3
    assert Aggregator(name, random_state=0, draws=20).fit_predict(np.tile(truth, (3, 1)).T).tolist() == list(
        truth
    )


@LABELS_ONLY
def test_one_annotator_is_believed_but_not_wholly(name):
    given = np.repeat([0, 1, 2], [80, 14, 6])
    with pytest.warns(pplcrowd.CrowdWarning, match="only one annotator"):
        items = Aggregator(name, random_state=0, draws=20).fit(given[:, None]).items_
    assert items["label"].tolist() == list(given)
    assert items["confidence"].max() < 0.995


@pytest.mark.parametrize("name", ["auto", "dawid-skene"])
def test_many_classes_with_few_labels_each_do_no_worse_than_the_vote(name):
    rng = np.random.default_rng(0)
    truth, skill = rng.integers(0, 100, 600), rng.uniform(0.6, 0.95, 150)
    item, who = np.repeat(np.arange(600), 4), rng.random((600, 150)).argsort(1)[:, :4].ravel()
    given = np.where(rng.random(len(item)) < skill[who], truth[item], rng.integers(0, 100, len(item)))
    labels = pd.DataFrame({"item": item, "annotator": who, "label": given})
    epochs = 60 if name == "auto" else None
    vote = Aggregator("majority-vote").fit_predict(labels)
    found = Aggregator(name, random_state=0, draws=4, epochs=epochs).fit_predict(labels)
    assert (found == truth).mean() >= (vote == truth).mean() - 0.005
