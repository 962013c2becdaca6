"""The taggers that the crowd layer was compared with. Each starts with some epochs on the majority vote.

All but CRF-MA treat each token as an item of its own. Their tags are still decoded as valid BIO.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.spans import marks_spans
from pplcrowd.errors import InputError
from pplcrowd.estimators.problem import Fitted, Method, Parts, Problem
from pplcrowd.estimators.recipes import N_DRAWS, counted_findings
from pplcrowd.estimators.tagging_parts import (
    build_model,
    first_guess,
    network_stage,
    start_at_shares,
    tagging_schedule,
    tags_of,
    token_network,
)
from pplcrowd.inference.crf_ma import OneReliable
from pplcrowd.inference.doctor_net import Imitation, Trust
from pplcrowd.inference.em import Counts
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.inference.network_em import NetworkEM, em_step
from pplcrowd.inference.objectives import Elbo, Supervised
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.tagging import decode, in_order, majority_tags, tag_shares, tagged_rows, token_scores
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.crowd_layer import BiasedCrowdLayer, CrowdLayer, VectorCrowdLayer
from pplcrowd.models.doctor_net import DoctorNet
from pplcrowd.models.predictors import Classifier
from pplcrowd.models.priors import DEFAULT_ACCURACY
from pplcrowd.models.tagging import RandomField, step_rules
from pplcrowd.results.classification import model_findings, point_findings
from pplcrowd.results.result import Findings
from pplcrowd.results.tagging import span_agreement, with_path

_PASSES, _STEPS = 6, 200
_LAYER_RATE = 0.05  # the layer's weights must grow to about 5 before it can be as sure as an annotator is
_CRF_MA_ROUNDS = 2


class _Fit:
    """One fit: its model, its schedule, and the steps that the baselines have in common."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.data, self.tags = problem, problem.data, tags_of(problem)
        self.model, self.choices = build_model(problem)
        self.schedule = tagging_schedule(problem, _PASSES, _STEPS)
        self.rules = step_rules(self.tags).to(self.data.device)
        self.guess = first_guess(problem)
        self.votes = majority_tags(self.guess, self.tags, self.data)
        self.targets = self.guess.new_zeros(self.guess.shape).scatter_(
            1, self.votes[:, None], self.guess.sum(1, keepdim=True)
        )
        self.early = self.schedule.epochs // 3
        self.late = self.schedule.epochs - self.early
        predictor = self.model.predictor
        start_at_shares(
            predictor.bias if isinstance(predictor, DoctorNet) else predictor.head.bias, self.guess
        )

    def run(self, name: str, objective: nn.Module, epochs: int, *more: Group, data: Any = None) -> None:
        weights = [weight for key, weight in self.model.predictor.named_parameters() if key != "trust"]
        stage = network_stage(name, self.problem, self.schedule, epochs, weights)
        self.problem.trainer.run(objective, data or self.data, replace(stage, groups=[*stage.groups, *more]))

    def on_votes(self, epochs: int) -> None:
        self.run("majority vote", Supervised(self.model, self.targets), epochs)

    def decode(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        return decode(probabilities.clamp(min=1e-30).log(), self.data, self.rules)

    def result(self, findings: Findings, path: Tensor, latents: Any = None) -> Fitted:
        return Fitted(with_path(findings, self.data, path), self.model, latents or {}, self.choices)


def _classifier(parts: Parts, kind: type[Classifier] = Classifier) -> nn.Module:
    return nn.ModuleDict({"predictor": kind(*token_network(parts), parts.sizes.n_classes)})


def _fit_majority_vote(problem: Problem) -> Fitted:
    fit, data = _Fit(problem), problem.data
    fit.on_votes(fit.schedule.epochs)
    shares = tag_shares(data)
    if not shares.any(1).all():  # the network speaks for the tokens that nobody tagged
        shares = torch.where(
            shares.any(1, keepdim=True), shares, token_scores(fit.model.predictor, data).exp()
        )
    path = majority_tags(shares, fit.tags, data)
    if data.labels.gold is not None:  # gold on part of a span must not be repaired away
        path = fit.decode(torch.eye(len(fit.tags), device=data.device)[path] + 1e-6)[1]
    if data.sizes.n_annotators == 1:  # a vote of one is unanimous, which says nothing; use the prior's doubt
        doubt = DEFAULT_ACCURACY * shares + (1 - DEFAULT_ACCURACY) * shares.mean(0)
        shares = clamp(doubt.clamp(min=1e-30).log(), data.labels.gold).softmax(1)
    return fit.result(counted_findings(data, shares), path)


def _fit_em(problem: Problem) -> Fitted:
    fit, data, settings = _Fit(problem), problem.data, problem.settings
    fit.on_votes(fit.early)
    counts = Counts(data, settings.prior_accuracy, settings.prior_strength)
    em = NetworkEM(fit.model, data, counts, fit.guess, fit.schedule.batch_size)
    em.steps_per_epoch = len(data.split(fit.schedule.batch_size, rows=tagged_rows(data)))
    fit.run("EM", em, fit.late)
    em.renew()
    probabilities, path = fit.decode(em.targets)
    return fit.result(point_findings(data.annotations, probabilities, counts.confusions(probabilities)), path)


def _build_crowd_layer(layer: type[CrowdLayer], parts: Parts) -> nn.Module:
    classifier = Classifier(*token_network(parts), parts.sizes.n_classes)
    annotators = layer(parts.settings.prior_accuracy, parts.settings.prior_strength)
    return CrowdModel(classifier, annotators, "per-label", collapsed=True).build(
        parts.sizes, parts.settings.device
    )


def _fit_crowd_layer(problem: Problem) -> Fitted:
    fit, data = _Fit(problem), problem.data
    fit.on_votes(fit.early)
    guide = Guide(fit.model, data.batch(tagged_rows(data)[:1]), point=problem.inference == "map")
    layer = Group(list(guide.parameters()), _LAYER_RATE, anneal=True, adaptive=True)
    fit.run("crowd layer", Elbo(fit.model, guide), fit.late, layer)
    probabilities, path = fit.decode(true_label_posterior(fit.model, data, [guide.median()]))
    draws = GuideDraws(guide, N_DRAWS, problem.trainer.next_seed())
    return fit.result(
        model_findings(fit.model, data, draws, problem.inference, probabilities), path, guide.median()
    )


def _build_doctor_net(parts: Parts) -> nn.Module:
    return nn.ModuleDict({"predictor": DoctorNet(*token_network(parts), parts.sizes)})


def _fit_doctor_net(problem: Problem, weighted: bool) -> Fitted:
    fit, data, labels = _Fit(problem), problem.data, problem.data.labels
    net, answers = fit.model.predictor, labels.label
    assert answers is not None
    if labels.gold is not None:  # there is no true tag to clamp, so gold replaces the answers
        answers = torch.where(labels.gold[labels.item] >= 0, labels.gold[labels.item], answers)
    fit.run("majority vote", Imitation(fit.model), fit.early, data=data.replace(label=fit.votes[labels.item]))
    fit.run("heads", Imitation(fit.model), fit.late, data=data.replace(label=answers))
    if weighted:
        with torch.no_grad():
            hidden = torch.cat([net.features(batch.x) for batch in in_order(data)])
        trust = Group([net.trust], 0.05, anneal=True, adaptive=True)
        epochs = math.ceil(fit.schedule.epochs / 6)
        stage = Stage("weights", epochs, fit.schedule.batch_size, [trust], tagged_rows(data))
        problem.trainer.run(Trust(fit.model, hidden, tag_shares(data)), data.replace(features=False), stage)
    probabilities, path = fit.decode(em_step(Counts(data), token_scores(net, data), fit.guess, labels.gold))
    return fit.result(counted_findings(data, probabilities), path)


def _fit_crf_ma(problem: Problem) -> Fitted:
    fit, data, labels = _Fit(problem), problem.data, problem.data.annotations
    assert data.lengths is not None and labels.classes is not None
    sentence = np.repeat(np.arange(len(data)), data.lengths)[labels.item]
    cells, counts = np.unique(sentence * labels.n_annotators + labels.annotator, return_counts=True)
    if not (counts == data.lengths[cells // labels.n_annotators]).any():
        raise InputError(
            "crf-ma needs sentences that one annotator tagged in full, and there are none. Use auto."
        )
    fit.on_votes(fit.early)
    mixture, path = OneReliable(fit.model, fit.rules, labels.n_annotators), fit.votes
    for part in np.array_split(np.arange(fit.late), min(_CRF_MA_ROUNDS, fit.late)):
        best = path.cpu().numpy()
        if marks_spans(fit.tags):
            skill = span_agreement(labels, data.lengths, labels.classes[best])["f1"].to_numpy()
        else:
            skill = np.bincount(labels.annotator, labels.label == best[labels.item]) / np.bincount(
                labels.annotator
            )
        mixture.log_trust.copy_(torch.tensor(skill + 1e-3).log().log_softmax(0))
        fit.run("EM", mixture, len(part))
        probabilities, path = fit.decode(torch.cat([mixture.beliefs(batch) for batch in in_order(data)]))
    return fit.result(counted_findings(data, probabilities), path)


def _crowd_layer(layer: type[CrowdLayer], name: str, summary: str) -> Method:
    build: Callable[[Parts], nn.Module] = partial(_build_crowd_layer, layer)
    return Method(name, summary, _fit_crowd_layer, build, ("map", "svi"), options=("prior",))


def _doctor_net(weighted: bool, name: str, summary: str) -> Method:
    return Method(name, summary, partial(_fit_doctor_net, weighted=weighted), _build_doctor_net, ("map",))


METHODS: list[Method] = [
    Method("majority-vote", "each token's most common tag", _fit_majority_vote, _classifier, ("map",)),
    Method(
        "em", "EM by token, with a confusion matrix each", _fit_em, _classifier, ("em",), options=("prior",)
    ),
    _crowd_layer(CrowdLayer, "crowd-layer", "a matrix of weights each on the network's probabilities"),
    _crowd_layer(VectorCrowdLayer, "crowd-layer-vw", "the crowd layer with one weight per tag"),
    _crowd_layer(BiasedCrowdLayer, "crowd-layer-vwb", "the crowd layer with a weight and a bias per tag"),
    _doctor_net(False, "doctor-net", "a softmax head each; predicts their mean"),
    _doctor_net(True, "weighted-doctor-net", "the doctor net with a learned weight per head"),
    Method(
        "crf-ma",
        "a random field; in each sentence one annotator is right",
        _fit_crf_ma,
        partial(_classifier, kind=RandomField),
        ("em",),
    ),
]
