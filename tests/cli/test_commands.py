import io
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import pplcrowd
from pplcrowd.cli import main
from pplcrowd.data import simulate_uniform
from tests.every_method import METHODS
from tests.released.interface import command_line


def run(capsys, line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    return stop.value.code, *capsys.readouterr()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    number, ids = rng.integers(0, 3, 120), pd.Index([f"{n:03d}" for n in range(120)], name="item")
    truth = pd.Series(np.array(["=a", "-2", "type O"])[number], ids, name="label")
    truth.to_csv("gold.csv")
    pd.DataFrame(4 * np.eye(3)[number] + rng.normal(size=(120, 3)), ids).add_prefix("f").to_csv(
        "features.csv"
    )
    labels = simulate_uniform(truth[:90], accuracies=[0.6, 0.7, 0.9], coverage=1, random_state=0)
    labels.to_long().to_csv("labels.csv", index=False)
    return tmp_path


def test_fit_predict_and_score(files, capsys):
    code, _, said = run(capsys, "fit labels.csv --features features.csv --method lfcx --epochs 40 --out run")
    assert code == 0
    assert said.startswith("Read 90 items, 3 annotators, 270 labels, 3 classes")
    assert "30 items with features but no labels" in said
    names = "annotations.parquet annotators.csv labels.csv model.safetensors report.html run.json shares.csv"
    assert {path.name for path in (files / "run").iterdir()} >= set(names.split())
    assert run(capsys, "predict run --features features.csv --out new.csv")[0] == 0
    lines = (files / "new.csv").read_text().splitlines()
    assert lines[0] == "item,label,confidence,p_-2,p_=a,p_type O"
    assert lines[1].startswith("000,") and any(",'=a," in line for line in lines)
    for result, n_items in (("new.csv", 120), ("run/labels.csv", 90)):
        scores = dict(line.split() for line in run(capsys, f"score {result} --gold gold.csv")[1].splitlines())
        assert int(scores["n_items"]) == n_items and float(scores["accuracy"]) > 0.9


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --out run", "absent.csv"),
        ("fit labels.csv --method lfcx --out run", "--features"),
        ("fit labels.csv --method nothing --out run", "The methods are auto"),
        ("fit labels.csv --method glad --inference em --out run", "cannot be fitted by em"),
        ("fit labels.csv --encoder some-model --out run", "--texts or --images"),
        ("fit labels.csv --features features.csv --texts gold.csv --out run", "only one of"),
        ("fit labels.csv --exclude-annotator nobody --out run", "nobody"),
        ("fit labels.csv --overwrite --out gold.csv", "not a run folder"),
        ("predict absent --features features.csv --out new.csv", "not a run folder"),
        ("predict absent --features features.csv --out features.csv", "would replace"),
        ("score absent.csv --gold gold.csv", "absent.csv"),
        ("compare labels.csv --task nothing", "The task must be classification, "),
    ],
)
def test_a_faulty_call_exits_with_2_and_writes_nothing(files, capsys, line, message):
    before = {path: path.read_bytes() for path in files.iterdir()}
    code, _, said = run(capsys, line)
    assert code == 2 and message in said
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_an_aggregation_is_quiet_when_asked_and_cannot_predict(files, capsys):
    assert run(capsys, "fit labels.csv --method dawid-skene --quiet --out run") == (0, "", "")
    assert "--overwrite" in run(capsys, "fit labels.csv --out run")[2]
    assert "without features" in run(capsys, "predict run --features features.csv --out new.csv")[2]


def test_compare_ranks_beside_majority_vote(files, capsys):
    code, table, _ = run(capsys, "compare labels.csv --methods dawid-skene --gold gold.csv")
    assert code == 0
    assert re.search(r"majority-vote +-\d\.\d+ ± \d\.\d+ +0\.000 ± 0\.000 +0\.\d+ ±", table)


