import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator, Annotations, CrowdRegressor, CrowdWarning
from pplcrowd.analysis import review_items
from pplcrowd.tasks import find_task

pytestmark = pytest.mark.filterwarnings("error::pplcrowd.errors.CrowdWarning")
figures = find_task("regression").figures
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2400, 2))
VALUES = 5 + 2 * X[:, 0] + RNG.normal(size=2400)
TRUTH = pd.Series(VALUES[:400])
SEEN = 3 + 0.7 * TRUTH + RNG.normal(0, 0.5, 400)  # the whole crowd rates too high, and errs together
WIDE = SEEN.to_numpy()[:, None] + RNG.normal([0, 0.3, -0.3], 0.5, (400, 3))
LABELS = Annotations.from_wide(WIDE, task="regression")


def test_gold_covers_the_mean_and_the_error_of_a_crowd_that_is_off():
    covered, widths = [], []
    for seed in range(20):
        fitted = Aggregator("mean", task="regression")
        fitted.fit(LABELS, TRUTH.sample(40, random_state=seed), random_gold=True)
        (_, low, high), quality = fitted.shares_.loc["mean"], figures(fitted.result_).label_quality
        error = (fitted.items_["label"] - TRUTH).abs().mean()
        covered.append([low < TRUTH.mean() < high, quality.low < error < quality.high])
        widths.append(high - low)
    assert (np.mean(covered, 0) >= 0.8).all()
    assert np.mean(widths) < 0.6 * 3.29 * TRUTH.std() / np.sqrt(40)


def test_without_gold_the_mean_is_the_crowds_and_says_so():
    shares = Aggregator("mean", task="regression").fit(LABELS).shares_
    assert shares.attrs["basis"] == "model" and shares.loc["mean", "share"] == pytest.approx(WIDE.mean())
    assert shares.loc["mean", "share_low"] < SEEN.mean() < shares.loc["mean", "share_high"]


def test_corrections_do_not_move_the_level_of_the_other_items():
    truth = SEEN + np.where(SEEN.index < 20, 3, 0)  # the crowd is right but for the items that were checked
    value, low, high = Aggregator(task="regression").fit(LABELS, truth[:20]).shares_.loc["mean"]
    assert value == pytest.approx(truth.mean(), abs=0.05) and low < truth.mean() < high


def test_each_annotators_error_on_gold():
    table = Aggregator("mean", task="regression").fit(LABELS, TRUTH[:7]).annotators_
    assert (table["n_gold"] == 7).all()
    np.testing.assert_allclose(table["gold_mae"], np.abs(WIDE[:7] - VALUES[:7, None]).mean(0))


def test_gold_chosen_for_its_spread_is_warned_about():
    estimator = Aggregator("mean", task="regression")
    with pytest.warns(CrowdWarning, match="random draw.*rated further apart"):
        estimator.fit(LABELS, TRUTH[review_items(estimator.fit(LABELS)).index[:40]], random_gold=True)


def test_the_error_on_new_items():
    fitted = CrowdRegressor(inference="em", epochs=3, random_state=0).fit(
        X[:400], LABELS, TRUTH.sample(200, random_state=0), random_gold=True
    )
    quality, error = (
        figures(fitted.result_).model_quality,
        np.abs(fitted.predict(X[400:]) - VALUES[400:]).mean(),
    )
    assert quality.basis == "gold" and quality.low < error < quality.high < 1.5 * quality.low
