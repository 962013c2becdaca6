"""The methods that LFC-x and the crowd layer are compared with."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.estimators.problem import Fitted, Method, Parts, Problem
from pplcrowd.estimators.recipes import Likelihood, counted_findings
from pplcrowd.estimators.settings import Settings
from pplcrowd.estimators.warm_start import earlier_beliefs
from pplcrowd.inference.doctor_net import Imitation, Trust
from pplcrowd.inference.em import Counts, vote_shares
from pplcrowd.inference.max_mig import MutualInformation
from pplcrowd.inference.network_em import NetworkEM, em_step, log_predictions
from pplcrowd.inference.objectives import Supervised
from pplcrowd.inference.relabel import class_order, with_gold
from pplcrowd.inference.summary import evaluation_batches
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.confusion import ConfusionMatrix
from pplcrowd.models.crowd_layer import BiasedCrowdLayer, CrowdLayer, VectorCrowdLayer
from pplcrowd.models.doctor_net import DoctorNet
from pplcrowd.models.impact import LFCX
from pplcrowd.models.impact_dot import LFCXDot
from pplcrowd.results.classification import point_findings

_JOINT = Likelihood(ConfusionMatrix)


def _first_guess(problem: Problem) -> Tensor:
    """(N, C) an earlier run's beliefs, or else the vote shares under the class names that the gold supports."""
    gold, start = problem.data.labels.gold, earlier_beliefs(problem)
    if start is None:
        start = vote_shares(problem.data.replace(gold=None))
        start = start[:, class_order(start, gold)]
    return with_gold(start, gold)


@dataclass(frozen=True)
class _JointEM:
    """Eq. 3-5 of Li et al. by EM, one epoch a round; by MAP or SVI it is the same `CrowdModel`."""

    linear: bool

    def method(self, name: str, summary: str) -> Method:
        return Method(name, summary, self.fit, self.build, ("em", "map", "svi"), options=("prior",))

    def build(self, parts: Parts) -> nn.Module:
        settings = parts.settings
        if self.linear and settings.network is None and not settings.hidden:
            assert parts.example is not None
            flat = nn.Flatten() if parts.example.dim() > 2 else None  # or images would get convolutions
            parts = replace(parts, settings=replace(settings, network=flat, hidden=()))
        if settings.inference in ("map", "svi"):
            return _JOINT.build(parts)
        return nn.ModuleDict({"predictor": parts.classifier()})

    def fit(self, problem: Problem) -> Fitted:
        model, data, settings = problem.build(), problem.data, problem.settings
        if self.linear and not list(model.predictor.network.parameters()):
            problem = replace(problem, settings=_for_logistic_regression(settings, model.predictor.n_hidden))
        if problem.inference != "em":
            return _JOINT.fit_built(problem, model)
        schedule, start = problem.schedule(), _first_guess(problem)
        groups, first = [schedule.weights(model.parameters())], math.ceil(schedule.epochs / 20)
        problem.trainer.run(
            Supervised(model, start), data, Stage("votes", first, schedule.batch_size, groups)
        )
        counts = Counts(data, settings.prior_accuracy, settings.prior_strength)
        em = NetworkEM(model, data, counts, start, schedule.batch_size)
        problem.trainer.run(em, data, Stage("EM", schedule.epochs - first, schedule.batch_size, groups))
        em.renew()
        return Fitted(point_findings(data.annotations, em.targets, counts.confusions(em.targets)), model)


def _for_logistic_regression(settings: Settings, n_features: int) -> Settings:
    """Adam moves each weight by about its rate, and so the logits by about rate × √features."""
    if settings.optimizer != "adam":
        return settings
    root = math.sqrt(n_features)
    defaults = {"learning_rate": 0.1 / root, "weight_decay": 0.02 * root}
    unset: dict[str, Any] = {name: v for name, v in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **unset)


