"""The majority vote and the published classification methods, applied token by token and decoded as valid BIO."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.em import Counts
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.inference.objectives import Elbo, Supervised
from pplcrowd.inference.problem import Blueprint, Fitted, Problem, Procedure
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.annotators.crowd_layer import BiasedCrowdLayer, CrowdLayer, VectorCrowdLayer
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.priors import DEFAULT_ACCURACY
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.classification.aggregation import counted_estimates, em_step
from pplcrowd.tasks.classification.doctor_net import DoctorNet, Imitation, Trust
from pplcrowd.tasks.classification.estimates import model_estimates, point_estimates
from pplcrowd.tasks.classification.raykar import NetworkEM
from pplcrowd.tasks.tagging.bio import OUTSIDE
from pplcrowd.tasks.tagging.model import layout_of, step_rules
from pplcrowd.tasks.tagging.training import (
    N_DRAWS,
    build_model,
    decode,
    first_tags,
    in_order,
    start_at_shares,
    tag_shares,
    tag_table,
    tagged_rows,
    tagging_schedule,
    token_network,
    with_path,
)

_PASSES, _STEPS = 6, 200
_TAG_RATE = 0.05  # the layer's weights must grow to about 5 before it can be as sure as an annotator is


class TaggingFit:
    """The steps that the taggers other than `auto` have in common. Each starts with some epochs on the vote.

    All but CRF-MA treat each token as an item of its own. Their tags are still decoded as valid BIO.
    """

    def __init__(self, problem: Problem) -> None:
        self.model, self.choices = build_model(problem)
        self.problem, self.data, self.tags = problem, problem.data, self.choices["tags"]
        self.schedule = tagging_schedule(problem, _PASSES, _STEPS)
        self.rules = step_rules(self.tags).to(self.data.device)
        self.guess = first_tags(problem)
        self.votes = majority_tags(self.guess, self.tags, self.data)
        self.early = self.schedule.epochs // 3
        self.late = self.schedule.epochs - self.early
        start_at_shares(getattr(self.model.predictor, "head", self.model.predictor).bias, self.guess)

    def run(self, name: str, objective: nn.Module, epochs: int, *more: Group, data: Any = None) -> None:
        weights = [weight for key, weight in self.model.predictor.named_parameters() if key != "trust"]
        groups = [replace(self.schedule.weights(weights), anneal=True), *more]
        stage = Stage(name, epochs, self.schedule.batch_size, groups, tagged_rows(self.data))
        self.problem.trainer.run(objective, data or self.data, stage)

    def on_votes(self, epochs: int) -> None:
        targets = nn.functional.one_hot(self.votes, len(self.tags)) * self.guess.sum(1, keepdim=True)
        self.run("majority vote", Supervised(self.model, targets), epochs)

    def decode(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        return decode(probabilities.clamp(min=1e-30).log(), self.data, self.rules)

    def result(self, estimates: Estimates, path: Tensor, latents: Any = None) -> Fitted:
        return Fitted(with_path(estimates, self.data, path), self.model, latents or {}, self.choices)


def token_classifier(blueprint: Blueprint, kind: type[Classifier] = Classifier) -> nn.Module:
    return nn.ModuleDict({"predictor": kind(*token_network(blueprint), blueprint.sizes.n_classes)})


@torch.no_grad()
def token_scores(predictor: Any, data: CrowdData) -> Tensor:
    """(N, C) the predictor's log probabilities."""
    return torch.cat([predictor.eval().classify(batch.x)[0] for batch in in_order(data)])


def majority_tags(shares: Tensor, tags: Sequence[str], data: CrowdData) -> Tensor:
    """(N,) each token's commonest tag, with an I that continues nothing made a B.

    A tie with O goes to the span, as crowds miss far more spans than they invent; any other to the first tag.
    """
    bias = shares.new_tensor([-1e-6 * (tag == OUTSIDE) for tag in tags])
    path = torch.where(shares.sum(1) > 0, (shares + bias).argmax(1), 0)
    before = torch.where(layout_of(data.labels).position == 0, len(tags), path.roll(1))
    return path - step_rules(tags).to(path.device)[before, path].isinf().long()


def _fit_vote(problem: Problem) -> Fitted:
    fit, data = TaggingFit(problem), problem.data
    fit.on_votes(fit.schedule.epochs)
    shares, path = _vote_on_tags(data, fit.model)
    return fit.result(counted_estimates(data, shares), path)


