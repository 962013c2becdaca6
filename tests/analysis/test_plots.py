import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from pplcrowd import Aggregator, InputError, analysis


@pytest.fixture
def ax():
    return Figure().subplots()


def test_annotators_are_drawn_best_first_with_their_intervals(fit, ax):
    assert analysis.plot_annotators(fit, ax=ax) is ax
    table = analysis.review_annotators(fit)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(table.index)
    lines = sorted(
        (line for each in ax.collections for line in each.get_segments()), key=lambda line: line[0, 1]
    )
    np.testing.assert_allclose([line[:, 0] for line in lines], table[["accuracy_low", "accuracy_high"]])


def test_heat_maps_hold_the_confusions(fit, ax):
    analysis.plot_confusion(fit, "stuck", ax=ax)
    analysis.plot_confusion(fit, ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array(), fit.confusions_.sel(annotator="stuck"))
    crowd = np.average(fit.confusions_, axis=0, weights=fit.annotators_["n_labels"])
    np.testing.assert_allclose(ax.images[1].get_array(), crowd, rtol=1e-5)


def test_of_many_classes_the_most_confused_are_shown(stated_result, ax):
    matrix = np.eye(30)
    matrix[7, [7, 21]], matrix[25, [25, 3]] = (0.6, 0.4), (0.7, 0.3)
    analysis.plot_confusion(stated_result([(0, 0, 0)], [np.eye(30)[0]], [matrix]), ax=ax, max_classes=4)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["3", "7", "21", "25"]


def test_without_axes_a_pyplot_figure_is_made(fit):
    bars, curve = analysis.plot_confidence(fit), analysis.plot_history(fit)
    assert sum(bar.get_height() for bar in bars.patches) == len(fit.items_)
    np.testing.assert_allclose(curve.lines[0].get_ydata(), fit.history_["loss"])
    for each in (bars, curve):
        assert pyplot.fignum_exists(each.figure.number)
        pyplot.close(each.figure)


def test_refusals(fit, ratings_fit, crowd):
    with pytest.raises(InputError, match="no annotator 'nobody'"):
        analysis.plot_confusion(fit, "nobody")
    with pytest.raises(InputError, match="regression run has no confusion"):
        analysis.plot_confusion(ratings_fit)
    with pytest.raises(InputError, match="no stage 'warm'"):
        analysis.plot_history(fit, "warm")
    with pytest.raises(InputError, match="no training curve"):
        analysis.plot_history(Aggregator("majority-vote").fit(crowd))
