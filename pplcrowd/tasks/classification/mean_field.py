"""Mean-field variational EM for models with conjugate priors: MACE, IBCC and EBCC.

The first two are also Pyro models, in `models/annotators`, and any other inference fits those. All start from the
vote shares.

An item is in one of K hidden states. They are the C classes, or C × M subtypes with each class's side by side.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import Dirichlet, kl_divergence

from pplcrowd.data.batch import to_device, widest
from pplcrowd.data.limits import check_parameters
from pplcrowd.inference.em import Counts
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Problem, Procedure
from pplcrowd.inference.relabel import with_gold
from pplcrowd.models import IBCC, MACE
from pplcrowd.models.crowd import clamp
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.classification.aggregation import (
    AggregateThenTrain,
    counted_estimates,
    first_guess,
    plain_classifier,
)
from pplcrowd.tasks.classification.from_confusions import label_new, log_prior, table_of
from pplcrowd.tasks.classification.likelihood import by_pyro

_SUBTYPES, _SUBTYPE_PRIOR = 10, 0.1
_STARTS = 5  # of EBCC, whose authors take the best of 40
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


def iterate(problem: Problem, start: Tensor, update: Callable[[Tensor, Tensor], Factors]) -> MeanField:
    """Alternate the items' states, from `start` (N, K), with `update(items in each state, answers (R, K, C))`."""
    data, counts, stated = problem.data, Counts(problem.data), problem.settings.epochs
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


def _mace(problem: Problem) -> MeanField:
    guess = first_guess(problem)
    n_classes = guess.shape[1]
    identity = torch.eye(n_classes, device=guess.device)
    # (R, C) the chance that a right answer was known and not a lucky guess; at first, at a competence of a half.
    known = guess.new_full((problem.data.sizes.n_annotators, n_classes), n_classes / (n_classes + 1))

    def update(items: Tensor, answers: Tensor) -> Factors:
        honest = answers.diagonal(dim1=1, dim2=2) * known
        spam = (answers.sum(1) - honest).clamp(min=0)
        tries = torch.stack([honest.sum(1), spam.sum(1)], 1)
        log_tries, of_tries = dirichlet_update(spam.new_tensor(MACE.COMPETENCE_PRIOR), tries)
        log_habit, of_habit = dirichlet_update(spam.new_tensor(MACE.HABIT_PRIOR), spam)
        knows, spams = log_tries[:, :1].exp(), (log_tries[:, 1:] + log_habit).exp()
        known.copy_(knows / (knows + spams))
        log_answers = (knows.unsqueeze(-1) * identity + spams.unsqueeze(1)).log()
        return Factors(torch.full_like(items, -math.log(n_classes)), log_answers, of_tries + of_habit)

    return iterate(problem, guess, update)


def _ibcc(problem: Problem) -> MeanField:
    prior = IBCC.prior_counts(problem.data.sizes.n_classes).to(problem.data.device)

    def update(items: Tensor, answers: Tensor) -> Factors:
        log_shares, of_shares = dirichlet_update(torch.ones_like(items), items)
        log_confusions, of_confusions = dirichlet_update(prior, answers)
        return Factors(log_shares, log_confusions, of_shares + of_confusions)

    return iterate(problem, first_guess(problem), update)


def _ebcc(problem: Problem) -> MeanField:
    """EBCC (Li, Rubinstein and Cohn 2019): each class has subtypes, on which annotators can err alike.

    shares ~ Dirichlet(the vote's counts)      mixture[t] ~ Dirichlet(0.1 / M) over M = 10 subtypes
    π_r[t, g] ~ IBCC's prior                   t ~ shares      g ~ mixture[t]      y_r ~ π_r[t, g]
    """
    data, guess = problem.data, first_guess(problem)
    n_states = data.sizes.n_classes * _SUBTYPES
    n_values = n_states * (data.sizes.n_annotators * data.sizes.n_classes + len(data))
    check_parameters(n_values, "EBCC's subtypes", "Use the method ibcc or auto.")
    prior = IBCC.prior_counts(data.sizes.n_classes).to(data.device).repeat_interleave(_SUBTYPES, 0)
    # A class that nobody gave must stay possible, and with no overlap a class's rarity must not outweigh its label.
    votes = guess.new_ones(guess.shape[1]) if data.unchecked else guess.sum(0).clamp(min=1)

    def update(items: Tensor, answers: Tensor) -> Factors:
        items = items.view(-1, _SUBTYPES)
        log_shares, of_shares = dirichlet_update(votes, items.sum(1))
        log_mixture, of_mixture = dirichlet_update(items.new_tensor(_SUBTYPE_PRIOR / _SUBTYPES), items)
        log_confusions, of_confusions = dirichlet_update(prior, answers)
        log_prior = (log_shares.unsqueeze(1) + log_mixture).flatten()
        return Factors(log_prior, log_confusions, of_shares + of_mixture + of_confusions)

    def from_random_subtypes() -> MeanField:
        split = np.random.default_rng(problem.trainer.next_seed()).dirichlet(np.ones(_SUBTYPES), guess.shape)
        return iterate(problem, (guess.unsqueeze(-1) * to_device(split, data.device)).flatten(1), update)

    return min((from_random_subtypes() for _ in range(_STARTS)), key=lambda fit: fit.losses[-1])


def _procedure(fit: Callable[[Problem], MeanField], annotators: Any = None) -> Procedure:
    def aggregate(problem: Problem) -> Estimates:
        if problem.inference != "em":
            return by_pyro(problem, annotators)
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
    if new.result.inference != "em":
        return label_new(new)
    prior = to_device(extras["log_prior"], data.device).view(data.sizes.n_classes, -1)
    answers = to_device(np.log(new.by_annotator(np.exp(extras["log_answers"].astype(float)))), data.device)
    joint = (prior + Counts(data).summed(answers).view(-1, *prior.shape)).logsumexp(-1)
    if data.x is not None:  # the classifier takes the place of the class shares
        joint = joint - prior.logsumexp(-1) + log_prior(new)
    return table_of(new, joint.softmax(1))


FIT_MACE, FIT_IBCC, FIT_EBCC = _procedure(_mace, MACE), _procedure(_ibcc, IBCC), _procedure(_ebcc)
