"""Class shares that depend on who labelled the item."""

import torch
from torch import Tensor

from pplcrowd.data.batch import Batch, Sizes
from pplcrowd.data.sparse import sum_rows
from pplcrowd.models.predictors.base import Prevalence


class Assigned(Prevalence):
    """log p(t | the item's annotators) = log prevalence[t] + Σ_r choice_r[t] + mean_r lean_r[t], normalised.

    Together an annotator's `choice` and `lean` are the log of how much commoner each class is in their work than
    in all the work. `choice` is the part that comes from their skipping items, which each does on their own. `lean`
    comes from how the work was handed out, which is one decision for each item. Both are 0 under random assignment.
    """

    lean: Tensor
    choice: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes.n_classes)
        self.register_buffer("lean", torch.zeros(sizes.n_annotators, sizes.n_classes))
        self.register_buffer("choice", torch.zeros(sizes.n_annotators, sizes.n_classes))

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        logits = self.prevalence.log() + assignment_evidence(self.lean, self.choice, batch)
        return logits.log_softmax(-1), None


def assignment_evidence(lean: Tensor, choice: Tensor, batch: Batch) -> Tensor:
    """(B, C) the sum of `choice` and the mean of `lean`, both (R, C), over each item's annotators."""
    table = torch.cat([lean, choice, torch.ones_like(lean[:, :1])], 1)
    totals = sum_rows(table, batch.annotator, batch.item, len(batch), batch.weight)
    leans, choices, n_voices = totals.split(lean.shape[1], 1)
    return choices + leans / n_voices.clamp(min=1e-6)
