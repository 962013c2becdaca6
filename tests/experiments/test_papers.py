import pickle

import numpy as np
import pandas as pd
import pytest

from experiments import (
    crowd_images,
    crowd_protocol,
    datasets,
    defaults,
    fine_tuning,
    li2022,
    records,
    rodrigues2018,
)
from experiments.crowd_protocol import Cell
from pplcrowd import CrowdClassifier
from pplcrowd.data import Annotations
from pplcrowd.inference.training import resume

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


@pytest.mark.parametrize(("script", "n_figures"), [(li2022, 3), (rodrigues2018, 1)])
def test_a_quick_run_makes_every_table_and_figure_and_resumes(
    script, n_figures, tmp_path, capsys, monkeypatch
):
    script.main(["--quick", "--out", str(tmp_path)])
    tables = capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == n_figures
    runs = records.Store(tmp_path, "papers").frame()
    assert (runs.query("set == 'labelme' and method != 'lfcx-dot'")["last"] > 60).all()  # a guess gets 33

    monkeypatch.setattr(crowd_protocol, "_run", None)
    script.main(["--quick", "--out", str(tmp_path), next(iter(script.PARTS))])
    assert capsys.readouterr().out in tables


def test_the_defaults_experiment_runs(tmp_path):
    defaults.main(["--quick", "--out", str(tmp_path)])
    runs = records.Store(tmp_path, "defaults").frame()
    assert len(runs) == len(defaults.SETS) * len(defaults.WAYS) - 3
    assert (runs.query("set != 'waveform'")["inferred"] > 55).all()  # that crowd is hardly above chance


@pytest.mark.parametrize(("method", "scored"), [("majority-vote", "classifier"), ("lfcx-restart", "stage 2")])
def test_best_is_the_peak_of_the_kept_classifiers_test_accuracy_and_last_is_its_end(
    method, scored, tmp_path, monkeypatch
):
    args = crowd_protocol.arguments("", [], ["--quick", "--out", str(tmp_path)])
    cell, data, curve = Cell("statlog", "clustering", method), datasets.stand_in("statlog"), []
    settings = {"method": method, "epochs": 12, "learning_rate": 0.05, "random_state": 0}
    monkeypatch.setattr(crowd_protocol, "_settings", lambda *_: dict(settings))

    def watch(model, record):
        if record["stage"] == scored:
            curve.append(100 * np.mean(model.predict(data.X_test) == data.gold_test))

    CrowdClassifier(**settings).fit(data.X_train, crowd_protocol.crowd(data, cell), callback=watch)
    run = crowd_protocol.results(args, [cell]).iloc[0]
    assert len(curve) == 12 and max(curve) > curve[-1]
    assert (run["best"], run["last"]) == pytest.approx((max(curve), curve[-1]))


def test_a_full_run_that_is_stopped_goes_on_from_its_checkpoint_to_the_same_curve(tmp_path, monkeypatch):
    monkeypatch.setattr(resume.Checkpoints, "due", lambda *_: True)
    monkeypatch.setattr(crowd_protocol, "_FILTERS", [(4, 4)] * 2)
    monkeypatch.setitem(crowd_protocol._QUICK_EPOCHS, "cifar10", 4)
    percent, calls = crowd_protocol.percent, []

    def curve(folder, stop_at=None):
        def scored(*arguments):
            calls.append(None)
            if len(calls) == stop_at:
                raise KeyboardInterrupt
            return percent(*arguments)

        calls.clear()
        monkeypatch.setattr(crowd_protocol, "percent", scored)
        args = crowd_protocol.arguments("", [], ["--quick", "--full", "--out", str(tmp_path / folder)])
        return crowd_protocol.results(args, [Cell("cifar10", "uniform", "lfcx-restart")])["curve"][0]

    whole, n_calls = curve("whole"), len(calls)
    with pytest.raises(KeyboardInterrupt):
        curve("stopped", stop_at=3)
    assert curve("stopped") == whole and len(whole) == 4 and len(calls) == n_calls - 2
    assert not list((tmp_path / "stopped" / "unfinished").iterdir())


