"""fit, review --by, fit with the sheet, estimate."""

import pandas as pd
import pytest

import pplcrowd
from pplcrowd.cli import main
from simulators.systems import judged


def test_from_the_judges_file_to_the_tables(tmp_path, monkeypatch, capsys):
    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        printed, said = capsys.readouterr()
        assert stop.value.code == status, said
        return printed, said

    monkeypatch.chdir(tmp_path)
    made = judged([0.3, 0.6], 200, favour=0.8)
    pplcrowd.Aggregator("majority-vote").fit(made.labels.replace({"system": {"s0": "=s0"}})).save("first")
    assert "too little gold" in run("estimate first --by system")[1]
    run("review first --budget 120 --by system --random --out sheet.csv")
    sheet = pd.read_csv("sheet.csv")
    sheet.assign(label=made.truth[sheet["item"]].to_numpy()).to_csv("sheet.csv", index=False)
    run("fit first --gold sheet.csv --method majority-vote --out second --quiet")

    line = "estimate second --by system --paired-by prompt --out tables"
    printed, said = run(line)
    assert "s1 is above =s0" in printed and "would halve" in printed and "Warning" not in said
    groups = pd.read_csv("tables/groups.csv").query("`class` == 1")
    assert groups["group"].tolist() == ["'=s0", "s1"] and groups["n_gold"].tolist() == [60, 60]
    assert groups["estimate"].tolist() == pytest.approx(made.rates.tolist(), abs=0.1)
    assert len(pd.read_csv("tables/annotators.csv")) == 10
    assert "--overwrite" in run(line, status=2)[1]
    assert "no column 'model'" in run("estimate second --by model", status=2)[1]
