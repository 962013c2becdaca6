"""The doctor net (Guan et al. 2018): a head for each annotator, and no true label. It predicts the heads' mean.

The weighted doctor net then freezes the heads and learns a weight for each.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData, Sizes
from pplcrowd.data.limits import check_parameters
from pplcrowd.inference.em import Counts, vote_shares
from pplcrowd.inference.problem import Blueprint, Fitted, Problem, Procedure
from pplcrowd.inference.relabel import order_by_gold, random_gold
from pplcrowd.inference.summary import evaluation_batches
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.annotators.base import Context
from pplcrowd.models.crowd import RULED_OUT
from pplcrowd.tasks.classification.aggregation import counted_estimates, em_step, first_guess, log_predictions

_CELLS = 1_000  # annotators × classes at a time, whatever the batch size, so that a traced model takes any
SMALLER = "Use the method auto, or give the network a narrower last layer (hidden=)."


class DoctorNet(nn.Module):
    """Predicts a weighted mean of the heads. The weights, softmax(`trust`), are equal until trained."""

    def __init__(self, network: nn.Module, n_hidden: int, sizes: Sizes) -> None:
        super().__init__()
        check_parameters(sizes.n_annotators * sizes.n_classes * n_hidden, "The annotators' heads", SMALLER)
        self.network = network
        # One start for all, so that the heads of rarely seen annotators follow the features that others shape.
        start = nn.Linear(n_hidden, sizes.n_classes).weight.detach()
        self.weight = nn.Parameter(start.repeat(sizes.n_annotators, 1, 1))
        self.bias = nn.Parameter(torch.zeros(sizes.n_annotators, sizes.n_classes))
        self.trust = nn.Parameter(torch.zeros(sizes.n_annotators))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assert batch.x is not None
        return self.classify(batch.x)

    def classify(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the heads' weighted mean, and h(x)."""
        hidden = self.features(x)
        return self.mixture(hidden, self.trust.softmax(0).expand(hidden.shape[0], -1)), hidden

    def features(self, x: Tensor) -> Tensor:
        return self.network(x).flatten(1).to(self.weight.dtype)

    def answers(self, batch: Batch) -> Tensor:
        """(L, C) log probabilities from each label's own annotator's head."""
        assert batch.x is not None
        logits = Context(batch, self.features(batch.x)).linear(self.weight)
        return (logits + self.bias.index_select(0, batch.annotator)).log_softmax(-1)

    def answers_of(self, x: Tensor, who: Tensor, shares: Tensor) -> Tensor:
        """(B, C) the mean of the heads `who`, each with its share."""
        hidden = self.features(x)
        weights = torch.zeros_like(self.trust).index_add(0, who, shares)
        return self.mixture(hidden, weights.expand(len(hidden), -1)).exp()

    def mixture(self, hidden: Tensor, shares: Tensor) -> Tensor:
        """(B, C) the log of the heads' mean under `shares`, (B, R)."""
        n_annotators, n_classes = self.bias.shape
        mean = hidden.new_zeros(n_classes, hidden.shape[0])
        step = max(1, _CELLS // n_classes)
        for start in range(0, n_annotators, step):
            some = slice(start, start + step)
            heads = (self.weight[some] @ hidden.T + self.bias[some].unsqueeze(-1)).softmax(1)
            mean = mean + (heads * shares[:, some].T.unsqueeze(1)).sum(0)
        return mean.T.clamp(min=1e-30).log()


class Imitation(nn.Module):
    """Cross-entropy of each annotator's head against their answers, for `model.predictor`, a `DoctorNet`."""

    def __init__(self, model: nn.ModuleDict) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> Tensor:
        log_probs = self.model["predictor"].answers(batch)  # type: ignore[operator]
        assert batch.label is not None
        return -batch.per_item(log_probs.gather(1, batch.label.unsqueeze(1))).mean()


class Trust(nn.Module):
    """The heads of those who did not label an item should predict the `votes`, (N, C), of those who did.

    Where everyone labelled it, all heads do. `hidden`, (N, H), is the frozen network's output.
    """

    def __init__(self, model: nn.ModuleDict, hidden: Tensor, votes: Tensor) -> None:
        super().__init__()
        self.model, self.hidden, self.votes = model, hidden, votes

    def forward(self, batch: Batch) -> Tensor:
        net = self.model["predictor"]
        trust: Tensor = net.trust  # type: ignore[assignment]
        labelled = torch.zeros(len(batch), len(trust), dtype=torch.bool, device=trust.device)
        labelled.view(-1).index_fill_(0, batch.item * len(trust) + batch.annotator, True)
        left_out = labelled & ~labelled.all(1, keepdim=True)
        shares = torch.where(left_out, RULED_OUT, trust).softmax(1)
        log_probs = net.mixture(self.hidden[batch.index], shares)  # type: ignore[operator]
        return -(self.votes[batch.index] * log_probs).sum(-1).mean()


def build(blueprint: Blueprint) -> nn.Module:
    return nn.ModuleDict({"predictor": DoctorNet(*blueprint.extractor(), blueprint.sizes)})


def fit(problem: Problem, weighted: bool) -> Fitted:
    model, schedule, data = problem.build(), problem.schedule(), problem.data
    net, corrected = model.predictor, _corrected(data)
    late = min(math.ceil(schedule.epochs / 8), schedule.epochs - 1) if weighted else 0
    heads = schedule.weights([*net.network.parameters(), net.weight, net.bias])
    stage = Stage("heads", schedule.epochs - late, schedule.batch_size, [heads])
    problem.trainer.run(Imitation(model), corrected, stage)
    with torch.no_grad():
        net.trust.zero_()  # an earlier run's weights belong to its own heads
        hidden = [net.features(batch.x) for batch in evaluation_batches(data, 1)] if late else []
    if late:
        trust = Group([net.trust], 0.05, anneal=True, adaptive=True)
        objective = Trust(model, torch.cat(hidden), vote_shares(corrected))
        stage = Stage("weights", late, schedule.batch_size, [trust])
        problem.trainer.run(objective, data.replace(features=False), stage)
    probabilities = em_step(Counts(data), log_predictions(net, data), first_guess(problem), data.labels.gold)
    return Fitted(counted_estimates(data, probabilities), model)


def _corrected(data: CrowdData) -> CrowdData:
    """A doctor net has no true label to clamp, so gold renames the classes and replaces its items' answers."""
    labels = data.labels
    if labels.gold is None:
        return data
    votes = vote_shares(data.replace(gold=None))
    order = torch.tensor(order_by_gold(votes, random_gold(data)), device=data.device)
    gold = labels.gold[labels.item]
    return data.replace(label=torch.where(gold >= 0, gold, order.argsort()[labels.label]))


PLAIN = Procedure(partial(fit, weighted=False), build)
WEIGHTED = Procedure(partial(fit, weighted=True), build)
