"""f(x) for numbers. A network maps features (B, ...) to values in standard units: (B,), or (B, *outputs)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch


class Regressor(nn.Module):
    """A network, and the way from its output to a prediction in the user's units: `offset + gain * f(x) ± sd`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.offset, self.gain, self.sd = 0.0, 1.0, float("nan")

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch.x)

    # Not buffers: ratings such as timestamps need double precision, which not every device has.
    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.offset, self.gain, self.sd], dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.offset, self.gain, self.sd = state.tolist()


class Heads(nn.Module):
    """Linear outputs on h(x), mixed into one. A doctor net has one per annotator."""

    mixing: Tensor

    def __init__(self, extractor: nn.Module, n_hidden: int, n_heads: int = 1) -> None:
        super().__init__()
        self.extractor, self.heads = extractor, nn.Linear(n_hidden, n_heads)
        self.register_buffer("mixing", torch.full((n_heads,), 1 / n_heads))
        with torch.no_grad():  # all start alike, so a head that is hardly trained adds no noise to the mix
            self.heads.weight.copy_(self.heads.weight[:1].clone())
            self.heads.bias.zero_()

    def hidden(self, x: Tensor) -> Tensor:
        return self.extractor(x).flatten(1).to(self.heads.weight.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return self.heads(self.hidden(x)) @ self.mixing


class Outputs(Heads):
    """The same outputs unmixed, (B, n_heads)."""

    def forward(self, x: Tensor) -> Tensor:
        return self.heads(self.hidden(x))


class Ridge(nn.Module):
    """A linear function of x or, with landmarks z, of the bumps exp(−sharpness · Σ|x − z|^norm).

    The `norm` is 2 for a Gaussian kernel and 1 for a Laplace kernel.
    """

    landmarks: Tensor
    sharpness: Tensor
    weight: Tensor
    intercept: Tensor

    def __init__(
        self, n_inputs: int, n_landmarks: int = 0, outputs: Sequence[int] = (), norm: int = 2
    ) -> None:
        super().__init__()
        self.norm = norm
        self.register_buffer("landmarks", torch.zeros(n_landmarks, n_inputs))
        self.register_buffer("sharpness", torch.zeros(()))
        self.register_buffer("weight", torch.zeros(n_landmarks or n_inputs, *outputs))
        self.register_buffer("intercept", torch.zeros(tuple(outputs)))

    def place(self, landmarks: Tensor, decay: float) -> None:
        """Set the landmarks. Over the mean distance between them, a bump's log falls by `decay`."""
        self.landmarks.copy_(landmarks)
        self.sharpness.copy_(decay / self._distances(landmarks[:256]).mean().clamp(min=1e-6))

    def basis(self, x: Tensor) -> Tensor:
        x = x.flatten(1).to(self.weight.dtype)
        return (-self.sharpness * self._distances(x)).exp() if len(self.landmarks) else x

    def _distances(self, x: Tensor) -> Tensor:
        return torch.cdist(x, self.landmarks, p=float(self.norm)) ** self.norm

    def forward(self, x: Tensor) -> Tensor:
        return self.basis(x) @ self.weight + self.intercept


class Blend(nn.Module):
    """A weighted sum of networks, which is 0 if there are none."""

    weights: Tensor

    def __init__(self, parts: Sequence[nn.Module], outputs: Sequence[int] = ()) -> None:
        super().__init__()
        self.parts, self.outputs = nn.ModuleList(parts), tuple(outputs)
        self.register_buffer("weights", torch.ones(len(parts)))

    def forward(self, x: Tensor) -> Tensor:
        terms = (weight * part(x) for weight, part in zip(self.weights.unbind(), self.parts, strict=True))
        return sum(terms, self.weights.new_zeros((x.shape[0], *self.outputs)))
