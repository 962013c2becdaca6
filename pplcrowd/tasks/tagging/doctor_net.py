"""The doctor net on each token (Guan et al. 2018)."""

import math
from functools import partial

import torch
from torch import nn

from pplcrowd.inference.em import Counts
from pplcrowd.inference.problem import Blueprint, Fitted, Problem, Procedure
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.tasks.classification.aggregation import counted_estimates, em_step
from pplcrowd.tasks.classification.doctor_net import DoctorNet, Imitation, Trust
from pplcrowd.tasks.tagging.decoding import in_order, tag_shares, tagged_rows, token_scores
from pplcrowd.tasks.tagging.training import TaggingFit, token_network


def build(blueprint: Blueprint) -> nn.Module:
    return nn.ModuleDict({"predictor": DoctorNet(*token_network(blueprint), blueprint.sizes)})


def fit(problem: Problem, weighted: bool) -> Fitted:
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


PLAIN = Procedure(partial(fit, weighted=False), build)
WEIGHTED = Procedure(partial(fit, weighted=True), build)
