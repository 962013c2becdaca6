"""IBCC (Kim and Ghahramani 2012): Dawid and Skene's model with Dirichlet priors, by mean-field inference.

shares ~ Dirichlet(1)     π_r[t] ~ Dirichlet(4 on the diagonal, 1 elsewhere)
t ~ shares                y_r ~ π_r[t]
"""

import torch
from torch import Tensor

from pplcrowd.inference.problem import Problem
from pplcrowd.tasks.classification.aggregation import first_guess
from pplcrowd.tasks.classification.mean_field import (
    Factors,
    MeanField,
    confusion_prior,
    dirichlet_update,
    iterate,
    mean_field_method,
)


def _fit(problem: Problem) -> MeanField:
    prior = confusion_prior(problem.data)

    def update(items: Tensor, answers: Tensor) -> Factors:
        log_shares, of_shares = dirichlet_update(torch.ones_like(items), items)
        log_confusions, of_confusions = dirichlet_update(prior, answers)
        return Factors(log_shares, log_confusions, of_shares + of_confusions)

    return iterate(problem, first_guess(problem), update)


IBCC = mean_field_method(_fit)
