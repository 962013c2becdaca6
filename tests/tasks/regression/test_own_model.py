"""A user's own annotator model for ratings gets all that the built-in one does."""

import arviz
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroSample
from scipy import stats

import pplcrowd
from pplcrowd import Aggregator, CrowdRegressor
from pplcrowd.models import AnnotatorModel
from pplcrowd.tasks.regression import auto


class Laplace(AnnotatorModel):
    """Each annotator has a bias, and errors with sharp peaks and long tails."""

    def build(self, sizes):
        zeros = torch.zeros(sizes.n_annotators)
        self.offset = PyroSample(dist.Normal(zeros, 0.5).to_event(1))
        self.width = PyroSample(dist.LogNormal(zeros - 1.5, 0.7).to_event(1))

    def answers(self, true, context):
        return dist.Laplace(true + self.offset[context.annotator], self.width[context.annotator])


BIAS, WIDTH = np.array([-1.0, 0.4, 0.0, 0.6]), np.array([0.2, 0.3, 0.5, 0.9])


def crowd(n_items):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_items, 2))
    truth = 50 + 2 * X[:, 0] + rng.normal(0, 0.5, n_items)
    return X, truth, truth[:, None] + BIAS + rng.laplace(0, WIDTH, (n_items, 4))


def test_its_likelihood_is_the_integral_over_the_true_value():
    model, data = auto.trial(Laplace(), np.random.default_rng(0))
    offset, width = np.linspace(-0.5, 0.5, 11), np.geomspace(0.1, 0.8, 11)
    values = {"centre": 0.2, "annotators.offset": offset, "annotators.width": width}
    values = {site: torch.tensor(value, dtype=torch.float32) for site, value in values.items()}
    found = model.at(values, model.log_likelihood, data.batch(np.arange(20)))
    labels, grid = data.annotations, np.linspace(-8, 8, 8001)
    for item in range(20):
        who, rating = labels.annotator[labels.item == item], labels.label[labels.item == item]
        density = stats.laplace.pdf(rating, grid[:, None] + offset[who], width[who]).prod(1)
        exact = np.log(density @ stats.t(8, 0.2).pdf(grid) * (grid[1] - grid[0]))
        assert found[item].item() == pytest.approx(exact, abs=0.1)


def test_svi_recovers_the_annotators_and_works_with_gold_features_saving_and_loo(tmp_path):
    X, truth, ratings = crowd(150)
    model = CrowdRegressor(Laplace(), epochs=120, draws=100, random_state=0)
    model.fit(X, ratings, gold=pd.Series(truth[:20]), random_gold=True)
    np.testing.assert_allclose(model.annotators_["bias"], BIAS, atol=0.25)
    np.testing.assert_allclose(model.annotators_["noise_sd"], 2**0.5 * WIDTH, rtol=0.35)
    error = (model.items_["label"] - truth)[20:]
    assert error.std() < 0.7 * (ratings.mean(1) - truth).std()
    assert 0.8 < np.mean(error.abs() < 1.645 * model.items_["sd"][20:]) <= 1
    assert model.score(X, truth) > 0.9
    model.save(tmp_path / "run")
    again = pplcrowd.load(tmp_path / "run", method=Laplace())
    np.testing.assert_array_equal(again.predict(X), model.predict(X))
    assert again.to_arviz().posterior["width"].dims == ("chain", "draw", "annotator")
    assert len(arviz.loo(again.to_arviz(), pointwise=True).pareto_k) == 150


@pytest.mark.parametrize("settings", [{"inference": "map"}, {"inference": "nuts", "chains": 1, "draws": 8}])
def test_map_and_nuts_find_the_biases(settings):
    _, truth, ratings = crowd(30)
    model = Aggregator(Laplace(), task="regression", epochs=60, random_state=0, **settings).fit(ratings)
    assert np.corrcoef(model.annotators_["bias"], BIAS)[0, 1] > 0.9
    assert np.std(model.items_["label"] - truth) < np.std(ratings.mean(1) - truth)


def test_compare_takes_it():
    table = pplcrowd.compare(
        crowd(60)[2], task="regression", methods=[Laplace()], folds=2, epochs=60, inference="map"
    )
    assert table.loc["Laplace", "gain"] > 0
