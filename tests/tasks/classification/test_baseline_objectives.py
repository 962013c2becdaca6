"""Each baseline's objective against its formula, written out with loops."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

from pplcrowd.data import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.em import Counts, vote_shares
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.objectives import Elbo, RobustLoss
from pplcrowd.inference.scope import isolated
from pplcrowd.models import LFCX, CrowdModel
from pplcrowd.models.annotators.crowd_layer import BiasedCrowdLayer, CrowdLayer, VectorCrowdLayer
from pplcrowd.models.annotators.lfcx import LFCXDot
from pplcrowd.models.label_model import Given
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.tasks.classification import doctor_net
from pplcrowd.tasks.classification.doctor_net import Imitation, Trust
from pplcrowd.tasks.classification.max_mig import MutualInformation
from pplcrowd.tasks.classification.raykar import NetworkEM
from simulators.datasets import generated

NA = np.nan
WIDE = np.array([[0, 1, NA, 0], [2, NA, NA, NA], [1, 1, 2, 1], [NA, 0, 2, NA], [NA, NA, 0, 2]])
LABELS = [(n, r, int(WIDE[n, r])) for n, r in np.ndindex(WIDE.shape) if not np.isnan(WIDE[n, r])]
GOLD = np.array([-1, -1, 2, -1, -1])
X = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)


@pytest.fixture(autouse=True)
def scope():
    with isolated():
        torch.manual_seed(0)
        yield


def crowd(gold=None):
    return CrowdData(Annotations.from_wide(WIDE), X, gold)


def classifier():
    return Classifier(nn.Flatten(), 2, 3)


def predictions(predictor):
    return predictor.classify(torch.tensor(X))[0].exp().detach().numpy()


def shaken(annotators, data):
    """A per-label model, and a point guide away from its start."""
    model = CrowdModel(classifier(), annotators, "per-label", collapsed=True).build(data.sizes)
    guide = Guide(model, data.full(), point=True)
    for parameter in (*guide.parameters(), *model.annotators.parameters()):
        nn.init.normal_(parameter)
    return model, guide


def transitions(model, guide, data):
    with Given(guide.median()):
        return model.annotators.log_transition(model.before_labels(data.full())[1]).exp().detach().numpy()


@pytest.mark.parametrize("layer", [CrowdLayer, VectorCrowdLayer, BiasedCrowdLayer])
@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("ce", lambda p: -np.log(p)),
        ("gce", lambda p: (1 - p**0.7) / 0.7),
        ("sl", lambda p: -0.1 * np.log(p) - (1 - p) * np.log(1e-4)),
    ],
)
def test_the_crowd_layer_is_a_softmax_of_weighted_probabilities(layer, loss, formula):
    data = crowd(GOLD)
    model, guide = shaken(layer(), data)
    values = {name.split(".")[-1]: value.numpy() for name, value in guide.median().items()}
    sigma, total, at_one_hot = predictions(model.predictor), 0.0, []
    for n, r, y in LABELS:
        own = values["own"][r].T if layer is CrowdLayer else np.diag(values["own"][r])
        weights, bias = (1 + values["crowd"]) * np.eye(3) + own, values.get("bias", np.zeros((4, 3)))[r]
        at_one_hot.append([softmax(weights[:, t] + bias) for t in range(3)])
        if GOLD[n] < 0:
            total += formula(softmax(weights @ sigma[n] + bias)[y])
        else:
            total += formula(sigma[n, GOLD[n]] * at_one_hot[-1][GOLD[n]][y])
    total += sum((value**2 + np.log(2 * np.pi)).sum() / 2 for value in values.values())
    objective = Elbo(model, guide) if loss == "ce" else RobustLoss(model, guide, loss)
    assert objective(data.full()).item() == pytest.approx(total / 5, rel=1e-5)
    np.testing.assert_allclose(transitions(model, guide, data), at_one_hot, rtol=1e-4)


def test_the_crowd_layers_small_batches_average_to_the_whole():
    data = crowd()
    objective = Elbo(*shaken(CrowdLayer(), data))
    singles = [objective(data.batch(np.array([n]))).item() for n in range(5)]
    assert np.mean(singles) == pytest.approx(objective(data.full()).item(), rel=1e-5)


@pytest.mark.parametrize(("stated", "diagonal"), [(None, np.e / (np.e + 2)), (0.9, 0.9)])
def test_the_crowd_layer_starts_at_the_identity_or_the_stated_accuracy(stated, diagonal):
    data = crowd()
    model = CrowdModel(classifier(), CrowdLayer(stated), "per-label", collapsed=True).build(data.sizes)
    start = transitions(model, Guide(model, data.full(), point=True), data)
    np.testing.assert_allclose(start.diagonal(axis1=1, axis2=2), diagonal, rtol=1e-5)


def test_the_dot_variant_multiplies_the_matrices_that_lfcx_adds():
    data = crowd()
    model, guide = shaken(LFCXDot(), data)
    plain = CrowdModel(classifier(), LFCX(), "per-label", collapsed=True).build(data.sizes)
    log_pi, v = np.log(transitions(plain, guide, data)), model.annotators.impact.weight.detach().numpy()
    expected = [softmax((v[r] @ X[n]).reshape(3, 3) @ log_pi[k], 1) for k, (n, r, _) in enumerate(LABELS)]
    np.testing.assert_allclose(transitions(model, guide, data), expected, atol=1e-5)


@pytest.mark.parametrize("cells", [1, 10**6])
def test_the_doctor_nets_prediction_and_both_losses(cells, monkeypatch):
    monkeypatch.setattr(doctor_net, "_CELLS", cells)
    data = crowd()
    net = doctor_net.DoctorNet(nn.Flatten(), 2, data.sizes)
    weight, bias, trust = (nn.init.normal_(p).detach().numpy() for p in (net.weight, net.bias, net.trust))
    heads = np.array([[softmax(weight[r] @ x + bias[r]) for r in range(4)] for x in X])
    np.testing.assert_allclose(predictions(net), softmax(trust) @ heads, rtol=1e-5)

    model = nn.ModuleDict({"predictor": net})
    imitation = -sum(np.log(heads[n, r, y]) for n, r, y in LABELS) / 5
    assert Imitation(model)(data.full()).item() == pytest.approx(imitation, rel=1e-5)

    total = 0.0
    for n, _, y in LABELS:
        others = np.isnan(WIDE[n]) if np.isnan(WIDE[n]).any() else np.ones(4, dtype=bool)
        total -= np.log(softmax(trust[others]) @ heads[n, others, y]) / np.isfinite(WIDE[n]).sum()
    objective = Trust(model, torch.tensor(X), vote_shares(data))
    assert objective(data.full()).item() == pytest.approx(total / 5, rel=1e-5)


def test_max_mig_is_the_gain_of_the_full_matrix_of_pairs():
    data, p = crowd(GOLD), np.array([0.5, 0.3, 0.2])
    confusions = np.random.default_rng(0).dirichlet(np.ones(3), (4, 3))
    model = nn.ModuleDict({"predictor": classifier()})
    gain = MutualInformation(model, torch.tensor(confusions).float(), torch.tensor(p).float())
    g = np.tile(p, (5, 1))
    for n, r, y in LABELS:
        g[n] *= confusions[r, :, y] + 0.01
    g[2] = [0, 0, 1]
    s = predictions(model.predictor) @ (g / g.sum(1, keepdims=True) / p).T
    expected = np.mean(1 + np.log(s.diagonal())) - s[~np.eye(5, dtype=bool)].mean()
    assert gain(data.full()).item() == pytest.approx(-expected, abs=1e-5)
    assert gain(data.batch(np.array([0]))).isfinite()


def test_an_em_round_is_equations_3_to_5_once_an_epoch():
    data, model = crowd(GOLD), nn.ModuleDict({"predictor": classifier()})
    start = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    em = NetworkEM(model, data, Counts(data, prior_strength=0), torch.tensor(start).float(), batch_size=3)
    q = start
    for _ in range(2):
        counts = np.zeros((4, 3, 3))
        for n, r, y in LABELS:
            counts[r, :, y] += q[n]
        q = predictions(model.predictor).copy()
        for n, r, y in LABELS:
            q[n] *= counts[r, :, y] / counts[r].sum(1)
        q[2] = [0, 0, 1]
        q /= q.sum(1, keepdims=True)
        for batch in data.batches(3):
            loss = -(q * np.log(predictions(model.predictor))).sum(1)[batch.index].mean()
            assert em(batch).item() == pytest.approx(loss, rel=1e-4)
            np.testing.assert_allclose(em.targets, q, atol=1e-5)


def test_the_e_step_sees_the_network_without_dropout():
    made = generated()
    data = CrowdData(made.labels, made.X_train.to_numpy(copy=True))
    model = nn.ModuleDict({"predictor": Classifier(nn.Dropout(0.9), 8, 3)})
    first, second = (NetworkEM(model, data, Counts(data), vote_shares(data), 200) for _ in range(2))
    first.renew()
    second.renew()
    assert torch.equal(first.targets, second.targets) and model.predictor.network.training