def test_figure_4s_full_protocol_is_the_papers_and_runs(tmp_path, monkeypatch):
    args = crowd_protocol.arguments("", li2022.PARTS, ["fig4", "--full", "--out", str(tmp_path)])
    settings = crowd_protocol._settings(args, Cell("cifar10", "uniform", "lfcx-restart"))
    paper = {
        "epochs": 120,
        "batch_size": 1024,
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "weight_decay": 1e-4,
    }
    assert paper.items() <= settings.items() and "device" not in settings
    monkeypatch.setattr(crowd_protocol, "_FILTERS", [(4, 4)] * 2)
    li2022.main(["fig4", "--full", "--quick", "--out", str(tmp_path)])
    assert (
        len(records.Store(tmp_path, "papers-full").frame()) == 10 and (tmp_path / "li2022-fig4.png").exists()
    )


def test_all_of_cifar_10_is_read_from_torchvisions_files(tmp_path, monkeypatch):
    cifar = pytest.importorskip("torchvision.datasets.cifar")
    folder, images = tmp_path / cifar.CIFAR10.base_folder, np.arange(2 * 3072).reshape(2, -1) // 1024
    folder.mkdir()
    batch = {"data": images.astype(np.uint8), "labels": [1, 0], "label_names": ["cat", "dog"]}
    for name in (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch", "batches.meta"):
        (folder / name).write_bytes(pickle.dumps(batch))
    monkeypatch.setattr(cifar, "check_integrity", lambda *_: True)
    data = crowd_images.as_pixels(crowd_images.whole_cifar10(tmp_path), 32)
    assert data.gold_train.tolist() == ["dog", "cat"] * 5 and len(data.gold_test) == 2
    assert data.X_train.values.shape == (10, 3, 32, 32) and data.gold_train.index.equals(data.X_train.ids)
    np.testing.assert_allclose(64 * data.X_test.values[:, :, 0, 0] + 120, [[0, 1, 2], [3, 4, 5]])


def test_flipped_runs_are_counted_and_not_hidden(tmp_path):
    args = crowd_protocol.arguments("", [], ["--quick", "--out", str(tmp_path), "--seeds", "2"])
    for seed, last in enumerate([20, 70]):
        cell = vars(Cell("qsar", "uniform", "raykar", seed=seed))
        records.Store(tmp_path, "papers").add(cell, {"best": 75, "last": last, "flipped": last < 50})
    column = li2022._column(args, [Cell("qsar", "uniform", "raykar")], "last")
    assert column == {"Raykar": "45.0 ± 35.4† (82.1)"}


@pytest.mark.parametrize(
    ("cell", "figures"),
    [
        (Cell("waveform", "clustering", "lfcx-authors"), {"best": 88.30, "last": 87.00}),
        (Cell("qsar", "clustering-redrawn", "aggnet"), {"best": 68.11, "last": 68.11}),
        (Cell("labelme", "real", "lfcx-restart", "gce"), {"best": 86.75, "last": 84.66}),
        (Cell("labelme", "real", "lfcx-one-stage"), {"best": 83.95, "last": 81.25}),
        (Cell("labelme", "real", "lfcx"), {}),
    ],
)
def test_a_cell_stands_beside_its_own_published_figures(cell, figures):
    assert li2022.published(cell) == figures


def test_true_confusions_count_answers_against_gold():
    table = pd.DataFrame({"item": list("abca"), "annotator": list("xxxy"), "label": list("uvvv")})
    gold = pd.Series(list("vuu"), index=list("cba"))
    confusions = crowd_protocol.true_confusions(Annotations.from_long(table), gold)
    np.testing.assert_array_equal(confusions, [[[0.5, 0.5], [0, 1]], [[0, 1], [np.nan, np.nan]]])


def test_the_fine_tuning_experiment_runs(tmp_path):
    fine_tuning.main(["--quick", "--out", str(tmp_path)])
    runs = records.Store(tmp_path, "fine_tuning").frame().set_index("way")
    assert list(runs.index) == list(fine_tuning.WAYS)
    assert runs.loc["tuned", "test"] > 90  # a guess gets 33
