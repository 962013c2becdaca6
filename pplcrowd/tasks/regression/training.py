"""What the methods for ratings share: training f(x) in standard units, and summing up a posterior."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.draws import FEWER_DRAWS, posterior_draws
from pplcrowd.inference.folds import over_items
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.rating_objectives import gold_or, mean_loss
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.label_model import Given
from pplcrowd.models.predictors.regressors import Heads, Regressor
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.regression.em import RatingFit
from pplcrowd.tasks.regression.estimates import RatingSummary, averaged_estimates
from pplcrowd.tasks.regression.model import FixedValues, RatingModel
from pplcrowd.tasks.regression.units import RatingUnits

_ROUNDS = 6


class RatingTraining:
    """One fit's ratings in standard units, its network if there are features, and what is done with both."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.units = RatingUnits.of(problem.data.annotations.label)
        self.data = self.units.standardise(problem.data)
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
                loss = mean_loss(objective, self.data, self.held, schedule.batch_size)
                seen = mean_loss(objective, self.data, self.rest[: len(self.held)], schedule.batch_size)
                # Twice the training for little gain is the end only once the network is learning by heart.
                done = loss > (0.97 if seen < 0.8 * loss else 1.02) * least
                if loss < least:
                    least, best, n_epochs = loss, copy.deepcopy(objective.state_dict()), end
                if done:
                    break
            if between is not None and end:
                between()
                if stops:  # the targets have moved, and the next round must be judged on the same ones
                    least = mean_loss(objective, self.data, self.held, schedule.batch_size)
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


def posterior_estimates(
    problem: Problem, units: RatingUnits, data: CrowdData, em: RatingFit, guide: Guide, predicted: Tensor
) -> tuple[RatingFit, Estimates]:
    """The fit moved to the centre of a trained guide, and what the guide's draws say."""
    model = RatingModel(FixedValues(predicted), em.form, em.anchor)
    with Given(guide.median()):
        em = replace(em, raters=model.raters(data.labels.gold is not None))
    summary = RatingSummary(problem.data.annotations, units, data, em, predicted)
    draws = posterior_draws(problem, model, guide, data.replace(features=False), FEWER_DRAWS)
    return em, summary.posterior(draws, problem.inference, problem.trainer.next_seed())


def set_output(predictor: Regressor, units: RatingUnits, em: RatingFit, sd: float) -> None:
    """Make it predict the true value in the user's units, given how far u lies from its prediction."""
    raters, errors = em.raters, em.errors
    offset, variance = raters.to_true(raters.centre, sd**2 + errors.centre**2)
    predictor.offset = units.centre + units.unit * float(offset)
    predictor.gain = units.unit * float(raters.gain)
    predictor.sd = units.unit * float(variance + errors.shift**2 + errors.gain**2) ** 0.5
