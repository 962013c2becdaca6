"""The M-step and the evidence for skill that depends on the item, as `PooledWithLocalSkill` states it."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pplcrowd.data.batch import CrowdData
from pplcrowd.tasks.classification.auto.departures import variance

_CURVATURE = (
    0.2  # about the most that p (1 − p) reaches, so one matrix serves every Newton step (Böhning 1992)
)
_CHUNK = 4096


class LocalSkills:
    """For each annotator, a ridge logistic regression of being right on 1 and h(x), (N, H).

    It starts from their pooled recall, which is their average over all items.
    """

    def __init__(self, data: CrowdData, hidden: Tensor, weight: Tensor) -> None:
        self.labels, self.hidden, self.weight = data.labels, hidden, weight
        self.inputs = torch.cat([torch.ones_like(hidden[:, :1]), hidden], 1)[self.labels.item]
        width = self.inputs.shape[1]
        products = hidden.new_zeros(data.sizes.n_annotators, width, width)
        for who, inputs, share in zip(
            *(each.split(_CHUNK) for each in (self.labels.annotator, self.inputs, weight)), strict=True
        ):
            products.index_add_(0, who, inputs.unsqueeze(2) * (share[:, None] * inputs).unsqueeze(1))
        self.curvature = _CURVATURE * products.diagonal(dim1=1, dim2=2)
        self.spectrum, self.axes = torch.linalg.eigh(_CURVATURE * products)
        self.slopes, self.variance = hidden.new_zeros(len(products), width), hidden.new_ones(())

    def fit(self, beliefs: Tensor, recall: Tensor) -> None:
        labels, own = self.labels, beliefs[self.labels.item]
        assert labels.label is not None
        predicted = (own * (recall.logit(1e-6)[labels.annotator] + self._shift()).sigmoid()).sum(1)
        surprise = self.weight * (own.gather(1, labels.label[:, None]).squeeze(1) - predicted)
        slope = (-self.slopes / self.variance).index_add_(
            0, labels.annotator, surprise[:, None] * self.inputs
        )
        precision = self.spectrum.clamp(min=0) + 1 / self.variance
        along = (slope.unsqueeze(1) @ self.axes).squeeze(1) / precision
        self.slopes = self.slopes + (self.axes @ along.unsqueeze(2)).squeeze(2)
        self.variance = variance(self.slopes, self.spectrum.clamp(min=0) / precision, 1.0)

    def evidence(self, recall: Tensor) -> Tensor:
        """(N, C) what it adds to the pooled annotators' log evidence."""
        labels, shift = self.labels, self._shift()
        assert labels.label is not None
        odds = recall.logit(1e-6)[labels.annotator]
        return labels.per_item(
            (softplus(odds) - softplus(odds + shift)).scatter_add_(1, labels.label[:, None], shift)
        )

    def _shift(self) -> Tensor:
        return (self.slopes[self.labels.annotator] * self.inputs).sum(1, keepdim=True)
