import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from scipy.special import expit

from pplcrowd import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.scope import isolated
from pplcrowd.tasks.pairwise.model import ComparisonModel, Judges, Rewards
from pplcrowd.tasks.pairwise.pairs import Pairs
from pplcrowd.tasks.pairwise.scores import ComparisonFit
from simulators.pairwise import crowd


def model_of(kind, *sizes, pooled=True):
    labels = Annotations.from_long(crowd(kind, *sizes).labels, task="pairwise")
    pairs = Pairs.of(labels)
    model = ComparisonModel(Rewards(torch.zeros(labels.n_items, 0)), pairs, None, pooled)
    return labels, pairs, model, CrowdData(pairs.labels)


@pytest.mark.parametrize("margin", [None, 0.4])
def test_the_outcomes_are_a_mixture_of_two_ordered_logits(margin):
    judges = Judges(*(None if value is None else torch.tensor(value) for value in (-1.3, 0.2, 0.25, margin)))
    difference, edge = torch.linspace(-4, 4, 9), margin or 0

    def ordered(lead):
        return np.diff(np.c_[0 * lead, expit(lead - edge), expit(lead + edge), 0 * lead + 1])

    def expected(d):
        return 0.75 * ordered(0.2 - 1.3 * d) + 0.25 * ordered(0.2 + 0 * d)

    d = difference.double().numpy()
    np.testing.assert_allclose(judges.probabilities(difference), expected(d), atol=1e-6)
    np.testing.assert_allclose(
        judges.slopes(difference), (expected(d + 1e-5) - expected(d - 1e-5)) / 2e-5, atol=1e-6
    )


def test_the_likelihood_is_the_sum_over_the_rows_and_batches_add_up_to_it():
    labels, _, model, data = model_of("probit with ties", 6, 3, 40)
    torch.manual_seed(0)
    drawn = poutine.trace(model.latents).get_trace()
    latents, expected = drawn.nodes["_RETURN"]["value"], 0.0
    for left, right, who, label in zip(
        labels.item, labels.further["right"], labels.annotator, labels.label, strict=True
    ):
        one = Judges(*(part[who] for part in latents.judges))
        expected += float(one.probabilities(latents.score[left] - latents.score[right])[label].log())

    def log_likelihood(batch):
        site = poutine.trace(poutine.replay(model, drawn)).get_trace(batch).nodes["labels"]
        return float(site["fn"].log_factor) / batch.scale

    assert log_likelihood(data.full()) == pytest.approx(expected, rel=1e-5)
    assert sum(map(log_likelihood, data.batches(7, np.random.default_rng(0)))) == pytest.approx(
        expected, rel=1e-5
    )


def test_it_works_with_stock_svi_and_predictive():
    labels, _, model, data = model_of("graded", 6, 3, 60)
    with pyro.get_param_store().scope():
        pyro.set_rng_seed(0)
        guide = AutoNormal(model)
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
        losses = [svi.step(data.full()) for _ in range(30)]
        simulated = Predictive(model, guide=guide, num_samples=3)(data.full().without_labels())["label"]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
    assert simulated.shape == (3, labels.n_labels) and set(simulated.unique().tolist()) == {0, 2}


def test_the_scores_errors_have_the_inverse_of_the_hessian_for_their_covariance():
    labels, pairs, model, data = model_of("neighbours", 40, 3, 2000, pooled=False)
    with isolated():
        fit = ComparisonFit(model, Guide(model, data.labels), pairs, data)
        fit.start(None)
    score, spread = fit.latents().score, fit.latents().spread
    sign = torch.tensor(1.0 - labels.label)

    def loss(s):
        lead = s[labels.item] - s[labels.further["right"]]
        return -torch.nn.functional.logsigmoid(sign * lead).sum() + (s / spread).square().sum() / 2

    assert torch.func.grad(loss)(score).abs().max() < 0.01
    hessian, centring = torch.autograd.functional.hessian(loss, score).numpy(), np.eye(40) - 1 / 40
    exact = np.sqrt(np.diag(centring @ np.linalg.inv(hessian) @ centring))
    errors = fit.score_errors([score], pairs.group, 4000, np.random.default_rng(0))
    np.testing.assert_allclose(errors.std(1), exact, rtol=0.05)
    assert np.mean(exact * np.sqrt(np.diag(hessian))) > 1.1, "the mean field would have done as well"
