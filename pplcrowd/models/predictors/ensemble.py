"""A classifier that is a weighted sum of its members' log probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.models.predictors.base import Classifier, Predictor


class Ensemble(Predictor):
    """log p(t | x) ∝ offsets + Σ_k weights[k] log p_k(t | x)."""

    weights: Tensor
    offsets: Tensor

    def __init__(self, members: Sequence[Classifier], n_classes: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.register_buffer("weights", torch.zeros(len(members)))
        self.register_buffer("offsets", torch.zeros(n_classes))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        assert batch.x is not None
        return self.classify(batch.x)

    def classify(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        logits = self.offsets.expand(x.shape[0], -1)  # len(x) would fix the batch size of a traced model
        for weight, member in zip(self.weights.unbind(), self.members, strict=True):
            logits = logits + weight * member.classify(x)[0]  # type: ignore[operator]
        return logits.log_softmax(-1), None
