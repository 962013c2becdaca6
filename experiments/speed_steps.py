"""One training step of LFC-x: ours, the same maths in plain torch, and the textbook Pyro model.

Each contender is a function that trains for a number of epochs. All of them shuffle, cut batches, use the
same network and take a fused Adam step, so that the time of a step is the whole time over the steps taken.
"""

from collections.abc import Callable

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, TraceEnum_ELBO
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from pplcrowd.data import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.training.loop import Stage, Trainer
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models import LFCX, CrowdModel
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.predictors.networks import mlp

BATCH, HIDDEN = 256, 128
Train = Callable[[int], None]


def ours(labels: Annotations, X: Tensor, stage: int) -> Train:
    data = CrowdData(labels, X)
    with isolated():
        predictor = Classifier(mlp(X.shape[1]), HIDDEN, labels.n_classes)
        model = CrowdModel(predictor, LFCX(), "per-label", collapsed=True).build(data.sizes)
        model.annotators.first_stage = stage == 1
        guide = Guide(model, data.batch(np.arange(2)), point=True)
    late = guide.parameters() if stage == 1 else model.annotators.second_stage()
    groups = [Group(list(predictor.parameters()), 1e-3), Group(list(late), 1e-3)]
    return lambda epochs: Trainer().run(Elbo(model, guide), data, Stage("timed", epochs, BATCH, groups))


class PlainLFCX(nn.Module):
    """The loss of `lfcx` with no Pyro. The tests hold it equal to ours."""

    def __init__(self, n_features: int, n_annotators: int, n_classes: int):
        super().__init__()
        self.network, self.head = mlp(n_features), nn.Linear(HIDDEN, n_classes)
        shape = (n_annotators, n_classes, n_classes)
        self.latents = nn.ParameterList(torch.zeros(shape[:axes]) for axes in range(4))
        self.impact = nn.Parameter(torch.zeros(n_annotators, HIDDEN, n_classes**2))
        self.diagonal = torch.eye(n_classes, dtype=torch.bool)

    def log_confusions(self) -> Tensor:
        crowd, ability, by_class, errors = self.latents
        recall = np.log(0.7 / 0.3) + crowd + ability[:, None] + by_class - by_class.mean(1, keepdim=True)
        wrong = (1.5 * errors).masked_fill(self.diagonal, -1e4).log_softmax(2)
        right = logsigmoid(recall)[..., None]
        return torch.where(self.diagonal, right, right - recall[..., None] + wrong)

    def forward(self, x: Tensor, item: Tensor, who: Tensor, label: Tensor, frozen: Tensor | None) -> Tensor:
        """The summed loss of the labels: stage 1's, or stage 2's given the `frozen` log confusions."""
        hidden = self.network(x)
        log_prior = self.head(hidden).log_softmax(1).index_select(0, item)
        if frozen is None:
            by_answer = self.log_confusions().transpose(1, 2).flatten(0, 1)
            given = by_answer.index_select(0, who * len(self.diagonal) + label)
        else:
            logits = frozen.index_select(0, who) + self.shift(hidden, item, who).view(-1, *frozen.shape[1:])
            given = logits.log_softmax(2)[torch.arange(len(label)), :, label]
        return -(log_prior + given).logsumexp(1).sum()

    def shift(self, hidden: Tensor, item: Tensor, who: Tensor) -> Tensor:
        """V_r h(x) in one batched product, with each annotator's labels padded to the longest's."""
        counts = torch.bincount(who, minlength=len(self.impact))
        ordered, order = who.sort()
        width = int(counts.max())
        slot = torch.empty_like(who)
        slot[order] = ordered * width + torch.arange(len(who)) - (counts.cumsum(0) - counts)[ordered]
        rows = slot.new_zeros(len(counts) * width).index_copy_(0, slot, item)
        padded = hidden.index_select(0, rows).view(len(counts), width, -1)
        return torch.bmm(padded, self.impact).flatten(0, 1).index_select(0, slot)


def plain_torch(labels: Annotations, X: Tensor, stage: int) -> Train:
    model = PlainLFCX(X.shape[1], labels.n_annotators, labels.n_classes)
    late = list(model.latents) if stage == 1 else [model.impact]
    weights = [*model.network.parameters(), *model.head.parameters(), *late]
    optimiser = torch.optim.Adam(weights, 1e-3, fused=True)
    frozen = None if stage == 1 else model.log_confusions().detach()
    counts = np.bincount(labels.item)
    starts, rng = np.cumsum(counts) - counts, np.random.default_rng(0)

    def train(epochs: int) -> None:
        for _ in range(epochs):
            for rows in np.array_split(rng.permutation(len(X)), -(-len(X) // BATCH)):
                n = counts[rows]
                picks = np.repeat(starts[rows] - (np.cumsum(n) - n), n) + np.arange(n.sum())
                long = (np.repeat(np.arange(len(rows)), n), labels.annotator[picks], labels.label[picks])
                x = X.index_select(0, torch.from_numpy(rows))
                loss = model(x, *map(torch.from_numpy, long), frozen) / len(rows)
                if stage == 1:
                    loss = loss + sum(latent.square().sum() for latent in late) / (2 * len(X))
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()

    return train


def textbook(labels: Annotations, X: Tensor) -> Train:
    """Stage 2 as Pyro's tutorials would have it: an items × annotators matrix, a mask and enumeration."""
    n_items, n_annotators, n_classes = labels.n_items, labels.n_annotators, labels.n_classes
    wide = torch.full((n_items, n_annotators), -1)
    wide[torch.tensor(labels.item), torch.tensor(labels.annotator)] = torch.tensor(labels.label)
    impact = nn.Linear(HIDDEN, n_annotators * n_classes**2, bias=False)
    nn.init.zeros_(impact.weight)
    parts = nn.ModuleList([mlp(X.shape[1]), nn.Linear(HIDDEN, n_classes), impact])
    confusions = 2 * torch.eye(n_classes).expand(n_annotators, -1, -1)

    def model(rows: Tensor) -> None:
        network, head, impact = pyro.module("parts", parts)
        hidden, given = network(X[rows]), wide[rows]
        logits = confusions + impact(hidden).view(len(rows), *confusions.shape)
        with (
            pyro.plate("items", n_items, subsample=rows, dim=-2),
            pyro.plate("annotators", n_annotators, dim=-1) as who,
            pyro.poutine.mask(mask=given >= 0),
        ):
            prior = dist.Categorical(logits=head(hidden)[:, None])
            truth = pyro.sample("truth", prior, infer={"enumerate": "parallel"})
            row = logits[torch.arange(len(rows))[:, None], who, truth]
            pyro.sample("label", dist.Categorical(logits=row), obs=given.clamp(min=0))

    optimiser = pyro.optim.Adam({"lr": 1e-3, "fused": True})
    svi = SVI(model, lambda rows: None, optimiser, TraceEnum_ELBO(max_plate_nesting=2))

    def train(epochs: int) -> None:
        with pyro.get_param_store().scope(), pyro.validation_enabled(False):
            for _ in range(epochs):
                for rows in torch.randperm(n_items).tensor_split(-(-n_items // BATCH)):
                    svi.step(rows)

    return train
