"""What the methods that train f(x) on all the ratings share, and the two that average: `mean` and `em`."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.cross_fit import over_items
from pplcrowd.inference.losses import Squared
from pplcrowd.inference.problem import Blueprint, Fitted, Problem, Procedure
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.predictors.regressors import Heads, Regressor
from pplcrowd.tasks.regression.em import fit_em
from pplcrowd.tasks.regression.estimates import averaged_estimates
from pplcrowd.tasks.regression.forms import plain_form
from pplcrowd.tasks.regression.units import RatingUnits, seen_gold

_ROUNDS = 6


class RatingTraining:
    """One fit's ratings in standard units, its network if there are features, and what is done with both."""

    def __init__(self, problem: Problem, only_random: bool = False) -> None:
        self.problem = problem
        self.units = RatingUnits.of(problem.data.annotations.label)
        self.data = self.units.standardise(problem.data, seen_gold(problem.data, only_random))
        self.model = problem.build()
        self.ones = torch.ones(self.data.sizes.n_annotators, device=self.data.device)
        order = np.random.default_rng(problem.trainer.next_seed()).permutation(len(self.data))
        self.held, self.rest = np.split(order, [max(len(order) // 10, min(2, len(order) - 1))])
        self.held_out: Tensor | None = None
        if self.model is not None:
            self.predictor.offset, self.predictor.gain = self.units.centre, self.units.unit

    @property
    def predictor(self) -> Regressor:
        return self.model.predictor

    def mean(self, weight: Tensor) -> Tensor:
        """(N,) the weighted mean rating, or gold."""
        labels = self.data.labels
        assert labels.label is not None
        weights = weight[labels.annotator]
        mean = labels.per_item(weights * labels.label) / labels.per_item(weights)
        return gold_or(mean, labels)

    def train(
        self,
        objective: nn.Module,
        schedule: Schedule | None = None,
        groups: Sequence[Group] | None = None,
        between: Callable[[], None] | None = None,
    ) -> None:
        """Train with a tenth of the items held out, to see how far predictions err; then a little on all of them.

        The first part goes in rounds that double in length, with a call of `between` after each. Unless the
        user set the epochs, it ends at the round with the least held-out loss. With a `schedule` it is one round.
        """
        run, network = self.problem.trainer.run, self.predictor.network
        stops = schedule is None and self.problem.settings.epochs is None and len(self.held) > 0
        in_rounds = stops or between is not None
        schedule = schedule or self.problem.schedule()
        groups = groups or [schedule.weights(objective.parameters())]
        most = schedule.epochs - max(1, schedule.epochs // 5)
        ends = np.unique(np.ceil(most / 2 ** np.arange(_ROUNDS if in_rounds else 1)).astype(int)).tolist()
        least, best, n_epochs = np.inf, None, most
        for begin, end in zip([0, *ends], ends, strict=False):
            run(
                objective, self.data, Stage("most items", end - begin, schedule.batch_size, groups, self.rest)
            )
            if stops:
                loss = _mean_loss(objective, self.data, self.held, schedule.batch_size)
                seen = _mean_loss(objective, self.data, self.rest[: len(self.held)], schedule.batch_size)
                # Twice the training for little gain is the end only once the network is learning by heart.
                done = loss > (0.97 if seen < 0.8 * loss else 1.02) * least
                if loss < least:
                    least, best, n_epochs = loss, copy.deepcopy(objective.state_dict()), end
                if done:
                    break
            if between is not None and end:
                between()
                if stops:  # the targets have moved, and the next round must be judged on the same ones
                    least = _mean_loss(objective, self.data, self.held, schedule.batch_size)
        if best is not None:
            objective.load_state_dict(best)
        if len(self.held):
            self.held_out = over_items(network.eval(), self.data, self.held)
        last = max(1, n_epochs // 4) if stops else schedule.epochs - most
        settling = [replace(group, anneal=True) for group in groups]
        run(objective, self.data, Stage("all items", last, schedule.batch_size, settling))

    def held_out_sd(self, value: Tensor) -> float:
        """How far held-out predictions lay from these estimates of the values, (N,). It includes their error."""
        if self.held_out is None:
            return 1.0
        return float((self.held_out - value[self.held]).square().mean().sqrt()) + 1e-3

    def finish(
        self, weight: Tensor | None = None, bias: Tensor | None = None, scale: Tensor | None = None
    ) -> Fitted:
        estimates = averaged_estimates(
            self.problem.data.annotations,
            self.units,
            self.data,
            self.ones if weight is None else weight,
            0 * self.ones if bias is None else bias,
            self.ones if scale is None else scale,
        )
        if self.model is not None:
            value = self.ones.new_tensor(self.units.standard(estimates.items["label"].to_numpy()))
            self.predictor.sd = self.units.unit * self.held_out_sd(value)
        return Fitted(estimates, self.model)


def one_head(blueprint: Blueprint) -> nn.Module | None:
    if blueprint.example is None:
        return None
    return nn.ModuleDict({"predictor": Regressor(Heads(*blueprint.extractor()))})


def _mean_loss(objective: nn.Module, data: CrowdData, rows: np.ndarray, batch_size: int) -> float:
    with isolated(data.device), torch.no_grad():
        total = sum(len(batch) * objective.eval()(batch) for batch in data.batches(batch_size, rows=rows))
    return float(total) / len(rows)


def gold_or(value: Tensor, batch: Batch) -> Tensor:
    return value if batch.gold is None else torch.where(batch.gold.isnan(), value, batch.gold)


def _fit_mean(problem: Problem) -> Fitted:
    fit = RatingTraining(problem)
    if fit.model is not None:
        fit.train(Squared(fit.predictor, fit.mean(fit.ones)))
    return fit.finish()


def _fit_em(problem: Problem) -> Fitted:
    """y_r ~ N(t, 1/τ_r). With features t is f(x), as in Raykar et al. (2010); without them it is integrated out."""
    fit = RatingTraining(problem)
    if fit.model is None:
        form = replace(plain_form(fit.data, fit.units.rounding, robust=False), bias=False)
        iterations = problem.blueprint.setting("epochs", 30)
        em = fit_em(fit.data, form, fit.ones.new_zeros(len(fit.data)), iterations=iterations)
        for loss in em.losses:
            problem.trainer.record("EM", loss)
        return fit.finish(em.raters.noise**-2)
    objective = Squared(fit.predictor, fit.mean(fit.ones))

    def precisions() -> Tensor:
        return _precisions(fit.data, over_items(fit.predictor.network.eval(), fit.data))

    def reweigh() -> None:
        objective.targets = fit.mean(precisions())

    fit.train(objective, between=reweigh)
    return fit.finish(precisions())


def _precisions(data: CrowdData, value: Tensor) -> Tensor:
    """(R,) with one rating's worth of the crowd's mean error, so that none is infinite."""
    labels = data.labels
    assert labels.label is not None
    squares = (labels.label - gold_or(value, labels)[labels.item]).square()
    totals = value.new_zeros(data.sizes.n_annotators).index_add_(0, labels.annotator, squares)
    return (torch.bincount(labels.annotator) + 1) / (totals + squares.mean() + 1e-6)


MEAN = Procedure(_fit_mean, one_head)
EM = Procedure(_fit_em, one_head)
