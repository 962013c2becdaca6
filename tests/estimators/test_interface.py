"""The estimators as a scikit-learn user meets them."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pplcrowd
from pplcrowd import Aggregator, CrowdClassifier, InputError, TrainingError


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, 120)
    X = 3 * np.eye(3)[truth] + rng.normal(size=(120, 3))
    given = np.where(rng.random((120, 4)) < 0.75, truth[:, None], rng.integers(0, 3, (120, 4)))
    return X, np.where(rng.random((120, 4)) < 0.8, given, np.nan), truth


def quick(method="lfcx", **settings):
    return CrowdClassifier(method, **{"epochs": 30, "random_state": 0} | settings)


def test_pipelines_and_searches_take_a_wide_matrix(wide):
    X, y, truth = wide
    assert (
        cross_val_score(make_pipeline(StandardScaler(), quick()), X, y, cv=2, error_score="raise").min()
        > 0.65
    )
    search = GridSearchCV(quick(), {"learning_rate": [1e-7, 1e-2]}, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"learning_rate": 1e-2}
    predicted = search.predict(X)
    assert search.score(X, y) == pytest.approx((predicted[:, None] == y).sum() / np.isfinite(y).sum())
    assert search.score(X, truth) == pytest.approx((predicted == truth).mean())


def test_a_saved_run_predicts_the_same_in_a_new_process(wide, tmp_path):
    X, y, _ = wide
    fitted = quick().fit(X, y)
    fitted.save(tmp_path / "run")
    np.save(tmp_path / "X.npy", X)
    script = (
        "import numpy, pplcrowd; numpy.save('p.npy', pplcrowd.load('run').predict_proba(numpy.load('X.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "p.npy"), fitted.predict_proba(X))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X)
    )


@pytest.mark.parametrize("method", ["lfcx", "auto"])
def test_the_users_network_is_copied_and_asked_for_again_at_load(wide, method, tmp_path):
    X, y, truth = wide
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.BatchNorm1d(16), torch.nn.ReLU())
    before = network[0].weight.clone()
    fitted = quick(method, network=network, learning_rate=0.01, draws=20).fit(X, y)
    assert torch.equal(network[0].weight, before)
    assert fitted.score(X, truth) > 0.85
    fitted.save(tmp_path / "run")
    with pytest.raises(InputError, match="network="):
        pplcrowd.load(tmp_path / "run")
    with pytest.raises(InputError, match="do not fit"):
        pplcrowd.load(tmp_path / "run", network=torch.nn.Linear(3, 2))
    loaded = pplcrowd.load(tmp_path / "run", network=network)
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))


def test_a_notebook_shows_the_summary_of_a_fit_with_names_as_text():
    fit = Aggregator("majority-vote")
    assert "probably wrong" not in fit._repr_html_()
    fit.fit([["<b>", "<b>", "a"], ["a", "a", "a"]])
    assert "<b>" in fit.summary() and fit.summary() in fit._repr_mimebundle_()["text/plain"]
    assert "&lt;b&gt;" in fit._repr_html_() and "<b>" not in fit._repr_html_()


def test_a_loss_that_is_not_finite_stops_the_fit(wide):
    network = torch.nn.Linear(3, 4)
    torch.nn.init.constant_(network.bias, torch.inf)
    with pytest.raises(TrainingError, match=r"epoch 1 .*learning_rate"):
        quick(network=network).fit(*wide[:2])


def test_a_fit_inside_no_grad_still_trains(wide):
    with torch.no_grad():
        assert quick().fit(*wide[:2]).score(wide[0], wide[2]) > 0.85


def test_double_precision_as_torchs_default(wide):
    torch.set_default_dtype(torch.float64)
    try:
        assert quick().fit(*wide[:2]).score(wide[0], wide[2]) > 0.85
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_callback_sees_the_classifier_improve(wide):
    X, y, truth = wide
    seen = []
    fitted = quick().fit(
        X, y, callback=lambda now, record: seen.append((record["stage"], now.score(X, truth)))
    )
    assert (
        [stage for stage, _ in seen]
        == ["stage 1"] * 15 + ["stage 2"] * 15
        == fitted.history_["stage"].tolist()
    )
    assert seen[0][1] < seen[-1][1] == fitted.score(X, truth)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Aggregator("lfcx"), "needs the items' features"),
        (Aggregator("lfc0", likelihood="per-label"), "can learn nothing"),
        (Aggregator("dawid_skene"), "Did you mean dawid-skene"),
        (Aggregator("mean"), "--task regression"),
        (Aggregator("majority-vote", inference="nuts"), "cannot be fitted by nuts"),
        (Aggregator("majority-vote", prior_accuracy=0.8), "no use for prior_accuracy"),
        (Aggregator(prior_accuracy=1.2), "between 0 and 1"),
        (Aggregator(epochs=0), "epochs must be"),
        (Aggregator(task="ranking"), "task must be"),
    ],
)
def test_an_impossible_call_says_why(wide, estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(wide[1])


def test_bad_data_says_why(wide):
    X, y, _ = wide
    with pytest.raises(InputError, match="only one class"):
        Aggregator().fit(np.ones((5, 3)))
    with pytest.raises(InputError, match="None of the gold items"):
        Aggregator().fit(y, gold={"elsewhere": 1})
    with pytest.raises(InputError, match="None of the gold's classes"):
        Aggregator().fit(y, gold={0: "cat", 1: "dog"})
    with pytest.raises(InputError, match="use Aggregator"):
        quick().fit(None, y)
    with pytest.raises(NotFittedError):
        quick().predict(X)
    with pytest.raises(InputError, match="inference='svi'"):
        Aggregator("dawid-skene").fit(y).to_arviz()
