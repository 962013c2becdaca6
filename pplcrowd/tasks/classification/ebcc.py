"""EBCC (Li, Rubinstein and Cohn 2019): each class has subtypes, on which annotators can err alike.

shares ~ Dirichlet(the vote's counts)      mixture[t] ~ Dirichlet(0.1 / M) over M = 10 subtypes
π_r[t, g] ~ Dirichlet(4 on the diagonal, 1 elsewhere)
t ~ shares      g ~ mixture[t]      y_r ~ π_r[t, g]
"""

import numpy as np
from torch import Tensor

from pplcrowd.data.batch import to_device
from pplcrowd.data.limits import check_parameters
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

_SUBTYPES, _SUBTYPE_PRIOR = 10, 0.1
_STARTS = 5  # the authors take the best of 40


def _fit(problem: Problem) -> MeanField:
    data, guess = problem.data, first_guess(problem)
    n_states = data.sizes.n_classes * _SUBTYPES
    n_values = n_states * (data.sizes.n_annotators * data.sizes.n_classes + len(data))
    check_parameters(n_values, "EBCC's subtypes", "Use the method ibcc or auto.")
    prior = confusion_prior(data).repeat_interleave(_SUBTYPES, 0)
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


EBCC = mean_field_method(_fit)
