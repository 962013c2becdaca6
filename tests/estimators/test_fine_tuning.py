import pytest
import torch
from sklearn.exceptions import NotFittedError
from torch import nn

import pplcrowd
from pplcrowd.models.predictors.networks import cnn, is_pretrained
from tests.every_method import abridge, make

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


def pretrained():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(30, 12), nn.BatchNorm1d(12), nn.Linear(12, 6), nn.BatchNorm1d(6))
        nn.init.normal_(network[1].weight, 1, 0.1)
    return network


def fitted(case="classification/lfcx", **settings):
    defaults = {"hidden": None, "epochs": None, "batch_size": None}
    estimator, arguments = make(f"{case}/features", **defaults | settings)
    return estimator.fit(*arguments)


def changed(before, after):
    return {name for name, value in before.state_dict().items() if not value.equal(after.state_dict()[name])}


def test_a_trained_or_frozen_network_is_told_from_a_fresh_one():
    fresh = [cnn(), nn.TransformerEncoderLayer(8, 2), nn.LazyBatchNorm1d(), nn.PReLU(3), nn.Flatten()]
    fresh.append(nn.Sequential(nn.Embedding(5, 3).requires_grad_(False), nn.Linear(3, 2)))
    assert not any(map(is_pretrained, fresh))
    assert is_pretrained(pretrained()) and is_pretrained(nn.Linear(3, 2).requires_grad_(False))


@pytest.mark.parametrize("case", ["classification/lfc0", "classification/majority-vote", "regression/mean"])
@pytest.mark.parametrize(
    ("stated", "backbone", "head"), [(None, 1e-4, 3e-3), (1e-5, 1e-5, 3e-3), (0.1, 0.1, 0.1)]
)
def test_the_backbone_and_the_head_have_rates_of_their_own(case, stated, backbone, head, monkeypatch):
    """Adam's first step moves a weight by its learning rate."""
    moves, run = [], pplcrowd.inference.Trainer.run

    def watched(trainer, objective, data, stage):
        before = {
            p: p.detach().clone() for p in objective.parameters() if p.shape in ((12, 30), (3, 6), (1, 6))
        }
        run(trainer, objective, data, stage)
        moves.extend(float((p.detach() - value).abs().max()) for p, value in before.items())

    monkeypatch.setattr(pplcrowd.inference.Trainer, "run", watched)
    fit = fitted(case, network=pretrained(), epochs=1, batch_size=100, learning_rate=stated)
    assert [move for move in moves if move][:2] == pytest.approx([backbone, head], rel=0.02)
    assert fit.result_.settings["learning_rate"] == backbone


def test_only_a_pretrained_network_gets_the_short_schedule(monkeypatch):
    abridge(monkeypatch)
    tuned, fresh = (fitted(network=each).result_.settings for each in (pretrained(), nn.Linear(30, 6)))
    assert (tuned["epochs"], tuned["batch_size"], tuned["learning_rate"]) == (10, 32, 1e-4)
    assert (fresh["epochs"], fresh["learning_rate"]) == (400, 1e-3)


@pytest.mark.parametrize("case", ["classification/lfcx", "classification/auto", "regression/mean"])
def test_frozen_layers_keep_their_weights_and_statistics_and_the_rest_come_back_tuned(case, tmp_path):
    network = pretrained()
    network[:2].requires_grad_(False)
    fit = fitted(case, network=network, epochs=2)
    assert not changed(network, pretrained())
    moved = changed(network, fit.network_)
    assert {name[0] for name in moved} == {"2", "3"} and {"2.weight", "3.running_mean"} <= moved
    assert not fit.network_.training and not fit.network_[1]._forward_pre_hooks
    fit.save(tmp_path / "run")
    assert not changed(fit.network_, pplcrowd.load(tmp_path / "run", network=pretrained()).network_)


def test_a_pretrained_layer_keeps_its_statistics_while_its_weights_and_a_new_layers_statistics_are_learned():
    network = pretrained()
    network[1].running_var.fill_(2)
    moved = changed(network, fitted(network=network, epochs=2).network_)
    assert {"1.weight", "3.running_var"} <= moved and not {"1.running_mean", "1.running_var"} & moved


def test_a_wholly_frozen_network_trains_only_its_head():
    fit = fitted(network=pretrained().requires_grad_(False))
    assert not changed(pretrained(), fit.network_)
    assert fit.history_["loss"].iloc[-1] < fit.history_["loss"].iloc[0]


def test_without_a_network_or_a_fit_there_is_none_to_give_back():
    with pytest.raises(NotFittedError):
        pplcrowd.CrowdClassifier(network=pretrained()).network_  # noqa: B018
    with pytest.raises(AttributeError, match="to_module"):
        fitted(epochs=2).network_  # noqa: B018
