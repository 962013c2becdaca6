"""A posterior that is worked out again from a run is the one that the fit had."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pplcrowd
from pplcrowd import Aggregator
from pplcrowd.inference import simulate_crowd
from pplcrowd.models import OneCoin
from pplcrowd.results import export, recipe
from tests.every_method import abridge, crowd, make

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("classification/hierarchical/labels", {"prior_accuracy": pd.Series({"a00": 0.9})}),
        ("classification/glad/labels", {}),
        ("classification/dawid-skene/labels", {"inference": "nuts", "chains": 2, "draws": 2}),
        ("classification/lfcx/features", {"inference": "svi"}),
        ("classification/conal/features", {"inference": "svi", "prior_accuracy": 0.9}),
        ("classification/crowd-layer-vwb/features", {"inference": "svi"}),
        ("tagging/auto/features", {}),
        ("regression/auto/labels", {}),
    ],
)
def test_a_run_gives_the_groups_of_the_model_that_was_fitted(case, settings, tmp_path, monkeypatch):
    abridge(monkeypatch)
    monkeypatch.setattr(recipe, "_SMALL", 0)
    monkeypatch.setattr(export, "_PRIOR_DRAWS", 2)
    live, posterior = {}, export.Export.posterior

    def recording(planned, small):
        live.update(planned.all_groups())
        return posterior(planned, small)

    monkeypatch.setattr(export.Export, "posterior", recording)
    _, y, gold = crowd(case.split("/")[0])
    if isinstance(stated := settings.get("prior_accuracy"), pd.Series):
        settings = settings | {"prior_accuracy": stated.set_axis(y.annotator_ids[:1])}
    estimator, arguments = make(case, **settings)
    estimator.fit(*arguments, gold=gold).save(tmp_path / "run")
    before, after = estimator.result_.posterior, pplcrowd.load(tmp_path / "run").result_.posterior
    assert (
        isinstance(after, recipe.Posterior)
        and set(after) == set(before)
        and "log_likelihood" not in after.kept
    )
    for name in before:
        xr.testing.assert_identical(before[name], after[name])
    for name in ("posterior", "log_likelihood") if live else ():
        xr.testing.assert_allclose(live[name], after[name], atol=1e-5)


def test_a_large_posterior_takes_little_room_and_its_file_still_opens(tmp_path):
    labels = simulate_crowd(OneCoin(), n_items=200, n_annotators=20, n_classes=6, random_state=0).labels
    fit = Aggregator("hierarchical", epochs=5, random_state=0).fit(labels)
    fit.save(tmp_path / "run")
    whole = sum(group.nbytes for group in pplcrowd.load(tmp_path / "run").result_.posterior.values())
    assert sum(file.stat().st_size for file in (tmp_path / "run").iterdir()) < whole / 20
    with xr.open_datatree(tmp_path / "run" / "posterior.nc", engine="h5netcdf") as file:
        assert "call to_arviz()" in file["posterior"].attrs["stored"]
        drawn = fit.result_.posterior["posterior"]["accuracy"]
        xr.testing.assert_allclose(file["posterior"].to_dataset()["accuracy"], drawn)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fit)).result_.posterior["posterior"]["accuracy"], drawn
    )


def test_your_own_model_is_stored_whole(tmp_path, monkeypatch):
    class Mine(OneCoin):
        pass

    monkeypatch.setattr(recipe, "_SMALL", 0)
    monkeypatch.setattr(export, "_PRIOR_DRAWS", 2)
    Aggregator(Mine(), epochs=2, draws=2).fit(crowd("classification")[1]).save(tmp_path / "run")
    with xr.open_datatree(tmp_path / "run" / "posterior.nc", engine="h5netcdf") as file:
        assert {"log_likelihood", "prior"} < set(file.children) and "confusion" in file["posterior"]
