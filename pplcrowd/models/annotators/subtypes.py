"""Two classes that each hold several kinds of item."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pplcrowd.data.batch import Sizes
from pplcrowd.data.sparse import sum_rows
from pplcrowd.errors import InputError
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.annotators.confusion import given_column
from pplcrowd.models.priors import PerAnnotator, accuracy_prior, standard_normal

N_SUBTYPES = 5
_CENTRE, _SPREAD = 1.83, 1.39  # of the logit under Beta(4, 1), which is EBCC's prior on a right answer


class Subtypes(AnnotatorModel):
    """Annotators are independent given an item's subtype k, and not given its class: after Li, Rubinstein and
    Cohn's EBCC (2019).

        p(labels | t) = Σ_k w[t, k] Π_r p(y_r | t, k)        logit p(y_r = t | t, k) = centre_r + s skill_r[t, k]

    So people who all misread one kind of item make one mistake and not many. The likelihood does not say which
    class a subtype belongs to. The prior does, in which every annotator has one equal say, and that is why
    nothing here is pooled. Only `evidence` ties the labels together, so it is for fitting and not for simulating.
    """

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "subtype_skill": ("annotator", "true_class", "subtype"),
        "subtype_logits": ("true_class", "subtype"),
    }

    def __init__(self, prior_accuracy: PerAnnotator = None, prior_strength: PerAnnotator = None) -> None:
        super().__init__()
        self.prior_accuracy = prior_accuracy
        self.prior_strength = prior_strength

    def build(self, sizes: Sizes) -> None:
        if sizes.n_classes != 2:
            raise InputError(f"Subtypes takes two classes, not {sizes.n_classes}.")
        self.register_buffer("prior", accuracy_prior(self.prior_accuracy, self.prior_strength, sizes))
        self.register_buffer("sign", 2 * torch.eye(2) - 1, persistent=False)
        self.subtype_skill = standard_normal(sizes.n_annotators, 2, N_SUBTYPES)
        self.subtype_logits = standard_normal(2, N_SUBTYPES)

    def log_shares(self) -> Tensor:
        """(C, K) log w."""
        return self.subtype_logits.log_softmax(-1)

    def log_answers(self) -> Tensor:
        """(R, given, true, K) log p(y | t, k, r)."""
        centre, spread, no_centre, no_spread = self.prior[:, None, None].unbind(-1)
        centre, spread = (
            centre.masked_fill(no_centre > 0, _CENTRE),
            spread.masked_fill(no_spread > 0, _SPREAD),
        )
        right = centre + spread * self.subtype_skill
        return logsigmoid(self.sign.unsqueeze(-1) * right.unsqueeze(1))

    def log_transition(self, context: Context) -> Tensor:
        confusions = (self.log_answers() + self.log_shares()).logsumexp(-1).transpose(1, 2)
        return confusions.index_select(0, context.annotator)

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        """Of each label on its own."""
        return given_column(self.log_transition(context), label)

    def evidence(self, label: Tensor, context: Context) -> Tensor:
        batch, cell = context.batch, label.add(context.annotator, alpha=2)
        table = self.log_answers().reshape(-1, 2 * N_SUBTYPES)
        by_subtype = sum_rows(table, cell, batch.item, len(batch), batch.weight)
        return (by_subtype.view(-1, 2, N_SUBTYPES) + self.log_shares()).logsumexp(-1)
