import copy

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from pplcrowd.inference.training.optimizer import Group, Optimizer
from pplcrowd.models.predictors.networks import mlp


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
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