@dataclass(frozen=True)
class _Doctors:
    weighted: bool

    def method(self, name: str, summary: str) -> Method:
        return Method(name, summary, self.fit, self.build, ("map",))

    def build(self, parts: Parts) -> nn.Module:
        return nn.ModuleDict({"predictor": DoctorNet(*parts.extractor(), parts.sizes)})

    def fit(self, problem: Problem) -> Fitted:
        model, schedule, data = problem.build(), problem.schedule(), problem.data
        net, corrected = model.predictor, _corrected(data)
        late = min(math.ceil(schedule.epochs / 8), schedule.epochs - 1) if self.weighted else 0
        heads = schedule.weights([*net.network.parameters(), net.weight, net.bias])
        stage = Stage("heads", schedule.epochs - late, schedule.batch_size, [heads])
        problem.trainer.run(Imitation(model), corrected, stage)
        with torch.no_grad():
            net.trust.zero_()  # an earlier run's weights belong to its own heads
            hidden = [net.features(batch.x) for batch in evaluation_batches(data, 1)] if late else []
        if late:
            trust = Group([net.trust], 0.05, anneal=True, adaptive=True)
            objective = Trust(model, torch.cat(hidden), vote_shares(corrected))
            stage = Stage("weights", late, schedule.batch_size, [trust])
            problem.trainer.run(objective, data.replace(features=False), stage)
        probabilities = em_step(
            Counts(data), log_predictions(net, data), _first_guess(problem), data.labels.gold
        )
        return Fitted(counted_findings(data, probabilities), model)


def _corrected(data: CrowdData) -> CrowdData:
    """A doctor net has no true label to clamp, so gold renames the classes and replaces its items' answers."""
    labels = data.labels
    if labels.gold is None:
        return data
    order = torch.tensor(class_order(vote_shares(data.replace(gold=None)), labels.gold), device=data.device)
    gold = labels.gold[labels.item]
    return data.replace(label=torch.where(gold >= 0, gold, order.argsort()[labels.label]))


def _build_max_mig(parts: Parts) -> nn.Module:
    return nn.ModuleDict({"predictor": parts.classifier()})


def _fit_max_mig(problem: Problem) -> Fitted:
    model, schedule, data, start = problem.build(), problem.schedule(), problem.data, _first_guess(problem)
    prevalence = (start.sum(0) + 1) / (len(start) + start.shape[1])
    gain = MutualInformation(model, Counts(data).confusions(start), prevalence)
    aggregator = Group([gain.by_answer, gain.prevalence], schedule.learning_rate, adaptive=True)
    groups = [schedule.weights(model.parameters()), aggregator]
    problem.trainer.run(gain, data, Stage("fit", schedule.epochs, schedule.batch_size, groups))
    with torch.no_grad():  # the paper's forecaster, f · g / p
        probabilities = (log_predictions(model.predictor, data) + gain.evidence(data.labels)).softmax(1)
    return Fitted(counted_findings(data, with_gold(probabilities, data.labels.gold)), model)


def _crowd_layer(layer: type[CrowdLayer], name: str, summary: str) -> Method:
    row = Likelihood(layer, "per-label").method(name, summary)
    return replace(row, with_features=("map", "svi"), without_features=(), options=("loss", "prior"))


METHODS: list[Method] = [
    _JointEM(linear=True).method("raykar", "EM with logistic regression and a confusion matrix each"),
    _JointEM(linear=False).method("aggnet", "EM with a network and a confusion matrix each"),
    _crowd_layer(CrowdLayer, "crowd-layer", "a matrix of weights each on the classifier's probabilities"),
    _crowd_layer(VectorCrowdLayer, "crowd-layer-vw", "the crowd layer with one weight per class"),
    _crowd_layer(BiasedCrowdLayer, "crowd-layer-vwb", "the crowd layer with a weight and a bias per class"),
    _Doctors(weighted=False).method("doctor-net", "a softmax head each; predicts their mean"),
    _Doctors(weighted=True).method("weighted-doctor-net", "the doctor net with a learned weight per head"),
    Method(
        "max-mig",
        "a classifier and an aggregator that maximise their mutual information",
        _fit_max_mig,
        _build_max_mig,
        ("map",),
    ),
    Likelihood(LFCX, "per-label", two_stage=False).method(
        "lfcx-one-stage", "LFC-x with π and V trained together"
    ),
    Likelihood(LFCXDot, "per-label").method("lfcx-dot", "LFC-x with a matrix product in place of the sum"),
]
