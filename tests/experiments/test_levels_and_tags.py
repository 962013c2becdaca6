"""The experiments on levels and on sets of tags."""

import pytest

from experiments import multi_label, ordinal
from tests.every_method import abridge


@pytest.mark.parametrize(("experiment", "row"), [(ordinal, "| distinct | "), (multi_label, "| forgetful | ")])
def test_the_quick_mode_prints_its_table(experiment, row, monkeypatch, capsys):
    abridge(monkeypatch)
    experiment.main(["--quick"])
    assert row in capsys.readouterr().out


@pytest.mark.parametrize(("name", "gain"), [("approval_animals", 0.03), ("football", 0.06)])
def test_it_beats_the_majority_where_people_tick_too_many(name, gain, shared_data):
    vote, auto = (
        multi_label.real(shared_data / "multi_label" / name, method, 0) for method in multi_label.METHODS
    )
    assert auto["micro_f1"] > vote["micro_f1"] + gain
