"""EM with a predictor as the prior of the true label (Raykar et al. 2010).

For classes the predictor is a logistic regression (`raykar`) or a network (`aggnet`; Albarqouni et al. 2016).
For ratings and tags the method is called `em`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.em import Counts
from pplcrowd.inference.objectives import Supervised
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.settings import Settings
from pplcrowd.inference.training.loop import Stage
from pplcrowd.models.annotators.confusion import ConfusionMatrix
from pplcrowd.tasks.classification.aggregation import em_step, first_guess, log_predictions
from pplcrowd.tasks.classification.estimates import point_estimates
from pplcrowd.tasks.classification.likelihood import Likelihood

_JOINT = Likelihood(ConfusionMatrix)


class NetworkEM(nn.Module):
    """Cross-entropy of `model.predictor` against `targets`, which an EM step renews before each epoch.

    All the rounds are thus one stage of the training loop, and the optimiser keeps its state between them.
    """

    targets: Tensor

    def __init__(
        self, model: nn.ModuleDict, data: CrowdData, counts: Counts, start: Tensor, batch_size: int
    ) -> None:
        super().__init__()
        self.model, self.data, self.counts = model, data, counts
        self.register_buffer("targets", start.clone())
        self.steps_per_epoch, self.steps = len(data.split(batch_size)), 0

    def renew(self) -> None:
        log_prior = log_predictions(self.model["predictor"], self.data)
        self.targets.copy_(em_step(self.counts, log_prior, self.targets, self.data.labels.gold))

    def forward(self, batch: Batch) -> Tensor:
        if self.steps % self.steps_per_epoch == 0:
            self.renew()
        self.steps += 1
        log_probs, _ = self.model["predictor"](batch)
        return -(self.targets[batch.index] * log_probs).sum(-1).mean()


@dataclass(frozen=True)
class _JointEM:
    """Eq. 3-5 of Li et al. by EM, one epoch a round; by MAP or SVI it is the same `CrowdModel`."""

    linear: bool

    def build(self, blueprint: Blueprint) -> nn.Module:
        settings = blueprint.settings
        if self.linear and settings.network is None and not settings.hidden:
            assert blueprint.example is not None
            flat = nn.Flatten() if blueprint.example.dim() > 2 else None  # or images would get convolutions
            blueprint = replace(
                blueprint, settings=replace(settings, network=flat, hidden=blueprint.setting("hidden", ()))
            )
        if settings.inference in ("map", "svi"):
            return _JOINT.build(blueprint)
        return nn.ModuleDict({"predictor": blueprint.classifier()})

    def fit(self, problem: Problem) -> Fitted:
        model, data, settings = problem.build(), problem.data, problem.settings
        if self.linear and not list(model.predictor.network.parameters()):
            settings = _for_logistic_regression(settings, model.predictor.n_hidden)
            problem = replace(
                problem, settings=settings, blueprint=replace(problem.blueprint, settings=settings)
            )
        if problem.inference != "em":
            return _JOINT.fit_built(problem, model)
        schedule, start = problem.schedule(), first_guess(problem)
        groups, first = [schedule.weights(model.parameters())], math.ceil(schedule.epochs / 20)
        problem.trainer.run(
            Supervised(model, start), data, Stage("votes", first, schedule.batch_size, groups)
        )
        counts = Counts(data, settings.prior_accuracy, settings.prior_strength)
        em = NetworkEM(model, data, counts, start, schedule.batch_size)
        problem.trainer.run(em, data, Stage("EM", schedule.epochs - first, schedule.batch_size, groups))
        em.renew()
        return Fitted(point_estimates(data.annotations, em.targets, counts.confusions(em.targets)), model)


def _for_logistic_regression(settings: Settings, n_features: int) -> Settings:
    """Adam moves each weight by about its rate, and so the logits by about rate × √features."""
    if settings.optimizer != "adam":
        return settings
    root = math.sqrt(n_features)
    defaults = {"learning_rate": 0.1 / root, "weight_decay": 0.02 * root}
    unset: dict[str, Any] = {name: v for name, v in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **unset)


RAYKAR, AGGNET = _JointEM(linear=True), _JointEM(linear=False)
