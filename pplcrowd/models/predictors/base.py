"""p(t | x): what is believed about the true label before any annotator is heard."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, PyroSample
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.errors import InputError

_announcing: ContextVar[bool] = ContextVar("announcing", default=True)


@contextmanager
def weights_unannounced() -> Iterator[None]:
    """Classifiers make no `pyro.param` statement for each weight, which is a tenth of a small model's step.

    For code that takes the weights from `parameters()`; stock `SVI` finds them through those statements.
    """
    token = _announcing.set(False)
    try:
        yield
    finally:
        _announcing.reset(token)


class Predictor(PyroModule):
    """The base class of models of p(t | x).

    A subclass's `forward` takes a `Batch` of B items. It gives log p(t | x) of shape (B, C), and h(x) of shape
    (B, `n_hidden`) or None.
    """

    n_hidden: int = 0

    def __init__(self) -> None:
        with pyro.settings.context(module_local_params=True):  # or it could never run under that setting
            super().__init__()

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError


class Prevalence(Predictor):
    """The predictor for items without features: one vector of class shares, with a flat Dirichlet prior.

    Args:
        n_classes: C, the length of the latent `prevalence`.
    """

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.n_classes = n_classes
        self.register_buffer("concentration", torch.ones(n_classes))

    @PyroSample
    def prevalence(self) -> Any:
        return dist.Dirichlet(self.concentration)

    _pyro_prior_prevalence = prevalence.prior  # pickle looks for it under the name that Pyro gives it

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        return self.prevalence.log().expand(len(batch), -1), None


class Classifier(Predictor):
    """A softmax layer on h(x), as in Eq. 7 of Li, Sun and Li (2022).

    Args:
        network: the feature extractor h, from (B, ...) to (B, H).
        n_hidden: H.
        n_classes: C.
    """

    def __init__(self, network: nn.Module, n_hidden: int, n_classes: int) -> None:
        super().__init__()
        self.network, self.n_hidden = network, n_hidden
        self.head = nn.Linear(n_hidden, n_classes)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if batch.x is None:
            raise InputError("A Classifier needs features. Give CrowdData some, or use Prevalence.")
        return self.classify(batch.x)

    def classify(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """log p(t | x) and h(x) for any items."""
        network, head = (self.network, self.head) if _announcing.get() else list(self.children())[:2]
        hidden = network(x).flatten(1).to(head.weight.dtype)
        return head(hidden).log_softmax(-1), hidden


class FixedPredictor(Predictor):
    """The outputs of a classifier that is not trained further, for all N items.

    Args:
        log_probs: (N, C) log p(t | x).
        hidden: (N, H) h(x), if the annotator model reads it.
    """

    def __init__(self, log_probs: Tensor, hidden: Tensor | None = None) -> None:
        super().__init__()
        self.n_hidden = 0 if hidden is None else hidden.shape[1]
        self.register_buffer("log_probs", log_probs, persistent=False)
        self.register_buffer("hidden", hidden, persistent=False)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        hidden = None if self.hidden is None else self.hidden.index_select(0, batch.index)
        return self.log_probs.index_select(0, batch.index), hidden


class EqualShares(Predictor):
    """The predictor for items without features whose classes are taken to be equally common."""

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        return torch.zeros(len(batch), batch.sizes.n_classes, device=batch.index.device).log_softmax(1), None
