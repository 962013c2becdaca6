"""The models of levels and of tag sets, against sums written out by hand and against their own simulations."""

import itertools
from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.poutine.util import prune_subsample_sites
from scipy.special import expit, logit, softmax
from scipy.stats import norm

from pplcrowd.data import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.tasks.multi_label.model import TickRates
from pplcrowd.tasks.multi_label.tag_sets import TagSets
from pplcrowd.tasks.ordinal.model import CutScale, DistinctLevels, describe_confusions
from simulators import multi_label, ordinal


def levels(n_items=12):
    made = ordinal.crowd("continuous", n_items, 4, 3)
    return Annotations.from_long(made.labels, task="ordinal", classes=range(1, 6))


def tag_sets(n_items=12):
    made = multi_label.crowd("generous", n_items, 4, 3, n_tags=3)
    return Annotations.from_long(made.labels, task="multi-label")


def drawn(model):
    torch.manual_seed(1)
    data = CrowdData(model.labels)
    trace = pyro.poutine.trace(model.build(data.sizes)).get_trace(data.full())
    latents = {name: trace.nodes[name]["value"] for name in prune_subsample_sites(trace).stochastic_nodes}
    return latents, {name: value.double().numpy() for name, value in latents.items()}


def test_tag_sets_have_the_likelihood_and_the_posterior_of_a_sum_over_all_sets():
    labels, scores = tag_sets(), torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
    model, gold = TickRates(labels, scores=scores), np.array([labels.n_classes - 1] + [-1] * 11)
    (latents, v), members = drawn(model), TagSets.of(labels.classes).members().toarray()
    ticks, sets = members[labels.label], np.array(list(itertools.product([0, 1], repeat=3)))
    rate = (ticks.sum(0) + 0.5) / (len(ticks) + 1)
    notice, invent = (
        v[name]
        + v[f"{name}_spread"] * v[f"tag_{name}"]
        + v[f"own_{name}_spread"] * v[f"own_{name}"][labels.annotator, None]
        + v["own_tag_spread"] * v["own_tag"][labels.annotator]
        for name in ("notice", "invent")
    )
    logits, joint = logit(rate) + v["prevalence"] + v["gain"] * scores.numpy(), 0
    for share, skill in ((expit(-v["hard_share"]), 1), (expit(v["hard_share"]), expit(v["hard_skill"]))):
        part = share * softmax(logits @ sets.T + v["log_size_weight"][sets.sum(1)], 1)
        for row, item in enumerate(labels.item):
            odds = np.where(sets, notice[row], logit(rate.mean() / 6) + invent[row])
            chance = expit(skill * odds + (1 - skill) * (logit(rate) + v["hard_offset"]))
            part[item] *= np.where(ticks[row], chance, 1 - chance).prod(1)
        joint = joint + part
    expected = joint.sum(1)
    expected[0] = joint[0, (sets == members[-1]).all(1)].item()

    batch = CrowdData(labels, gold=gold).full()
    np.testing.assert_allclose(model.at(latents, model.log_likelihood, batch), np.log(expected), atol=2e-4)
    np.testing.assert_allclose(
        model.at(latents, model.posterior, batch), joint @ sets / joint.sum(1)[:, None], atol=1e-4
    )


@pytest.mark.parametrize(
    ("kind", "labels"), [(DistinctLevels, levels), (CutScale, levels), (TickRates, tag_sets)]
)
def test_errors_are_uncorrelated_in_the_models_own_simulation_and_not_where_labels_are_copied(kind, labels):
    labels = labels(3000)
    model, batch = kind(labels), CrowdData(labels).full()
    latents, _ = drawn(model)
    given = model.at(latents, model.simulate, batch.without_labels())
    if given.dim() == 2:
        given = (given[:, None] == model.members).all(2).int().argmax(1)
    copied = given.view(-1, 3)[:, [0, 0, 0]].flatten()
    (own, squares), (shared, more) = (
        model.at(latents, model.error_moments, replace(batch, label=each)).sum(0) for each in (given, copied)
    )
    assert abs(own / squares) < 0.02 and shared / more > 0.3


