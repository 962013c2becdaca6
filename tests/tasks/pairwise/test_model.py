import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from scipy.optimize import minimize
from scipy.special import expit

from pplcrowd import Aggregator, Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.tasks.pairwise.model import ComparisonModel, Judges, OrderedLogit
from pplcrowd.tasks.pairwise.pairs import Pairs
from simulators.pairwise import crowd


def model_of(kind, *sizes):
    labels = Annotations.from_long(crowd(kind, *sizes).labels, task="pairwise")
    pairs, ones = Pairs.of(labels), torch.ones(labels.n_annotators)
    judges = Judges(bool((labels.label == 1).any()), ones / len(ones), ones)
    sides, data = torch.tensor(np.stack([pairs.left, pairs.right])), CrowdData(pairs.labels)
    return labels, ComparisonModel(judges, sides, torch.zeros(labels.n_items)).build(data.sizes), data


def ordered(lead, margin):
    """(L, 3) the chances of left, tie and right."""
    return np.diff(np.c_[0 * lead, expit(lead - margin), expit(lead + margin), 0 * lead + 1])


@pytest.mark.parametrize("margin", [None, 0.4])
def test_the_outcomes_are_a_mixture_of_two_ordered_logits(margin):
    lead = np.linspace(-4, 4, 9)
    given = OrderedLogit(
        *(None if each is None else torch.tensor(each) for each in (lead, margin, 0.2, 0.25))
    )
    expected = 0.75 * ordered(lead, margin or 0) + 0.25 * ordered(0.2 + 0 * lead, margin or 0)
    np.testing.assert_allclose(given.log_prob(torch.arange(3)[:, None]).exp().T, expected, atol=1e-6)


def test_the_likelihood_is_the_sum_over_the_rows_and_batches_add_up_to_it():
    labels, model, data = model_of("probit with ties", 6, 3, 40)
    torch.manual_seed(0)
    drawn = poutine.trace(model.draw_latents).get_trace(data.full())
    score, who = drawn.nodes["score"]["value"].numpy(), labels.annotator
    sharpness, bias, guess, margin = (
        drawn.nodes[f"annotators.own_{name}"]["value"].numpy()
        for name in ("sharpness", "bias", "guess", "margin")
    )
    sharpness, guess = sharpness / np.sqrt(np.mean(sharpness**2)), expit(guess)[who, None]
    lead = bias[who] + sharpness[who] * (score[labels.item] - score[labels.further["right"]])
    chances = (1 - guess) * ordered(lead, margin[who]) + guess * ordered(bias[who], margin[who])
    expected = np.log(chances[np.arange(40), labels.label]).sum()

    def log_likelihood(batch):
        site = poutine.trace(poutine.replay(model, drawn)).get_trace(batch).nodes["labels"]
        return float(site["fn"].log_factor) / batch.scale

    assert log_likelihood(data.full()) == pytest.approx(expected, rel=1e-4)
    assert sum(map(log_likelihood, data.batches(7, np.random.default_rng(0)))) == pytest.approx(
        expected, rel=1e-4
    )


def test_it_works_with_stock_svi_and_predictive():
    labels, model, data = model_of("graded", 6, 3, 60)
    with pyro.get_param_store().scope():
        pyro.set_rng_seed(0)
        guide = AutoNormal(model)
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
        losses = [svi.step(data.full()) for _ in range(30)]
        simulated = Predictive(model, guide=guide, num_samples=3)(data.full().without_labels())["label"]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
    assert simulated.shape == (3, labels.n_labels) and set(simulated.unique().tolist()) == {0, 2}


def test_the_scores_errors_have_the_inverse_of_the_hessian_for_their_covariance():
    labels = Annotations.from_long(crowd("neighbours", 40, 3, 6000).labels, task="pairwise")
    fit = Aggregator("bradley-terry", task="pairwise", draws=4000, random_state=0).fit(labels)
    sign, spread = torch.tensor(1.0 - labels.label), float(fit.latents_["spread"])

    def loss(s):
        lead = s[labels.item] - s[labels.further["right"]]
        return -torch.nn.functional.logsigmoid(sign * lead).sum() + (s / spread).square().sum() / 2

    hessian = torch.autograd.functional.hessian(loss, torch.tensor(fit.items_["score"].to_numpy())).numpy()
    centring = np.eye(40) - 1 / 40
    exact = np.sqrt(np.diag(centring @ np.linalg.inv(hessian) @ centring))
    np.testing.assert_allclose(fit.items_["sd"], exact, rtol=0.06)
    assert np.mean(exact * np.sqrt(np.diag(hessian))) > 1.1, "the mean field would have done as well"


def test_bradley_terry_on_many_repeated_pairs_is_the_maximum_likelihood():
    labels = Annotations.from_long(crowd("probit with ties", 6, 20, 60_000).labels, task="pairwise")
    left, right = np.divmod(np.arange(36), 6)
    counts = np.bincount(3 * labels.subject + labels.label, minlength=108).reshape(36, 3)

    def loss(x):
        return -(counts * np.log(ordered(x[left] - x[right], np.exp(x[6])))).sum() / 1000

    best = minimize(loss, np.zeros(7)).x[:6]
    items = Aggregator("bradley-terry", task="pairwise", random_state=0).fit(labels).items_
    assert ((items["score"] - best + best.mean()).abs() < 0.5 * items["sd"]).all()
