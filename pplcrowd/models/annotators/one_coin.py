"""The one-coin model: one accuracy for each annotator."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pplcrowd.data.batch import Sizes
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.priors import accuracy_prior, standard_normal


class OneCoin(AnnotatorModel):
    """One number each: an annotator is right with chance a_r, and else picks a wrong class at random.

    The accuracies are pooled: logit a_r = crowd + ability_r.

    Args:
        prior_accuracy, prior_strength: as for `ConfusionMatrix`.
    """

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {"ability": ("annotator",)}
    prior: Tensor

    def __init__(self, prior_accuracy: Any = None, prior_strength: Any = None) -> None:
        super().__init__()
        self.prior_accuracy, self.prior_strength = prior_accuracy, prior_strength

    def build(self, sizes: Sizes) -> None:
        self.register_buffer(
            "prior", accuracy_prior(self.prior_accuracy, self.prior_strength, sizes)[:, :3].T.contiguous()
        )
        self.crowd = standard_normal()
        self.ability = standard_normal(sizes.n_annotators)

    def log_odds(self, context: Context) -> Tensor:
        """(L,) of the right answer."""
        centre, spread, pooled = self.prior
        return (centre + pooled * self.crowd + spread * self.ability).index_select(0, context.annotator)

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        classes = torch.arange(self.sizes.n_classes, device=label.device)
        return self._choose(label[:, None] == classes, self.log_odds(context)[:, None])

    def log_transition(self, context: Context) -> Tensor:
        diagonal = torch.eye(self.sizes.n_classes, dtype=torch.bool, device=context.annotator.device)
        return self._choose(diagonal, self.log_odds(context)[:, None, None])

    def _choose(self, is_right: Tensor, log_odds: Tensor) -> Tensor:
        right = logsigmoid(log_odds)
        return torch.where(is_right, right, right - log_odds - math.log(self.sizes.n_classes - 1))
