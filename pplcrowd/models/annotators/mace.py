"""MACE (Hovy, Berg-Kirkpatrick, Vaswani and Hovy 2013)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from torch import Tensor

from pplcrowd.data.batch import Sizes
from pplcrowd.data.limits import check_confusions
from pplcrowd.models.annotators.confusion import Confusions, rows


class MACE(Confusions):
    """Hovy et al. (2013): an annotator either knows the answer, or gives one of their own whatever the item.

    competence_r ~ Beta(0.5, 0.5)      habit_r ~ Dirichlet(10)      t ~ uniform
    p(y_r = j | t) = competence_r [j = t] + (1 − competence_r) habit_r[j]
    """

    COMPETENCE_PRIOR, HABIT_PRIOR = 0.5, 10.0
    equal_shares: ClassVar[bool] = True
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "competence": ("annotator",),
        "habit": ("annotator", "given_class"),
    }

    def build(self, sizes: Sizes) -> None:
        check_confusions(sizes.n_annotators, sizes.n_classes)
        self.register_buffer("identity", torch.eye(sizes.n_classes), persistent=False)
        self.competence, self.habit = PyroSample(MACE._competence_prior), PyroSample(MACE._habit_prior)

    def log_confusion(self, who: Tensor | None = None) -> Tensor:
        competence, habit = rows(self.competence, who)[:, None, None], rows(self.habit, who)[:, None]
        return (competence * self.identity + (1 - competence) * habit).log()

    def _competence_prior(self) -> Any:
        prior = self.identity.new_full((self.sizes.n_annotators,), self.COMPETENCE_PRIOR)
        return dist.Beta(prior, prior).to_event(1)

    def _habit_prior(self) -> Any:
        shape = (self.sizes.n_annotators, self.sizes.n_classes)
        return dist.Dirichlet(self.identity.new_full(shape, self.HABIT_PRIOR)).to_event(1)
