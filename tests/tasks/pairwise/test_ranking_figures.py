import pytest
from scipy import stats

from pplcrowd import CrowdRanker
from pplcrowd.results.figures import figures_of
from simulators.pairwise import featured


def in_order(found, true):
    return (1 + stats.kendalltau(found, true).statistic) / 2


def test_the_intervals_hold_the_true_shares_of_pairs_in_order():
    X, made, new, truth = featured("graded", 150, 1200)
    fit = CrowdRanker(random_state=0, draws=100).fit(X, made.labels)
    result, true = fit.result_, made.score[fit.items_.index]
    figures = figures_of(result)
    for figure, real in (
        (figures.label_quality, in_order(fit.items_["score"], true)),
        (figures.model_quality, in_order(fit.predict(new), truth)),
    ):
        assert figure.basis == "model" and figure.low < real < figure.high < figure.low + 0.2

    checked = figures_of(fit.fit(X, made.labels, true.iloc[:40], random_gold=True).result_).model_quality
    assert checked.value == pytest.approx(in_order(fit.result_.extras["held_out"][:40], true.iloc[:40]))
    assert checked.basis == "gold" and checked.low < in_order(fit.predict(new), truth) < checked.high
