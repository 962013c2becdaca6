"""The scaling of a fitted `Preprocessor` as a torch module, so that a served model takes raw features."""

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.features.blocks import channels_first
from pplcrowd.data.features.scaling import LIMIT, Scaler


class RawInput(nn.Module):
    """Turns a batch of raw features into what the network was trained on.

    `shape` is that of one raw item, and `description` says in a sentence what the caller must give.
    """

    centre: Tensor
    scale: Tensor

    def __init__(
        self, shape: tuple[int, ...], scaler: Scaler | None, description: str, token_ids: bool = False
    ) -> None:
        super().__init__()
        self.shape, self.description, self.token_ids = shape, description, token_ids
        self.scales = scaler is not None
        scaler = scaler or Scaler(np.zeros(0), np.zeros(0))
        self.layout = channels_first(np.empty((0, *shape))).shape[1:] if self.scales else shape
        along = (-1,) + (1,) * (len(self.layout) - 1)
        # Double precision, as in training: a column may be a timestamp. Indicators, which come last, are not scaled.
        for name, values, rest in (("centre", scaler.centre, 0), ("scale", scaler.scale, 1)):
            padded = np.r_[values, np.full(self.layout[0] - len(values), rest)]
            self.register_buffer(name, torch.tensor(padded, dtype=torch.float64).view(along))

    def forward(self, x: Tensor) -> Tensor:
        if not self.scales:
            return x if self.token_ids else x.float()
        if self.layout != self.shape:
            x = x.unsqueeze(1) if len(self.shape) == 2 else x.permute(0, 3, 1, 2)
        z = ((x.double() - self.centre) / self.scale).float()
        return torch.where(z.isnan(), 0.0, z.clamp(-LIMIT, LIMIT))
