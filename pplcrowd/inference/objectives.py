"""What the training loop minimises. Each is a module that maps a batch to the mean loss per item."""

import math
from collections.abc import Callable

from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.scope import LogJoint
from pplcrowd.models.crowd import CrowdModel


class Elbo(nn.Module):
    """The negative ELBO of a Pyro model without discrete latents; under a point guide, the MAP loss."""

    def __init__(self, model: nn.Module, guide: Guide) -> None:
        super().__init__()
        self.model, self.guide = model, guide

    def forward(self, batch: Batch) -> Tensor:
        values, entropy = self.guide(batch)
        with LogJoint(values, constant=self.guide.frozen()) as log_joint:
            extra = self.run_model(batch)
        total = log_joint.total
        for term in (entropy, extra):
            if isinstance(term, Tensor) or term:  # often a plain 0, and each addition is a node of the graph
                total = total + term
        return total / (-batch.scale * len(batch))

    def run_model(self, batch: Batch) -> Tensor | float:
        """Visit the model's sites, and give any part of the log density that is not at a site."""
        self.model(batch)
        return 0.0


def symmetric_loss(log_p: Tensor) -> Tensor:
    """0.1 cross-entropy + reverse cross-entropy, with log 0 taken as log 1e-4 (Wang et al. 2019)."""
    return -0.1 * log_p - math.log(1e-4) * (1 - log_p.exp())


def generalised_loss(log_p: Tensor) -> Tensor:
    """(1 − p^q) / q with q = 0.7 (Zhang and Sabuncu 2018)."""
    return (1 - (0.7 * log_p).exp()) / 0.7


ROBUST_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {"sl": symmetric_loss, "gce": generalised_loss}


class RobustLoss(Elbo):
    """The per-label likelihood with each −log p replaced by a loss that wrong labels pull on less."""

    model: CrowdModel

    def __init__(self, model: CrowdModel, guide: Guide, loss: str) -> None:
        super().__init__(model, guide)
        self.loss = ROBUST_LOSSES[loss]

    def run_model(self, batch: Batch) -> Tensor:
        log_p = self.model.log_marginals(*self.model.before_labels(batch))
        return -batch.scale * batch.per_item(self.loss(log_p)).sum()


class CompleteData(Elbo):
    """EM's M-step objective: the expected log density when the true labels follow `targets`, (N, C)."""

    model: CrowdModel

    def __init__(self, model: CrowdModel, guide: Guide, targets: Tensor) -> None:
        super().__init__(model, guide)
        self.targets = targets

    def run_model(self, batch: Batch) -> Tensor:
        log_prior, context = self.model.before_labels(batch)
        return batch.scale * (self.targets[batch.index] * (log_prior + self.model.evidence(context))).sum()


class Supervised(nn.Module):
    """Cross-entropy of `model.predictor` against `targets`, (N, C) probabilities."""

    def __init__(self, model: nn.Module, targets: Tensor) -> None:
        super().__init__()
        self.model, self.targets = model, targets

    def forward(self, batch: Batch) -> Tensor:
        log_probs, _ = self.model.predictor(batch)  # type: ignore[operator]
        return -(self.targets[batch.index] * log_probs).sum(-1).mean()
