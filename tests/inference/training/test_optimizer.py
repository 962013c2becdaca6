import copy

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from pplcrowd.data import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.training.loop import Stage, Trainer
from pplcrowd.inference.training.optimizer import Group, Optimizer
from pplcrowd.models.predictors.networks import feature_extractor, mlp


@pytest.mark.parametrize("kind", ["adam", "sgd"])
def test_it_equals_torchs_own_classes_whatever_the_memory_layout(kind):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(3, 36, 3).to(memory_format=torch.channels_last), *mlp(36 * 64, (2,), 0))
    ours.unused = nn.Parameter(torch.ones(2))
    assert not ours[0].weight.is_contiguous() and not ours[2].weight.is_contiguous()
    ours = ours.double()
    theirs, x = copy.deepcopy(ours), torch.randn(4, 3, 10, 10, dtype=torch.float64)
    optimizer = Optimizer([Group(ours.parameters(), 1e-3, weight_decay=0.5, anneal=True)], kind)
    if kind == "adam":
        stock = torch.optim.AdamW(theirs.parameters(), 1e-3, betas=(0.9, 0.99), weight_decay=0.5)
        schedule = lr_scheduler.CosineAnnealingLR(stock, 6)
    else:
        stock = torch.optim.SGD(theirs.parameters(), 1e-3, momentum=0.9, weight_decay=0.5)
        schedule = lr_scheduler.StepLR(stock, 2)
    for step in range(6):
        for network in (ours, theirs):
            (network(x) - 1).square().sum().backward()
        optimizer.step(step / 6)
        stock.step()
        stock.zero_grad()
        ours.zero_grad()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("kind", ["adam", "sgd"])
def test_under_torchs_scaler_an_overflow_moves_nothing_and_a_tiny_gradient_survives(kind):
    weight, scaler = nn.Parameter(torch.ones(2)), torch.amp.GradScaler("cpu", 2.0**12)
    optimizer = Optimizer([Group([weight], 0.1)], kind)

    def step(loss):
        weight.grad = None
        scaler.scale(loss.float().sum()).backward()
        scaler.step(optimizer, 0.0)
        scaler.update()

    step(100 * weight.half())
    assert weight.tolist() == [1, 1] and scaler.get_scale() == 2**11
    assert not any(moment.any() for moment in optimizer.state())
    step(weight.half() * 1e-4 * 1e-4)  # This gradient would underflow if it were not scaled.
    momentum = 1e-9 if kind == "adam" else 1e-8
    torch.testing.assert_close(optimizer.state()[0], torch.full((2,), momentum), rtol=0.01, atol=0)


def test_a_network_can_have_a_rate_of_its_own():
    network, _ = feature_extractor(nn.Linear(1, 1), torch.zeros(2, 1), (), 0)
    model = nn.ModuleDict({"network": network, "head": nn.Linear(1, 1)})
    model.forward = lambda batch: sum(parameter.sum() for parameter in model.parameters())
    before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    groups = [Group(model.parameters(), 0.1, network_rate=0.001)]
    Trainer().run(model, CrowdData(Annotations.from_wide([[0, 1]])), Stage("one step", 1, 1, groups))
    moved = before - torch.nn.utils.parameters_to_vector(model.parameters())
    assert moved.tolist() == pytest.approx([0.001, 0.001, 0.1, 0.1], rel=1e-3)
