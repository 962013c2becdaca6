"""Each token's most common tag, and a tagger trained on those."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.models.crowd import clamp
from pplcrowd.models.priors import DEFAULT_ACCURACY
from pplcrowd.tasks.classification.aggregation import counted_estimates
from pplcrowd.tasks.tagging.decoding import decode, majority_tags, tag_shares, token_scores
from pplcrowd.tasks.tagging.model import step_rules
from pplcrowd.tasks.tagging.training import TaggingFit, tag_table, token_classifier


def fit(problem: Problem) -> Fitted:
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


VOTE = Procedure(fit, token_classifier, lambda new: tag_table(new, *_vote_on_tags(new.data, new.model)))
