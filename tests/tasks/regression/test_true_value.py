import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pplcrowd import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.scope import isolated
from pplcrowd.models.label_model import Given
from pplcrowd.tasks.regression.model import Form, Raters, RatingModel, Reference
from pplcrowd.tasks.regression.true_value import (
    SLIP_CHANCE,
    SLIP_WIDTH,
    TAIL,
    Parameters,
    integrate,
    quantiles,
)
from pplcrowd.tasks.regression.units import RatingUnits

GRID = torch.linspace(-45, 45, 9_001, dtype=torch.float64)
RATERS = {
    "bias": [0.2, -0.3, 0.0, 0.1],
    "scale": [1.0, 1.2, 0.8, 1.0],
    "noise": [0.1, 0.3, 0.15, 0.1],
    "centre": 0.1,
    "spread": 0.8,
    "shift": 0.2,
    "gain": 1.1,
    "shared": 0.05,
}
nan = np.nan


def raters():
    return Parameters(**{name: torch.tensor(value, requires_grad=True) for name, value in RATERS.items()})


def data_of(rows, gold=None):
    """Annotators keep their column's number, whoever is absent."""
    long = pd.DataFrame(
        [(i, r, y) for i, row in enumerate(rows) for r, y in enumerate(row) if not np.isnan(y)]
    )
    labels = Annotations(
        *(long[c].to_numpy() for c in range(3)), pd.RangeIndex(len(rows)), pd.RangeIndex(4), None
    )
    return CrowdData(labels, gold=None if gold is None else np.array(gold))


def on_a_grid(p, ratings, gold=nan):
    """log p(ratings), and the posterior mean and sd, from the densities of torch.distributions."""
    D, p = torch.distributions, Parameters(*(part.double() for part in p))
    log_density = D.StudentT(torch.tensor(TAIL).double(), p.centre, p.spread).log_prob(GRID)
    for who, rating in enumerate(ratings):
        if not np.isnan(rating):
            error = rating - p.bias[who] - p.scale[who] * GRID
            sound = D.Normal(0.0, p.noise[who]).log_prob(error) + np.log1p(-SLIP_CHANCE)
            slip = D.Cauchy(0.0, SLIP_WIDTH).log_prob(error) + np.log(SLIP_CHANCE)
            log_density = log_density + torch.logaddexp(sound, slip)
    if not np.isnan(gold):
        log_density = log_density + D.Normal(p.shift + p.gain * GRID, p.shared).log_prob(torch.tensor(gold))
    chance = log_density.softmax(0).detach()
    mean = chance @ GRID
    return log_density.logsumexp(0) + (GRID[1] - GRID[0]).log(), mean, (chance @ (GRID - mean) ** 2).sqrt()


@pytest.mark.parametrize(
    ("ratings", "gold"),
    [
        ([0.7, 0.4, 0.3, 0.65], nan),
        ([0.7, 0.4, 25.0, nan], nan),  # a typo among three
        ([0.7, 0.4, -1.5, nan], nan),  # a slip within the range
        ([-1.0, nan, nan, 1.0], nan),  # two who disagree: two bumps
        ([-0.8, -1.4, 0.8, 1.1], nan),  # two against two
        ([20.2, 23.6, 16.0, nan], nan),  # far out, but agreed
        ([25.0, nan, nan, nan], nan),  # a lone typo
        ([4.0, nan, nan, nan], nan),  # lone, and either far out or a slip
        ([nan, 0.5, nan, nan], nan),
        ([-30.0, 0.4, 0.3, 30.0], nan),
        ([0.7, 0.4, 0.3, nan], 0.8),
        ([2.2, 2.1, nan, nan], -1.0),  # gold against everyone
    ],
)
def test_the_robust_integral_and_its_gradient_match_a_fine_grid(ratings, gold):
    p = raters()
    integral = integrate(p, torch.zeros(1), data_of([ratings], [gold]).labels, robust=True)
    expected, mean, sd = on_a_grid(p, ratings, gold)
    found_mean, variance = (part.item() for part in integral.moments())
    assert integral.log_likelihood().item() == pytest.approx(expected.item(), abs=0.03)
    assert found_mean == pytest.approx(mean.item(), abs=0.05 * sd.item())
    assert variance**0.5 == pytest.approx(sd.item(), rel=0.15)
    found, wanted = (
        torch.autograd.grad(value.sum(), p[:5]) for value in (integral.log_likelihood(), expected)
    )
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, atol=0.15, rtol=0.05)


@given(st.lists(st.floats(-6, 6, width=32), min_size=1, max_size=3))
def test_the_robust_likelihood_is_near_the_grids_for_any_ratings(ratings):
    with torch.no_grad():
        found = integrate(raters(), torch.zeros(1), data_of([ratings]).labels, robust=True).log_likelihood()
        assert found.item() == pytest.approx(on_a_grid(raters(), ratings)[0].item(), abs=0.3)


