"""Fitting a `CrowdModel` by MAP, SVI or NUTS, which is all that most classification methods do."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import InputError
from pplcrowd.inference.guide import Draws, Guide, GuideDraws
from pplcrowd.inference.nuts import check_size, sample_nuts
from pplcrowd.inference.two_stage import Schedule, Stages
from pplcrowd.methods.shared.problem import Blueprint, Fitted, Method, Problem
from pplcrowd.methods.shared.settings import Settings
from pplcrowd.methods.shared.warm_start import earlier_beliefs
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.base import Prevalence
from pplcrowd.results.classification import model_estimates

N_DRAWS = 1000
FEWER_DRAWS = 400
"""For the models that are not a `CrowdModel`, whose draws cost more to sum up."""
_NUTS_LABELS = 50_000


def guide_inference(problem: Problem, model: CrowdModel) -> str:
    """How to fit the guide: NUTS starts from SVI's. Refuses, before any training, what NUTS cannot do."""
    if problem.inference != "nuts":
        return problem.inference
    if problem.settings.loss != "ce":
        raise InputError(
            f"loss={problem.settings.loss!r} is not a likelihood, so NUTS cannot sample with it. Leave it out."
        )
    check_size(model, problem.data)
    return "svi"


def check_nuts_size(problem: Problem, noun: str) -> None:
    """Refuse NUTS on too many labels, which the message calls `noun`, for a model that is not a `CrowdModel`."""
    n_labels = problem.data.annotations.n_labels
    if problem.inference == "nuts" and n_labels > _NUTS_LABELS:
        raise InputError(
            f"NUTS takes at most {_NUTS_LABELS:,} {noun}, and there are {n_labels:,}. "
            "Use the inference svi, which also gives intervals."
        )


def posterior_draws(
    problem: Problem, model: Any, guide: Guide, data: CrowdData | None = None, n_draws: int = N_DRAWS
) -> Draws:
    """The draws that the problem's inference asks for, once `guide` is fitted to `data`.

    By default `data` is the problem's own. `n_draws` is how many a guide gives where the user has not said.
    """
    setting = problem.blueprint.setting
    problem.trainer.announce("summing up")
    if problem.inference != "nuts":
        return GuideDraws(guide, max(2, setting("draws", n_draws)), problem.trainer.next_seed())
    draws = setting("draws", 500)
    return sample_nuts(
        model,
        problem.data if data is None else data,
        guide,
        chains=setting("chains", 4),
        draws=draws,
        warmup=min(draws, max(200, draws // 3)),
        trainer=problem.trainer,
    )


@dataclass(frozen=True)
class Likelihood:
    """A `CrowdModel` with these annotators: most methods, and a user's own model.

    `annotators` is a class that takes `prior_accuracy` and `prior_strength`, or an object to copy.
    """

    annotators: Callable[..., AnnotatorModel] | AnnotatorModel
    likelihood: str = "joint"
    """The default with features; without them it is always joint."""

    def method(self, name: str, summary: str, default: str = "map") -> Method:
        """This model as a row of the table."""
        kinds = (default, *(kind for kind in ("map", "svi", "nuts") if kind != default))
        is_object = isinstance(self.annotators, AnnotatorModel)
        needs_features = self._annotators(Settings()).needs_features
        options = ("likelihood", "loss") if is_object else ("likelihood", "loss", "prior")
        return Method(name, summary, self.fit, self.build, kinds, () if needs_features else kinds, options)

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
        if isinstance(self.annotators, AnnotatorModel):
            return copy.deepcopy(self.annotators)
        return self.annotators(prior_accuracy=settings.prior_accuracy, prior_strength=settings.prior_strength)
