"""Mixed precision: the feature networks run in 16 bits, and the probabilistic model stays in 32."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn


def half_dtype(device: torch.device) -> torch.dtype:
    """bfloat16, but on GPUs that would only emulate it."""
    native = device.type == "cpu" or (
        device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    )
    return torch.bfloat16 if native else torch.float16


@contextmanager
def networks_in(dtype: torch.dtype, objective: nn.Module, device: torch.device) -> Iterator[None]:
    """While they train, the modules named `network` run under autocast, and hand on full precision."""
    entered: list[ExitStack] = []

    def enter(network: nn.Module, inputs: Any) -> None:
        entered.append(ExitStack())
        if network.training:
            entered[-1].enter_context(torch.autocast(device.type, dtype))

    def leave(network: nn.Module, inputs: Any, output: Any) -> Any:
        entered.pop().close()
        return output.to(torch.get_default_dtype()) if getattr(output, "dtype", None) == dtype else output

    with ExitStack() as hooks:
        for name, module in objective.named_modules():
            if name.rpartition(".")[2] == "network":
                hooks.enter_context(module.register_forward_pre_hook(enter))
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        try:
            yield
        finally:
            while entered:  # Ctrl-C skips `leave`
                entered.pop().close()
