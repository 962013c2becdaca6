"""Every command on an ordinal run and on a multi-label one."""

import numpy as np
import pandas as pd
import pytest

from pplcrowd.cli import main
from pplcrowd.tasks.multi_label.tag_sets import set_names
from simulators import multi_label, ordinal

GRADES = np.array(["", "awful", "poor", "fair", "good", "<b>great"])


def run(capsys, line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    out, err = capsys.readouterr()
    assert stop.value.code == 0, err
    return out or err


def levels(X):
    made = ordinal.crowd("continuous", 3 + X[:, 0], 6, 3)
    flags = "--task ordinal --classes " + ",".join(GRADES[1:])
    columns = ["label", "confidence", "n_labels", *(f"p_{name}" for name in GRADES[1:]), "mean"]
    return (
        made.labels.assign(label=GRADES[made.labels["label"]]),
        GRADES[made.truth],
        flags,
        columns,
        "correlation",
    )


def sets(X):
    made = multi_label.crowd("forgetful", X > 0.3, 6, 4)
    columns = ["label", "n_labels", "p_t00", "p_t01"]
    return (
        made.labels,
        set_names(made.truth, multi_label.tag_names(2)),
        "--task multi-label",
        columns,
        "micro_f1",
    )


@pytest.mark.parametrize("make", [levels, sets])
def test_every_command(make, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(100, 2))
    labels, truth, flags, columns, measure = make(X)
    labels.to_csv("labels.csv", index=False)
    pd.DataFrame(X).add_prefix("x").to_csv("features.csv", index_label="item")
    pd.Series(truth, name="label").to_csv("gold.csv", index_label="item")

    def scored(path):
        return float(
            dict(line.split() for line in run(capsys, f"score {path} --gold gold.csv").splitlines())[measure]
        )

    run(capsys, f"fit labels.csv {flags} --features features.csv --epochs 50 --out run")
    assert list(pd.read_csv("run/labels.csv")) == ["item", *columns] and scored("run") > 0.85
    page = (tmp_path / "run" / "report.html").read_text()
    assert "<b>great" not in page and ("<dt>levels</dt><dd>5<" in page or "<dt>tags</dt><dd>2<" in page)
    run(capsys, "predict run --features features.csv --out predicted.csv")
    run(capsys, "predict run --labels labels.csv --out again.csv")
    assert scored("predicted.csv") > 0.8 and scored("again.csv") > 0.8
    run(capsys, "suggest run --budget 10 --out next.csv")
    asked = pd.read_csv("next.csv")
    assert len(asked) == 10 and asked.merge(labels, on=["item", "annotator"]).empty

    told = " ".join(run(capsys, "review run --budget 30 --out sheet.csv").split())
    assert (
        "tags are 't00', 't01'. Join" if make is sets else "lowest to highest, are 'awful', 'poor'"
    ) in told
    sheet = pd.read_csv("sheet.csv")
    sheet.assign(label=truth[sheet["item"]]).to_csv("sheet.csv", index=False)
    run(capsys, f"fit labels.csv {flags} --gold sheet.csv --epochs 30 --out checked")
    assert (pd.read_csv("checked/labels.csv")["label"][sheet["item"]] == truth[sheet["item"]]).all()
    assert pd.read_csv("checked/annotators.csv")["n_gold"].sum() == labels["item"].isin(sheet["item"]).sum()
    ranking = run(capsys, f"compare labels.csv {flags} --gold gold.csv --epochs 30")
    assert "auto" in ranking and "majority-vote" in ranking and "gold_inferred" in ranking