def _vote_on_tags(data: CrowdData, model: Any) -> tuple[Tensor, Tensor]:
    """(N, C) the shares of the votes, and (N,) the valid tags nearest to them."""
    shares, tags = tag_shares(data), np.asarray(data.annotations.classes).tolist()
    if not shares.any(1).all():  # the network speaks for the tokens that nobody tagged
        shares = torch.where(shares.any(1, keepdim=True), shares, token_scores(model.predictor, data).exp())
    path = majority_tags(shares, tags, data)
    if data.labels.gold is not None:  # gold on part of a span must not be repaired away
        chosen = torch.eye(len(tags), device=data.device)[path] + 1e-6
        path = decode(chosen.log(), data, step_rules(tags).to(data.device))[1]
    if data.sizes.n_annotators == 1:  # a vote of one is unanimous, which says nothing; use the prior's doubt
        doubt = DEFAULT_ACCURACY * shares + (1 - DEFAULT_ACCURACY) * shares.mean(0)
        shares = clamp(doubt.clamp(min=1e-30).log(), data.labels.gold).softmax(1)
    return shares, path


def _fit_em(problem: Problem) -> Fitted:
    """The network is the prior of each token's true tag (Raykar et al. 2010)."""
    fit, data, settings = TaggingFit(problem), problem.data, problem.settings
    fit.on_votes(fit.early)
    counts = Counts(data, settings.prior_accuracy, settings.prior_strength)
    em = NetworkEM(fit.model, data, counts, fit.guess, fit.schedule.batch_size)
    em.steps_per_epoch = len(data.split(fit.schedule.batch_size, rows=tagged_rows(data)))
    fit.run("EM", em, fit.late)
    em.renew()
    probabilities, path = fit.decode(em.targets)
    confusions = counts.confusions(probabilities)
    return fit.result(point_estimates(data.annotations, probabilities, confusions), path)


def _build_layer(layer: type[CrowdLayer], blueprint: Blueprint) -> nn.Module:
    classifier = Classifier(*token_network(blueprint), blueprint.sizes.n_classes)
    annotators = layer(blueprint.settings.prior_accuracy, blueprint.settings.prior_strength)
    model = CrowdModel(classifier, annotators, "per-label", collapsed=True)
    return model.build(blueprint.sizes, blueprint.settings.device)


def _fit_layer(problem: Problem) -> Fitted:
    """The crowd layer (Rodrigues and Pereira 2018)."""
    fit, data = TaggingFit(problem), problem.data
    fit.on_votes(fit.early)
    guide = Guide(fit.model, data.batch(tagged_rows(data)[:1]), point=problem.inference == "map")
    layer = Group(list(guide.parameters()), _TAG_RATE, anneal=True, adaptive=True)
    fit.run("crowd layer", Elbo(fit.model, guide), fit.late, layer)
    probabilities, path = fit.decode(true_label_posterior(fit.model, data, [guide.median()]))
    draws = GuideDraws(guide, N_DRAWS, problem.trainer.next_seed())
    estimates = model_estimates(fit.model, data, draws, problem.inference, probabilities)
    return fit.result(estimates, path, guide.median())


def _build_doctors(blueprint: Blueprint) -> nn.Module:
    return nn.ModuleDict({"predictor": DoctorNet(*token_network(blueprint), blueprint.sizes)})


def _fit_doctors(problem: Problem, weighted: bool) -> Fitted:
    """The doctor net (Guan et al. 2018)."""
    fit, data, labels = TaggingFit(problem), problem.data, problem.data.labels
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
    return fit.result(counted_estimates(data, probabilities), path)


VOTE = Procedure(_fit_vote, token_classifier, lambda new: tag_table(new, *_vote_on_tags(new.data, new.model)))
EM = Procedure(_fit_em, token_classifier)
MATRIX = Procedure(_fit_layer, partial(_build_layer, CrowdLayer))
VECTOR = Procedure(_fit_layer, partial(_build_layer, VectorCrowdLayer))
BIASED = Procedure(_fit_layer, partial(_build_layer, BiasedCrowdLayer))
DOCTORS = Procedure(partial(_fit_doctors, weighted=False), _build_doctors)
WEIGHTED = Procedure(partial(_fit_doctors, weighted=True), _build_doctors)
