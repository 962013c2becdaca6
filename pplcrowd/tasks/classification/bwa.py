"""BWA (Li, Rubinstein and Cohn 2019): a Bayesian weighted average of the votes, one class against the rest.

    z ~ Normal(μ, 1)      precision_r ~ Gamma(15 / 2, b / 2)      [y_r = class] ~ Normal(z, 1 / precision_r)

b is set from how often the votes disagree. The probabilities are an item's z, scaled to sum to 1. They are weighted
vote shares, and not a posterior over classes.
"""

from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from pplcrowd.data.batch import to_device
from pplcrowd.inference.em import Counts, vote_shares
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Problem, Procedure
from pplcrowd.inference.relabel import with_gold
from pplcrowd.models.priors import DEFAULT_ACCURACY
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.classification.aggregation import (
    AggregateThenTrain,
    counted_estimates,
    first_guess,
    plain_classifier,
)
from pplcrowd.tasks.classification.from_confusions import log_prior, table_of
from pplcrowd.tasks.classification.mean_field import MOST_ITERATIONS, TOLERANCE

_PRIOR_LABELS = 15  # that the crowd's error rate counts for in each annotator's
_LEAST_ERROR = 1e-4  # or a crowd that always agrees would have infinite precision


def _average(counts: Counts, precision: Tensor, mean: Tensor) -> Tensor:
    """(N, C) z, from each annotator's precision (R, C) and the prior mean, (C,) or (N, C)."""
    weights = counts.summed(precision.unsqueeze(-1).expand(-1, -1, precision.shape[1]))
    return (mean + counts.summed(precision.diag_embed())) / (1 + weights)


def _aggregate(problem: Problem) -> Estimates:
    data, counts, stated = problem.data, Counts(problem.data), problem.settings.epochs
    gold, shares = data.labels.gold, vote_shares(data.replace(gold=None))
    given = counts.counts(torch.ones_like(shares))[:, 0]  # (R, C)
    n_labels = given.sum(1, keepdim=True)
    error = counts.counts(shares * (1 - shares)).sum((0, 2)) / n_labels.sum() * 4 * (1 - 1 / shares.shape[1])
    # Labels that nothing checks would look faultless, so they get the usual prior's error rate.
    error = error.clamp(min=1 - DEFAULT_ACCURACY if data.unchecked else _LEAST_ERROR)
    z = first_guess(problem)
    problem.trainer.announce("annotators, by EM")
    for _ in range(stated or MOST_ITERATIONS):
        squares = counts.counts(z * z).sum(2) - 2 * counts.counts(z).diagonal(dim1=1, dim2=2) + given
        weight = 0 if data.unchecked else 1
        precision = (_PRIOR_LABELS + weight * n_labels) / (
            _PRIOR_LABELS * error + weight * squares.clamp(min=0)
        )
        before, mean = z, z.mean(0)
        z = with_gold(_average(counts, precision, mean), gold)
        problem.trainer.record("EM", float(squares.sum()) / len(z))
        if not stated and (z - before).abs().max() < TOLERANCE / 10:
            break
    extras = {"precision": precision.cpu().numpy(), "mean": mean.cpu().numpy()}
    return replace(counted_estimates(data, z / z.sum(1, keepdim=True)), extras=extras)


def _label_new(new: NewItems) -> pd.DataFrame:
    """With features, the classifier gives each item's prior mean."""
    data, extras = new.data, new.result.extras
    precision = to_device(new.by_annotator(extras["precision"]), data.device)
    mean = to_device(extras["mean"], data.device) if data.x is None else log_prior(new).exp()
    z = _average(Counts(data), precision, mean)
    return table_of(new, z / z.sum(1, keepdim=True))


BWA = Procedure(AggregateThenTrain(_aggregate).fit, plain_classifier, _label_new)
