import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from pplcrowd import CrowdClassifier
from pplcrowd.analysis.bound import minimax_bound
from pplcrowd.errors import InputError
from simulators.datasets import generated


@given(st.integers(1, 4), st.integers(1, 3), st.integers(2, 4), st.integers(0, 1000))
def test_it_is_equations_11_and_12_term_by_term(n, r, c, seed):
    rng = np.random.default_rng(seed)
    rho, t = rng.dirichlet(np.ones(c), n), rng.dirichlet(np.ones(c), (n, r, c))
    total = sum(entropy(row) for row in rho)
    for item, who, i, j in np.ndindex(n, r, c, c):
        total -= rho[item, i] * rho[item, j] * entropy(t[item, who, i], t[item, who, j])
    assert minimax_bound(rho, t) == pytest.approx((total - np.log(2)) / (n**2 * np.log(c)))
    assert minimax_bound(rho, t) < 1 / n
    assert minimax_bound(rho, t[0]) == pytest.approx(minimax_bound(rho, t[[0] * n]))


def test_guessers_give_the_highest_bound_and_perfect_annotators_a_finite_one():
    rho = np.full((10, 2), 0.5)
    assert minimax_bound(rho, np.full((3, 2, 2), 0.5)) == pytest.approx(9 / 100)
    assert -np.inf < minimax_bound(rho, [np.eye(2)]) < 0


def test_it_takes_a_fits_own_outputs():
    data = generated()
    model = CrowdClassifier("lfc0", epochs=3, random_state=0).fit(data.X_train, data.labels)
    rho = model.predict_proba(data.X_test)
    by_item = minimax_bound(rho, model.transitions(data.X_test))
    assert by_item == pytest.approx(minimax_bound(rho, model.confusions_), rel=1e-4)


@pytest.mark.parametrize(
    ("rho", "transitions", "message"),
    [
        ([0.5, 0.5], [np.eye(2)], "items × classes"),
        ([[0.5, 0.5]], [np.eye(3)], "annotators × 2 × 2"),
        ([[0.5, 0.5]], np.eye(2), "annotators × 2 × 2"),
        ([[0.5, 0.5]], [[np.eye(2)]] * 2, "each of the 1 items"),
        ([[0.5, np.nan]], [np.eye(2)], "row of probabilities"),
        ([[0.5, 0.5]], [2 * np.eye(2)], "row of transitions"),
    ],
)
def test_bad_input_is_named(rho, transitions, message):
    with pytest.raises(InputError, match=message):
        minimax_bound(rho, transitions)
