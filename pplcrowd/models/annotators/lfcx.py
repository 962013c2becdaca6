"""LFC-x (Li, Sun and Li 2022): confusion matrices that the item's features shift.

The model (section 4.1) is `CrowdModel(Classifier, LFCX, "per-label")`:

    Eq. 6   log p(labels | x) = Σ_r log Σ_t p(t | x) p(y_r | t, x, r)
    Eq. 7   p(t | x) = softmax(W h(x) + b)                                   the classifier
    Eq. 8   f_r(x) = V_r h(x)                                                the instance impact, C × C
    Eq. 9   p(y = j | t = i, x, r) = softmax_j(log π_r[i, j] + f_r(x)[i, j])

Its training (section 4.2) and its variants (section 5.5) follow the model in this file.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pyro
import torch
from pyro.nn import PyroModule
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData, Sizes
from pplcrowd.data.limits import check_parameters
from pplcrowd.errors import InputError
from pplcrowd.models.annotators.base import Context
from pplcrowd.models.annotators.confusion import ConfusionMatrix, given_column, log_softmax_last
from pplcrowd.models.priors import DEFAULT_ACCURACY, PerAnnotator, symmetric_confusion

if TYPE_CHECKING:
    from pplcrowd.inference.two_stage import Stages

START_ACCURACY = 0.54
"""Eq. 10's ε. The paper prints 0.46, which in the authors' program is the share of mistakes."""
_PSEUDO_LABELS = 0.5  # for each real label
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


class LFC0(ConfusionMatrix):
    """LFC-x without V, which is its first stage alone."""

    likelihood: ClassVar[str] = "per-label"
    inference: ClassVar[str] = "map"
    start_accuracy = START_ACCURACY


class LFCX(LFC0):
    """p(y = j | t = i, x, r) = softmax_j(log π_r[i, j] + (V_r h(x))[i, j]), the paper's Eq. 9.

    An estimator trains it just as it trains the method "lfcx".

    Args:
        prior_accuracy, prior_strength: the prior on π, as for `ConfusionMatrix`.
        rank: the number of C² × H maps that the annotators share, or "full" for one each. By default they have
            one each unless that takes over two million weights, and then share up to eight.
        start_accuracy: the diagonal at which every π_r starts (Eq. 10).
        restart: train the classifier anew in stage 2, and give each stage all of the epochs and not half.
        pseudo_labels: hold π near its diagonal in stage 1, so that the classes keep their names. The paper does not.
        two_stage: False trains π and V together, as in the paper's Table 4.
    """

    needs_features: ClassVar[bool] = True
    pseudo_counts: Tensor | None = None
    """What `pseudo_counts` gave, while stage 1 uses it."""

    def __init__(
        self,
        prior_accuracy: PerAnnotator = None,
        prior_strength: PerAnnotator = None,
        rank: Rank = None,
        *,
        start_accuracy: float = START_ACCURACY,
        restart: bool = False,
        pseudo_labels: bool = True,
        two_stage: bool = True,
    ) -> None:
        super().__init__(prior_accuracy, prior_strength)
        self.rank, self.start_accuracy, self.restart = rank, start_accuracy, restart
        self.pseudo_labels, self.two_stage = pseudo_labels, two_stage

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        self.impact = InstanceImpact(sizes, self.fit_choices.get("rank") if self.rank is None else self.rank)
        self.fit_choices = {"rank": "full" if self.impact.rank is None else int(self.impact.rank)}

    def log_transition(self, context: Context) -> Tensor:
        return log_softmax_last(super().log_transition(context) + self.impact(context))

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        if not self.first_stage:
            return given_column(self.log_transition(context), label)
        if self.pseudo_counts is None:  # V is 0, so its work is skipped
            return super().log_prob(label, context)
        log_confusion, batch = super().log_transition(context), context.batch
        pseudo = (self.pseudo_counts.index_select(0, label) * given_column(log_confusion.mT, label)).sum(1)
        pyro.factor("pseudo_labels", batch.scale * batch.per_item(pseudo).sum())
        return given_column(log_confusion, label)

    def second_stage(self) -> Iterator[nn.Parameter]:
        return self.impact.parameters() if self.two_stage else iter(())


def train_in_stages(
    stages: "Stages", start: Tensor | None, held: list[nn.Parameter], pi_goes_on: bool = False
) -> None:
    """Section 4.2, for any annotator model. `held` is its V, and without any there is only stage 1.

    `start`, (N, C), is what an earlier run says of the true labels.
    """
    model, annotators, epochs = stages.model, stages.model.annotators, stages.schedule.epochs
    restart = getattr(annotators, "restart", False)
    untrained = deepcopy(model.predictor.state_dict()) if restart else None
    first, second = (epochs, epochs) if restart or not held else (epochs - epochs // 2, epochs // 2)
    stated = any(getattr(annotators, name, None) is not None for name in ("prior_accuracy", "prior_strength"))
    counts = (
        pseudo_counts(stages.data)
        if held and getattr(annotators, "pseudo_labels", False) and not stated
        else None
    )

    # Eq. 10: every π_r starts with a heavy diagonal, which tells the fit which class is which. V starts at 0.
    if (diagonal := annotators.start_accuracy) is not None:
        stages.start_from_accuracy(diagonal)

    # Stage 1 holds V at 0, and trains the classifier and π.
    stages.first(first, start, held, counts)

    # The paper assumes that no annotator is malicious. Two classes start so near chance that they can end up under
    # each other's names, and then stage 1 is repeated. An earlier run or a stated accuracy may know better.
    assumed = (diagonal or 0) > 0.5 and start is None and getattr(annotators, "prior_accuracy", None) is None
    if assumed and not pi_goes_on and (start := stages.unswapped()) is not None:
        stages.first(first, start, held, counts)

    # Stage 2 freezes π, and trains the classifier and V.
    if held:
        if untrained is not None:
            model.predictor.load_state_dict(untrained)
        stages.second(second, [*held, *(stages.guide.parameters() if pi_goes_on else ())])


def pseudo_counts(data: CrowdData) -> Tensor:
    """(C, C) whose row y is added to the counts of π_r's row y each time that annotator r answers y.

    Where mistakes depend on the item, confusion matrices explain the labels best if the latent classes stand for
    regions of the feature space and not for the true classes. The gain grows with the number of labels, so any fixed
    prior is outweighed in the end. These pseudo-labels grow with the number of labels too. They are as accurate as the
    crowd's agreement implies, and at least as the prior assumes.
    """
    accuracy = max(DEFAULT_ACCURACY, implied_accuracy(data))
    return _PSEUDO_LABELS * symmetric_confusion(accuracy, data.sizes.n_classes, data.device)


def implied_accuracy(data: CrowdData) -> float:
    """The accuracy a of equal annotators who agree as often as these do: a² + (1 − a)² / (C − 1).

    It is 1 / C where they agree less than by chance, or where no item has two labels.
    """
    labels, n_classes, n = data.annotations, data.sizes.n_classes, data.counts.astype(float)
    votes = np.unique(labels.item.astype(np.int64) * n_classes + labels.label, return_counts=True)[1].astype(
        float
    )
    agreement = votes @ (votes - 1) / max(n @ (n - 1), 1)
    beyond_chance = min(1.0, max(0.0, (n_classes * agreement - 1) / (n_classes - 1)))
    return (1 + (n_classes - 1) * math.sqrt(beyond_chance)) / n_classes


class LFCXDot(LFCX):
    """p(y = j | t = i, x, r) = softmax_j((V_r h(x) · log π_r)[i, j]), Table 4's matrix product. V starts normal."""

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        nn.init.normal_(self.impact.weight, std=_DOT_START_SD)

    def log_transition(self, context: Context) -> Tensor:
        log_confusion = ConfusionMatrix.log_transition(self, context)
        return log_confusion if self.first_stage else log_softmax_last(self.impact(context) @ log_confusion)


AS_PUBLISHED: Any = partial(LFCX, restart=True, pseudo_labels=False)
ONE_STAGE: Any = partial(LFCX, two_stage=False)
DOT: Any = partial(LFCXDot, pseudo_labels=False)
