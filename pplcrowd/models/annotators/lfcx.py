"""LFC-x (Li, Sun and Li 2022): confusion matrices that the item's features shift."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import pyro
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

Rank = int | Literal["full"] | None


class InstanceImpact(PyroModule):
    """The paper's Eq. 8: V_r h(x), a C × C shift of the annotator's logits. V starts at 0.

    With `rank` K the annotators share K maps, V_r = Σ_k loadings[r, k] weight[k]. With "full" each
    has their own. By default they share where one map each would need more than two million weights.
    """

    def __init__(self, sizes: Sizes, rank: Rank = None) -> None:
        super().__init__()
        per_map = sizes.n_classes**2 * sizes.n_hidden
        if rank is None and sizes.n_annotators > _RANK and sizes.n_annotators * per_map > _FULL_LIMIT:
            rank = min(_RANK, max(1, _FULL_LIMIT // per_map))
        if rank == "full":
            rank = None
        elif rank is not None and (isinstance(rank, str) or rank < 1):
            raise InputError(f"The rank of the instance impact must be at least 1 or 'full', not {rank!r}.")
        self.rank, self.n_classes = rank, sizes.n_classes
        n_maps = rank or sizes.n_annotators
        check_parameters(n_maps * per_map, "The instance impact of LFC-x", "Use the method lfc0 or auto.")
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
    """p(y = j | t = i, x, r) = softmax_j(log π_r[i, j] + (V_r h(x))[i, j]), the paper's Eq. 9.

    Args:
        prior_accuracy, prior_strength: the prior on π, as for `ConfusionMatrix`.
        rank: the number of C² × H maps that the annotators share, or "full" for one each. By default they have
            one each unless that takes over two million weights, and then share up to eight.
    """

    needs_features: ClassVar[bool] = True
    anchor: Tensor | None = None
    """(C, C) while stage 1 counts pseudo-labels; see `inference.anchor`."""

    def __init__(
        self,
        prior_accuracy: PerAnnotator = None,
        prior_strength: PerAnnotator = None,
        rank: Rank = None,
    ) -> None:
        super().__init__(prior_accuracy, prior_strength)
        self.rank = rank

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        self.impact = InstanceImpact(sizes, self.fit_choices.get("rank") if self.rank is None else self.rank)
        self.fit_choices = {"rank": "full" if self.impact.rank is None else int(self.impact.rank)}

    def log_transition(self, context: Context) -> Tensor:
        return log_softmax_last(super().log_transition(context) + self.impact(context))

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        if not self.first_stage:
            return given_column(self.log_transition(context), label)
        # A prior that the user has stated takes the anchor's place.
        if self.anchor is None or self.prior_accuracy is not None or self.prior_strength is not None:
            return super().log_prob(label, context)
        log_confusion, batch = super().log_transition(context), context.batch
        pseudo = (self.anchor.index_select(0, label) * given_column(log_confusion.mT, label)).sum(1)
        pyro.factor("anchor", batch.scale * batch.per_item(pseudo).sum())
        return given_column(log_confusion, label)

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
