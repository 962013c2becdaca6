"""CoNAL (Chu, Ma and Wang 2021): a confusion that all annotators share, mixed with each one's own."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, logsigmoid

from pplcrowd.data.batch import Sizes
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.annotators.confusion import ConfusionMatrix
from pplcrowd.models.priors import standard_normal


class CoNAL(AnnotatorModel):
    """Chu, Ma and Wang (2021): a label comes from a confusion that all share, or from the annotator's own.

        p(y | t, x, r) = ω common[t, y] + (1 − ω) π_r[t, y],   ω = sigmoid(cos(u_r, W h(x)))

    The paper embeds x with a second network, and pushes the matrices apart with a penalty of weight
    1e-5. Here the embedding reads h(x), and the matrices have priors in place of the penalty.

    Args:
        prior_accuracy, prior_strength: the prior on each π_r, as for `ConfusionMatrix`.
        width: the length of an annotator's embedding u_r.
    """

    needs_features: ClassVar[bool] = True
    likelihood: ClassVar[str] = "per-label"
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {"common": ("true_class", "given_class")}
    centre: Tensor

    def __init__(self, prior_accuracy: Any = None, prior_strength: Any = None, width: int = 20) -> None:
        super().__init__()
        self.prior_accuracy, self.prior_strength = prior_accuracy, prior_strength
        self.own, self.width = ConfusionMatrix(prior_accuracy, prior_strength), width

    def build(self, sizes: Sizes) -> None:
        n_classes = sizes.n_classes
        self.own.sizes = sizes
        self.own.build(sizes)
        self.common = standard_normal(n_classes, n_classes)
        right_in_70_percent = math.log(0.7 / 0.3 * (n_classes - 1)) * torch.eye(n_classes)
        self.register_buffer("centre", right_in_70_percent, persistent=False)
        self.embed_item = nn.Linear(sizes.n_hidden, self.width)
        self.embed_annotator = nn.Embedding(sizes.n_annotators, self.width)

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        common = (self.centre + self.common).log_softmax(-1).T.index_select(0, label)
        return _mix(self._gate(context)[:, None], common, self.own.log_prob(label, context))

    def log_transition(self, context: Context) -> Tensor:
        common = (self.centre + self.common).log_softmax(-1)
        return _mix(self._gate(context)[:, None, None], common, self.own.log_transition(context))

    def _gate(self, context: Context) -> Tensor:
        """(L,) logit ω."""
        item = context.per_label(self.embed_item(context.item_features))
        return cosine_similarity(item, self.embed_annotator(context.annotator), dim=-1)


def _mix(gate: Tensor, common: Tensor, own: Tensor) -> Tensor:
    return torch.logaddexp(logsigmoid(gate) + common, logsigmoid(-gate) + own)
