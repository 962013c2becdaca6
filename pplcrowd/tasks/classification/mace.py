"""MACE (Hovy, Berg-Kirkpatrick, Vaswani and Hovy 2013): an annotator either knows the answer or spams.

    competence_r ~ Beta(0.5, 0.5)      habit_r ~ Dirichlet(10)      t ~ uniform
    p(y_r = j | t) = competence_r [j = t] + (1 − competence_r) habit_r[j]

It is fitted by the paper's variational Bayes, from the vote shares and not from random starts.
"""

import math

import torch
from torch import Tensor

from pplcrowd.inference.problem import Problem
from pplcrowd.tasks.classification.aggregation import first_guess
from pplcrowd.tasks.classification.mean_field import (
    Factors,
    MeanField,
    dirichlet_update,
    iterate,
    mean_field_method,
)

_COMPETENCE_PRIOR, _HABIT_PRIOR = 0.5, 10.0


def _fit(problem: Problem) -> MeanField:
    guess = first_guess(problem)
    n_classes = guess.shape[1]
    identity = torch.eye(n_classes, device=guess.device)
    # (R, C) the chance that a right answer was known and not a lucky guess; at first, at a competence of a half.
    known = guess.new_full((problem.data.sizes.n_annotators, n_classes), n_classes / (n_classes + 1))

    def update(items: Tensor, answers: Tensor) -> Factors:
        honest = answers.diagonal(dim1=1, dim2=2) * known
        spam = (answers.sum(1) - honest).clamp(min=0)
        tries = torch.stack([honest.sum(1), spam.sum(1)], 1)
        log_tries, of_tries = dirichlet_update(spam.new_tensor(_COMPETENCE_PRIOR), tries)
        log_habit, of_habit = dirichlet_update(spam.new_tensor(_HABIT_PRIOR), spam)
        knows, spams = log_tries[:, :1].exp(), (log_tries[:, 1:] + log_habit).exp()
        known.copy_(knows / (knows + spams))
        log_answers = (knows.unsqueeze(-1) * identity + spams.unsqueeze(1)).log()
        return Factors(torch.full_like(items, -math.log(n_classes)), log_answers, of_tries + of_habit)

    return iterate(problem, guess, update)


MACE = mean_field_method(_fit)