@pytest.mark.parametrize("n_items", [5, 30])  # with few labels, the table of all answers is not made
def test_the_cut_scale_has_the_likelihood_of_the_graded_response_model(n_items):
    labels, scores = levels(n_items), torch.linspace(-1, 1, n_items)
    model = CutScale(labels, scores=scores)
    latents, v = drawn(model)
    shares = (np.bincount(labels.label, minlength=5) + 0.5) / (labels.n_labels + 2.5)
    slope, z = v["slope"] * np.exp(v["slope_spread"] * v["own_slope"]), np.linspace(-8, 8, 2001)
    own = softmax(np.log(shares) + v["offset"] + v["offset_spread"] * v["own_offset"], 1)
    cuts = norm.ppf(own.cumsum(1)[:, :-1]) * np.exp(v["stretch_spread"] * v["own_stretch"])[:, None]
    cuts += v["shift_spread"] * v["own_shift"][:, None]
    rho = v["gain"] / np.hypot(1, v["gain"])
    joint = norm.pdf(z, rho * scores.numpy()[:, None], np.sqrt(1 - rho**2)) * (z[1] - z[0])
    for item, who, given in zip(labels.item, labels.annotator, labels.label, strict=True):
        edges = np.r_[-np.inf, cuts[who], np.inf][given : given + 2, None] * np.sqrt(slope[who] ** 2 + 2.9)
        joint[item] *= 0.99 * np.diff(expit(edges - slope[who] * z), axis=0)[0] + 0.01 * shares[given]
    found = model.at(latents, model.log_likelihood, CrowdData(labels).full())
    np.testing.assert_allclose(found, np.log(joint.sum(1)), atol=0.02)


def test_distinct_levels_have_the_likelihood_and_the_posterior_of_a_sum_over_the_levels():
    labels, gold = levels(), np.array([3] + [-1] * 11)
    model = DistinctLevels(labels)
    latents, v = drawn(model)
    shares = softmax(np.log(np.bincount(labels.label, minlength=5) + 0.5) + v["shares"])
    joint, steps = np.tile(shares, (12, 1)), np.r_[0, v["step"].cumsum()]
    for item, who, given in zip(labels.item, labels.annotator, labels.label, strict=True):
        offset = v["offset"] + v["offset_spread"] * v["own_offset"][who]
        offset += v["shift_spread"] * v["own_shift"][who] * np.arange(-2, 3)
        slope = v["slope"] * np.exp(v["slope_spread"] * v["own_slope"][who])
        joint[item] *= [softmax(offset - slope * steps[abs(np.arange(5) - true)])[given] for true in range(5)]
    batch = CrowdData(labels, gold=gold).full()
    expected = np.r_[joint[0, 3], joint.sum(1)[1:]]
    np.testing.assert_allclose(model.at(latents, model.log_likelihood, batch), np.log(expected), atol=2e-4)
    np.testing.assert_allclose(
        model.at(latents, model.posterior, batch), joint / joint.sum(1)[:, None], atol=1e-4
    )


@pytest.mark.parametrize("kind", [DistinctLevels, CutScale])
def test_the_confusions_are_those_of_the_models_own_simulation(kind):
    labels = levels(20_000)
    model, batch = kind(labels), CrowdData(labels).full().without_labels()
    latents, _ = drawn(model)
    sites = pyro.poutine.trace(pyro.condition(model, latents)).get_trace(batch).nodes
    counts = np.zeros((4, 5, 5))
    np.add.at(
        counts, (labels.annotator, sites["true_label"]["value"][labels.item], sites["label"]["value"]), 1
    )
    confusion = model.summary(CrowdData(labels), None).of(latents)["confusion"].numpy()
    expected = confusion * counts.sum(2, keepdims=True)
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected + 1)).all()


def test_an_annotator_who_is_always_one_level_too_high_has_a_bias_and_no_noise():
    confusion, shares = torch.eye(4)[[1, 2, 3, 3]][None], torch.tensor([0.5, 0.25, 0.25, 0])
    found = {name: value[0].tolist() for name, value in describe_confusions(confusion, shares).items()}
    assert found == {"accuracy": 0, "bias": 1, "noise_sd": 0, "threshold": [0, 0.5, 0.75]}


@pytest.mark.parametrize(("kind", "labels"), [(CutScale, levels), (TickRates, tag_sets)])
def test_stock_pyro_fits_and_simulates(kind, labels):
    labels = labels(60)
    model, batch = kind(labels), CrowdData(labels).full()
    model.build(batch.sizes)
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        guide = AutoNormal(model)
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
        losses = [svi.step(batch) for _ in range(20)]
        again = Predictive(model, guide=guide, num_samples=2)(batch.without_labels())["label"]
    assert np.mean(losses[-5:]) < losses[0] - 10
    assert again.shape[1:] == model.observed(batch).shape
