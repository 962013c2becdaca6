"""The crowd model for tag sequences, and its parts."""

from collections.abc import Sequence
from typing import Any

import pyro
import torch
from pyro.nn import pyro_method
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.data.spans import allowed_steps
from pplcrowd.errors import InputError
from pplcrowd.models.annotator import AnnotatorModel
from pplcrowd.models.chain import Chain, Layout
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.predictors import Classifier, Predictor


def step_rules(tags: Sequence[str]) -> Tensor:
    """(C + 1, C) 0 where a tag may follow another and -inf where BIO forbids it. The last row is the start."""
    return torch.from_numpy(allowed_steps(tags)).to(torch.get_default_dtype()).log()


def layout_of(batch: Batch) -> Layout:
    if batch.lengths is None:
        raise InputError("These items are not sequences. Give CrowdData the sentences' lengths.")
    return Layout(batch.lengths, batch.index.device)


def tag_chain(scores: Tensor, layout: Layout, rules: Tensor, predictor: Any = None) -> Chain:
    """Token scores joined by `step_rules` and, if the predictor has them, its learned `steps`."""
    steps = rules + getattr(predictor, "steps", 0)
    return Chain(scores, layout, steps[:-1], steps[-1])


class SequenceModel(CrowdModel):
    """A sentence's true tags t are a linear-chain random field, and every label depends on its token's tag:

        p(t | x) ∝ exp Σ_i f(x_i)[t_i]   over the sequences that BIO allows
        p(y | x) = Σ_t p(t | x) Π_i Π_r p(y_ir | t_i, y_(i-1)r)

    The sum over all tag sequences is exact: it is the ratio of two partition functions.
    """

    rules: Tensor

    def __init__(self, predictor: Predictor, annotators: AnnotatorModel, tags: Sequence[str]) -> None:
        super().__init__(predictor, annotators, "joint", collapsed=True)
        self.register_buffer("rules", step_rules(tags), persistent=False)

    def forward(self, batch: Batch) -> None:
        prior, posterior = self.chains(batch)
        pyro.factor("labels", batch.scale * (posterior.log_partition - prior.log_partition).sum())

    @pyro_method
    def chains(self, batch: Batch) -> tuple[Chain, Chain]:
        """p(t | x) and p(t | x, labels)."""
        scores, context = self.before_labels(batch)
        prior = tag_chain(scores, layout_of(batch), self.rules, self.predictor)
        return prior, prior.given(clamp(self.evidence(context), batch.gold))


class RandomField(Classifier):
    """A classifier's token scores, with learned scores for each step from tag to tag."""

    def __init__(self, network: nn.Module, n_hidden: int, n_classes: int) -> None:
        super().__init__(network, n_hidden, n_classes)
        self.steps = nn.Parameter(torch.zeros(n_classes + 1, n_classes))


class Committee(Predictor):
    """The mean of several classifiers' scores."""

    def __init__(self, members: Sequence[Classifier]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        assert batch.x is not None
        return self.classify(batch.x)

    def classify(self, x: Tensor) -> tuple[Tensor, None]:
        members: Any = self.members
        return torch.stack([member.classify(x)[0] for member in members]).mean(0).log_softmax(-1), None
