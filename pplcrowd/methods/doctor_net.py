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
from pplcrowd.inference.rating_objectives import gold_loss
from pplcrowd.inference.relabel import order_by_gold, random_gold
from pplcrowd.inference.summary import evaluation_batches
from pplcrowd.inference.tagging import in_order, tag_shares, tagged_rows, token_scores
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.methods.shared.aggregation import counted_estimates, em_step, first_guess, log_predictions
from pplcrowd.methods.shared.problem import Blueprint, Fitted, Method, Problem
from pplcrowd.methods.shared.ratings import RatingTraining
from pplcrowd.methods.shared.tagging import TaggingFit, token_network
from pplcrowd.models.annotators.base import Context
from pplcrowd.models.crowd import RULED_OUT
from pplcrowd.models.predictors.regressors import Heads, Regressor

_CELLS = 1_000  # annotators × classes at a time, whatever the batch size, so that a traced model takes any
_SMALLER = "Use the method auto, or give the network a narrower last layer (hidden=)."


class DoctorNet(nn.Module):
    """Predicts a weighted mean of the heads. The weights, softmax(`trust`), are equal until trained."""

    def __init__(self, network: nn.Module, n_hidden: int, sizes: Sizes) -> None:
        super().__init__()
        check_parameters(sizes.n_annotators * sizes.n_classes * n_hidden, "The annotators' heads", _SMALLER)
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


def _build_classifier(blueprint: Blueprint) -> nn.Module:
    return nn.ModuleDict({"predictor": DoctorNet(*blueprint.extractor(), blueprint.sizes)})


def _fit_classes(problem: Problem, weighted: bool) -> Fitted:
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


def _build_tagger(blueprint: Blueprint) -> nn.Module:
    return nn.ModuleDict({"predictor": DoctorNet(*token_network(blueprint), blueprint.sizes)})


def _fit_tags(problem: Problem, weighted: bool) -> Fitted:
    fit, data, labels = TaggingFit(problem), problem.data, problem.data.labels
    net, answers = fit.model.predictor, labels.label
    assert answers is not None
    if labels.gold is not None:  # there is no true tag to clamp, so gold replaces the answers
        answers = torch.where(labels.gold[labels.item] >= 0, labels.gold[labels.item], answers)
    fit.run("majority vote", Imitation(fit.model), fit.early, data=data.replace(label=fit.votes[labels.item]))
    fit.run("heads", Imitation(fit.model), fit.late, data=data.replace(label=answers))
    if weighted:
        with torch.no_grad():
            hidden = torch.cat([net.features(batch.x) for batch in in_order(data)])
        trust = Group([net.trust], 0.05, anneal=True, adaptive=True)
        epochs = math.ceil(fit.schedule.epochs / 6)
        stage = Stage("weights", epochs, fit.schedule.batch_size, [trust], tagged_rows(data))
        problem.trainer.run(Trust(fit.model, hidden, tag_shares(data)), data.replace(features=False), stage)
    probabilities, path = fit.decode(em_step(Counts(data), token_scores(net, data), fit.guess, labels.gold))
    return fit.result(counted_estimates(data, probabilities), path)


class RatingImitation(nn.Module):
    """Each rating against its annotator's own head."""

    def __init__(self, predictor: Regressor) -> None:
        super().__init__()
        self.model = nn.ModuleDict({"predictor": predictor})

    def forward(self, batch: Batch) -> Tensor:
        network = self.model["predictor"].network
        assert isinstance(network, Heads) and batch.x is not None and batch.label is not None
        hidden, heads = network.hidden(batch.x), network.heads
        own = (hidden[batch.item] * heads.weight[batch.annotator]).sum(1) + heads.bias[batch.annotator]
        loss = batch.per_item((own - batch.label).square()).mean()
        return loss if batch.gold is None else loss + gold_loss(heads(hidden) @ network.mixing, batch)


class RatingTrust(nn.Module):
    """The weighted heads of those who did not rate an item against the mean of those who did, `targets`."""

    def __init__(self, network: Heads, targets: Tensor) -> None:
        super().__init__()
        self.network, self.targets = network, targets
        self.logits = nn.Parameter(torch.zeros_like(network.mixing))

    def forward(self, batch: Batch) -> Tensor:
        assert batch.x is not None
        with torch.no_grad():
            heads = self.network.heads(self.network.eval().hidden(batch.x))
            rated = torch.zeros_like(heads, dtype=torch.bool)
            rated.view(-1).index_fill_(0, batch.item * heads.shape[1] + batch.annotator, True)
            rated &= ~rated.all(1, keepdim=True)  # where everyone rated it, all heads speak
        mixed = (self.logits.masked_fill(rated, -1e9).softmax(1) * heads).sum(1)
        return (mixed - self.targets[batch.index]).square().mean()


def _build_regressor(blueprint: Blueprint) -> nn.Module:
    extractor, width = blueprint.extractor()
    check_parameters(blueprint.sizes.n_annotators * width, "The annotators' heads", _SMALLER)
    return nn.ModuleDict({"predictor": Regressor(Heads(extractor, width, blueprint.sizes.n_annotators))})


def _fit_ratings(problem: Problem, weighted: bool) -> Fitted:
    fit = RatingTraining(problem)
    network = fit.predictor.network
    assert isinstance(network, Heads)
    network.mixing.fill_(1 / len(fit.ones))  # an earlier run's may be weighted
    fit.train(RatingImitation(fit.predictor))
    if not weighted:
        return fit.finish()
    objective, schedule = RatingTrust(network, fit.mean(fit.ones)), problem.schedule()
    groups = [Group([objective.logits], 0.03, anneal=True, adaptive=True)]
    problem.trainer.run(
        objective, fit.data, Stage("weights", max(1, schedule.epochs // 5), schedule.batch_size, groups)
    )
    network.mixing.copy_(objective.logits.detach().softmax(0))
    return fit.finish(network.mixing + 1e-6)


METHODS = [
    Method(name, summary, partial(fit, weighted=weighted), build, ("map",), task=task)
    for task, fit, build in (
        ("classification", _fit_classes, _build_classifier),
        ("regression", _fit_ratings, _build_regressor),
        ("tagging", _fit_tags, _build_tagger),
    )
    for name, summary, weighted in (
        ("doctor-net", "a head for each annotator; predicts their mean", False),
        ("weighted-doctor-net", "the doctor net with a learned weight per head", True),
    )
]
