from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.pairwise import featured
from pplcrowd import CrowdRanker
from pplcrowd.tasks.pairwise import bradley_terry as comparisons
from pplcrowd.tasks.pairwise.figures import _pairs_within, ranking_figures


def in_order(found, true):
    return (1 + stats.kendalltau(found, true).statistic) / 2


def test_pairs_are_of_two_items_of_one_group():
    group = np.array([1, 0, 0, 1, 0])
    assert set(zip(*_pairs_within(group), strict=True)) == {
        (a, b) for a in range(5) for b in range(5) if a != b and group[a] == group[b]
    }


def test_the_intervals_hold_the_true_shares_of_pairs_in_order(monkeypatch):
    monkeypatch.setattr(comparisons, "_STEPS", 100)
    X, made, new, truth = featured("graded", 150, 1200)
    fit = CrowdRanker(random_state=0, draws=100).fit(X, made.labels)
    result, true = fit.result_, made.score[fit.items_.index]
    figures = ranking_figures(result)
    for figure, real in (
        (figures.label_quality, in_order(fit.items_["score"], true)),
        (figures.model_quality, in_order(fit.predict(new), truth)),
    ):
        assert figure.basis == "model" and figure.low < real < figure.high < figure.low + 0.2

    with_gold = replace(result, annotations=replace(result.annotations, gold=true.iloc[:40]))
    checked = ranking_figures(with_gold).model_quality
    assert checked.value == pytest.approx(in_order(result.extras["held_out"][:40], true.iloc[:40]))
    assert checked.basis == "gold" and checked.low < in_order(fit.predict(new), truth) < checked.high
    tied = replace(result, annotations=replace(result.annotations, gold=pd.Series(1.0, true.index[:40])))
    assert ranking_figures(tied).model_quality.basis == "model"
