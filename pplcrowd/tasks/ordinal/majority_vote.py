"""Majority vote for levels. The probabilities are the shares of the votes, so `mean` is the mean rating."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Fitted, Problem
from pplcrowd.tasks.classification import majority_vote
from pplcrowd.tasks.ordinal.estimates import with_habits, with_mean
from pplcrowd.tasks.ordinal.model import describe_confusions

_VOTE = majority_vote.VOTE


def _fit(problem: Problem) -> Fitted:
    fitted, levels = _VOTE.fit(problem), np.asarray(problem.data.annotations.classes)
    found = fitted.estimates
    assert found.confusions is not None
    shares = found.items[[f"p_{level}" for level in levels]].to_numpy().mean(0)
    described = describe_confusions(
        *(torch.tensor(each).double() for each in (found.confusions.to_numpy(), shares))
    )
    bias, noise_sd, threshold = (described[name][1].numpy() for name in ("bias", "noise_sd", "threshold"))
    annotators = with_habits(found.annotators, levels, bias[None], noise_sd[None], threshold)
    return replace(
        fitted, estimates=replace(found, items=with_mean(found.items, levels), annotators=annotators)
    )


def _label_new(new: NewItems) -> pd.DataFrame:
    assert _VOTE.label_new is not None
    return with_mean(_VOTE.label_new(new), np.asarray(new.result.annotations.classes))


VOTE = replace(_VOTE, fit=_fit, label_new=_label_new)
