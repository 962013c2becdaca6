import re

import pytest

from pplcrowd.inference.training import progress
from tests.every_method import fit

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")


def test_a_fit_has_one_bar_that_names_the_method_and_each_step(monkeypatch, capsys):
    shown, step = [], progress.Bar.step

    def watched(bar, *arguments):
        advance = step(bar, *arguments)
        shown.extend(task.description for task in bar.display.tasks)
        return advance

    monkeypatch.setattr(progress.Bar, "step", watched)
    fit("classification/lfcx/features", verbose=True)
    assert shown == ["Fitting lfcx: stage 1", "Fitting lfcx: stage 2", "Fitting lfcx: summing up"]
    printed = capsys.readouterr()
    assert re.fullmatch(r"Fitting lfcx \S+ 100% \d:\d\d:\d\d\n", printed.err) and not printed.out
    fit("classification/lfcx/features")
    assert not capsys.readouterr().err
    fit("classification/dawid-skene/labels", verbose=True)
    assert shown[-1] == "Fitting dawid-skene: annotators, by EM"
