"""Adam and SGD side by side, with each group's rate set from how far the stage has come.

The updates are torch's own fused kernels, called without its optimiser classes. Making the first
`torch.optim.AdamW` imports torch's compiler, which took 2.4 s, longer than a whole fit on LabelMe. An update of
LabelMe's network then took 0.092 ms, against 0.058 ms here (one CPU thread, torch 2.14).
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd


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
        """This group, split so that each part has one rate."""
        if self.network_rate is None:
            return [self]
        inside, own = {id(p) for network in networks for p in network.parameters()}, list(self.parameters)
        plain = replace(self, network_rate=None)
        return [
            replace(plain, parameters=[p for p in own if id(p) in inside], learning_rate=self.network_rate),
            replace(plain, parameters=[p for p in own if id(p) not in inside]),
        ]


class _Slot:
    """One parameter and its moments, with their axes in memory order, as the fused kernels need."""

    def __init__(self, parameter: nn.Parameter, adam: bool) -> None:
        self.parameter = parameter
        by_stride = sorted(range(parameter.dim()), key=parameter.stride, reverse=True)
        self.axes = None if parameter.is_contiguous() else by_stride
        value = self.ordered(parameter.detach())
        self.fusable = value.device.type in ("cpu", "cuda") and value.is_contiguous()
        self.kind = value.device, value.dtype
        self.state = [value.new_zeros(value.shape) for _ in range(2 if adam else 1)]

    def ordered(self, tensor: Tensor) -> Tensor:
        return tensor if self.axes is None else tensor.permute(self.axes)


class Optimizer:
    """`kind` is "adam" (AdamW) or "sgd"; see `Trainer`. `torch.amp.GradScaler` takes it as one of torch's."""

    def __init__(self, groups: Sequence[Group], kind: str) -> None:
        self._groups: list[tuple[Group, bool, bool, list[_Slot]]] = []
        self.parameters: list[nn.Parameter] = []
        for group in groups:
            adam = kind != "sgd" or group.adaptive
            slots = [_Slot(parameter, adam) for parameter in group.parameters if parameter.requires_grad]
            fused = all(slot.fusable for slot in slots) and len({slot.kind for slot in slots}) <= 1
            for slot in slots if adam else ():
                device = slot.parameter.device if fused else "cpu"  # where each kernel reads its step count
                slot.state.append(torch.zeros((), dtype=torch.float32, device=device))
            self._groups.append((group, adam, fused, slots))
            self.parameters += [slot.parameter for slot in slots]
        self.param_groups = [{"params": self.parameters}]
        # Fused kernels skip an overflowed step themselves, so that the scaler need not wait for the device.
        self._step_supports_amp_scaling = all(fused for _, _, fused, _ in self._groups)

    def state(self) -> list[Tensor]:
        """The moments and step counts themselves, so that copying into them restores the optimiser."""
        return [tensor for *_, slots in self._groups for slot in slots for tensor in slot.state]

    @torch.no_grad()
    def step(self, done: float) -> None:
        """Apply the gradients. `done` is the share of the stage that has passed."""
        scaling = {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}
        for group, adam, fused, slots in self._groups:
            values, gradients, states = [], [], []
            for slot in slots:
                if (gradient := slot.parameter.grad) is not None:
                    values.append(slot.ordered(slot.parameter))
                    gradients.append(slot.ordered(gradient.to_dense()).contiguous())
                    states.append(slot.state)
            if not values:
                continue
            first, *rest = map(list, zip(*states, strict=True))
            common: dict[str, Any] = {"weight_decay": group.weight_decay, "maximize": False, **scaling}
            if adam:
                rate = group.learning_rate * (0.5 + 0.5 * math.cos(math.pi * done) if group.anneal else 1)
                common |= {"lr": rate, "beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False}
                if fused and scaling["found_inf"] is None:  # Torch's wrapper takes as long as a small kernel.
                    torch._foreach_add_(rest[1], 1)
                    torch._fused_adamw_(values, gradients, first, rest[0], [], rest[1], **common)
                else:
                    adamw(values, gradients, first, rest[0], [], rest[1], fused=fused, **common)
            else:
                common |= {"lr": group.learning_rate * 0.1 ** int(3 * done), "momentum": 0.9}
                sgd(values, gradients, first, dampening=0, nesterov=False, fused=fused, **common)
