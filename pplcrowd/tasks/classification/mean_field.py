"""Mean-field variational EM for label-only models with conjugate priors: MACE, IBCC and EBCC.

An item is in one of K hidden states. They are the C classes, or C × M subtypes with each class's side by side.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import Dirichlet, kl_divergence

from pplcrowd.data.batch import CrowdData, to_device, widest
from pplcrowd.inference.em import Counts
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Problem, Procedure
from pplcrowd.inference.relabel import with_gold
from pplcrowd.models.crowd import clamp
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.classification.aggregation import AggregateThenTrain, counted_estimates, plain_classifier
from pplcrowd.tasks.classification.from_confusions import log_prior, table_of

MOST_ITERATIONS = 500
TOLERANCE = 1e-3
"""A fit ends when no probability moves by more than this."""


class Factors(NamedTuple):
    """The expected logs of a model's parameters under their variational posterior."""

    log_prior: Tensor
    """(K,) of the states."""
    log_answers: Tensor
    """(R, K, C) of each annotator's answer in each state."""
    divergence: Tensor
    """Of the parameters' posterior from their prior."""


class MeanField(NamedTuple):
    probabilities: Tensor
    """(N, C)"""
    factors: Factors
    losses: list[float]
    """The negative evidence lower bound per item, after each iteration."""


def dirichlet_update(prior: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """E[log p] under Dirichlet(prior + counts) along the last axis, and its total divergence from the prior."""
    posterior = widest(prior + counts)
    expected = posterior.digamma() - posterior.sum(-1, keepdim=True).digamma()
    divergence = kl_divergence(Dirichlet(posterior), Dirichlet(widest(prior).expand_as(posterior)))
    return expected.to(counts.dtype), divergence.sum()


def confusion_prior(data: CrowdData) -> Tensor:
    """(C, C) Dirichlet rows with 4 on the diagonal and 1 elsewhere, as in Li, Rubinstein and Cohn (2019)."""
    return 1 + 3 * torch.eye(data.sizes.n_classes, device=data.device)


def iterate(problem: Problem, start: Tensor, update: Callable[[Tensor, Tensor], Factors]) -> MeanField:
    """Alternate the items' states, from `start` (N, K), with `update(items in each state, answers (R, K, C))`."""
    data, counts, stated = problem.data, Counts(problem.data), problem.blueprint.stated("epochs")
    states, losses, by_class = start, [], (len(start), data.sizes.n_classes, -1)
    allowed = clamp(start.new_zeros(by_class[:2]), data.labels.gold).unsqueeze(-1)
    probabilities, unchecked = states.view(by_class).sum(-1), data.unchecked
    for _ in range(stated or MOST_ITERATIONS):
        # Where no label can be compared with another, the parameters stay at their priors.
        seen = 0 * states if unchecked else states
        factors = update(seen.sum(0), counts.counts(seen))
        log_joint = (
            (factors.log_prior + counts.summed(factors.log_answers)).view(by_class) + allowed
        ).flatten(1)
        states, before = log_joint.log_softmax(1).clamp(min=-69).exp(), probabilities  # subnormals are slow
        probabilities = states.view(by_class).sum(-1)
        losses.append(float(factors.divergence - widest(log_joint.logsumexp(1)).sum()) / len(start))
        if not stated and (probabilities - before).abs().max() < TOLERANCE:
            break
    return MeanField(with_gold(probabilities, data.labels.gold), factors, losses)


def mean_field_method(fit: Callable[[Problem], MeanField]) -> Procedure:
    def aggregate(problem: Problem) -> Estimates:
        problem.trainer.announce("annotators, by EM")
        found = fit(problem)
        for loss in found.losses:
            problem.trainer.record("EM", loss)
        extras = {key: getattr(found.factors, key).cpu().numpy() for key in ("log_prior", "log_answers")}
        return replace(counted_estimates(problem.data, found.probabilities), extras=extras)

    fit_method = AggregateThenTrain(aggregate).fit
    return Procedure(fit_method, plain_classifier, _label_new)


def _label_new(new: NewItems) -> pd.DataFrame:
    data, extras = new.data, new.result.extras
    prior = to_device(extras["log_prior"], data.device).view(data.sizes.n_classes, -1)
    answers = to_device(np.log(new.by_annotator(np.exp(extras["log_answers"].astype(float)))), data.device)
    joint = (prior + Counts(data).summed(answers).view(-1, *prior.shape)).logsumexp(-1)
    if data.x is not None:  # the classifier takes the place of the class shares
        joint = joint - prior.logsumexp(-1) + log_prior(new)
    return table_of(new, joint.softmax(1))
