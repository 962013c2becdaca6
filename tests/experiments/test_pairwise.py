from experiments import pairwise
from tests.every_method import abridge


def test_the_quick_mode_prints_its_tables(monkeypatch, capsys):
    abridge(monkeypatch)
    pairwise.main(["--quick"])
    printed = capsys.readouterr().out
    assert "| lone pairs | auto |" in printed and "| neighbours | 10 an item |" in printed
