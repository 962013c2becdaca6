"""Judges who prefer the longer answer: your own annotator model for comparisons.

The verdicts are simulated. The system that writes the most is only average, and two of three judges reward length.
"""

from typing import ClassVar

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample

import pplcrowd
from pplcrowd.models import AnnotatorModel


class LongerAnswer(AnnotatorModel):
    """Each judge adds their own multiple of every label feature to the log odds that the left answer wins."""

    dims: ClassVar = {"length_effect": ("annotator", "label_feature")}

    def build(self, sizes):
        zeros = torch.zeros(sizes.n_annotators, sizes.n_label_features)
        self.length_effect = PyroSample(dist.Normal(zeros, 1.0).to_event(2))

    def answers(self, true, context):
        lead = true + (self.length_effect[context.annotator] * context.label_features).sum(-1)
        never = torch.full_like(lead, -20.0)  # these judges call no ties
        return dist.Categorical(logits=torch.stack([lead / 2, never, -lead / 2], -1))


rng = np.random.default_rng(0)
quality = pd.Series({"best": 1.0, "good": 0.5, "wordy": 0.0, "weak": -0.5, "worst": -1.0})
words = pd.Series({"best": 200, "good": 200, "wordy": 400, "weak": 200, "worst": 200})
per_word = pd.Series({"fair": 0.0, "keen": 0.01, "keener": 0.015})

sides = np.array([rng.choice(quality.index, 2, replace=False) for _ in range(1500)])
verdicts = pd.DataFrame(sides, columns=["left", "right"]).assign(annotator=rng.choice(per_word.index, 1500))
verdicts["more_words"] = verdicts["left"].map(words) - verdicts["right"].map(words) + rng.normal(0, 100, 1500)
lead = verdicts["left"].map(quality) - verdicts["right"].map(quality)
lead += verdicts["annotator"].map(per_word) * verdicts["more_words"]
verdicts["label"] = np.where(lead > rng.logistic(size=1500), "left", "right")

plain = pplcrowd.Aggregator("bradley-terry", task="pairwise", random_state=0).fit(verdicts)
fit = pplcrowd.Aggregator(LongerAnswer(), task="pairwise", label_features=["more_words"], random_state=0)
fit.fit(verdicts)

print(
    pd.DataFrame({"true": quality, "plain": plain.items_["score"], "adjusted": fit.items_["score"]}).round(2)
)
print("Log odds for each standard deviation of the difference in length:")
print(fit.latents_["length_effect"].to_pandas().round(2))
