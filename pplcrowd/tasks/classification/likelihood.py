"""Fitting a `CrowdModel` by MAP, SVI or NUTS, which is all that most classification methods do."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

from pplcrowd.errors import InputError
from pplcrowd.inference.fit import guide_inference, posterior_draws
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.settings import Settings
from pplcrowd.inference.two_stage import Stages
from pplcrowd.inference.warm_start import earlier_beliefs
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.base import EqualShares, Prevalence
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.classification.estimates import model_estimates


@dataclass(frozen=True)
class Likelihood:
    """A `CrowdModel` with these annotators: most methods, and a user's own model.

    `annotators` makes them from any `prior_accuracy` and `prior_strength`. Without it they are the user's own.
    """

    annotators: Callable[..., AnnotatorModel] | None = None

    def build(self, blueprint: Blueprint) -> CrowdModel:
        settings, has_features = blueprint.settings, blueprint.example is not None
        annotators = self._annotators(settings)
        shares = EqualShares() if annotators.equal_shares else Prevalence(blueprint.sizes.n_classes)
        predictor = blueprint.classifier() if has_features else shares
        default = "per-label" if settings.loss != "ce" else annotators.likelihood if has_features else "joint"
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
        # Without a network the only weights are an annotator model's own, and there are few steps.
        schedule = problem.schedule() if has_network else problem.schedule(False, learning_rate=0.03)
        stages = Stages(model, problem.data, inference, schedule, problem.trainer, problem.settings.loss)
        stages.run(earlier_beliefs(problem))
        draws = posterior_draws(problem, model, stages.guide)
        if has_network and len(draws) > 1:
            problem.notes.append(
                "The annotators' accuracies may be too high, as they are judged by a network that was trained on "
                "their own labels. The method auto avoids this."
            )
        estimates = model_estimates(model, problem.data, draws, problem.inference)
        return Fitted(estimates, model, stages.guide.median(), dict(model.annotators.fit_choices))

    def _annotators(self, settings: Settings) -> AnnotatorModel:
        if self.annotators is None:
            return copy.deepcopy(settings.method)
        prior = {"prior_accuracy": settings.prior_accuracy, "prior_strength": settings.prior_strength}
        return self.annotators(**{name: value for name, value in prior.items() if value is not None})


def by_pyro(problem: Problem, annotators: Callable[..., AnnotatorModel]) -> Estimates:
    """What MAP, SVI or NUTS finds for a method that keeps no model of its annotators, as its usual inference is EM."""
    likelihood = Likelihood(annotators)
    return likelihood.fit_built(problem, likelihood.build(problem.blueprint)).estimates


OWN = Likelihood()
