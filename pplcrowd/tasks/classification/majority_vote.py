"""Majority vote: each item's most common answer. With features, a network is then trained on those labels."""

from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.em import dawid_skene, vote_shares
from pplcrowd.inference.problem import Problem, Procedure
from pplcrowd.inference.relabel import with_gold
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.classification.aggregation import AggregateThenTrain, counted_estimates, plain_classifier
from pplcrowd.tasks.classification.from_confusions import table_of


def _vote(problem: Problem) -> Estimates:
    return counted_estimates(problem.data, _shares(problem.data))


def _shares(data: CrowdData) -> Tensor:
    shares = vote_shares(data)
    if data.sizes.n_annotators == 1:  # a vote of one is unanimous, which says nothing; use the prior's doubt
        shares = with_gold(dawid_skene(data, iterations=1, start=shares).probabilities, data.labels.gold)
    return shares


VOTE = Procedure(
    AggregateThenTrain(_vote).fit, plain_classifier, lambda new: table_of(new, _shares(new.data))
)
