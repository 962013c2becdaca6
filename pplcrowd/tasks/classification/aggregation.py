"""What the classification methods that are not a `CrowdModel` share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.inference.em import Counts, vote_shares
from pplcrowd.inference.objectives import Supervised
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.relabel import order_by_gold, random_gold, with_gold
from pplcrowd.inference.summary import evaluation_batches
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.warm_start import earlier_beliefs
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import winners
from pplcrowd.tasks.classification.estimates import point_estimates


def first_guess(problem: Problem) -> Tensor:
    """(N, C) an earlier run's beliefs, or else the vote shares under the class names that the gold supports."""
    gold, start = problem.data.labels.gold, earlier_beliefs(problem)
    if start is None:
        start = vote_shares(problem.data.replace(gold=None))
        start = start[:, order_by_gold(start, random_gold(problem.data))]
    return with_gold(start, gold)


def plain_classifier(blueprint: Blueprint) -> nn.Module | None:
    return None if blueprint.example is None else nn.ModuleDict({"predictor": blueprint.classifier()})


@dataclass(frozen=True)
class AggregateThenTrain:
    """Settle the labels without the features; then, if there are any, train a classifier on them."""

    aggregate: Callable[[Problem], Estimates]

    def fit(self, problem: Problem) -> Fitted:
        data = problem.data
        if data.x is None:
            return Fitted(self.aggregate(problem))
        estimates = self.aggregate(problem.without_features())
        # Giving every tie to the first class would teach the classifier to prefer it.
        best = winners(estimates.items.iloc[:, -data.sizes.n_classes :].to_numpy())
        targets = to_device(best / best.sum(1, keepdims=True), data.device)
        model, schedule = problem.build(), problem.schedule()
        stage = Stage(
            "classifier", schedule.epochs, schedule.batch_size, [schedule.weights(model.parameters())]
        )
        problem.trainer.run(Supervised(model, targets), data, stage)
        return Fitted(estimates, model)


def counted_estimates(data: CrowdData, probabilities: Tensor) -> Estimates:
    """For methods with no confusion matrices of their own: count each annotator's answers against the labels."""
    counts = Counts(data)
    confusions = counts.confusions(counts.checked(probabilities, data.labels.gold))
    return point_estimates(data.annotations, probabilities, confusions)


def log_predictions(predictor: nn.Module, data: CrowdData) -> Tensor:
    """(N, C) log p(t | x) of the training items, in evaluation mode."""
    was_training = predictor.training
    with torch.no_grad():
        parts = [predictor.eval()(batch)[0] for batch in evaluation_batches(data, 1)]
    predictor.train(was_training)
    return torch.cat(parts)


def em_step(counts: Counts, log_prior: Tensor, probabilities: Tensor, gold: Tensor | None) -> Tensor:
    """(N, C) the true labels' posterior, under the confusions that `probabilities` imply."""
    evidence = counts.evidence(counts.confusions(probabilities))
    return with_gold((log_prior + evidence).log_softmax(1).clamp(min=-69).exp(), gold)  # subnormals are slow
