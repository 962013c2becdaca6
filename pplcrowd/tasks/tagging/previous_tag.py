"""Annotators of sequences, whose answer depends on their answer one token earlier."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from pyro.nn import pyro_method
from torch import Tensor

from pplcrowd.data.batch import Sizes
from pplcrowd.data.limits import check_parameters
from pplcrowd.data.sparse import sum_rows
from pplcrowd.errors import InputError
from pplcrowd.models.annotators.base import Context
from pplcrowd.models.annotators.confusion import ConfusionMatrix, log_softmax_last
from pplcrowd.models.priors import PerAnnotator, standard_normal
from pplcrowd.tasks.tagging.bio import allowed_steps


class PreviousTag(ConfusionMatrix):
    """Pooled confusion matrices that also depend on the tag p that the annotator gave one token earlier:

        p(y = j | t = i, p, r) ∝ π_r[i, j] exp(shared[i, j] + after[p, i, j] + habit_r[j] + own_after_r[p, j])

    Someone who misses the start of a name misses the rest too, which is one mistake and not several.
    An I-X that cannot follow p is written as B-X, so noticing a name late still counts as noticing it.
    Were it forbidden instead, an O after an O would say nothing against I-X, and spans would run on.
    p is C at the start of a sentence, and C + 1 after a token that the annotator did not tag.
    """

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **ConfusionMatrix.dims,
        "shared": ("true_class", "given_class"),
        "habit": ("annotator", "given_class"),
        "after": ("previous_tag", "true_class", "given_class"),
        "own_after": ("annotator", "previous_tag", "given_class"),
    }

    def __init__(
        self, tags: Sequence[str], prior_accuracy: PerAnnotator = None, prior_strength: PerAnnotator = None
    ) -> None:
        super().__init__(prior_accuracy, prior_strength)
        self.tags = list(tags)
        self.coords = {"previous_tag": [*tags, "(start)", "(untagged)"]}

    def build(self, sizes: Sizes) -> None:
        n_annotators, n_tags = sizes.n_annotators, sizes.n_classes
        # Training holds several matrices for each annotator and previous tag.
        cells = 8 * min(n_annotators * (n_tags + 2), sizes.n_items) * n_tags**2
        check_parameters(cells, "The confusions after each tag", "The method em needs far less.")
        super().build(sizes)
        allowed = np.concatenate([allowed_steps(self.tags), np.ones((1, n_tags), dtype=bool)])
        # In a BIO tag set each I-X comes right after its B-X.
        written = torch.as_tensor(np.arange(n_tags) - ~allowed)
        self.register_buffer("written", written, persistent=False)
        self.shared = standard_normal(n_tags, n_tags)
        self.habit = standard_normal(n_annotators, n_tags)
        self.after = standard_normal(n_tags + 2, n_tags, n_tags)
        self.own_after = standard_normal(n_annotators, n_tags + 2, n_tags)

    def log_transition(self, context: Context) -> Tensor:
        matrices, row = self._matrices(context)
        return matrices.index_select(0, row)

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        by_answer, cell = self._by_cell(label, context)
        return by_answer.index_select(0, cell)

    def evidence(self, label: Tensor, context: Context) -> Tensor:
        batch = context.batch
        return sum_rows(*self._by_cell(label, context), batch.item, len(batch), batch.weight)

    def _by_cell(self, label: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        matrices, row = self._matrices(context)
        return matrices.transpose(1, 2).flatten(0, 1), row * self.sizes.n_classes + label

    @pyro_method
    def _matrices(self, context: Context) -> tuple[Tensor, Tensor]:
        """Log confusions by annotator and previous tag, or by label if those are fewer; and each label's own."""
        if context.previous is None:
            raise InputError("PreviousTag is for sequences, and these labels have no previous tags.")
        n_previous = len(self.written)
        own_pair = context.annotator * n_previous + context.previous
        rows = torch.arange(min(len(own_pair), self.sizes.n_annotators * n_previous), device=own_pair.device)
        pairs, row = (own_pair, rows) if len(rows) == len(own_pair) else (rows, own_pair)
        who, previous = pairs // n_previous, pairs % n_previous
        own = self.habit.index_select(0, who) + self.own_after.flatten(0, 1).index_select(0, pairs)
        crowd = (2 * self.shared + 0.5 * self.after).index_select(0, previous)
        meant = log_softmax_last(self.log_confusion(who) + crowd + 0.5 * own[:, None, :]).exp()
        columns = self.written.index_select(0, previous)[:, None, :].expand_as(meant)
        return torch.zeros_like(meant).scatter_add(2, columns, meant).clamp(min=1e-30).log(), row
