"""The crowd model for tag sequences, and its parts."""

from collections.abc import Sequence

import numpy as np
import pyro
import torch
from pyro.nn import pyro_method
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.data.spans import allowed_steps
from pplcrowd.errors import InputError
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.predictors.base import Classifier, Predictor
from pplcrowd.tasks.tagging.chain import Chain, Layout


def step_rules(tags: Sequence[str]) -> Tensor:
    """(C + 1, C) 0 where a tag may follow another and -inf where BIO forbids it. The last row is the start."""
    return torch.from_numpy(allowed_steps(tags)).to(torch.get_default_dtype()).log()


def layout_of(batch: Batch, times: int = 1) -> Layout:
    if batch.lengths is None:
        raise InputError("These items are not sequences. Give CrowdData the sentences' lengths.")
    return Layout(np.tile(batch.lengths, times), batch.index.device)


def tag_chain(scores: Tensor, layout: Layout, steps: Tensor) -> Chain:
    """Token scores joined by `steps`, which is laid out as `step_rules`."""
    return Chain(scores, layout, steps[:-1], steps[-1])


def summed_out(scores: Tensor, evidence: Tensor, batch: Batch, steps: Tensor) -> Tensor:
    """(sentences,) log Σ_t p(t) Π_i exp(evidence[i, t_i]), over the sequences that agree with the gold.

    It is the ratio of two partition functions, which share one pass as if the batch were twice as long.
    """
    both = torch.cat([scores + clamp(evidence, batch.gold), scores])
    joint, prior = tag_chain(both, layout_of(batch, times=2), steps).log_partition.chunk(2)
    return joint - prior


class SequenceModel(CrowdModel):
    """A sentence's true tags t are a linear-chain random field, and every label depends on its token's tag:

        p(t | x) ∝ exp Σ_i f(x_i)[t_i]   over the sequences that BIO allows
        p(y | x) = Σ_t p(t | x) Π_i Π_r p(y_ir | t_i, y_(i-1)r)

    The sum over all tag sequences is exact.
    """

    rules: Tensor

    def __init__(self, predictor: Predictor, annotators: AnnotatorModel, tags: Sequence[str]) -> None:
        super().__init__(predictor, annotators, "joint", collapsed=True)
        self.register_buffer("rules", step_rules(tags), persistent=False)

    def forward(self, batch: Batch) -> None:
        pyro.factor("labels", batch.scale * self.log_likelihood(batch).sum())

    @pyro_method
    def log_likelihood(self, batch: Batch) -> Tensor:
        """(sentences,) log p(labels | x)."""
        scores, context = self.before_labels(batch)
        return summed_out(scores, self.evidence(context), batch, self.rules)


class RandomField(Classifier):
    """A classifier's token scores, with learned scores for each step from tag to tag."""

    def __init__(self, network: nn.Module, n_hidden: int, n_classes: int) -> None:
        super().__init__(network, n_hidden, n_classes)
        self.steps = nn.Parameter(torch.zeros(n_classes + 1, n_classes))
