from experiments import ner
from experiments.records import Store


def test_the_quick_mode_fills_the_table_and_does_not_repeat_itself(tmp_path, capsys):
    arguments = ["--quick", "--out", str(tmp_path), "--rows", "auto", "crowd-layer", ner.ON_GOLD]
    ner.main(arguments)
    first = Store(tmp_path, "ner").records()
    assert [record["method"] for record in first] == arguments[-3:]
    assert first[0]["train_f1"] > 0.7
    table = capsys.readouterr().out
    assert "| crowd-layer | DL-CL (MW) |" in table
    assert f"| {100 * first[0]['f1']:.1f} | {100 * first[0]['train_f1']:.1f} |" in table
    assert f"| {100 * first[2]['f1']:.1f} (72.5) |  |" in table
    ner.main(arguments)
    assert Store(tmp_path, "ner").records() == first
