"""Groups of parameters, and torch's optimisers for them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn, optim


@dataclass(frozen=True)
class Group:
    """Parameters that share a learning rate."""

    parameters: Iterable[nn.Parameter]
    learning_rate: float
    weight_decay: float = 0.0
    anneal: bool = False
    """Lower the rate to 0 along a half cosine, so that the stage ends at an optimum and not near one."""
    adaptive: bool = False
    """Use Adam even where the trainer's optimiser is SGD, as latents need."""
    network_rate: float | None = None
    """The rate, in place of `learning_rate`, of the parameters of the user's own network."""

    def by_rate(self, networks: Iterable[nn.Module]) -> list["Group"]:
        """Those of its parameters that can be trained, split so that each part has one rate."""
        inside = {id(p) for network in networks for p in network.parameters()} if self.network_rate else ()
        own = [p for p in self.parameters if p.requires_grad]
        parts = [
            replace(
                self, parameters=[p for p in own if id(p) in inside], learning_rate=self.network_rate or 0
            ),
            replace(self, parameters=[p for p in own if id(p) not in inside]),
        ]
        return [part for part in parts if part.parameters]


def optimizers(groups: Sequence[Group], kind: str) -> list[optim.Optimizer]:
    """AdamW, and where `kind` is "sgd" also SGD. Each group's "rate" is a function of how far the stage has come."""
    adam: list[dict[str, Any]] = []
    sgd: list[dict[str, Any]] = []
    for group in groups:
        parameters, rate = list(group.parameters), group.learning_rate
        options: dict[str, Any] = {"params": parameters, "weight_decay": group.weight_decay}
        if kind == "sgd" and not group.adaptive:
            sgd.append(options | {"rate": lambda done, rate=rate: rate * 0.1 ** int(3 * done)})
        else:
            turn = math.pi * group.anneal
            adam.append(
                options | {"rate": lambda done, rate=rate, turn=turn: rate * math.cos(turn * done / 2) ** 2}
            )
    # The fused kernel is several times faster, and needs each gradient to be laid out as its parameter is.
    fused = all(p.device.type in ("cpu", "cuda") for group in adam for p in group["params"])
    made: list[optim.Optimizer] = [optim.AdamW(adam, betas=(0.9, 0.99), fused=fused)] if adam else []
    return made + ([optim.SGD(sgd, momentum=0.9)] if sgd else [])
