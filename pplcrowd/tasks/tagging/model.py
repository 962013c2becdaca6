"""The crowd model for tag sequences, and its parts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.errors import InputError
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.label_model import LabelModel, Summary
from pplcrowd.models.predictors.base import Classifier, Predictor
from pplcrowd.models.reliability import mean_confusions, pairs
from pplcrowd.tasks.tagging.bio import allowed_steps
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

    unit = "sentence"
    rules: Tensor

    def __init__(self, predictor: Predictor, annotators: AnnotatorModel, tags: Sequence[str]) -> None:
        super().__init__(predictor, annotators, "joint", collapsed=True)
        self.tags = list(tags)
        self.register_buffer("rules", step_rules(tags), persistent=False)

    forward, simulation_cost = LabelModel.forward, None  # type: ignore[assignment]

    def log_likelihood(self, batch: Batch) -> Tensor:
        """(sentences,) log p(labels | x)."""
        scores, context = self.before_labels(batch)
        return summed_out(scores, self.evidence(context), batch, self.rules)

    def posterior(self, batch: Batch) -> Tensor:
        return tag_chain(self.log_joint(*self.before_labels(batch)), layout_of(batch), self.rules).marginals

    def statistic(self, label: Tensor, batch: Batch) -> None:
        return None

    def summary(self, data: CrowdData, true_values: Tensor) -> Summary:
        """Confusions are averaged over an annotator's previous tags, each by how often it came before that true tag."""
        contexts, n_tags = TagContexts(data), data.sizes.n_classes
        floor = true_values.new_full((len(contexts.batch), n_tags), 1e-6)  # gives a row to tags never met
        weight = floor.index_add_(0, contexts.of_label, true_values[data.labels.item])
        return Summary(partial(mean_confusions, self, [contexts.batch], [weight]), len(weight) * n_tags**2)


class TagContexts:
    """The pairs of annotator and previous tag that occur, as a batch with one row each, and each label's pair."""

    def __init__(self, data: CrowdData) -> None:
        labels, n_previous = data.labels, data.sizes.n_classes + 2
        assert labels.previous is not None
        keys, self.of_label = (labels.annotator * n_previous + labels.previous).unique(return_inverse=True)
        batch = pairs(data, np.zeros(len(keys), dtype=np.int64), (keys // n_previous).cpu().numpy())
        self.batch = replace(batch, previous=keys % n_previous, lengths=np.array([len(keys)]))


class RandomField(Classifier):
    """A classifier's token scores, with learned scores for each step from tag to tag."""

    def __init__(self, network: nn.Module, n_hidden: int, n_classes: int) -> None:
        super().__init__(network, n_hidden, n_classes)
        self.steps = nn.Parameter(torch.zeros(n_classes + 1, n_classes))
