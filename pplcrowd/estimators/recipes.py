"""The ways that classification methods are put together from models and inference."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.errors import InputError
from pplcrowd.estimators.problem import Fitted, Method, Parts, Problem
from pplcrowd.estimators.settings import Settings
from pplcrowd.estimators.warm_start import earlier_beliefs
from pplcrowd.inference.em import Counts, dawid_skene, vote_shares
from pplcrowd.inference.guide import Draws, Guide, GuideDraws
from pplcrowd.inference.nuts import check_size, sample_nuts
from pplcrowd.inference.objectives import Supervised
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.two_stage import fit_model
from pplcrowd.models.annotator import AnnotatorModel
from pplcrowd.models.confusion import ConfusionMatrix
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors import Prevalence
from pplcrowd.results.classification import model_findings, point_findings
from pplcrowd.results.result import Findings
from pplcrowd.results.tables import winners

N_DRAWS = 1000


def guide_inference(problem: Problem, model: CrowdModel) -> str:
    """How to fit the guide: NUTS starts from SVI's. Refuses, before any training, what NUTS cannot do."""
    if problem.inference != "nuts":
        return problem.inference
    if problem.settings.loss != "ce":
        raise InputError(
            f"loss={problem.settings.loss!r} is not a likelihood, so NUTS cannot sample with it."
        )
    check_size(model, problem.data)
    return "svi"


def posterior_draws(
    problem: Problem, model: CrowdModel, guide: Guide, data: CrowdData | None = None
) -> Draws:
    """The draws that the problem's inference asks for, once `guide` is fitted to `data` (the problem's own)."""
    chains, draws = problem.settings.chains, problem.settings.draws
    if problem.inference != "nuts":
        return GuideDraws(guide, max(2, draws or N_DRAWS), problem.trainer.next_seed())
    draws = draws or 500
    return sample_nuts(
        model,
        problem.data if data is None else data,
        guide,
        chains=chains or 4,
        draws=draws,
        warmup=min(draws, max(200, draws // 3)),
        trainer=problem.trainer,
    )


@dataclass(frozen=True)
class Likelihood:
    """A `CrowdModel` with these annotators: the recipe of most methods, and of a user's own model.

    `annotators` is a class that takes `prior_accuracy` and `prior_strength`, or an object to copy.
    """

    annotators: Callable[..., AnnotatorModel] | AnnotatorModel
    likelihood: str = "joint"
    """The default with features; without them it is always joint."""
    two_stage: bool = True

    def method(self, name: str, summary: str, default: str = "map") -> Method:
        """This recipe as a row of the table."""
        kinds = (default, *(kind for kind in ("map", "svi", "nuts") if kind != default))
        is_object = isinstance(self.annotators, AnnotatorModel)
        needs_features = self._annotators(Settings()).needs_features
        options = ("likelihood", "loss") if is_object else ("likelihood", "loss", "prior")
        return Method(name, summary, self.fit, self.build, kinds, () if needs_features else kinds, options)

    def build(self, parts: Parts) -> CrowdModel:
        settings, has_features = parts.settings, parts.example is not None
        predictor = parts.classifier() if has_features else Prevalence(parts.sizes.n_classes)
        default = "per-label" if settings.loss != "ce" else self.likelihood if has_features else "joint"
        model = CrowdModel(
            predictor, self._annotators(settings), settings.likelihood or default, collapsed=True
        )
        return model.build(parts.sizes, settings.device)

    def fit(self, problem: Problem) -> Fitted:
        return self.fit_built(problem, problem.build())

    def fit_built(self, problem: Problem, model: CrowdModel) -> Fitted:
        has_network = problem.data.x is not None
        guide = fit_model(
            model,
            problem.data,
            guide_inference(problem, model),
            # Without a network the only weights are an annotator model's own, and there are few steps.
            schedule=problem.schedule() if has_network else problem.schedule(False, learning_rate=0.03),
            trainer=problem.trainer,
            two_stage=self.two_stage,
            loss=problem.settings.loss,
            start=earlier_beliefs(problem),
        )
        draws = posterior_draws(problem, model, guide)
        if has_network and len(draws) > 1:
            problem.notes.append(
                "The network has trained on the items that the annotators are judged by, so their accuracies "
                "and intervals may be too high. The method auto allows for this."
            )
        return Fitted(model_findings(model, problem.data, draws, problem.inference), model, guide.median())

    def _annotators(self, settings: Settings) -> AnnotatorModel:
        if isinstance(self.annotators, AnnotatorModel):
            return copy.deepcopy(self.annotators)
        return self.annotators(prior_accuracy=settings.prior_accuracy, prior_strength=settings.prior_strength)


@dataclass(frozen=True)
class AggregateThenTrain:
    """Settle the labels without the features; then, if there are any, train a classifier on them."""

    aggregate: Callable[[Problem], Findings]

    def build(self, parts: Parts) -> nn.Module | None:
        return None if parts.example is None else nn.ModuleDict({"predictor": parts.classifier()})

    def fit(self, problem: Problem) -> Fitted:
        data = problem.data
        if data.x is None:
            return Fitted(self.aggregate(problem))
        findings = self.aggregate(without_features(problem))
        # Giving every tie to the first class would teach the classifier to prefer it.
        best = winners(findings.items.iloc[:, -data.sizes.n_classes :].to_numpy())
        targets = to_device(best / best.sum(1, keepdims=True), data.device)
        model, schedule = problem.build(), problem.schedule()
        stage = Stage(
            "classifier", schedule.epochs, schedule.batch_size, [schedule.weights(model.parameters())]
        )
        problem.trainer.run(Supervised(model, targets), data, stage)
        return Fitted(findings, model)


def without_features(problem: Problem) -> Problem:
    """The same labels as a problem of their own, free of the settings that were meant for the network."""
    settings = replace(problem.settings, epochs=None, batch_size=None, learning_rate=None)
    parts = replace(problem.parts, example=None, settings=settings)
    return replace(problem, data=problem.data.replace(features=False), settings=settings, parts=parts)


def counted_findings(data: CrowdData, probabilities: Tensor) -> Findings:
    """For methods with no confusion matrices of their own: count each annotator's answers against the labels."""
    counts = Counts(data)
    confusions = counts.confusions(counts.checked(probabilities, data.labels.gold))
    return point_findings(data.annotations, probabilities, confusions)


def majority_vote(problem: Problem) -> Findings:
    data = problem.data
    shares = vote_shares(data)
    if data.sizes.n_annotators == 1:  # a vote of one is unanimous, which says nothing; use the prior's doubt
        shares = with_gold(dawid_skene(data, iterations=1, start=shares).probabilities, data.labels.gold)
    return counted_findings(data, shares)


def fit_dawid_skene(problem: Problem) -> Findings:
    settings, data = problem.settings, problem.data
    if problem.inference != "em":
        recipe = Likelihood(ConfusionMatrix)
        return recipe.fit_built(problem, recipe.build(problem.parts)).findings
    fit = dawid_skene(
        data,
        iterations=settings.epochs or 100,
        tolerance=0 if settings.epochs else 1e-6,
        prior_accuracy=settings.prior_accuracy,
        prior_strength=settings.prior_strength,
        start=earlier_beliefs(problem),
    )
    for loss in fit.losses:
        problem.trainer.record("EM", loss)
    return point_findings(data.annotations, fit.probabilities, fit.confusions)
