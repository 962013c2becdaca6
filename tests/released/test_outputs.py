"""A new run has what the manual of a release says that it has, under the same names and in the same order."""

import json
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from tests.every_method import abridge, fit

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
RELEASED = Path(__file__).parents[1] / "fixtures" / "format_1"
DOCUMENTED_KEYS = {
    *(
        "format",
        "format_version",
        "versions",
        "task",
        "method",
        "inference",
        "arguments",
        "settings",
        "origin",
    ),
    *(
        "details",
        "notes",
        "reading_notes",
        "warnings",
        "items",
        "annotators",
        "classes",
        "history",
        "checksums",
    ),
}
SUMMARIES = {
    "accuracy",
    "confusion",
    "bias",
    "noise_sd",
    "scale",
}  # a model's own latents change with the model


def columns(file):
    """With one name for all the columns that stand for a class."""
    table = pd.read_csv(file) if file.suffix == ".csv" else pd.read_parquet(file)
    return table.columns.str.replace(r"^(p|recall)_.*", r"\1", regex=True).unique().tolist()


def variables(file):
    with xr.open_datatree(file, engine="h5netcdf") as tree:
        return {
            (group, name, variable.dims)
            for group, node in tree.children.items()
            for name, variable in node.data_vars.items()
            if name in SUMMARIES or group not in ("posterior", "prior")
        }


@pytest.mark.parametrize(
    ("name", "task"), [("auto", "classification"), ("ratings", "regression"), ("tags", "tagging")]
)
def test_a_new_run_has_the_released_files_columns_keys_and_variables(name, task, tmp_path, monkeypatch):
    abridge(monkeypatch)
    then, now = RELEASED / name / "run", tmp_path / "run"
    fit(f"{task}/auto/features").save(now)
    assert {file.name for file in then.iterdir()} <= {file.name for file in now.iterdir()}
    for file in then.glob("*.csv"):
        assert columns(now / file.name)[: len(columns(file))] == columns(file)
    assert columns(now / "annotations.parquet")[:3] == columns(then / "annotations.parquet")[:3]
    old, new = (json.loads((run / "run.json").read_text()) for run in (then, now))
    assert new.keys() >= DOCUMENTED_KEYS and old["settings"].keys() <= new["settings"].keys()
    assert variables(then / "posterior.nc") <= variables(now / "posterior.nc")
