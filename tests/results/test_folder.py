import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pplcrowd
from pplcrowd.errors import InputError
from pplcrowd.results import atomic
from pplcrowd.results.folder import is_run
from tests.every_method import fit, numbers

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
READ = ["run.json", "annotations.parquet", "model.safetensors", "posterior.nc"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    estimator, path = (
        fit("classification/lfcx/features", inference="svi", draws=4),
        tmp_path_factory.mktemp("a") / "run",
    )
    estimator.save(path)
    return estimator, path


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "run")


def rewrite(run, **changes):
    manifest = json.loads((run / "run.json").read_text()) | changes
    (run / "run.json").write_text(json.dumps(manifest, indent=4, sort_keys=True), encoding="utf-8-sig")


def test_the_files_for_people_may_be_edited_and_run_json_reformatted(saved, run):
    (run / "labels.csv").write_text("item;label\nx;y\n")
    (run / "annotators.csv").unlink()
    (run / "report.html").write_text("rebuilt")
    rewrite(run)
    loaded = pplcrowd.load(run, device="cpu")
    np.testing.assert_array_equal(numbers(loaded), numbers(saved[0]))
    pd.testing.assert_frame_equal(loaded.items_, saved[0].items_)
    xr.testing.assert_equal(loaded.result_.posterior["posterior"], saved[0].result_.posterior["posterior"])
    loaded.save(run, overwrite=True)
    assert (run / "labels.csv").read_bytes() == (saved[1] / "labels.csv").read_bytes()


@pytest.mark.parametrize("name", READ)
def test_a_file_that_is_cut_short_or_missing_is_named(run, name):
    whole = (run / name).read_bytes()
    for length in (len(whole) - 1, len(whole) // 2, 9, 0):
        (run / name).write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"{re.escape(name)} is damaged or cut short"):
            pplcrowd.load(run)
        assert is_run(run), "--overwrite must be able to replace a damaged run"
    (run / name).unlink()
    with pytest.raises(InputError, match=re.escape(name)):
        pplcrowd.load(run)


@pytest.mark.parametrize("key", ["classes", "annotators", "items"])
def test_a_change_to_run_json_is_noticed(run, key):
    rewrite(run, **{key: json.loads((run / "run.json").read_text())[key][::-1]})
    with pytest.raises(InputError, match=r"run\.json has changed"):
        pplcrowd.load(run)


def test_reordered_classes_are_noticed_in_an_old_run_too(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/format_2/gold-none/run", tmp_path / "run")
    rewrite(run, classes=["c1", "c0", "c2"])
    with pytest.raises(InputError, match=r"run\.json has changed"):
        pplcrowd.load(run)


def test_the_tables_beside_the_labels_come_back_as_they_were(tmp_path):
    long = pd.DataFrame({"item": [1, 1, 2, 2, 2], "annotator": list("ababc"), "label": list("xyxxy")})
    items = pd.DataFrame({"item": [1, 2], "mixed": [7, "seven"], "when": pd.date_range("2020", periods=2)})
    fitted = pplcrowd.Aggregator("majority-vote").fit(
        long.assign(seconds=[1.5, np.nan, 3, 4, 5]), experts="c", item_table=items
    )
    fitted.save(tmp_path / "run")
    then, now = (fit.result_.annotations for fit in (fitted, pplcrowd.load(tmp_path / "run")))
    pd.testing.assert_frame_equal(now.label_table, then.label_table)
    assert now.item_table["mixed"].tolist() == ["7", "seven"]
    assert now.item_table["when"].tolist() == then.item_table["when"].tolist()
    assert now.experts.to_long().to_numpy().tolist() == [[2, "c", "y"]]


def test_an_item_that_is_only_ever_on_the_right_keeps_its_gold(tmp_path):
    pairs = pd.DataFrame(
        {"annotator": list("aabb"), "left": list("pqpq"), "right": list("qzzz"), "label": "left"}
    )
    gold = {"p": 2.0, "z": -1.0}
    pplcrowd.Aggregator("win-rate", task="pairwise").fit(pairs, gold).save(tmp_path / "run")
    assert pplcrowd.load(tmp_path / "run").result_.annotations.gold.to_dict() == gold


def test_a_newer_format_asks_for_an_upgrade(run):
    (run / "run.json").write_text(json.dumps({"format": "pplcrowd run", "format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        pplcrowd.load(run)


@pytest.mark.parametrize("text", ['{"format": "other"}', "[]", "not json", None])
def test_a_folder_that_is_no_run_is_neither_opened_nor_replaced(saved, tmp_path, text):
    (tmp_path / ("notes.txt" if text is None else "run.json")).write_text(text or "mine")
    with pytest.raises(InputError, match=r"not a run folder|damaged"):
        pplcrowd.load(tmp_path)
    with pytest.raises(InputError, match="never replaced"):
        saved[0].save(tmp_path, overwrite=True)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_run_is_replaced_only_when_asked_also_through_a_link(saved, run, tmp_path):
    (tmp_path / "latest").symlink_to(run)
    (run / "labels.csv").write_text("stale")
    with pytest.raises(InputError, match="--overwrite"):
        saved[0].save(tmp_path / "latest")
    saved[0].save(tmp_path / "latest", overwrite=True)
    assert (tmp_path / "latest").is_symlink() and (run / "labels.csv").read_text() != "stale"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["latest", "run"]
    assert len({file.stat().st_mode for file in run.iterdir()}) == 1


def test_a_folder_that_appears_during_a_save_is_kept(tmp_path):
    with pytest.raises(OSError), atomic.replacing(tmp_path / "run", overwrite=False):
        (tmp_path / "run").mkdir()
        (tmp_path / "run" / "theirs").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["run", "theirs"]


def test_a_run_that_a_kill_left_aside_is_put_back(saved, run, tmp_path):
    (tmp_path / ".run.saving-abcd1234" / "new").mkdir(parents=True)
    run.rename(tmp_path / ".run.saving-abcd1234" / "old")
    assert pplcrowd.load(run).items_.equals(saved[0].items_)


@pytest.mark.parametrize(
    ("items", "classes"),
    [
        (["007", "7", "=1+1", "NA"], ["NA", "ü"]),
        ([10, 2, -3, 2**40], [1, 0]),
        (pd.date_range("2020", periods=4), [True, False]),
    ],
)
def test_ids_classes_and_gold_come_back_as_they_were(items, classes, tmp_path):
    long = pd.DataFrame({"item": [*items] * 2, "annotator": ["a"] * 4 + ["b"] * 4, "label": classes * 4})
    fitted = pplcrowd.Aggregator("majority-vote").fit(long, gold=pd.Series(classes[:1], items[:1]))
    fitted.save(tmp_path / "run")
    loaded = pplcrowd.load(tmp_path / "run")
    pd.testing.assert_frame_equal(loaded.items_, fitted.items_)
    assert loaded.result_.annotations.gold.to_dict() == {items[0]: classes[0]}
    np.testing.assert_array_equal(loaded.result_.annotations.label, fitted.result_.annotations.label)
