"""The methods that fit levels as they would classes, and then add what the order of the levels gives."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Fitted, Problem
from pplcrowd.tasks.classification import from_confusions, likelihood, majority_vote
from pplcrowd.tasks.ordinal.estimates import with_habits, with_mean
from pplcrowd.tasks.ordinal.model import describe_confusions


class AsClasses:
    """A procedure for classes, with `mean` for each item and the bias, noise and thresholds of each annotator."""

    def __init__(self, classes: Any, label_new: Any) -> None:
        self.classes, self.build, self._label_new = classes, classes.build, label_new

    def fit(self, problem: Problem) -> Fitted:
        fitted, levels = self.classes.fit(problem), np.asarray(problem.data.annotations.classes)
        found = fitted.estimates
        shares = found.items[[f"p_{level}" for level in levels]].to_numpy().mean(0)
        described = describe_confusions(
            *(torch.tensor(each).double() for each in (found.confusions.to_numpy(), shares))
        )
        bias, noise_sd, threshold = (described[name].numpy() for name in ("bias", "noise_sd", "threshold"))
        annotators = with_habits(found.annotators, levels, bias[None], noise_sd[None], threshold)
        return replace(
            fitted, estimates=replace(found, items=with_mean(found.items, levels), annotators=annotators)
        )

    def label_new(self, new: NewItems) -> pd.DataFrame:
        return with_mean(self._label_new(new), np.asarray(new.result.annotations.classes))


VOTE = AsClasses(majority_vote.VOTE, majority_vote.VOTE.label_new)
"""Its probabilities are the shares of the votes, so `mean` is the mean rating."""
OWN = AsClasses(likelihood.OWN, from_confusions.label_new)
