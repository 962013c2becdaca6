"""Class shares that depend on who was given the item."""

import torch
from torch import Tensor

from pplcrowd.data.batch import Batch, Sizes
from pplcrowd.models.predictors.base import Prevalence


class Assigned(Prevalence):
    """log p(t | the item's annotators) = log prevalence[t] + the mean of their `lean[t]`, normalised.

    An annotator's lean is the log of how much commoner each class is in their work than in all the work. It is
    0 where items are handed out at random.
    """

    lean: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes.n_classes)
        self.register_buffer("lean", torch.zeros(sizes.n_annotators, sizes.n_classes))

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        lean = self.lean.index_select(0, batch.annotator)
        mean = batch.per_item(lean) / batch.per_item(torch.ones_like(lean[:, :1])).clamp(min=1e-6)
        return (self.prevalence.log() + mean).log_softmax(-1), None
