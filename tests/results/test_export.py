import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy import special, stats

from pplcrowd import Aggregator, load
from pplcrowd.inference import simulate_crowd
from pplcrowd.inference.summary import over_draws
from pplcrowd.models import OneCoin
from pplcrowd.results import export
from pplcrowd.tasks.classification.estimates import _interval_from_few

GROUPS = {"posterior", "prior", "posterior_predictive", "log_likelihood", "observed_data", "constant_data"}


@pytest.fixture(scope="module")
def crowd():
    return simulate_crowd(OneCoin(), n_items=60, n_annotators=5, latents={"crowd": 0.5}, random_state=0)


@pytest.fixture(scope="module")
def fit(crowd):
    return Aggregator("hierarchical", epochs=60, draws=200, random_state=0).fit(
        crowd.labels, crowd.truth[:3], random_gold=True
    )


def test_groups_axes_and_intervals(fit):
    groups = fit.result_.posterior
    assert set(groups) == GROUPS
    for name in ("posterior", "prior"):
        assert groups[name]["confusion"].dims == ("chain", "draw", "annotator", "true_class", "given_class")
        assert groups[name]["ability"].dims == groups[name]["accuracy"].dims == ("chain", "draw", "annotator")
    accuracy = groups["posterior"]["accuracy"][0]
    np.testing.assert_allclose(
        accuracy.quantile([0.05, 0.95], "draw").T, fit.annotators_.iloc[:, 2:4], atol=1e-6
    )
    np.testing.assert_allclose(
        groups["posterior"]["confusion"].mean(("chain", "draw")), fit.confusions_, atol=1e-5
    )
    assert (groups["prior"]["accuracy"].std("draw") > 2 * accuracy.std("draw")).all()
    assert "note" not in groups["posterior"].attrs


def test_log_likelihood_is_each_items_joint_for_the_same_draw(fit, crowd):
    groups, labels = fit.result_.posterior, crowd.labels
    for draw in (0, 131):
        one = groups["posterior"].isel(chain=0, draw=draw)
        joint = np.tile(one["prevalence"].to_numpy().astype(float), (60, 1))
        np.multiply.at(joint, labels.item, one["confusion"].to_numpy()[labels.annotator, :, labels.label])
        joint[:3] *= np.eye(3)[crowd.truth[:3]]
        np.testing.assert_allclose(
            groups["log_likelihood"]["labels"][0, draw], np.log(joint.sum(1)), atol=1e-4
        )


def test_an_items_own_latent_is_integrated_out_of_its_likelihood(crowd):
    groups = Aggregator("glad", epochs=20, draws=4, random_state=0).fit(crowd.labels).result_.posterior
    one, labels = groups["posterior"].isel(chain=0, draw=1), crowd.labels
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    expertise = np.log(0.7 / 0.3) + float(one["crowd"]) + one["ability"].to_numpy() + np.log(2)
    right = special.expit(expertise[labels.annotator, None, None] * np.exp(-0.7 * nodes) - np.log(2))
    joint = np.ones((60, 3, 40)) * one["prevalence"].to_numpy()[:, None]
    is_right = (labels.label[:, None] == np.arange(3))[..., None]
    np.multiply.at(joint, labels.item, np.where(is_right, right, (1 - right) / 2))
    expected = np.log(joint.sum(1) @ (weights / weights.sum()))
    np.testing.assert_allclose(groups["log_likelihood"]["labels"][0, 1], expected, atol=0.03)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_reads_it(fit):
    data = fit.to_arviz()
    import arviz as az

    table = az.summary(data, var_names=["accuracy"], kind="stats", round_to="none")
    np.testing.assert_allclose(table["mean"].astype(float), fit.annotators_["accuracy"], atol=1e-5)
    assert list(table.index) == [f"accuracy[{name}]" for name in fit.annotators_.index]


