import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroSample
from scipy import stats

from pplcrowd import Aggregator, CrowdClassifier, CrowdWarning, InputError
from pplcrowd.data import CrowdData
from pplcrowd.inference import Schedule, Trainer, fit_model, nuts, sample_nuts, simulate_crowd
from pplcrowd.models import LFCX, AnnotatorModel, CrowdModel, FixedPredictor, OneCoin

few_draws = pytest.mark.filterwarnings("ignore:.*NUTS")


class SharedCoin(AnnotatorModel):
    def build(self, sizes):
        self.right = PyroSample(dist.Beta(3.0, 1.0))

    def log_prob(self, label, context):
        return torch.where(label[:, None] == torch.arange(2), self.right, 1 - self.right).log()


def test_draws_follow_the_posterior_found_on_a_grid():
    """Few labels, a bounded latent and hidden true labels: wrong without the Jacobian or the sum over t."""
    wide = np.array([[0, 0, 0], [1, 1, 0], [1, 1, 1], [0, 0, 0]])
    prior = np.array([[0.9, 0.1], [0.3, 0.7], [0.2, 0.8], [0.5, 0.5]])
    data = CrowdData(Aggregator("majority-vote").fit(wide).result_.annotations)
    model = CrowdModel(FixedPredictor(torch.tensor(prior).float().log()), SharedCoin()).build(data.sizes)
    guide = fit_model(model, data, "svi", schedule=Schedule(20, 4, latent_rate=0.1))
    draws = sample_nuts(model, data, guide, chains=2, draws=250, warmup=40, trainer=Trainer(0))
    sampled = np.array([float(values["annotators.right"]) for values in draws])

    grid = np.linspace(0, 1, 2001)[:, None]
    ones = wide.sum(1)
    items = prior[:, 0] * grid ** (3 - ones) * (1 - grid) ** ones + prior[:, 1] * grid**ones * (1 - grid) ** (
        3 - ones
    )
    density = stats.beta.pdf(grid[:, 0], 3, 1) * items.prod(1)
    mean = np.average(grid[:, 0], weights=density)
    assert sampled.mean() == pytest.approx(mean, abs=0.025)
    assert sampled.std() == pytest.approx(
        np.average((grid[:, 0] - mean) ** 2, weights=density) ** 0.5, rel=0.3
    )
    assert not draws.stats["diverging"].any()
    assert not model.collapsed
    thinned = draws.thinned(5)
    assert thinned.numbers().tolist() == [0, 50, 100, 150, 200]
    np.testing.assert_array_equal([float(v["annotators.right"]) for v in thinned], sampled[::50])


def test_the_compiled_gradient_is_autograds_and_branching_code_is_left_alone():
    def smooth(point):
        return point.logsumexp(0) + point.square().sum()

    def branching(point):
        return point.square().sum() if point[0] > 0 else point.abs().sum()

    points, point = torch.tensor([[1.0, 2.0], [0.5, -1.0]]), torch.tensor([-3.0, 0.2], requires_grad=True)
    compiled = nuts._compiled(smooth, points)
    assert compiled is not smooth
    torch.testing.assert_close(
        torch.autograd.grad(compiled(point), point), torch.autograd.grad(smooth(point), point)
    )
    assert nuts._compiled(branching, points) is branching


@few_draws
def test_chains_start_apart_and_agree_on_the_naming_that_gold_gives():
    liars = {"crowd": -2.2, "ability": 0.0}  # right about 20% of the time
    crowd = simulate_crowd(OneCoin(), n_items=80, n_annotators=5, n_classes=2, latents=liars, random_state=0)
    fit = Aggregator("one-coin", inference="nuts", chains=3, draws=15, epochs=90, random_state=0)
    groups = fit.fit(crowd.labels, crowd.truth[:10], random_gold=True).result_.posterior
    by_chain = groups["posterior"]["accuracy"].mean(("draw", "annotator"))
    np.testing.assert_allclose(by_chain, [crowd.accuracy.mean()] * 3, atol=0.06)
    assert len(set(by_chain.to_numpy())) == 3
    assert set(groups["sample_stats"]) == {"lp", "energy", "step_size", "n_steps", "diverging"}
    assert (groups["sample_stats"]["energy"] > -groups["sample_stats"]["lp"] - 1).all()
    assert groups["log_likelihood"]["labels"].shape == (3, 15, 80)


@few_draws
def test_a_classifier_is_trained_first_and_then_held_fixed():
    crowd = simulate_crowd(LFCX(), n_items=40, n_annotators=4, n_classes=2, labels_per_item=3, random_state=0)
    options = {"epochs": 6, "hidden": (4,), "draws": 6, "random_state": 0}
    first, second, svi = (
        CrowdClassifier("lfcx", inference=kind, chains=chains, **options).fit(crowd.X, crowd.labels)
        for kind, chains in (("nuts", 1), ("nuts", 1), ("svi", None))
    )
    np.testing.assert_array_equal(first.predict_proba(crowd.X), svi.predict_proba(crowd.X))
    pd.testing.assert_frame_equal(first.annotators_, second.annotators_)
    assert "may be too high" in svi.result_.notes[-1]
    assert not first.annotators_.equals(svi.annotators_)
    assert all(weight.requires_grad for weight in first.model_.parameters())


def test_chains_that_have_not_converged_are_reported(monkeypatch):
    def stuck(potential, start, warmup, draws, kept, advance):
        columns = {"lp": np.zeros(draws), "diverging": np.ones(draws, dtype=bool)}
        return start + 0.01 * torch.randn(draws, len(start)), columns

    monkeypatch.setattr(nuts, "_run_chain", stuck)
    crowd = simulate_crowd(OneCoin(), n_items=40, n_annotators=5, latents={"crowd": 1.0}, random_state=0)
    with pytest.warns(CrowdWarning, match="R-hat"), pytest.warns(CrowdWarning, match="diverged in 16"):
        Aggregator("dawid-skene", inference="nuts", chains=2, draws=8, epochs=3, random_state=0).fit(
            crowd.labels
        )


def test_what_nuts_cannot_do_is_refused(monkeypatch):
    crowd = simulate_crowd(LFCX(), n_items=40, n_annotators=5, random_state=0)
    with pytest.raises(InputError, match="not a likelihood"):
        CrowdClassifier("lfcx", inference="nuts", loss="gce").fit(crowd.X, crowd.labels)
    monkeypatch.setattr(nuts, "MOST_CELLS", 100)
    with pytest.raises(InputError, match=r"at most 100 .* svi"):
        Aggregator("one-coin", inference="nuts").fit(crowd.labels)
