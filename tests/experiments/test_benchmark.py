import pandas as pd

from experiments import auto, benchmark, datasets, ours
from tests.every_method import abridge


def test_quick_mode_scores_auto_and_its_ablation(tmp_path, monkeypatch, capsys):
    abridge(monkeypatch)
    benchmark.main(["--quick", "--out", str(tmp_path), "--only", "auto"])
    results = pd.read_json(tmp_path / "benchmark.jsonl", lines=True)
    assert set(results["row"]) == {row for row in ours.ORDER if "auto" in row}
    assert (results["train_accuracy"] > 0.75).all()  # the annotators are right 60% to 90% of the time
    assert "| pplcrowd auto |" in capsys.readouterr().out


def test_a_row_is_handed_no_gold():
    def row(data, seed):
        assert data.gold_train.empty and data.gold_test.empty
        return ours.fit(data, seed, "majority-vote", epochs=1)

    assert benchmark.measure(row, datasets.generated(), 0)["train_accuracy"] > 0.6


def test_quick_mode_of_the_checks_of_the_default(tmp_path, capsys):
    auto.main(["--quick", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "| bluebird |" in printed and "| routed |" in printed


def test_a_tie_counts_as_a_guess():
    probabilities = pd.DataFrame([[0.5, 0.5, 0], [0.2, 0.7, 0.1], [0.4, 0.4, 0.2]], columns=list("abc"))
    assert benchmark.scores_of(probabilities, pd.Series(list("bbc")))["accuracy"] == (0.5 + 1 + 0) / 3
