"""`fit_model` with a guide or an optimiser of the user's own."""

from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer.autoguide import AutoDelta, AutoMultivariateNormal, AutoNormal
from torch.distributions import constraints

from pplcrowd import InputError
from pplcrowd.data import CrowdData
from pplcrowd.inference import Schedule, Trainer, fit_model, simulate_crowd
from pplcrowd.models import GLAD, LFCX, Classifier, CrowdModel, OneCoin, Prevalence

CROWD = simulate_crowd(OneCoin(), n_items=200, n_annotators=5, random_state=0)
DATA, SCHEDULE = CrowdData(CROWD.labels), Schedule(120, 200, latent_rate=0.1)


@pytest.fixture(autouse=True)
def own_store():
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def built(annotators=OneCoin):
    return CrowdModel(Prevalence(3), annotators()).build(DATA.sizes)


def skill(model):
    return (model.annotators.crowd + model.annotators.ability).numpy()


@pytest.fixture(scope="module")
def expected():
    model = built()
    fit_model(model, DATA, "svi", schedule=SCHEDULE)
    return skill(model)


def by_hand(batch):
    for name, shape in (("crowd", ()), ("ability", (5,))):
        scale = pyro.param(f"{name} sd", torch.full(shape, 0.1), constraint=constraints.positive)
        pyro.sample(f"annotators.{name}", dist.Normal(pyro.param(name, torch.zeros(shape)), scale).to_event())
    pyro.sample("predictor.prevalence", dist.Dirichlet(torch.full((3,), 60.0)))


@pytest.mark.parametrize("guide", [AutoNormal, AutoMultivariateNormal, AutoDelta, by_hand])
def test_any_guide_finds_what_ours_does(guide, expected):
    model = built()
    trained = fit_model(model, DATA, schedule=SCHEDULE, guide=guide)
    assert trained is guide or type(trained) is guide
    np.testing.assert_allclose(skill(model), expected, atol=0.25)
    assert np.ptp(expected) > 1
    if guide is AutoNormal:  # without the entropy's term, the widths would fall to 0
        assert (trained.scales.annotators.ability > 0.1).all() and not list(pyro.get_param_store())


@pytest.mark.parametrize(
    "optim", [pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.97}), partial(torch.optim.Adam, lr=0.05)]
)
def test_an_optimiser_takes_the_place_of_the_schedules_rates(optim, expected):
    model, trainer = built(), Trainer()
    fit_model(model, DATA, schedule=Schedule(80, 200, latent_rate=0), trainer=trainer, optim=optim)
    np.testing.assert_allclose(skill(model), expected, atol=0.25)
    assert trainer.optimizer == "adam"


def test_pyros_optimiser_finds_each_parameters_name():
    model = built()
    guide = AutoNormal(model)
    optim = pyro.optim.Adam(lambda name: {"lr": 0.1 * ("ability" in name)})
    assert fit_model(model, DATA, schedule=Schedule(3, 200), guide=guide, optim=optim) is guide
    assert model.annotators.crowd == 0 and model.annotators.ability.abs().sum() > 0.1


def test_minibatches_with_latents_by_item_and_gold():
    model, gold = built(GLAD), np.where(np.arange(200) < 10, CROWD.truth, -1)
    guide = AutoNormal(model, create_plates=model.create_plates)
    fit_model(
        model, CrowdData(CROWD.labels, gold=gold), schedule=Schedule(6, 50, latent_rate=0.1), guide=guide
    )
    assert guide.median()["difficulty"].shape == (200,) and (guide.median()["difficulty"] != 0).all()


def test_a_network_trains_in_its_two_stages():
    model, trainer = CrowdModel(Classifier(torch.nn.Identity(), 3, 3), LFCX()), Trainer()
    data = CrowdData(CROWD.labels, np.eye(3)[CROWD.truth])
    fit_model(model, data, schedule=Schedule(20, 200, 0.1), trainer=trainer, guide=AutoNormal)
    assert len({record["stage"] for record in trainer.history}) == 2 and model.annotators.impact.weight.any()
    assert model.predictor.classify(torch.eye(3))[0].argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"guide": "normal"}, "takes a Pyro guide"),
        ({"guide": lambda batch: None}, "no draws of the model's latents"),
        (
            {"guide": lambda batch: (by_hand(batch), pyro.sample("coin", dist.Bernoulli(0.5)))},
            "without rsample",
        ),
        ({"optim": "adam"}, "one of Pyro's optimisers"),
    ],
)
def test_what_cannot_be_used_says_why(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_model(built(), DATA, **arguments)
