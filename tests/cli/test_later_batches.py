"""Labels that keep arriving: --start-from, --append and predict --labels."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import pplcrowd
from pplcrowd.cli import main

FIT = "--method dawid-skene"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with two batches from a panel of five, and gives what it said."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=90)
    votes = np.where(rng.random((90, 5)) < 0.8, truth[:, None], 1 - truth[:, None]).astype(str).astype(object)
    votes[0], votes[5::7, 1] = "1", "skip"
    table = pd.DataFrame(
        votes, pd.Index([f"i{n}" for n in range(90)], name="item"), [f"a{n}" for n in range(5)]
    )
    table = (
        table.stack().rename_axis(["item", "annotator"]).reset_index(name="verdict").assign(label="unused")
    )
    for name, part in {"first": table[:300], "second": table[300:], "all": table}.items():
        part.to_csv(f"{name}.csv", index=False)
    (tmp_path / "gold.csv").write_text("item,label\ni0,0\ni70,1\n")

    def run(text, status=0):
        with pytest.raises(SystemExit) as stop:
            main(text.split())
        said = capsys.readouterr().err
        assert stop.value.code == status, said
        return said

    monkeypatch.setattr("pplcrowd.estimators.base.report_file", lambda *_: {})
    run(f"fit first.csv {FIT} {STATED} --out one")
    return run


STATED = (
    "--gold gold.csv --random-gold --exclude-annotator a4 --label-column verdict --missing skip --classes 1,0"
)


def fitted(run):
    return pplcrowd.load(run).result_.annotations


def test_gold_exclusions_and_reading_carry_over_from_run_to_run(command):
    said = command(f"fit all.csv {FIT} --start-from one --out two")
    assert "Warning" not in said and "left out 'a4'" in said and "--label-column 'verdict'" in said
    command(f"fit second.csv {FIT} --start-from two --out three")
    command(f"fit all.csv {FIT} --start-from three --out four")
    command(f"fit all.csv {FIT} {STATED} --out direct")
    for run in ("two", "four"):
        pd.testing.assert_frame_equal(fitted(run).to_long(), fitted("direct").to_long())
        assert fitted(run).gold.to_dict() == {"i0": "0", "i70": "1"} and list(fitted(run).classes) == [
            "1",
            "0",
        ]
        assert pplcrowd.load(run).items_.loc["i0", ["label", "confidence"]].tolist() == ["0", 1]


def test_the_user_can_say_otherwise(command, tmp_path):
    (tmp_path / "more.csv").write_text("item,label\ni0,1\ni1,1\n")
    command(
        f"fit all.csv {FIT} --start-from one --gold more.csv --exclude-annotator a3 --classes 0,1 --out two"
    )
    assert fitted("two").gold.to_dict() == {"i0": "1", "i1": "1", "i70": "1"}
    assert list(fitted("two").annotator_ids) == ["a0", "a1", "a2"] and list(fitted("two").classes) == [
        "0",
        "1",
    ]
    forget = "--forget gold --forget exclusions --forget reading"
    command(f"fit all.csv {FIT} --start-from one {forget} --label-column verdict --out three")
    three = fitted("three")
    assert three.gold is None and three.n_annotators == 5 and list(three.classes) == ["0", "1", "skip"]


def test_appending_gives_the_fit_to_all_the_labels_however_often_it_is_done(command):
    assert "Warning" not in command(f"fit second.csv {FIT} --start-from one --append --out two")
    assert "given again" in command(f"fit second.csv {FIT} --start-from two --append --out two --overwrite")
    command(f"fit all.csv {FIT} {STATED} --out direct")
    pd.testing.assert_frame_equal(fitted("two").to_long(), fitted("direct").to_long())
    pd.testing.assert_frame_equal(pplcrowd.load("two").items_, pplcrowd.load("direct").items_, atol=0.01)
    files = fitted("two").origin.files
    assert [file.path for file in files] == ["first.csv", "second.csv", "second.csv"]
    assert abs(pd.Timestamp(files[0].read_at) - pd.Timestamp.now("UTC")) < pd.Timedelta("10min")


def test_a_batch_alone_is_warned_of(command):
    said = command(f"fit second.csv {FIT} --start-from one --out two --quiet")
    assert f"lacks all of the earlier run's {fitted('one').n_labels} labels" in said and "--append" in said


def test_a_batch_may_have_other_columns_and_lack_an_excluded_annotator(command, tmp_path):
    (tmp_path / "filled.csv").write_text("item,annotator,gain,label\ni1,newcomer,0.3,1\ni2,a0,0.2,skip\n")
    said = command(
        f"fit filled.csv {FIT} --start-from one --append --exclude-annotator a4 --exclude-annotator a3 --out two"
    )
    assert "read by their own headers" in said
    assert list(fitted("two").annotator_ids) == ["a0", "a1", "a2", "newcomer"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fit second.csv --append --out two", "Name it with --start-from"),
        ("fit second.csv --start-from one --forget all --out two", "takes 'gold', "),
        ("fit second.csv --start-from one --task regression --out two", "is a classification run"),
        ("fit second.csv --start-from one --exclude-annotator a9 --out two", "no annotator 'a9'"),
        ("fit odd.csv --start-from one --append --out two", "read as the run's were, with"),
        ("predict one --labels odd.csv --out two", "maybe"),
        ("predict one --labels second.csv --out second.csv", "would replace one of the inputs"),
        ("predict one --labels second.csv --out one/groups.csv", "would replace one of the inputs"),
        ("predict one --labels second.csv --features x.csv --out two", "fitted without features"),
        ("predict one --features x.csv --out two", "pass --labels"),
        ("predict one --features x.csv --missing x --out two", "need --labels"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(command, tmp_path, text, message):
    (tmp_path / "odd.csv").write_text("item,annotator,verdict\nn1,a0,maybe\n")
    (tmp_path / "x.csv").write_text("item,size\nn1,2\n")
    assert message in command(text, status=2) and not (tmp_path / "two").exists()


def test_the_task_carries_over(command):
    command(
        "fit first.csv --task regression --method mean --label-column verdict --missing skip --out ratings"
    )
    command("fit second.csv --method mean --start-from ratings --append --out more")
    assert pplcrowd.load("more").result_.task == "regression" and fitted("more").n_items == 90


def test_predict_reads_labels_as_the_run_did_and_gives_back_its_own(command):
    command("predict one --labels all.csv --out predicted.csv")
    predicted, own = (pd.read_csv(path, index_col="item") for path in ("predicted.csv", "one/labels.csv"))
    pd.testing.assert_frame_equal(predicted.loc[own.index], own, atol=2e-3)
    assert len(predicted) == 90 and predicted.loc["i70", "confidence"] == 1


@pytest.mark.parametrize("name", ["model.safetensors", "annotations.parquet", "posterior.nc"])
def test_a_changed_or_foreign_file_is_noticed(command, tmp_path, name):
    for run, labels in (("mine", "first"), ("other", "all")):
        labels = pplcrowd.read_annotations(f"{labels}.csv", label_column="verdict", missing="skip")
        pplcrowd.Aggregator("one-coin", epochs=1, draws=2).fit(labels).save(run)
    content = (tmp_path / "mine" / name).read_bytes()
    shutil.copy(tmp_path / "other" / name, tmp_path / "mine" / name)
    assert f"{name} is damaged or cut short, or it comes from another run" in command("report mine", status=2)
    (tmp_path / "mine" / name).write_bytes(content[:-40] + bytes([1] * 8) + content[-32:])
    assert f"{name} is damaged or cut short, or it comes from another run" in command("report mine", status=2)
    (tmp_path / "mine" / name).write_bytes(content)
    assert len(pplcrowd.load("mine").items_) == 60


def test_a_run_json_with_its_classes_reordered_is_refused(command, tmp_path):
    text = json.dumps(json.loads((tmp_path / "one" / "run.json").read_text()))
    (tmp_path / "one" / "run.json").write_text(text)
    command("predict one --labels all.csv --out same.csv")
    (tmp_path / "one" / "run.json").write_text(text.replace('["1", "0"]', '["0", "1"]'))
    assert "run.json has changed" in command("predict one --labels all.csv --out other.csv", status=2)


def test_a_run_stands_for_its_own_labels_and_gold(command, tmp_path):
    (tmp_path / "first.csv").rename(tmp_path / "moved.csv")
    (tmp_path / "more.csv").write_text("item,label\ni1,1\n")
    (tmp_path / "both.csv").write_text("item,label\ni0,0\ni1,1\n")
    command(f"fit one {FIT} --gold more.csv --random-gold --exclude-annotator a3 --out two")
    command(f"fit moved.csv {FIT} {STATED} --gold both.csv --exclude-annotator a3 --out direct")
    pd.testing.assert_frame_equal(pplcrowd.load("two").items_, pplcrowd.load("direct").items_)
    origin = fitted("two").origin
    assert origin.files == fitted("one").origin.files and origin.excluded == ("a4", "a3")
    assert {flag: file.path for flag, file in origin.beside.items()} == {"gold": str(tmp_path / "more.csv")}

    assert "--start-from one --append" in command("fit one second.csv --out no", status=2)
    assert "--label-column cannot apply" in command("fit one --label-column label --out no", status=2)
    assert "Pass --task classification" in command("fit one --task ordinal --out no", status=2)


def test_a_run_that_grew_by_batches_is_fitted_again_with_the_last_texts(command):
    for name, items in {"old": range(60), "new": range(60, 90)}.items():
        texts = {"item": [f"i{n}" for n in items], "text": [f"word{n % 3} common" for n in items]}
        pd.DataFrame(texts).to_csv(f"{name}.csv", index=False)
    quick = "--method majority-vote --epochs 1"
    command(f"fit one --texts old.csv {quick} --out two")
    command(f"fit second.csv --texts new.csv --start-from two --append {quick} --out three")
    command(f"fit three --texts new.csv {quick} --out four")
    assert len(fitted("four").content) == 90
