"""One confusion matrix per annotator."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import logsigmoid

from pplcrowd.data.batch import Sizes
from pplcrowd.data.limits import check_confusions
from pplcrowd.data.sparse import sum_rows
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.priors import DEFAULT_ACCURACY, PerAnnotator, accuracy_prior, standard_normal


class Confusions(AnnotatorModel):
    """Annotators who are each one confusion matrix. A subclass writes `build` and `log_confusion`."""

    def log_confusion(self, who: Tensor | None = None) -> Tensor:
        """(U, C, C) log π of the annotators `who`; of everyone by default."""
        raise NotImplementedError

    def log_transition(self, context: Context) -> Tensor:
        if len(context.annotator) < self.sizes.n_annotators:  # touch only the batch's annotators
            return self.log_confusion(context.annotator)
        return self.log_confusion().index_select(0, context.annotator)

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        if len(label) < self.sizes.n_annotators:
            return given_column(self.log_confusion(context.annotator), label)
        return self._by_answer().index_select(0, label.add(context.annotator, alpha=self.sizes.n_classes))

    def evidence(self, label: Tensor, context: Context) -> Tensor:
        if type(self).log_prob is not Confusions.log_prob or len(label) < self.sizes.n_annotators:
            return super().evidence(label, context)
        batch, cell = context.batch, label.add(context.annotator, alpha=self.sizes.n_classes)
        return sum_rows(self._by_answer(), cell, batch.item, len(batch), batch.weight)

    def _by_answer(self) -> Tensor:
        """(R × C, C) a row for each annotator and answer, over the true classes."""
        return self.log_confusion().transpose(1, 2).flatten(0, 1)


class ConfusionMatrix(Confusions):
    """Dawid and Skene's annotators: p(y = j | t = i, r) = π_r[i, j].

    A row is split into the chance of the right answer and the shares of the wrong ones:

        logit π_r[i, i] = crowd + ability_r + by_class_r[i]      (by_class sums to 0 over i)
        π_r[i, j] ∝ exp(errors_r[i, j])  for j ≠ i

    The parts have normal priors, so MAP cannot diverge, and they are nearly independent given the
    labels, so mean-field SVI gets the intervals right. `crowd` is learned, which shrinks an annotator
    with few labels to the others.

    Args:
        prior_accuracy: an accuracy that takes the place of `crowd`, for everyone or as a mapping by annotator id.
        prior_strength: how many labels that belief is worth, likewise. By default it is worth about 5.
    """

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "ability": ("annotator",),
        "by_class": ("annotator", "true_class"),
        "errors": ("annotator", "true_class", "given_class"),
    }

    def __init__(self, prior_accuracy: PerAnnotator = None, prior_strength: PerAnnotator = None) -> None:
        super().__init__()
        self.prior_accuracy = prior_accuracy
        self.prior_strength = prior_strength

    def build(self, sizes: Sizes) -> None:
        n_annotators, n_classes = sizes.n_annotators, sizes.n_classes
        check_confusions(n_annotators, n_classes)
        self.register_buffer("prior", accuracy_prior(self.prior_accuracy, self.prior_strength, sizes))
        self.register_buffer("diagonal", torch.eye(n_classes, dtype=torch.bool), persistent=False)
        self.register_buffer("off_diagonal", 1 - torch.eye(n_classes), persistent=False)
        self.register_buffer("barred", -1e4 * torch.eye(n_classes), persistent=False)
        self.crowd = standard_normal()
        self.ability = standard_normal(n_annotators)
        self.by_class = standard_normal(n_annotators, n_classes)
        self.build_errors(sizes)

    def build_errors(self, sizes: Sizes) -> None:
        if sizes.n_classes > 2:  # with two classes there is one way to be wrong
            self.errors = standard_normal(sizes.n_annotators, sizes.n_classes, sizes.n_classes)

    def latents_at(self, accuracy: float) -> Mapping[str, Any]:
        """The prior stays as it is, and those whose `prior_accuracy` is stated stay at that."""
        return {"crowd": float(logit(accuracy) - logit(DEFAULT_ACCURACY))}

    def log_confusion(self, who: Tensor | None = None) -> Tensor:
        centre, spread, pooled, _ = rows(self.prior, who).unbind(-1)
        ability = centre + pooled * self.crowd + spread * rows(self.ability, who)
        recall = ability[:, None] + spread.clamp(max=1)[:, None] * centred(rows(self.by_class, who))
        return self.assemble(recall, 1.5 * rows(self.errors, who) if len(self.diagonal) > 2 else None)

    def assemble(self, recall: Tensor, errors: Tensor | None) -> Tensor:
        """Log confusions from the logits of the right answer (U, C) and of the wrong ones (U, C, C)."""
        right = logsigmoid(recall).unsqueeze(-1)
        less = recall.unsqueeze(-1)
        if errors is not None:
            less = less - log_softmax_last(errors + self.barred)
        return torch.addcmul(right, self.off_diagonal, less, value=-1)  # torch.where is not vectorised


def rows(values: Tensor, who: Tensor | None) -> Tensor:
    return values if who is None else values.index_select(0, who)


def centred(values: Tensor) -> Tensor:
    return values - values.mean(-1, keepdim=True)


def given_column(matrices: Tensor, label: Tensor) -> Tensor:
    """Column `label[l]` of matrix l: (L, C, C) -> (L, C)."""
    return matrices.gather(2, label.view(-1, 1, 1).expand(-1, matrices.shape[1], 1)).squeeze(2)


def log_softmax_last(logits: Tensor) -> Tensor:
    """`log_softmax(-1)`. On a CPU torch vectorises a short axis several times better when it comes first."""
    if logits.shape[-1] >= 16 or logits.device.type != "cpu":
        return logits.log_softmax(-1)
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)