@pytest.mark.parametrize(
    ("annotators", "classes", "items"),
    [
        (["Zoë", "李雷", "a/b", "<script>", "007"], ["chat", "собака"], lambda n: f"é{n}"),
        ([10, 20, 2**40, -1, 7], [False, True], lambda n: 3 * n),
        (["a", 1, 2.5, "c", "d"], [0.5, 1.5], lambda n: pd.Timestamp("2024-01-01") + pd.Timedelta(days=n)),
    ],
)
def test_any_ids_round_trip_through_the_file(annotators, classes, items, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_PRIOR_DRAWS", 4)
    rows = [(items(n), who, classes[n % 2]) for n in range(6) for who in annotators]
    labels = pd.DataFrame(rows, columns=["item", "annotator", "label"])
    fit = Aggregator("one-coin", epochs=2, draws=4, random_state=0).fit(labels)
    fit.save(tmp_path / "run")
    before, after = fit.result_.posterior, load(tmp_path / "run").result_.posterior
    assert set(after) == GROUPS
    for name in GROUPS:
        xr.testing.assert_identical(before[name], after[name])
    assert after["posterior"]["true_class"].to_numpy().tolist() == classes
    assert after["posterior"]["true_class"].dtype.kind == np.array(classes).dtype.kind
    assert after["posterior"]["annotator"].to_numpy().tolist() == fit.annotators_.index.tolist()
    assert after["log_likelihood"].indexes["item"].tolist() == fit.items_.index.tolist()


def test_large_groups_are_thinned_with_a_note(crowd, monkeypatch):
    monkeypatch.setattr(export, "GROUP_VALUES", 50 * 120)
    fit = Aggregator("one-coin", epochs=2, random_state=0).fit(crowd.labels)
    groups = fit.result_.posterior
    assert groups["posterior"].sizes["draw"] == 120
    assert groups["log_likelihood"].sizes["draw"] == groups["posterior_predictive"].sizes["draw"] == 100
    assert fit.result_.posterior["posterior"].attrs["note"] == (
        "This fit is large, so what to_arviz() gives is shortened. The labels and the tables are not affected. "
        "Only 120 of the 1,000 draws are kept in the group "
        "'posterior'. Only 100 of the 1,000 draws are kept in the group 'log_likelihood'."
    )


def test_groups_too_large_to_thin_are_left_out_with_a_note(crowd, monkeypatch):
    for limit, value in (
        ("GROUP_VALUES", 1000),
        ("_MOST_VALUES", 2000),
        ("_WORK", 1000),
        ("_MOST_WORK", 2000),
    ):
        monkeypatch.setattr(export, limit, value)
    fit = Aggregator("one-coin", epochs=60, random_state=0).fit(crowd.labels)
    assert set(fit.result_.posterior) == {"posterior"}
    assert fit.result_.posterior["posterior"]["accuracy"].shape == (1, 40, 5)
    assert (
        "The export leaves out the posterior's variable 'confusion'."
        in fit.result_.posterior["posterior"].attrs["note"]
    )
    assert (
        "The export leaves out the groups 'prior', 'log_likelihood', "
        in fit.result_.posterior["posterior"].attrs["note"]
    )
    assert (fit.annotators_["accuracy_high"] - fit.annotators_["accuracy_low"]).between(0.05, 0.4).all()


def test_intervals_from_few_draws_still_hold_nine_tenths():
    noise = np.random.default_rng(0).normal(size=(10, 4000))
    low, high = special.logit(_interval_from_few(special.expit(np.r_[1 + noise, 1 - noise])))
    assert np.mean(stats.norm.cdf(high, 1) - stats.norm.cdf(low, 1)) == pytest.approx(0.9, abs=0.01)


def test_code_that_vmap_cannot_run_is_looped_over():
    draws = [{"a": torch.tensor(float(n))} for n in range(7)]
    for function in (
        lambda values: {"b": 2 * values["a"]},
        lambda values: {"b": torch.tensor(2 * values["a"].item())},
    ):
        ((values, found),) = over_draws(function, draws, cost=1)
        torch.testing.assert_close(found["b"], 2 * values["a"])
