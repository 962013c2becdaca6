import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pplcrowd.results.gold import Gold
from pplcrowd.results.prediction_powered import mean_by_gold, share_by_gold, share_by_model


def gold_of(n_items, random, targeted=()):
    random, targeted = (np.isin(np.arange(n_items), places) for places in (random, targeted))
    return Gold(np.zeros(n_items), random | targeted, random)


def test_with_useless_predictions_it_is_the_textbook_interval_for_a_finite_population():
    values, gold = np.random.default_rng(0).normal(size=(200, 1)), gold_of(200, range(40))
    found = mean_by_gold(np.ones((200, 1)), values[:40], gold)
    expected = stats.t.interval(
        0.9, 39, values[:40].mean(), stats.sem(values[:40, 0]) * np.sqrt(1 - 40 / 200)
    )
    np.testing.assert_allclose([found.low[0], found.high[0]], expected)


def test_predictions_that_are_off_by_a_constant_give_the_exact_mean():
    values = np.random.default_rng(0).normal(size=(200, 1))
    found = mean_by_gold(values + 7, values[:20], gold_of(200, range(20)))
    np.testing.assert_allclose([found.low, found.value, found.high], values.mean(), atol=1e-9)


@pytest.mark.parametrize(("model", "widest"), [("good", 0.7), ("swapped", 1.05), ("biased", 1.05)])
@pytest.mark.parametrize("share", [0.12, 0.5])
def test_shares_are_covered_however_wrong_the_model_is(model, widest, share):
    rng = np.random.default_rng(0)
    truth = rng.random(2000) < share
    guess = {
        "good": truth ^ (rng.random(2000) < 0.03),
        "swapped": ~truth,
        "biased": truth | (rng.random(2000) < 0.6),
    }
    predicted, covered, widths = np.where(guess[model], 0.97, 0.01)[:, None], [], []
    for _ in range(500):
        gold = gold_of(2000, rng.choice(2000, 100, replace=False))
        found = share_by_gold(predicted, truth[gold.known, None], gold)
        covered.append(found.low[0] <= truth.mean() <= found.high[0])
        widths.append(found.high[0] - found.low[0])
    assert 0.86 < np.mean(covered) < 0.97  # where errors are few, the unseen one widens the interval
    assert np.mean(widths) < widest * 3.29 * np.sqrt(share * (1 - share) / 100)


def test_targeted_gold_counts_for_itself_and_for_no_other_item():
    truth = np.r_[np.ones(100), np.zeros(900)][:, None]
    gold = gold_of(1000, range(100, 150), targeted=range(100))
    found = share_by_gold(np.full((1000, 1), 0.5), truth[gold.known], gold)
    assert found.value[0] == found.low[0] == pytest.approx(0.1) and 0.11 < found.high[0] < 0.15


@given(
    st.integers(0, 999),
    st.integers(2, 6),
    st.integers(10, 60),
    st.sampled_from([share_by_gold, share_by_model]),
)
def test_shares_sum_to_one_and_lie_in_their_intervals(seed, n_classes, n_gold, share):
    rng = np.random.default_rng(seed)
    predicted = rng.dirichlet(rng.exponential(0.3, n_classes) + 0.01, 60)
    truth = np.eye(n_classes)[np.where(rng.random(60) < 0.8, predicted.argmax(1), 0)][:n_gold]
    found = share(predicted, truth, gold_of(60, range(n_gold)))
    assert found.value.sum() == pytest.approx(1)
    assert (
        np.diff([truth.sum(0) / 60, found.low, found.value, found.high, np.ones(n_classes)], axis=0) > -1e-9
    ).all()
