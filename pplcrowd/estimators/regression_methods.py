"""Methods for ratings: `auto`, and those that Rodrigues and Pereira (2018) compare."""

import copy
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
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.rating_objectives import (
    CrowdLayer,
    DoctorNet,
    DoctorWeights,
    Squared,
    mean_loss,
    predictions,
)
from pplcrowd.inference.ratings import item_targets, plain_form, started_guide
from pplcrowd.inference.ratings_em import fit_em
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.ratings import RatingModel
from pplcrowd.models.regressors import Heads, Regressor
from pplcrowd.models.topics import TopicRegressor
from pplcrowd.results.ratings import averaged_findings

_ROUNDS = 6
_LAYER_RATE = 0.02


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
        assert labels.label is not None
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
        """Train with a tenth of the items held out, to see how far predictions err; then a little on all of them.

        The first part goes in rounds that double in length, with a call of `between` after each. Unless the
        user set the epochs, it ends at the round with the least held-out loss. With a `schedule` it is one round.
        """
        run, network = self.problem.trainer.run, self.predictor.network
        stops = schedule is None and self.problem.settings.epochs is None and len(self.held) > 0
        in_rounds = stops or between is not None
        schedule = schedule or self.problem.schedule()
        groups = groups or [schedule.weights(objective.parameters())]
        most = schedule.epochs - max(1, schedule.epochs // 5)
        ends = np.unique(np.ceil(most / 2 ** np.arange(_ROUNDS if in_rounds else 1)).astype(int)).tolist()
        least, best, n_epochs = np.inf, None, most
        for begin, end in zip([0, *ends], ends, strict=False):
            run(
                objective, self.data, Stage("most items", end - begin, schedule.batch_size, groups, self.rest)
            )
            if stops:
                loss = mean_loss(objective, self.data, self.held, schedule.batch_size)
                seen = mean_loss(objective, self.data, self.rest[: len(self.held)], schedule.batch_size)
                # Twice the training for little gain is the end only once the network is learning by heart.
                done = loss > (0.97 if seen < 0.8 * loss else 1.02) * least
                if loss < least:
                    least, best, n_epochs = loss, copy.deepcopy(objective.state_dict()), end
                if done:
                    break
            if between is not None and end:
                between()
                if stops:  # the targets have moved, and the next round must be judged on the same ones
                    least = mean_loss(objective, self.data, self.held, schedule.batch_size)
        if best is not None:
            objective.load_state_dict(best)
        if len(self.held):
            self.held_out = predictions(network, self.data, self.held)
        last = max(1, n_epochs // 4) if stops else schedule.epochs - most
        settling = [replace(group, anneal=True) for group in groups]
        run(objective, self.data, Stage("all items", last, schedule.batch_size, settling))

    def held_out_sd(self, value: Tensor) -> float:
        """How far held-out predictions lay from these estimates of the values, (N,). It includes their error."""
        if self.held_out is None:
            return 1.0
        return float((self.held_out - value[self.held]).square().mean().sqrt()) + 1e-3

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
            value = self.ones.new_tensor(self.units.standard(findings.items["label"].to_numpy()))
            self.predictor.sd = self.units.unit * self.held_out_sd(value)
        return Fitted(findings, self.model)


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
        form = replace(plain_form(fit.data, fit.units.rounding, robust=False), bias=False)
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
        counts = torch.bincount(fit.data.labels.annotator).to(fit.ones)
        layer = CrowdLayer(fit.predictor, counts / counts.sum(), self.scale, self.bias)
        own = Group([layer.scale, layer.bias], _LAYER_RATE, anneal=True, adaptive=True)
        fit.train(layer, groups=[problem.schedule().weights(fit.predictor.parameters()), own])
        return fit.finish(None, *layer.annotators(fit.data.labels.gold is not None))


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
    schedule = start_topics(problem, predictor.network.extractor, fit.rest)  # type: ignore[arg-type]
    em = fit_em(data, plain_form(data, fit.units.rounding, robust=False), nothing)
    guide, groups = started_guide(RatingModel(predictor, em.form, em.anchor), data, em)
    objective = Elbo(RatingModel(predictor, em.form, em.anchor), guide)
    fit.train(objective, schedule, [*groups, schedule.weights(predictor.parameters())])
    predicted = predictions(predictor.network, data)
    em, findings = regression_auto.posterior_findings(problem, fit.units, data, em, guide, predicted)
    value, _ = item_targets(data, em, predicted)
    regression_auto.set_output(predictor, fit.units, em, fit.held_out_sd(value - em.raters.centre))
    return Fitted(findings, fit.model)


_MAP = ("map",)

METHODS = [
    Method(
        "auto",
        "pooled bias, noise and scale; slips set aside; an sd on every value",
        regression_auto.fit,
        regression_auto.build,
        ("svi", "em", "nuts"),
        ("svi", "em", "nuts"),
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
