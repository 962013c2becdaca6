import numpy as np
import pandas as pd
import pytest

from experiments import crowd_protocol, defaults, li2022, records, rodrigues2018
from experiments.crowd_protocol import Cell
from pplcrowd.data import Annotations


@pytest.mark.parametrize(("script", "n_figures"), [(li2022, 3), (rodrigues2018, 1)])
def test_a_quick_run_makes_every_table_and_figure_and_resumes(
    script, n_figures, tmp_path, capsys, monkeypatch
):
    script.main(["--quick", "--out", str(tmp_path)])
    tables = capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == n_figures
    runs = records.Store(tmp_path, "papers").frame()
    assert (runs["best"] >= runs["last"]).all() and runs["best"].max() > 70

    monkeypatch.setattr(crowd_protocol, "_run", None)
    script.main(["--quick", "--out", str(tmp_path), next(iter(script.PARTS))])
    assert capsys.readouterr().out in tables


def test_the_defaults_experiment_runs(tmp_path):
    defaults.main(["--quick", "--out", str(tmp_path)])
    runs = records.Store(tmp_path, "defaults").frame()
    assert list(runs["set"]) == list(defaults.SEEDS) and (runs["inferred"] > 55).all()


def test_flipped_runs_are_counted_and_not_hidden(tmp_path):
    args = crowd_protocol.arguments("", [], ["--quick", "--out", str(tmp_path), "--seeds", "2"])
    for seed, last in enumerate([20, 70]):
        cell = vars(Cell("qsar", "uniform", "raykar", seed=seed))
        records.Store(tmp_path, "papers").add(cell, {"best": 75, "last": last, "flipped": last < 50})
    rows = li2022._beside(args, [Cell("qsar", "uniform", "raykar")], [[82], [81]])
    assert [row["Raykar"] for row in rows] == [
        "75.0 ± 0.0 (82.0)",
        "45.0 ± 35.4 (81.0)",
        "1 of 2",
        "75.0 ± 7.1",
    ]


def test_true_confusions_count_answers_against_gold():
    table = pd.DataFrame({"item": list("abca"), "annotator": list("xxxy"), "label": list("uvvv")})
    gold = pd.Series(list("vuu"), index=list("cba"))
    confusions = crowd_protocol.true_confusions(Annotations.from_long(table), gold)
    np.testing.assert_array_equal(confusions, [[[0.5, 0.5], [0, 1]], [[0, 1], [np.nan, np.nan]]])
