"""Fitting the model of comparisons: the scores and annotators by SVI, and f(x) on held-out items between two fits."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.inference.blend import (
    BEYOND_LUCK,
    CHECKS,
    blend_choices,
    blend_of,
    build_regressor,
    new_network,
    takes_ridge,
)
from pplcrowd.inference.draws import FEWER_DRAWS, check_nuts_size, posterior_draws
from pplcrowd.inference.folds import over_items
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.inference.ridge import Candidate
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.predictors.regressors import Blend, Regressor, Ridge
from pplcrowd.tasks.pairwise.estimates import GoldUnits, posterior_estimates
from pplcrowd.tasks.pairwise.model import ComparisonModel, Rewards
from pplcrowd.tasks.pairwise.pairs import Pairs, gold_scores
from pplcrowd.tasks.pairwise.rewards import (
    N_FOLDS,
    Differences,
    PairSource,
    SquaredDifference,
    curved,
    straight,
)
from pplcrowd.tasks.pairwise.scores import ComparisonFit

_STEPS, _RATE = 300, 0.15
_BATCH_LABELS = 250_000
_FEWEST_ITEMS = 2 * N_FOLDS  # below this nothing can be held out, and f(x) is a constant


@dataclass(frozen=True)
class _Fit:
    problem: Problem
    pooled: bool
    pairs: Pairs
    data: CrowdData
    """The labels by pair, with no features."""
    units: GoldUnits

    @classmethod
    def of(cls, problem: Problem, pooled: bool) -> "_Fit":
        labels = problem.data.annotations
        check_nuts_size(problem, "comparisons")
        problem.note_own_start()
        pairs = Pairs.of(labels)
        data = CrowdData(pairs.labels, device=problem.data.device)
        return cls(problem, pooled, pairs, data, GoldUnits.of(gold_scores(labels)))

    def run(self) -> Fitted:
        problem, fit = self.problem, self.scores([])
        used: list[Candidate] = []
        details: dict[str, Any] = {}
        if problem.data.x is not None:
            if self.pairs.labels.n_labels < 3 * self.pairs.n_items and takes_ridge(self.problem):
                # With so few comparisons an item, most of what can be known of annotators comes through features.
                fit = self.scores(self.rewards(fit, straight_only=True)[0])
            used, details = self.rewards(fit)
            fit = self.scores(used)
        draws = posterior_draws(problem, fit.model, fit.guide, self.data, FEWER_DRAWS)
        labels, seed = problem.data.annotations, problem.trainer.next_seed()
        estimates = posterior_estimates(labels, fit, draws, problem.inference, seed)
        estimates = replace(
            estimates, details={"summary": self.summary(fit, used)} | estimates.details | details
        )
        if problem.data.x is None:
            return Fitted(estimates)
        if not used:
            problem.warn(
                "The features do not predict the comparisons, so every prediction is the same. "
                "Check that they belong to the right items, or try other features."
            )
        estimates.extras["held_out"] = to_host(fit.latents().predicted)
        shares = to_host(fit.guide.median()["blend"]) if used else np.zeros(0)
        blend = blend_of(list(zip(used, shares, strict=True)))
        model = nn.ModuleDict({"predictor": self.predictor(fit, blend)}).to(self.data.device)
        return Fitted(estimates, model, choices=blend_choices(blend))

    def scores(self, rewards: list[Candidate]) -> ComparisonFit:
        """Fit the scores and the annotators, with a blend of the `rewards`' held-out values for the scores' mean."""
        problem, pairs, data = self.problem, self.pairs, self.data
        gold = self.units.standard(gold_scores(problem.data.annotations))
        values = np.array([each.held_out for each in rewards]).reshape(-1, pairs.n_items).T
        model = ComparisonModel(Rewards(to_device(values, data.device)), pairs, gold, self.pooled)
        fit = ComparisonFit(model, Guide(model, data.labels), pairs, data)
        fit.start(gold)
        size = max(1, len(pairs) * _BATCH_LABELS // pairs.labels.n_labels)
        epochs, rate = -(-_STEPS // len(data.split(size))), _RATE
        if problem.data.x is None:  # otherwise these settings are the network's
            size = problem.blueprint.setting("batch_size", size)
            epochs = problem.blueprint.setting("epochs", -(-_STEPS // len(data.split(size))))
            rate = problem.blueprint.setting("learning_rate", rate)
        group = Group(list(fit.guide.parameters()), rate, anneal=True, adaptive=True)
        problem.trainer.run(
            Elbo(model, fit.guide), data, Stage("scores and annotators", epochs, size, [group])
        )
        return fit

    def rewards(
        self, fit: ComparisonFit, straight_only: bool = False
    ) -> tuple[list[Candidate], dict[str, Any]]:
        """The reward models that predict held-out comparisons, in the scores' units, and how each one did."""
        pairs, x = self.pairs, self.problem.data.x
        assert x is not None
        if pairs.n_items < _FEWEST_ITEMS:
            return [], {"held_out_r2": {}}
        rng = np.random.default_rng(self.problem.trainer.next_seed())
        differences = self.differences(fit, rng)
        if not takes_ridge(self.problem):
            tried = [self.networks(differences)]
        else:
            tried = [straight(x, differences)]
            tried += [] if straight_only or x.sparse is not None else [curved(x, differences, rng)]
        r2 = {each.name: differences.explained(each.held_out) for each in tried}
        freedom = pairs.n_items - pairs.n_groups
        real = [each for each in tried if r2[each.name] * freedom > BEYOND_LUCK * (1 - r2[each.name])]
        return [_rescaled(each, differences.scale(each.held_out)) for each in real], {"held_out_r2": r2}

    def differences(self, fit: ComparisonFit, rng: np.random.Generator) -> Differences:
        """Each pair's labels as one noisy measurement of its difference: the likelihood's Newton step from the fit."""
        pairs, centre = self.pairs, fit.latents()
        around = [values["score"] for values in GuideDraws(fit.guide, 8, self.problem.trainer.next_seed())]
        slope, information = fit.evidence(around, centre.judges)
        information = np.maximum(information, 1e-6)
        target = pairs.difference @ to_host(centre.score) + slope / information
        # What f(x) cannot explain of an item is the same in all its pairs, so each of k pairs counts it k times.
        n_pairs = pairs.per_item(np.ones(len(pairs)))
        weight = 1 / (
            1 / information + float(centre.spread) ** 2 * (n_pairs[pairs.left] + n_pairs[pairs.right]) / 2
        )
        return Differences(pairs, target, weight / weight.mean(), pairs.deal(N_FOLDS, rng))

    def networks(self, differences: Differences) -> Candidate:
        """A network for each fold, which sees none of its items and is stopped where they are best predicted."""
        problem, pairs, device = self.problem, self.pairs, self.data.device
        assert problem.data.x is not None
        data = CrowdData(pairs.labels, PairSource(problem.data.x, pairs.left, pairs.right), device=device)
        schedule, held_out, networks = replace(problem, data=data).schedule(), np.zeros(pairs.n_items), []
        for number in range(N_FOLDS):
            touched, own = differences.touches(number), differences.fold == number
            if touched.all():  # as when every item was compared with one reference, which is in this fold
                continue
            predictor = Regressor(new_network(problem.blueprint)).to(device)
            targets = (to_device(each, device) for each in (differences.target, differences.weight))
            objective, most, best = SquaredDifference(predictor, *targets), -1.0, predictor.network
            for epochs in map(len, np.array_split(np.arange(schedule.epochs), min(CHECKS, schedule.epochs))):
                groups = [replace(schedule.weights(objective.parameters()), anneal=True)]
                stage = Stage(
                    f"network, fold {number + 1}",
                    epochs,
                    schedule.batch_size,
                    groups,
                    np.flatnonzero(~touched),
                )
                problem.trainer.run(objective, data, stage)
                values = to_host(over_items(predictor.network, problem.data))
                if (score := differences.explained(values, touched)) > most:
                    most = score
                    best = copy.deepcopy(predictor.network)
                    held_out[own] = values[own] - values.mean()
                    best.heads.bias.data -= values.mean()  # type: ignore[union-attr]
                elif score < 0.98 * most:
                    break
            networks.append(best)
        return Candidate("network", networks, held_out)

    def predictor(self, fit: ComparisonFit, blend: Blend) -> Regressor:
        predictor, centre = Regressor(blend), fit.latents()
        predictor.offset, predictor.gain, shared = self.units.line(centre)
        predictor.sd = float(np.hypot(predictor.gain * float(centre.spread), shared))
        return predictor

    def summary(self, fit: ComparisonFit, used: list[Candidate]) -> list[str]:
        sentences = [
            "Scores are on the scale of the gold."
            if self.problem.data.annotations.gold is not None
            else "If two scores differ by 1, a typical attentive annotator chooses the higher about 73% of the time."
        ]
        if fit.model.assumes_spread:
            sentences.append(
                "No item was compared twice, so the part of a score that features cannot explain is assumed to have "
                "a standard deviation of 1."
            )
        if used:
            sentences.append(
                f"The model for new items blends those that predicted held-out items: "
                f"{', '.join(each.name for each in used)}."
            )
        return sentences


def _rescaled(candidate: Candidate, factor: float) -> Candidate:
    """The same reward model times `factor`. A penalty or an early stop leaves its values far too close together."""
    network: Any
    for network in candidate.networks:
        is_ridge = isinstance(network, Ridge)
        for tensor in (network.weight, network.intercept) if is_ridge else network.heads.parameters():
            tensor.data *= factor
    return replace(candidate, held_out=factor * candidate.held_out)


AUTO = Procedure(lambda problem: _Fit.of(problem, pooled=True).run(), build_regressor)
PLAIN = Procedure(lambda problem: _Fit.of(problem, pooled=False).run(), build_regressor)
