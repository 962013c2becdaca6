"""EM with a predictor as the prior of the true label (Raykar et al. 2010).

For classes the predictor is a logistic regression (`raykar`) or a network (`aggnet`; Albarqouni et al. 2016).
For ratings and tags the method is called `em`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.em import Counts
from pplcrowd.inference.folds import over_items
from pplcrowd.inference.objectives import Supervised
from pplcrowd.inference.rating_objectives import Squared, gold_or
from pplcrowd.inference.ratings import plain_form
from pplcrowd.inference.ratings_em import fit_em
from pplcrowd.inference.tagging import tagged_rows
from pplcrowd.inference.training.capture import before_step
from pplcrowd.inference.training.loop import Stage
from pplcrowd.methods.shared.aggregation import em_step, first_guess, log_predictions
from pplcrowd.methods.shared.likelihood import Likelihood
from pplcrowd.methods.shared.problem import Blueprint, Fitted, Method, Problem
from pplcrowd.methods.shared.ratings import RatingTraining, one_head
from pplcrowd.methods.shared.settings import Settings
from pplcrowd.methods.shared.tagging import TaggingFit, token_classifier
from pplcrowd.models.annotators.confusion import ConfusionMatrix
from pplcrowd.results.classification import point_estimates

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

    def _count_step(self) -> None:
        if self.steps % self.steps_per_epoch == 0:
            self.renew()
        self.steps += 1

    def forward(self, batch: Batch) -> Tensor:
        before_step(self._count_step)
        log_probs, _ = self.model["predictor"](batch)
        return -(self.targets[batch.index] * log_probs).sum(-1).mean()


@dataclass(frozen=True)
class _JointEM:
    """Eq. 3-5 of Li et al. by EM, one epoch a round; by MAP or SVI it is the same `CrowdModel`."""

    linear: bool

    def method(self, name: str, summary: str) -> Method:
        return Method(name, summary, self.fit, self.build, ("em", "map", "svi"), options=("prior",))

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


def _fit_ratings(problem: Problem) -> Fitted:
    """y_r ~ N(t, 1/τ_r). With features t is f(x), as in Raykar et al. (2010); without them it is integrated out."""
    fit = RatingTraining(problem)
    if fit.model is None:
        form = replace(plain_form(fit.data, fit.units.rounding, robust=False), bias=False)
        iterations = problem.blueprint.setting("epochs", 30)
        em = fit_em(fit.data, form, fit.ones.new_zeros(len(fit.data)), iterations=iterations)
        for loss in em.losses:
            problem.trainer.record("EM", loss)
        return fit.finish(em.raters.noise**-2)
    objective = Squared(fit.predictor, fit.mean(fit.ones))

    def precisions() -> Tensor:
        return _precisions(fit.data, over_items(fit.predictor.network.eval(), fit.data))

    def reweigh() -> None:
        objective.targets = fit.mean(precisions())

    fit.train(objective, between=reweigh)
    return fit.finish(precisions())


def _precisions(data: CrowdData, value: Tensor) -> Tensor:
    """(R,) with one rating's worth of the crowd's mean error, so that none is infinite."""
    labels = data.labels
    assert labels.label is not None
    squares = (labels.label - gold_or(value, labels)[labels.item]).square()
    totals = value.new_zeros(data.sizes.n_annotators).index_add_(0, labels.annotator, squares)
    return (torch.bincount(labels.annotator) + 1) / (totals + squares.mean() + 1e-6)


def _fit_tags(problem: Problem) -> Fitted:
    fit, data, settings = TaggingFit(problem), problem.data, problem.settings
    fit.on_votes(fit.early)
    counts = Counts(data, settings.prior_accuracy, settings.prior_strength)
    em = NetworkEM(fit.model, data, counts, fit.guess, fit.schedule.batch_size)
    em.steps_per_epoch = len(data.split(fit.schedule.batch_size, rows=tagged_rows(data)))
    fit.run("EM", em, fit.late)
    em.renew()
    probabilities, path = fit.decode(em.targets)
    return fit.result(
        point_estimates(data.annotations, probabilities, counts.confusions(probabilities)), path
    )


METHODS = [
    _JointEM(linear=True).method("raykar", "EM with logistic regression and a confusion matrix each"),
    _JointEM(linear=False).method("aggnet", "EM with a network and a confusion matrix each"),
    Method(
        "em",
        "the mean weighted by each annotator's precision",
        _fit_ratings,
        one_head,
        ("em",),
        ("em",),
        task="regression",
    ),
    Method(
        "em",
        "EM by token, with a confusion matrix each",
        _fit_tags,
        token_classifier,
        ("em",),
        options=("prior",),
        task="tagging",
    ),
]
