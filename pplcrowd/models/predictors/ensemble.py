"""The classifier that `auto` ends with: a weighted sum of its members' log probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.models.predictors.base import Classifier, Predictor

KERNELS = ("Gaussian", "Laplace")


class KernelFeatures(nn.Module):
    """h(x) = the similarity of x to each of M landmark items."""

    landmarks: Tensor
    width: Tensor

    def __init__(self, kernel: str, n_landmarks: int, n_inputs: int) -> None:
        super().__init__()
        self.kernel = kernel
        self.register_buffer("landmarks", torch.zeros(n_landmarks, n_inputs))
        self.register_buffer("width", torch.ones(()))

    def place(self, landmarks: Tensor) -> None:
        """Set the landmarks, and the width from the distances between them."""
        self.landmarks.copy_(landmarks)
        typical = self._distances(landmarks[:256]).mean().clamp(min=1e-6)
        self.width.copy_(2 * typical if self.kernel == "Gaussian" else typical)

    def forward(self, x: Tensor) -> Tensor:
        return self._distances(x).div_(-self.width).exp_()

    def _distances(self, x: Tensor) -> Tensor:
        if self.kernel == "Gaussian":
            return torch.cdist(x, self.landmarks).square_()
        return torch.cdist(x, self.landmarks, p=1)


class KernelComponents(nn.Module):
    """A few smooth coordinates of x, of total variance about 1: its leading kernel principal components."""

    centre: Tensor
    axes: Tensor

    def __init__(self, n_landmarks: int, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.kernel = KernelFeatures("Gaussian", n_landmarks, n_inputs)
        self.register_buffer("centre", torch.zeros(n_landmarks))
        self.register_buffer("axes", torch.zeros(n_landmarks, n_outputs))

    def place(self, landmarks: Tensor) -> None:
        self.kernel.place(landmarks)
        self.kernel.width.div_(2)
        similarity = self.kernel(landmarks)
        self.centre.copy_(similarity.mean(0))
        _, spread, axes = torch.linalg.svd(similarity - self.centre)
        n_outputs = self.axes.shape[1]
        # Half whitened: the minor components count for less, but are not lost.
        spread = spread[:n_outputs].clamp(min=1e-6)
        self.axes.copy_(axes[:n_outputs].T * (len(landmarks) / (spread * spread.sum())).sqrt())

    def forward(self, x: Tensor) -> Tensor:
        return (self.kernel(x) - self.centre) @ self.axes


class Ensemble(Predictor):
    """log p(t | x) ∝ offsets + Σ_k weights[k] log p_k(t | x). Its h(x), if it has one, is a `KernelComponents`."""

    weights: Tensor
    offsets: Tensor

    def __init__(
        self, members: Sequence[Classifier], n_classes: int, overview: KernelComponents | None = None
    ) -> None:
        super().__init__()
        self.members, self.overview = nn.ModuleList(members), overview
        self.n_hidden = 0 if overview is None else overview.axes.shape[1]
        self.register_buffer("weights", torch.zeros(len(members)))
        self.register_buffer("offsets", torch.zeros(n_classes))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        assert batch.x is not None
        return self.classify(batch.x)

    def classify(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        logits = self.offsets.expand(x.shape[0], -1)  # len(x) would fix the batch size of a traced model
        for weight, member in zip(self.weights.unbind(), self.members, strict=True):
            logits = logits + weight * member.classify(x)[0]  # type: ignore[operator]
        return logits.log_softmax(-1), None if self.overview is None else self.overview(x)
