"""Means by gold, against the textbook, ppi_py and repeated draws."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate
from scipy import stats

from pplcrowd.results.gold import Gold
from pplcrowd.results.means import Numbers, group_means

UNBOUNDED = {"bounds": (-np.inf, np.inf), "step": 0}


def means(predicted, truth, random, targeted=(), eligible=0.0, weight=1.0, group=None, pair=None, **options):
    n_items = len(truth)
    predicted, truth = (np.reshape(each, (n_items, -1)).astype(float) for each in (predicted, truth))
    random, targeted = (np.isin(np.arange(n_items), places) for places in (random, targeted))
    known = random | targeted
    gold = Gold(
        np.zeros(n_items),
        known,
        random,
        np.zeros(n_items, int),
        weight * random,
        eligible * (known & ~random),
    )
    numbers = Numbers(predicted, np.abs(predicted * (1 - predicted)), truth[known], **options)
    return group_means(numbers, gold, group, pair)


def test_with_useless_predictions_it_is_the_textbook_interval_for_a_finite_population():
    values = np.random.default_rng(0).normal(size=200)
    expected = stats.t.interval(0.9, 39, values[:40].mean(), stats.sem(values[:40]) * np.sqrt(1 - 40 / 200))
    np.testing.assert_allclose(
        means(np.ones(200), values, range(40), **UNBOUNDED).interval.ravel(), expected, atol=1e-3
    )


def test_among_very_many_items_it_is_ppi_pys_interval():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=200_000)
    predicted = 0.5 + 1.2 * truth + rng.normal(size=len(truth))
    found, arrays = (
        means(predicted, truth, range(500), **UNBOUNDED),
        (truth[:500], predicted[:500], predicted[500:]),
    )
    weight = np.polyfit(predicted[:500], truth[:500], 1)[0]
    assert found.value.item() == pytest.approx(ppi_mean_pointestimate(*arrays, lam=weight).item(), abs=2e-4)
    np.testing.assert_allclose(
        found.interval.ravel(), np.ravel(ppi_mean_ci(*arrays, alpha=0.1, lam=weight)), atol=5e-4
    )
    # Left to itself, ppi_py takes the variance in its weight from all the predictions, not from the gold's.
    np.testing.assert_allclose(found.interval.ravel(), np.ravel(ppi_mean_ci(*arrays, alpha=0.1)), atol=0.01)


def test_predictions_that_are_off_by_a_constant_in_each_group_give_the_exact_means():
    values, group = np.random.default_rng(0).normal(size=200), np.arange(200) % 2
    found = means(values + 7 * group, values, range(20), group=group, **UNBOUNDED)
    np.testing.assert_allclose(
        found.interval[..., 0], [[values[::2].mean(), values[1::2].mean()]] * 2, atol=1e-9
    )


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
    predicted = np.where(guess[model], 0.97, 0.01)
    low, high = np.transpose(
        [means(predicted, truth, rng.permutation(2000)[:100]).interval.ravel() for _ in range(200)]
    )
    # Where errors are few, the unseen one widens the interval.
    assert 0.86 < np.mean((low <= truth.mean()) & (truth.mean() <= high)) < 0.97
    assert np.mean(high - low) < widest * 3.29 * np.sqrt(share * (1 - share) / 100)


@pytest.mark.parametrize("bias", [0, 2, 4, 10])
def test_borrowing_from_the_other_groups_costs_no_group_its_coverage(bias):
    """The predictions of the first group are off by `bias` standard errors."""
    rng, group, covered, ratio = np.random.default_rng(bias), np.arange(2400) % 8, [], []
    seen = rng.normal(0, 3, 2400)
    for _ in range(120):
        truth = seen + rng.normal(size=2400) + (group == 0) * bias / 5
        found = means(seen, truth, range(200), group=group, **UNBOUNDED)
        (low, high), true = found.borrowing()[..., 0], truth.reshape(-1, 8).mean(0)
        covered.append((low <= true) & (true <= high))
        ratio.append((high - low).sum() / np.diff(found.interval, axis=0).sum())
    assert 0.86 < np.mean(covered) < 0.93 and np.mean(covered, 0)[0] > 0.82
    assert np.mean(ratio) < (1.08 if bias else 0.88)


def test_targeted_gold_counts_for_itself_and_for_no_other_item():
    found = means(np.full(1000, 0.5), np.arange(1000) < 100, range(100, 150), targeted=range(100))
    low, high = found.interval.ravel()
    assert found.value.item() == low == pytest.approx(0.1) and 0.11 < high < 0.15


def test_errors_that_were_corrected_after_the_draw_do_not_count_twice():
    truth, drawn = np.arange(1000) < 300, np.arange(0, 1000, 10)
    found = means(np.zeros(1000), truth, drawn, targeted=range(150), eligible=1.0)
    assert found.value.item() == pytest.approx(0.3)


def test_weights_undo_unequal_chances_of_being_drawn():
    truth = np.arange(1000) < 100
    found = means(
        np.zeros(1000), truth, [*range(20), *range(100, 120)], weight=np.where(truth, 80, 880) / 480
    )
    assert found.value.item() == pytest.approx(0.1)


def test_errors_that_go_together_in_pairs_cancel_in_a_difference():
    rng, group, pair = np.random.default_rng(0), np.arange(800) // 400, np.arange(800) % 400
    truth = rng.normal(size=400)[pair] + rng.normal(0, 0.3, 800)
    found = means(np.zeros(800), truth, np.flatnonzero(pair < 50), group=group, pair=pair, **UNBOUNDED)
    expected = stats.sem(truth[:50] - truth[400:450]) * np.sqrt(1 - 50 / 400)
    assert np.diff(found.draws[..., 0]).std() == pytest.approx(expected, rel=0.06)


def test_items_that_are_drawn_together_count_as_one():
    truth, unit = np.random.default_rng(0).normal(size=500).repeat(8), np.arange(4000) // 8
    found = means(np.zeros(4000), truth, range(240), unit=unit, **UNBOUNDED)
    alone = means(np.zeros(500), truth[::8], range(30), **UNBOUNDED)
    np.testing.assert_allclose(found.interval, alone.interval)


@given(st.integers(0, 999), st.integers(2, 6), st.integers(0, 60), st.integers(1, 4))
def test_shares_sum_to_one_and_lie_in_their_intervals(seed, n_classes, n_gold, n_groups):
    rng = np.random.default_rng(seed)
    predicted, group = (
        rng.dirichlet(rng.exponential(0.3, n_classes) + 0.01, 60),
        np.arange(60) * n_groups // 60,
    )
    truth = np.eye(n_classes)[np.where(rng.random(60) < 0.8, predicted.argmax(1), 0)]
    found = means(predicted, truth, range(n_gold), group=group, sum_to_one=True, shrunk=True)
    np.testing.assert_allclose(found.value.sum(1), 1)
    low, high = found.interval
    assert (np.diff([0 * low, low, found.value, high, 1 + 0 * low], axis=0) > -1e-9).all()
