"""`CrowdModel` against sums written out by hand, and under stock Pyro."""

from itertools import product

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, TraceEnum_ELBO
from pyro.infer.autoguide import AutoDelta, AutoLowRankMultivariateNormal, AutoNormal, init_to_mean
from pyro.infer.inspect import get_model_relations

from pplcrowd.data import Annotations, CrowdData
from pplcrowd.errors import InputError
from pplcrowd.inference import Guide, fit_model
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.predictive import latent_sites
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models import GLAD, LFCX, Classifier, ConfusionMatrix, CrowdModel, Prevalence, mlp
from pplcrowd.models.label_model import Given

ROWS = [(0, 0, 0), (0, 1, 0), (0, 2, 1), (1, 1, 2), (2, 0, 1), (2, 2, 1), (3, 0, 2), (3, 1, 2), (3, 1, 0)]
GOLD = np.array([-1, 0, -1, 2])


@pytest.fixture(autouse=True)
def own_state():
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def make(kind, likelihood="joint", gold=False, features=True):
    labels = Annotations.from_long(pd.DataFrame(ROWS, columns=["item", "annotator", "label"]))
    data = CrowdData(labels, torch.randn(4, 2) if features else None, GOLD if gold else None)
    predictor = Classifier(mlp(2, (5,), dropout=0), 5, 3) if features else Prevalence(3)
    model = CrowdModel(predictor, kind(), likelihood).build(data.sizes)
    for weight in model.parameters():
        weight.data += 0.5 * torch.randn_like(weight)  # V starts at 0, which would test nothing
    return model, data


def by_hand(model, data, values):
    """−log p(latents, labels), summing over every assignment of true labels to the whole data."""
    own = {name.split(".")[-1]: value for name, value in values.items()}
    log_prior, hidden = model.predictor.classify(data.full().x)
    ability = np.log(0.7 / 0.3) + own["crowd"] + own["ability"]

    def chance(i, r, t, y):
        if "difficulty" in own:
            right = torch.sigmoid((ability[r] + np.log(2)) * (-own["difficulty"][i]).exp() - np.log(2))
            return right if y == t else (1 - right) / 2
        with Given(values):
            row = model.annotators.log_confusion()[r, t]
        if isinstance(model.annotators, LFCX):
            row = row + (model.annotators.impact.weight[r] @ hidden[i]).view(3, 3)[t]
        return row.softmax(0)[y]

    gold = GOLD if data.labels.gold is not None else [-1] * 4
    allowed = [range(3) if known < 0 else [known] for known in gold]
    table = [[chance(i, r, t, y) for t in range(3)] for i, r, y in ROWS]
    if model.likelihood == "joint":
        total = 0
        for truth in product(*allowed):
            labels = torch.stack([table[n][truth[i]] for n, (i, _, _) in enumerate(ROWS)]).prod()
            total = total + log_prior[range(4), list(truth)].sum().exp() * labels
        total = total.log()
    else:
        total = sum(
            sum(log_prior[i, t].exp() * table[n][t] for t in allowed[i]).log()
            for n, (i, _, _) in enumerate(ROWS)
        )
    priors = [
        dist.Normal(0.0, 0.7 if name == "difficulty" else 1.0).log_prob(v).sum() for name, v in own.items()
    ]
    return -(total + sum(priors))


@pytest.mark.parametrize("kind", [ConfusionMatrix, LFCX, GLAD])
@pytest.mark.parametrize("likelihood", ["joint", "per-label"])
@pytest.mark.parametrize("gold", [False, True])
def test_enumerated_collapsed_and_brute_force_agree(kind, likelihood, gold):
    model, data = make(kind, likelihood, gold)
    values = {name: site["value"].requires_grad_() for name, site in latent_sites(model, data.full()).items()}
    conditioned, leaves = poutine.condition(model, values), [*values.values(), *model.parameters()]
    losses = [by_hand(model, data, values)]
    for model.collapsed, elbo in ((False, TraceEnum_ELBO(max_plate_nesting=1)), (True, Trace_ELBO())):
        losses.append(elbo.differentiable_loss(conditioned, lambda batch: None, data.full()))
    expected, *others = [(loss, *torch.autograd.grad(loss, leaves)) for loss in losses]
    assert all(part.abs().sum() > 0 for part in expected)
    for found in others:
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [LFCX, GLAD])
@pytest.mark.parametrize("likelihood", ["joint", "per-label"])
def test_minibatch_losses_average_to_the_full_one(kind, likelihood):
    model, data = make(kind, likelihood, gold=True)
    halves = [data.batch(np.array(rows)) for rows in ([3, 1], [0, 2])]
    with isolated():
        model.collapsed = True
        guide = Guide(model, data.full(), point=True)
        for loc in guide.locs:
            loc.data += torch.randn_like(loc)
        ours, values = Elbo(model, guide), guide.median()
        full = ours(data.full())
        torch.testing.assert_close(sum(map(ours, halves)) / 2, full)
    torch.testing.assert_close(4 * full, by_hand(model, data, values))
    model.collapsed, total = False, 0.0
    for batch in halves:
        cut = {name: value[batch.index] if name == "difficulty" else value for name, value in values.items()}
        total += TraceEnum_ELBO(max_plate_nesting=1).loss(
            poutine.condition(model, cut), lambda _: None, batch
        )
    assert total / 2 == pytest.approx(4 * full.item(), rel=1e-5)


