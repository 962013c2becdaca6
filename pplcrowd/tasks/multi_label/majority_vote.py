"""Majority vote for sets of tags: those in over half of an item's answers. With features, a network learns them."""

import numpy as np
import pandas as pd
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from pplcrowd.data.batch import Batch, CrowdData, to_device
from pplcrowd.inference.problem import Blueprint, Fitted, Problem, Procedure
from pplcrowd.inference.training.loop import Stage
from pplcrowd.models.predictors.regressors import Outputs
from pplcrowd.models.predictors.scored import TagPredictor
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotators_from_draws
from pplcrowd.tasks.multi_label.estimates import counted_rates, item_table, tick_shares, with_gold_sets
from pplcrowd.tasks.multi_label.tag_sets import tags_of


class _EachTag(nn.Module):
    """Cross-entropy against `targets`, (N, K), summed over the tags."""

    def __init__(self, model: nn.ModuleDict, targets: Tensor) -> None:
        super().__init__()
        self.model, self.targets = model, targets

    def forward(self, batch: Batch) -> Tensor:
        logits = self.model["predictor"](batch)
        return binary_cross_entropy_with_logits(logits, self.targets[batch.index]) * logits.shape[1]


def _build(blueprint: Blueprint) -> nn.Module | None:
    if blueprint.example is None:
        return None
    n_tags = blueprint.choices["n_tags"]
    return nn.ModuleDict({"predictor": TagPredictor(Outputs(*blueprint.extractor(), n_tags), n_tags)})


def _gold(data: CrowdData) -> np.ndarray | None:
    return None if data.labels.gold is None else data.labels.gold.cpu().numpy()


def _fit(problem: Problem) -> Fitted:
    data, labels, gold = problem.data, problem.data.annotations, _gold(problem.data)
    votes = tick_shares(labels)
    shares = with_gold_sets(labels, votes, gold)
    rates = {name: rate[None] for name, rate in counted_rates(labels, shares).items()}
    extras = {} if gold is None else {"without_gold": votes[gold >= 0]}
    estimates = Estimates(item_table(labels, shares), annotators_from_draws(labels, rates), extras=extras)
    choices = {"n_tags": len(tags_of(labels.classes))}
    if (model := problem.build(**choices)) is None:
        return Fitted(estimates)
    schedule, targets = problem.schedule(), to_device((np.sign(shares - 0.5) + 1) / 2, data.device)
    stage = Stage("classifier", schedule.epochs, schedule.batch_size, [schedule.weights(model.parameters())])
    problem.trainer.run(_EachTag(model, targets), data, stage)
    return Fitted(estimates, model, choices=choices)


def _table(data: CrowdData) -> pd.DataFrame:
    labels = data.annotations
    return item_table(labels, with_gold_sets(labels, tick_shares(labels), _gold(data)))


VOTE = Procedure(_fit, _build, lambda new: _table(new.data))
