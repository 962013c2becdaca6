"""IBCC (Kim and Ghahramani 2012)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from torch import Tensor

from pplcrowd.data.batch import Sizes
from pplcrowd.data.limits import check_confusions
from pplcrowd.models.annotators.confusion import Confusions, rows


class IBCC(Confusions):
    """Kim and Ghahramani (2012): Dawid and Skene's model with Dirichlet priors.

        shares ~ Dirichlet(1)     matrix_r[t] ~ Dirichlet(4 on the diagonal, 1 elsewhere)
        t ~ shares                y_r ~ matrix_r[t]

    The prior's counts are those of Li, Rubinstein and Cohn (2019).
    """

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {"matrix": ("annotator", "true_class", "given_class")}

    @staticmethod
    def prior_counts(n_classes: int) -> Tensor:
        """(C, C) a row for each true class."""
        return 1 + 3 * torch.eye(n_classes)

    def build(self, sizes: Sizes) -> None:
        check_confusions(sizes.n_annotators, sizes.n_classes)
        self.register_buffer("counts", self.prior_counts(sizes.n_classes), persistent=False)
        self.matrix = PyroSample(IBCC._prior)

    def log_confusion(self, who: Tensor | None = None) -> Tensor:
        return rows(self.matrix, who).log()

    def _prior(self) -> Any:
        return dist.Dirichlet(self.counts.expand(self.sizes.n_annotators, -1, -1)).to_event(2)