def test_with_normal_noise_the_integral_is_the_closed_form():
    rows, predicted = [[0.7, 0.4, -1.5, 0.0], [nan, 2.0, nan, 1.0], [nan, nan, 0.3, nan]], [0.5, 1.0, -1.0]
    with torch.no_grad():
        integral = integrate(raters(), torch.tensor(predicted), data_of(rows).labels, robust=False)
    for item, row in enumerate(np.array(rows)):
        bias, scale, noise = (np.array(RATERS[name])[~np.isnan(row)] for name in ("bias", "scale", "noise"))
        prior, variance = RATERS["centre"] + predicted[item], RATERS["spread"] ** 2
        covariance = variance * np.outer(scale, scale) + np.diag(noise**2)
        error = row[~np.isnan(row)] - bias - scale * prior
        gain = variance * np.linalg.solve(covariance, scale)
        log_density = stats.multivariate_normal(cov=covariance).logpdf(error)
        assert integral.log_likelihood()[item] == pytest.approx(log_density, rel=1e-4)
        assert integral.moments()[0][item] == pytest.approx(prior + gain @ error, rel=1e-4)
        assert integral.moments()[1][item] == pytest.approx(variance * (1 - gain @ scale), rel=1e-3)


def test_the_chance_of_a_slip_is_the_sum_over_which_ratings_are_slips():
    ratings, grid = [0.7, 0.9, 1.15], GRID.numpy()
    errors = [y - RATERS["bias"][r] - RATERS["scale"][r] * grid for r, y in enumerate(ratings)]
    cases = np.array(list(itertools.product([0, 1], repeat=3)))
    masses = []
    for case in cases:
        density = stats.t(TAIL, RATERS["centre"], RATERS["spread"]).pdf(grid)
        for sound, error, noise in zip(case, errors, RATERS["noise"], strict=False):
            right = (1 - SLIP_CHANCE) * stats.norm.pdf(error, 0, noise)
            density *= right if sound else SLIP_CHANCE * stats.cauchy.pdf(error, 0, SLIP_WIDTH)
        masses.append(density.sum())
    expected = masses @ cases / sum(masses)
    with torch.no_grad():
        integral = integrate(raters(), torch.zeros(1), data_of([ratings]).labels, robust=True, explain=True)
    assert 0.05 < expected.min() < 0.95
    np.testing.assert_allclose(integral.sound @ integral.log_mass.softmax(1)[0], expected, atol=0.03)


def test_quantiles_by_group():
    values, group = torch.tensor([5.0, 1.0, 7.0, 3.0, 2.0]), torch.tensor([0, 0, 2, 0, 2])
    assert quantiles(values, group, 3, (0.0, 0.5, 1.0))[[0, 2]].tolist() == [[1, 3, 5], [2, 2, 7]]


def rating_model(n_items):
    even = torch.full((4,), 0.25)
    parts = Form(scale=True), Reference(even, even, 0.1, 0.1)
    return RatingModel(Raters(*parts), torch.zeros(n_items), RatingUnits(0, 1, 0), *parts, has_gold=True)


def test_minibatch_losses_average_to_the_full_one():
    data = data_of(np.random.default_rng(0).normal(size=(6, 4)), [0.1, nan, nan, nan, -0.5, nan])
    with isolated():
        model = rating_model(6)
        objective = Elbo(model, Guide(model, data.full(), point=True))
        parts = [objective(batch).item() for batch in data.batches(2)]
        assert np.mean(parts) == pytest.approx(objective(data.full()).item(), rel=1e-5)


def test_simulated_ratings_have_the_stated_bias_scale_and_noise():
    data, own = data_of(np.zeros((4000, 4))), torch.tensor([0.3, -0.3, 0.0, 0.0])
    values = {"own_bias": own, "own_scale": own, "own_noise": torch.full((4,), 0.2)}
    values = {f"annotators.{name}": value for name, value in values.items()}
    with isolated(), Given(values | {"centre": torch.tensor(1.0), "true_value": torch.full((4000,), 2.0)}):
        torch.manual_seed(0)
        ratings = rating_model(4000)(data.labels.without_labels()).view(-1, 4).numpy()
    np.testing.assert_allclose(np.median(ratings, 0), own + 2 * (1 + own), atol=0.02)
    np.testing.assert_allclose(stats.iqr(ratings, 0, scale="normal"), 0.2, rtol=0.08)
    assert 10 < (np.abs(ratings - np.median(ratings, 0)) > 1).sum() < 40  # 70% of the 32 slips
