"""Fitting a `CrowdModel` by MAP, SVI or NUTS, which is all that most classification methods do."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from pplcrowd.errors import InputError
from pplcrowd.inference.fit import guide_inference, posterior_draws
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.settings import Settings
from pplcrowd.inference.two_stage import Schedule, Stages
from pplcrowd.inference.warm_start import earlier_beliefs
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.base import Prevalence
from pplcrowd.tasks.classification.estimates import model_estimates


@dataclass(frozen=True)
class Likelihood:
    """A `CrowdModel` with these annotators: most methods, and a user's own model.

    `annotators` is a class that takes `prior_accuracy` and `prior_strength`, or None for the user's own.
    """

    annotators: Callable[..., AnnotatorModel] | None = None
    likelihood: str = "joint"
    """The default with features; without them it is always joint."""

    def build(self, blueprint: Blueprint) -> CrowdModel:
        settings, has_features = blueprint.settings, blueprint.example is not None
        predictor = blueprint.classifier() if has_features else Prevalence(blueprint.sizes.n_classes)
        default = "per-label" if settings.loss != "ce" else self.likelihood if has_features else "joint"
        annotators = self._annotators(settings)
        annotators.fit_choices = blueprint.choices
        model = CrowdModel(predictor, annotators, blueprint.setting("likelihood", default), collapsed=True)
        return model.build(blueprint.sizes, settings.device)

    def fit(self, problem: Problem) -> Fitted:
        return self.fit_built(problem, problem.build())

    def fit_built(self, problem: Problem, model: CrowdModel) -> Fitted:
        has_network = problem.data.x is not None
        if problem.inference == "nuts" and problem.settings.loss != "ce":
            raise InputError(
                f"loss={problem.settings.loss!r} is not a likelihood, so NUTS cannot sample with it. Leave it out."
            )
        inference = guide_inference(problem, model)
        schedule = self.schedule(problem)
        stages = Stages(model, problem.data, inference, schedule, problem.trainer, problem.settings.loss)
        self.train(stages, earlier_beliefs(problem))
        draws = posterior_draws(problem, model, stages.guide)
        if has_network and len(draws) > 1:
            problem.notes.append(
                "The annotators' accuracies may be too high, as they are judged by a network that was trained on "
                "their own labels. The method auto avoids this."
            )
        estimates = model_estimates(model, problem.data, draws, problem.inference)
        return Fitted(estimates, model, stages.guide.median(), dict(model.annotators.fit_choices))

    def schedule(self, problem: Problem) -> Schedule:
        if problem.data.x is not None:
            return problem.schedule()
        # Without a network the only weights are an annotator model's own, and there are few steps.
        return problem.schedule(False, learning_rate=0.03)

    def train(self, stages: Stages, start: Tensor | None) -> None:
        """`start`, (N, C), is what an earlier run says of the true labels."""
        stages.run(start)

    def _annotators(self, settings: Settings) -> AnnotatorModel:
        if self.annotators is None:
            return copy.deepcopy(settings.method)
        return self.annotators(prior_accuracy=settings.prior_accuracy, prior_strength=settings.prior_strength)


OWN = Likelihood()
