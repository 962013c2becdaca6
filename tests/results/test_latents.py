"""The fitted latents, by name and by id, after every kind of inference."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from pyro import poutine
from scipy import special

import pplcrowd
from pplcrowd import Aggregator
from pplcrowd.data import CrowdData
from tests.every_method import CASES, abridge, crowd, fit

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
LABELS = crowd("classification")[1]


def test_after_map_a_latent_reads_as_fitted_and_keeps_its_prior_under_pyro(tmp_path):
    fitted = Aggregator("one-coin", inference="map", epochs=30, random_state=0).fit(LABELS)
    fitted.save(tmp_path / "run")
    for each in (fitted, pplcrowd.load(tmp_path / "run")):
        latents, annotators = each.latents_, each.model_.annotators
        assert latents["ability"].indexes["annotator"].tolist() == each.annotators_.index.tolist()
        accuracy = special.expit(special.logit(0.7) + latents["crowd"] + latents["ability"])
        np.testing.assert_allclose(accuracy, each.annotators_["accuracy"], atol=1e-5)
        np.testing.assert_array_equal(annotators.ability, latents["ability"])
        np.testing.assert_array_equal(each.model_.predictor.prevalence, latents["prevalence"])
        site = poutine.trace(each.model_).get_trace(CrowdData(LABELS).full()).nodes["annotators.ability"]
        assert not torch.equal(site["value"], annotators.ability) and (site["fn"].stddev == 1).all()


@pytest.mark.parametrize("method", ["auto", "one-coin"])
def test_a_fit_can_be_pickled_and_its_latents_stay_as_fitted(method):
    fitted = Aggregator(method, epochs=2, draws=2, random_state=0).fit(LABELS)
    again = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(again.model_.predictor.prevalence, fitted.latents_["prevalence"])


def test_a_method_of_the_fitted_model_uses_the_fitted_latents():
    fitted = Aggregator("hierarchical", inference="map", epochs=5, random_state=0).fit(LABELS)
    np.testing.assert_allclose(fitted.model_.annotators.log_confusion().exp(), fitted.confusions_, atol=1e-6)
    assert fitted.latents_["departure"].to_numpy().tolist() == ["ability", "by_class", "errors", "habit"]


@pytest.mark.parametrize("inference", ["em", "map", "svi", "nuts"])
def test_every_inference_gives_them_and_a_run_keeps_them(inference, tmp_path):
    draws = {"svi": {"draws": 400}, "nuts": {"draws": 3, "chains": 1}}.get(inference, {})
    fitted = Aggregator("dawid-skene", inference=inference, epochs=5, random_state=0, **draws).fit(LABELS)
    latents = fitted.latents_
    assert {"accuracy", "confusion", "prevalence"} <= set(latents) and ("ability" in latents) == (
        inference != "em"
    )
    if draws:
        mean = fitted.result_.posterior["posterior"]["ability"].mean(("chain", "draw"))
        np.testing.assert_allclose(latents["ability"], mean, atol=1e-5)
    if inference != "svi":
        fitted.save(tmp_path / "run")
        xr.testing.assert_identical(pplcrowd.load(tmp_path / "run").latents_, latents)


@pytest.mark.parametrize(
    "case",
    {case.rpartition("/")[0]: case for case in CASES if case.startswith("classification")}.values(),
)
def test_every_variable_and_axis_is_in_the_manual(case, monkeypatch):
    abridge(monkeypatch)
    manual = (Path(__file__).parents[2] / "docs" / "posteriors.md").read_text(encoding="utf-8")
    latents = fit(case, epochs=1).latents_
    assert not {*latents.data_vars, *latents.dims} - set(re.findall(r"`([\w.]+)`", manual))