def test_stock_pyro_is_told_of_the_classifiers_weights_and_our_own_loop_is_not():
    model, data = make(ConfusionMatrix)
    with isolated():
        assert not poutine.trace(model).get_trace(data.full()).param_nodes
    assert len(poutine.trace(model).get_trace(data.full()).param_nodes) == len(list(model.parameters())) == 4


@pytest.mark.parametrize(
    ("kind", "autoguide"),
    [(LFCX, AutoDelta), (GLAD, AutoNormal), (ConfusionMatrix, AutoLowRankMultivariateNormal)],
)
def test_stock_svi_and_autoguides_lower_the_loss(kind, autoguide):
    model, data = make(kind)
    plates = {"create_plates": model.create_plates} if kind is GLAD else {}
    guide = autoguide(poutine.block(model, hide=["true_label"]), init_loc_fn=init_to_mean, **plates)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), TraceEnum_ELBO(max_plate_nesting=1))
    head, rng = model.predictor.head.weight.detach().clone(), np.random.default_rng(0)
    losses = [np.mean([svi.step(batch) for batch in data.batches(2, rng)]) for _ in range(10)]
    assert np.mean(losses[-3:]) < losses[0] - 1
    assert not torch.equal(head, model.predictor.head.weight)


@pytest.mark.parametrize("collapsed", [False, True])
def test_stock_nuts_samples_the_continuous_latents(collapsed):
    model, data = make(ConfusionMatrix, features=False)
    model.collapsed = collapsed
    mcmc = MCMC(NUTS(model, max_tree_depth=2, max_plate_nesting=1), 4, 6, disable_progbar=True)
    mcmc.run(data.full())
    draws = mcmc.get_samples()
    assert "true_label" not in draws
    assert draws["annotators.ability"].shape == (4, 3)
    torch.testing.assert_close(draws["predictor.prevalence"].sum(-1), torch.ones(4))


def test_predictive_simulates_labels_from_the_given_latents():
    model, data = make(ConfusionMatrix, gold=True, features=False)
    sure = {"annotators.crowd": torch.full((8,), 30.0)}
    drawn = Predictive(model, sure, return_sites=["label", "true_label"])(data.full().without_labels())
    assert torch.equal(drawn["label"], drawn["true_label"][:, data.labels.item])
    assert (drawn["true_label"][:, [1, 3]] == torch.tensor([0, 2])).all()
    assert len(drawn["true_label"][:, [0, 2]].unique()) > 1


def test_the_rendered_graph_is_the_papers():
    model, data = make(ConfusionMatrix, features=False)
    batch = data.full().without_labels()
    relations = get_model_relations(model, (batch,))
    assert relations["sample_sample"]["true_label"] == ["predictor.prevalence"]
    assert {"true_label", "annotators.ability", "annotators.errors"} <= set(
        relations["sample_sample"]["label"]
    )
    assert relations["plate_sample"]["items"] == ["true_label"]
    assert "true_label" in get_model_relations(model, (data.full(),))["sample_sample"]["labels"]
    pytest.importorskip("graphviz")
    assert "true_label -> label" in pyro.render_model(model, (batch,)).source


def test_a_model_built_by_the_user_can_be_fitted_by_the_library():
    model, data = make(ConfusionMatrix, features=False)
    guide = fit_model(model, data, schedule=Schedule(5, 4, latent_rate=0.1))
    assert guide.median()["annotators.ability"].abs().sum() > 0
    assert not list(pyro.get_param_store().keys())


def test_impossible_combinations_are_refused():
    with pytest.raises(InputError, match="never compares two labels"):
        CrowdModel(Prevalence(3), ConfusionMatrix(), "per-label")
    with pytest.raises(InputError, match="features"):
        CrowdModel(Prevalence(3), LFCX())
