"""LFC-x (Li, Sun and Li 2022): confusion matrices that the item's features shift."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from pyro.nn import PyroModule
from torch import Tensor, nn

from pplcrowd.data.batch import Sizes
from pplcrowd.data.limits import check_parameters
from pplcrowd.errors import InputError
from pplcrowd.models.annotators.base import Context
from pplcrowd.models.annotators.confusion import ConfusionMatrix, given_column, log_softmax_last
from pplcrowd.models.priors import PerAnnotator

_FULL_LIMIT = 2_000_000  # weights; past this the optimiser's update of V costs more than the rest of a step
_RANK = 8
_DOT_START_SD = 0.01


class InstanceImpact(PyroModule):
    """The paper's Eq. 8: V_r h(x), a C × C shift of the annotator's logits. V starts at 0.

    With `rank` K the annotators share K maps, V_r = Σ_k loadings[r, k] weight[k]. By default
    that form is taken where one map each would need more than two million weights.
    """

    def __init__(self, sizes: Sizes, rank: int | None = None) -> None:
        super().__init__()
        per_map = sizes.n_classes**2 * sizes.n_hidden
        if rank is None and sizes.n_annotators > _RANK and sizes.n_annotators * per_map > _FULL_LIMIT:
            rank = min(_RANK, max(1, _FULL_LIMIT // per_map))
        if rank is not None and rank < 1:
            raise InputError(f"The rank of the instance impact must be at least 1, not {rank}.")
        self.rank, self.n_classes = rank, sizes.n_classes
        n_maps = rank or sizes.n_annotators
        check_parameters(n_maps * per_map, "the instance impact", "Use the method lfc0 or auto.")
        self.weight = nn.Parameter(torch.zeros(n_maps, sizes.n_classes**2, sizes.n_hidden))
        if rank is not None:
            loadings = 0.3 * torch.randn(sizes.n_annotators, rank)
            loadings[:, 0] = 1  # the first map starts out common to everyone
            self.loadings = nn.Parameter(loadings)

    def forward(self, context: Context) -> Tensor:
        """(L, C, C)"""
        if self.rank is None:
            shift = context.linear(self.weight)
        else:
            maps = context.per_label(context.item_features @ self.weight.flatten(0, 1).T)
            loadings = self.loadings.index_select(0, context.annotator)
            shift = (loadings.unsqueeze(-1) * maps.view(len(maps), self.rank, -1)).sum(1)
        return shift.view(-1, self.n_classes, self.n_classes)


class LFCX(ConfusionMatrix):
    """p(y = j | t = i, x, r) = softmax_j(log π_r[i, j] + (V_r h(x))[i, j]), the paper's Eq. 9."""

    needs_features: ClassVar[bool] = True

    def __init__(
        self,
        prior_accuracy: PerAnnotator = None,
        prior_strength: PerAnnotator = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(prior_accuracy, prior_strength)
        self.rank = rank

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        self.impact = InstanceImpact(sizes, self.rank)

    def log_transition(self, context: Context) -> Tensor:
        return log_softmax_last(super().log_transition(context) + self.impact(context))

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        if self.first_stage:
            return super().log_prob(label, context)
        return given_column(self.log_transition(context), label)

    def second_stage(self) -> Iterator[nn.Parameter]:
        return self.impact.parameters()


class LFCXDot(LFCX):
    """p(y = j | t = i, x, r) = softmax_j((V_r h(x) · log π_r)[i, j]), Table 4's matrix product. V starts normal."""

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        nn.init.normal_(self.impact.weight, std=_DOT_START_SD)

    def log_transition(self, context: Context) -> Tensor:
        log_confusion = ConfusionMatrix.log_transition(self, context)
        return log_confusion if self.first_stage else log_softmax_last(self.impact(context) @ log_confusion)
