"""Majority vote: each item's most common answer. With features, a network is then trained on those labels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.em import dawid_skene, vote_shares
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.tagging import decode, majority_tags, tag_shares, token_scores
from pplcrowd.methods.shared.aggregation import AggregateThenTrain, counted_estimates, plain_classifier
from pplcrowd.methods.shared.from_confusions import table_of
from pplcrowd.methods.shared.problem import Fitted, Method, Problem
from pplcrowd.methods.shared.tagging import TaggingFit, tag_table, token_classifier
from pplcrowd.models.crowd import clamp
from pplcrowd.models.priors import DEFAULT_ACCURACY
from pplcrowd.models.tagging import step_rules
from pplcrowd.results.result import Estimates


def _vote(problem: Problem) -> Estimates:
    return counted_estimates(problem.data, _shares(problem.data))


def _shares(data: CrowdData) -> Tensor:
    shares = vote_shares(data)
    if data.sizes.n_annotators == 1:  # a vote of one is unanimous, which says nothing; use the prior's doubt
        shares = with_gold(dawid_skene(data, iterations=1, start=shares).probabilities, data.labels.gold)
    return shares


def _fit_tags(problem: Problem) -> Fitted:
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


METHODS = [
    Method(
        "majority-vote",
        "the most common answer",
        AggregateThenTrain(_vote).fit,
        plain_classifier,
        ("map",),
        ("map",),
        label_new=lambda new: table_of(new, _shares(new.data)),
    ),
    Method(
        "majority-vote",
        "each token's most common tag",
        _fit_tags,
        token_classifier,
        ("map",),
        task="tagging",
        label_new=lambda new: tag_table(new, *_vote_on_tags(new.data, new.model)),
    ),
]
