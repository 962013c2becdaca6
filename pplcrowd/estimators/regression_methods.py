"""Methods for ratings: `auto`, and those that Rodrigues and Pereira (2018) compare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.data.limits import check_parameters
from pplcrowd.data.rating_units import RatingUnits
from pplcrowd.estimators import regression_auto
from pplcrowd.estimators.problem import Fitted, Method, Parts, Problem
from pplcrowd.estimators.topic_methods import start_topics, topics_of
from pplcrowd.inference.loop import Group, Stage
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.rating_objectives import CrowdLayer, DoctorNet, DoctorWeights, Squared, predictions
from pplcrowd.inference.ratings import item_targets, started_guide
from pplcrowd.inference.ratings_em import fit_em
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.ratings import Form, RatingModel
from pplcrowd.models.regressors import Heads, Regressor
from pplcrowd.models.topics import TopicRegressor
from pplcrowd.results.ratings import averaged_findings
from pplcrowd.results.result import Findings

_ROUNDS = 5


class _Fit:
    """One fit's ratings in standard units, its network if there are features, and what is done with both."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.units = RatingUnits.of(problem.data.annotations.label)
        self.data = self.units.standardise(problem.data)
        self.model = problem.build()
        self.ones = torch.ones(self.data.sizes.n_annotators, device=self.data.device)
        order = np.random.default_rng(problem.trainer.next_seed()).permutation(len(self.data))
        self.held, self.rest = np.split(order, [max(len(order) // 10, min(2, len(order) - 1))])
        self.held_out: Tensor | None = None
        if self.model is not None:
            self.predictor.offset, self.predictor.gain = self.units.centre, self.units.unit

    @property
    def predictor(self) -> Regressor:
        return self.model.predictor

    def mean(self, weight: Tensor) -> Tensor:
        """(N,) the weighted mean rating, or gold."""
        labels = self.data.labels
        weights = weight[labels.annotator]
        mean = labels.per_item(weights * labels.label) / labels.per_item(weights)
        return mean if labels.gold is None else torch.where(labels.gold.isnan(), mean, labels.gold)

    def train(
        self,
        objective: nn.Module,
        schedule: Schedule | None = None,
        groups: Sequence[Group] | None = None,
        between: Callable[[], None] | None = None,
    ) -> None:
        """Train with a tenth of the items held out, to see how far predictions err; then on all, for the last fifth.

        With `between`, the first part is cut into rounds and it is called after each.
        """
        schedule = schedule or self.problem.schedule()
        groups = groups or [schedule.weights(objective.parameters())]
        last = max(1, schedule.epochs // _ROUNDS)
        first = np.arange(schedule.epochs - last)
        for epochs in map(len, np.array_split(first, 1 if between is None else _ROUNDS - 1)):
            self.problem.trainer.run(
                objective, self.data, Stage("most items", epochs, schedule.batch_size, groups, self.rest)
            )
            if between is not None and epochs:
                between()
        if len(self.held):
            self.held_out = predictions(self.predictor.network, self.data, self.held)
        self.problem.trainer.run(objective, self.data, Stage("all items", last, schedule.batch_size, groups))

    def held_out_sd(self, value: Tensor, variance: Tensor) -> float:
        """How far predictions lie from true values, given estimates of those, (N,), and their own variance."""
        if self.held_out is None:
            return 1.0
        squares = (self.held_out - value[self.held]).square().mean()
        return float((squares - variance[self.held].mean()).clamp(min=0.25 * squares + 1e-6).sqrt())

    def finish(
        self, weight: Tensor | None = None, bias: Tensor | None = None, scale: Tensor | None = None
    ) -> Fitted:
        findings = averaged_findings(
            self.problem.data.annotations,
            self.units,
            self.data,
            self.ones if weight is None else weight,
            0 * self.ones if bias is None else bias,
            self.ones if scale is None else scale,
        )
        if self.model is not None:
            self.predictor.sd = self.units.unit * self.held_out_sd(*self._standard(findings))
        return Fitted(findings, self.model)

    def _standard(self, findings: Findings) -> tuple[Tensor, Tensor]:
        value, sd = self.units.standard(findings.items["label"].to_numpy()), findings.items["sd"].to_numpy()
        return self.ones.new_tensor(value), self.ones.new_tensor((sd / self.units.unit) ** 2)


def _one_head(parts: Parts) -> nn.Module | None:
    return (
        None if parts.example is None else nn.ModuleDict({"predictor": Regressor(Heads(*parts.extractor()))})
    )


def _a_head_each(parts: Parts) -> nn.Module:
    extractor, width = parts.extractor()
    check_parameters(parts.sizes.n_annotators * width, "the annotators' heads")
    return nn.ModuleDict({"predictor": Regressor(Heads(extractor, width, parts.sizes.n_annotators))})


def _mean(problem: Problem) -> Fitted:
    fit = _Fit(problem)
    if fit.model is not None:
        fit.train(Squared(fit.predictor, fit.mean(fit.ones)))
    return fit.finish()


def _em(problem: Problem) -> Fitted:
    """y_r ~ N(t, 1/τ_r). With features t is f(x), as in Raykar et al. (2010); without them it is integrated out."""
    fit = _Fit(problem)
    if fit.model is None:
        form = Form(bias=False, robust=False, floor=fit.units.rounding)
        em = fit_em(
            fit.data, form, fit.ones.new_zeros(len(fit.data)), iterations=problem.settings.epochs or 30
        )
        for loss in em.losses:
            problem.trainer.record("EM", loss)
        return fit.finish(em.raters.noise**-2)
    objective = Squared(fit.predictor, fit.mean(fit.ones))

    def precisions() -> Tensor:
        return _precisions(fit.data, predictions(fit.predictor.network, fit.data))

    def reweigh() -> None:
        objective.targets = fit.mean(precisions())

    fit.train(objective, between=reweigh)
    return fit.finish(precisions())


def _precisions(data: CrowdData, value: Tensor) -> Tensor:
    """(R,) with one rating's worth of the crowd's mean error, so that none is infinite."""
    labels = data.labels
    assert labels.label is not None
    value = value if labels.gold is None else torch.where(labels.gold.isnan(), value, labels.gold)
    squares = (labels.label - value[labels.item]).square()
    totals = value.new_zeros(data.sizes.n_annotators).index_add_(0, labels.annotator, squares)
    return (torch.bincount(labels.annotator) + 1) / (totals + squares.mean() + 1e-6)


@dataclass(frozen=True)
class _Layer:
    scale: bool
    bias: bool

    def __call__(self, problem: Problem) -> Fitted:
        fit = _Fit(problem)
        layer = CrowdLayer(fit.predictor, len(fit.ones), self.scale, self.bias).to(fit.data.device)
        fit.train(layer)
        return fit.finish(bias=layer.bias, scale=layer.scale)


@dataclass(frozen=True)
class _Doctors:
    weighted: bool

    def __call__(self, problem: Problem) -> Fitted:
        fit = _Fit(problem)
        network = fit.predictor.network
        assert isinstance(network, Heads)
        network.mixing.fill_(1 / len(fit.ones))  # an earlier run's may be weighted
        fit.train(DoctorNet(fit.predictor))
        if not self.weighted:
            return fit.finish()
        objective, schedule = DoctorWeights(network, fit.mean(fit.ones)), problem.schedule()
        groups = [Group([objective.logits], 0.03, anneal=True, adaptive=True)]
        problem.trainer.run(
            objective, fit.data, Stage("weights", max(1, schedule.epochs // 5), schedule.batch_size, groups)
        )
        network.mixing.copy_(objective.logits.detach().softmax(0))
        return fit.finish(network.mixing + 1e-6)


def _topic_model(parts: Parts) -> nn.Module:
    return nn.ModuleDict({"predictor": TopicRegressor(topics_of(parts))})


def _ma_slda(problem: Problem) -> Fitted:
    """t ~ N(η · z̄, s²) and y_r ~ N(t + b_r, v_r): the rating model, all normal, with topics for f(x)."""
    fit = _Fit(problem)
    data, predictor, nothing = fit.data, fit.predictor, fit.ones.new_zeros(len(fit.data))
    schedule = start_topics(problem, predictor.network.extractor)  # type: ignore[arg-type]
    em = fit_em(data, Form(robust=False, floor=fit.units.rounding), nothing)
    guide, groups = started_guide(RatingModel(predictor, em.form, em.anchor), data, em)
    objective = Elbo(RatingModel(predictor, em.form, em.anchor), guide)
    fit.train(objective, schedule, [*groups, replace(schedule.weights(predictor.parameters()), anneal=True)])
    predicted = predictions(predictor.network, data)
    em, findings = regression_auto.posterior_findings(problem, fit.units, data, em, guide, predicted)
    value, variance = item_targets(data, em, predicted)
    regression_auto.set_output(predictor, fit.units, em, fit.held_out_sd(value - em.raters.centre, variance))
    return Fitted(findings, fit.model)


_MAP = ("map",)

METHODS = [
    Method(
        "auto",
        "pooled bias, noise and scale; slips set aside; an sd on every value",
        regression_auto.fit,
        regression_auto.build,
        ("svi", "em"),
        ("svi", "em"),
    ),
    Method("mean", "the mean rating", _mean, _one_head, _MAP, _MAP),
    Method("em", "the mean weighted by each annotator's precision", _em, _one_head, ("em",), ("em",)),
    Method(
        "crowd-layer-s", "a network with a scale for each annotator", _Layer(True, False), _one_head, _MAP
    ),
    Method("crowd-layer-b", "a network with a bias for each annotator", _Layer(False, True), _one_head, _MAP),
    Method(
        "crowd-layer-sb", "a network with a scale and a bias for each", _Layer(True, True), _one_head, _MAP
    ),
    Method("doctor-net", "a head for each annotator, averaged", _Doctors(False), _a_head_each, _MAP),
    Method("weighted-doctor-net", "the same with learned weights", _Doctors(True), _a_head_each, _MAP),
    Method(
        "ma-slda",
        "topics of word counts, with a bias and noise each",
        _ma_slda,
        _topic_model,
        ("svi",),
        counts=True,
    ),
]