@pytest.mark.parametrize(
    "command",
    ["predict run --labels labels.csv", "suggest run --budget 3", "review run --budget 3", "export run"],
)
def test_no_command_replaces_a_file_unasked_or_ever_an_input(files, capsys, monkeypatch, command):
    pd.read_csv("gold.csv", dtype=str)[:5].to_csv("gold.csv", index=False)
    run(capsys, "fit labels.csv --gold gold.csv --method majority-vote --out run")
    (files / "filled.csv").write_text("an afternoon's work")
    (files / "link.csv").hardlink_to("labels.csv")
    before = {path: path.read_bytes() for path in files.rglob("*.*")}
    code, _, said = run(capsys, f"{command} --out filled.csv")
    assert code == 2 and "--overwrite" in said
    for name in (
        "labels.csv",
        "gold.csv",
        "link.csv",
        "run/labels.csv",
        "run/../run/run.json",
        "run/posterior.nc",
    ):
        code, _, said = run(capsys, f"{command} --out {name} --overwrite")
        assert code == 2 and "would replace one of the inputs" in said, name
    (files / "elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        line = command.replace(" run", " ../run").replace("labels.csv", "../gold.csv")
        assert "would replace" in run(capsys, f"{line} --out ../labels.csv --overwrite")[2]
    assert {path: path.read_bytes() for path in files.rglob("*.*")} == before
    if not command.startswith("export"):
        assert run(capsys, f"{command} --out filled.csv --overwrite")[0] == 0
        assert "item" in (files / "filled.csv").read_text()


def test_replacing_a_run_keeps_the_users_files_and_spares_its_inputs(files, capsys):
    fit = "fit labels.csv --method majority-vote --out run --overwrite"
    run(capsys, fit)
    (files / "run" / "notes").mkdir()
    for name in ("run/sheet.csv", "run/notes/sheet.csv"):
        (files / name).write_text("item,label\n000,-2\n")
    assert run(capsys, f"{fit} --gold run/sheet.csv")[0] == 0
    assert [path.read_text() for path in files.rglob("sheet.csv")] == ["item,label\n000,-2\n"] * 2
    code, _, said = run(capsys, f"{fit} --gold run/labels.csv")
    assert code == 2 and "would replace one of the inputs" in said


def test_of_two_appends_that_overlap_one_is_refused_and_can_be_repeated(files, capsys, monkeypatch):
    for name in ("first", "second"):
        (files / f"{name}.csv").write_text(f"item,annotator,label\n{name},0,-2\n")
    run(capsys, "fit labels.csv --method majority-vote --out run")
    append = "--method majority-vote --start-from run --append --out run --overwrite"
    with FileLock(".run.lock"):  # as the first fit holds it
        code, _, said = run(capsys, f"fit second.csv {append}")
    assert code == 2 and "Another fit is adding to the run" in said

    slow = pplcrowd.Aggregator("majority-vote").fit("first.csv", start_from=pplcrowd.load("run"), append=True)
    assert run(capsys, f"fit second.csv {append}")[0] == 0
    with pytest.raises(pplcrowd.InputError, match="has changed since this fit started"):
        slow.save("run", overwrite=True)
    slow.fit("first.csv", start_from="run", append=True).save("run", overwrite=True)
    slow.save("run", overwrite=True)
    assert {"first", "second"} <= set(pplcrowd.load("run").items_.index)


def test_fit_takes_experts_and_tables_and_the_run_keeps_them(files, capsys):
    pd.read_csv("gold.csv", dtype=str).assign(label=list("ab") * 60).rename(
        columns={"label": "source"}
    ).to_csv("items.csv", index=False)
    (files / "people.csv").write_text("annotator,years\n0,1\n1,4\n2,9\n")
    flags = "--expert 2 --random-gold --item-table items.csv --annotator-features people.csv --by source"
    code, shown, _ = run(capsys, f"fit labels.csv --method hierarchical --epochs 5 {flags} --out run")
    fit = pplcrowd.load("run")
    labels = fit.result_.annotations
    assert code == 0 and fit.shares_.attrs["basis"] == "gold" and shown.startswith(fit.summary())
    assert labels.experts.n_labels == 90 and labels.annotator_ids.tolist() == ["0", "1"]
    assert (
        labels.annotator_table["years"].tolist() == [1, 4, 9]
        and labels.item_table.loc["001", "source"] == "b"
    )
    assert "nothing" in run(capsys, "fit labels.csv --item-table items.csv --by nothing --out other")[2]


def test_predict_answers_writes_what_the_estimator_gives(files, capsys):
    assert run(capsys, "fit labels.csv --features features.csv --method lfc0 --epochs 20 --out run")[0] == 0
    line = "predict run --features features.csv --out answers.csv --overwrite"
    for flags, who in {"--answers": None, "--answers --annotators 0,2": ["0", "2"]}.items():
        assert run(capsys, f"{line} {flags}")[0] == 0
        written = pd.read_csv("answers.csv", index_col="item", dtype={"item": str})
        expected = pplcrowd.load("run").predict_answers(pplcrowd.read_features("features.csv"), who)
        assert written.index.tolist() == expected.index.tolist() and "type O" in written
        np.testing.assert_allclose(written, expected, atol=1e-4)
    for flags, message in {
        "--annotators 0": "needs --answers",
        "--answers --annotators eve": "'eve'",
        "--answers --labels labels.csv": "Leave out --labels",
    }.items():
        code, _, said = run(capsys, f"{line} {flags}")
        assert code == 2 and message in said


@pytest.mark.parametrize(
    ("method", "words"), [("majority-vote", "needs no inference"), ("dawid-skene", "the inference is em")]
)
def test_a_notebook_shows_the_summary_that_fit_prints(files, capsys, method, words):
    shown, fit = run(capsys, f"fit labels.csv --method {method} --out run")[1], pplcrowd.load("run")
    assert words in shown and shown.startswith(fit.summary())
    assert fit.summary() in fit._repr_mimebundle_()["text/plain"] and words in fit._repr_html_()


def test_a_dry_run_writes_nothing(files, capsys):
    before = set(files.iterdir())
    for line in ("fit labels.csv --dry-run", "fit labels.csv --dry-run --out run"):
        code, shown, _ = run(capsys, line)
        assert code == 0 and "type O" in shown and set(files.iterdir()) == before


def test_methods_lists_every_row_and_the_usual_ones_first(capsys):
    lines = [line for line in run(capsys, "methods")[1].splitlines() if line]
    listed, others = ([line.split()[0] for line in lines if words in line] for words in ("", "not a Pyro"))
    assert {"majority-vote", "bwa", "win-rate"} <= set(others) and not {"mace", "ibcc", "lfcx"} & set(others)
    assert all(name in listed for rows in METHODS.values() for name in rows)
    assert listed.index("bradley-terry") < listed.index("lfcx-one-stage")


def test_the_demo_beats_majority_vote(tmp_path, capsys):
    code, shown, said = run(capsys, f"demo --out {tmp_path / 'run'}")
    assert code == 0 and "simulated crowd" in shown
    assert re.findall(r"(.*) \S+ 100%", said) == ["Fitting majority-vote", "Fitting auto"]
    vote, auto = (re.search(rf"{name} +(\S+) +(\S+)", shown).groups() for name in ("majority-vote", "auto"))
    assert all(
        100 - float(ours) < 0.6 * (100 - float(theirs)) for ours, theirs in zip(auto, vote, strict=True)
    )
    gains = [float(gain) for gain in re.search(r"gain +(\S+) +(\S+)", shown).groups()]
    assert gains == pytest.approx([float(a) - float(v) for a, v in zip(auto, vote, strict=True)], abs=0.11)
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize(
    ("line", "answer"),
    [("--help", "suggest"), ("methods", "lfcx"), ("fit absent.csv --out run", "There is no file absent.csv")],
)
def test_a_quick_answer_imports_nothing_heavy(line, answer):
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "pplcrowd", *line.split()], capture_output=True, text=True
    )
    assert answer in done.stdout + done.stderr
    assert not re.search(r"\| +(torch|pandas|numpy|pyro)$", done.stderr, re.MULTILINE)


def test_help_shows_each_flag_in_lower_case_and_no_python_type(capsys):
    for command in ([], *([name] for name in command_line())):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
    printed = capsys.readouterr().out
    assert "--task" in printed and not re.search(
        r"--[A-Z]|<(bool|list|path|str|int)", printed.replace("Path", "path")
    )


def test_a_terminal_in_windows_1252_gets_every_method(monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    with pytest.raises(SystemExit) as stop:
        main(["methods"])
    assert stop.value.code == 0 and b"lfcx-one-stage" in terminal.buffer.getvalue()
