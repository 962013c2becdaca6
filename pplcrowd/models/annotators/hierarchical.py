"""Confusion matrices that are partially pooled."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from pyro.nn import pyro_method
from torch import Tensor

from pplcrowd.data.batch import Sizes
from pplcrowd.models.annotators.confusion import (
    ConfusionMatrix,
    centred,
    log_softmax_last,
    rows,
)
from pplcrowd.models.priors import standard_normal

_OWN_ERRORS_LIMIT = 500_000  # cells over all annotators


class Hierarchical(ConfusionMatrix):
    """Each annotator is the crowd's confusion matrix plus departures whose sizes are learned.

        logit π_r[i, i] = crowd + crowd_by_class[i] + s₁ ability_r + s₂ by_class_r[i]
        π_r[i, j] ∝ exp(crowd_errors[i, j] + s₃ errors_r[i, j])  for j ≠ i

    and then column j is tilted by s₄ habit_r[j], a bias towards that answer whatever the truth. With
    s₂ = s₃ = s₄ = 0 an annotator is one number, and with large ones a free matrix; the data decides.
    With annotators' features f_r, the first line gains 0.5 f_r · feature_effect, so that a newcomer starts from
    people like them. `errors_r` is left out where it would have more than half a million cells.

    Args:
        prior_accuracy, prior_strength: as for `ConfusionMatrix`.
    """

    DEPARTURES = ("ability", "by_class", "errors", "habit")
    coords: Mapping[str, Sequence[str]] = {"departure": DEPARTURES}
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **ConfusionMatrix.dims,
        "crowd_by_class": ("true_class",),
        "crowd_errors": ("true_class", "given_class"),
        "habit": ("annotator", "given_class"),
        "log_spread": ("departure",),
        "feature_effect": ("annotator_feature",),
    }

    def build_errors(self, sizes: Sizes) -> None:
        n_annotators, n_classes = sizes.n_annotators, sizes.n_classes
        self.own_errors = n_classes > 2 and n_annotators * n_classes**2 <= _OWN_ERRORS_LIMIT
        self.register_buffer("typical_spread", torch.tensor([0.8, 0.3, 0.3, 0.3]), persistent=False)
        self.log_spread = standard_normal(4)
        self.crowd_by_class = standard_normal(n_classes)
        self.habit = standard_normal(n_annotators, n_classes)
        if sizes.n_annotator_features:
            features = torch.tensor(sizes.annotator_features, dtype=torch.get_default_dtype())
            self.register_buffer("features", features, persistent=False)
            self.feature_effect = standard_normal(sizes.n_annotator_features)
        if n_classes > 2:
            self.crowd_errors = standard_normal(n_classes, n_classes)
        if self.own_errors:
            super().build_errors(sizes)

    @pyro_method
    def spreads(self) -> Tensor:
        """s₁ to s₄, in the order of `DEPARTURES`."""
        return self.typical_spread * (0.7 * self.log_spread).exp()

    def log_confusion(self, who: Tensor | None = None) -> Tensor:
        centre, stated, pooled, learned = rows(self.prior, who).unbind(-1)
        s1, s2, s3, s4 = self.spreads()
        ability = (
            centre + pooled * self.crowd + torch.where(learned > 0, s1, stated) * rows(self.ability, who)
        )
        if self.sizes.n_annotator_features:
            ability = ability + 0.5 * pooled * (rows(self.features, who) @ self.feature_effect)
        freedom = stated.clamp(max=1)[:, None]  # a firm prior on accuracy leaves little freedom by class
        by_class = 0.5 * centred(self.crowd_by_class) + s2 * centred(rows(self.by_class, who))
        errors = self.crowd_errors if len(self.diagonal) > 2 else None
        if self.own_errors:
            errors = errors + s3 * rows(self.errors, who)
        habit = s4 * freedom * centred(rows(self.habit, who))
        return log_softmax_last(
            self.assemble(ability[:, None] + freedom * by_class, errors) + habit[:, None, :]
        )
