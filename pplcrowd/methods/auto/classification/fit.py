"""The default method: pooled annotators, a cross-fitted classifier, and confidence that allows for shared errors.

docs/auto.md gives the reasons for each step.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pplcrowd.data.batch import to_device
from pplcrowd.inference.em import Counts, vote_shares
from pplcrowd.inference.relabel import relabel, with_gold
from pplcrowd.inference.scope import Given
from pplcrowd.methods.auto.classification.annotators import (
    CLEARLY,
    PROBABLY,
    Crowd,
    crowd_model,
    fit_crowd,
    try_local_skill,
    try_subtypes,
)
from pplcrowd.methods.auto.classification.classifiers import Candidates, make_classifier
from pplcrowd.methods.auto.classification.confidence import (
    USUAL_DEPENDENCE,
    dependence,
    gold_temperature,
    label_weights,
    residual_correlation,
)
from pplcrowd.methods.auto.classification.summary import explain
from pplcrowd.methods.auto.classification.votes import even_ties, keep_undisputed
from pplcrowd.methods.shared.likelihood import posterior_draws
from pplcrowd.methods.shared.problem import Blueprint, Fitted, Method, Problem
from pplcrowd.methods.shared.warm_start import earlier_beliefs
from pplcrowd.models.annotators.hierarchical import Hierarchical
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.predictors.base import FixedPredictor, Prevalence
from pplcrowd.models.predictors.ensemble import Ensemble, KernelComponents
from pplcrowd.results.classification import model_estimates
from pplcrowd.results.result import Estimates

_FEWEST_ITEMS = 3  # to hold one out and still have something to learn from
_LEAST_GAIN = 0.35  # of the way from guessing the commonest class to certainty


@dataclass(frozen=True)
class Auto:
    """The recipe. Its fields switch ingredients off, for the ablation in experiments/."""

    rounds: int = 3
    """Of fitting the classifier and then the annotators, where kernels make a round cheap; else at most 2."""
    networks: bool = True
    even_out: bool = True
    local_skill: bool = True
    subtypes: bool = True
    temper: bool = True

    def method(self) -> Method:
        kinds = ("svi", "nuts", "map")
        summary = "pooled annotators and a cross-fitted classifier, chosen on held-out crowd labels"
        return Method("auto", summary, self.fit, self.build, kinds, kinds, ("prior",))

    def build(self, blueprint: Blueprint) -> CrowdModel:
        n_classes, shape = blueprint.sizes.n_classes, blueprint.choices.get("overview")
        if blueprint.example is None:
            return crowd_model(blueprint, Prevalence(n_classes))
        members = [make_classifier(blueprint, spec) for spec in blueprint.choices["members"]]
        return crowd_model(
            blueprint, Ensemble(members, n_classes, None if shape is None else KernelComponents(*shape))
        )

    def fit(self, problem: Problem) -> Fitted:
        weight = label_weights(problem.data.annotations)
        if weight is not None:
            problem = replace(
                problem, data=problem.data.replace(weight=to_device(weight, problem.data.device))
            )
        if problem.data.x is not None:
            return self._fit_with_features(problem)
        predictor = Prevalence(problem.data.sizes.n_classes)
        crowd = fit_crowd(problem, "annotators", predictor, earlier_beliefs(problem), final=True)
        return Fitted(self._conclude(problem, crowd, {}), crowd.model, crowd.guide.median())

    def _fit_with_features(self, problem: Problem) -> Fitted:
        labels, gold, n_classes = (
            problem.without_features(),
            problem.data.labels.gold,
            problem.data.sizes.n_classes,
        )
        learns = len(problem.data) >= _FEWEST_ITEMS
        start = earlier_beliefs(problem)
        crowd = fit_crowd(labels, "annotators", Prevalence(n_classes), start, final=not learns)
        details: dict[str, Any] = {}
        if not learns:
            estimates = self._conclude(labels, crowd, details)
            constant = Ensemble([], n_classes).to(problem.data.device)
            constant.offsets.copy_(crowd.log_prior[0])
            return Fitted(
                estimates, crowd_model(problem.blueprint, constant), crowd.guide.median(), {"members": []}
            )

        candidates = Candidates(problem, self.even_out)
        overview, hidden = None, None
        n_rounds = self.rounds if candidates.kernels else min(self.rounds, 2)
        if start is None and _rests_on_little(crowd) and (again := _from_votes(labels, candidates, crowd)):
            crowd, details["started_from_votes"] = again, True
            n_rounds += bool(candidates.kernels)
        votes = vote_shares(problem.data)
        for number in range(1, n_rounds + 1):
            evidence = clamp(crowd.evidence, gold)
            beliefs = (crowd.log_prior + evidence).softmax(1)
            blend = candidates.fit(beliefs, evidence)
            # Rounds feed a classifier's verdicts back to it, which from a start in noise breeds false certainty.
            last = number == n_rounds or not _beats_chance(blend.log_probs.exp(), votes)
            if last and candidates.kernels and self.networks:
                blend = candidates.fit(beliefs, evidence, candidates.networks)
            if last:
                details["classifiers"] = candidates.report(blend, evidence)
                details["held_out_log_likelihood"] = blend.log_likelihood
            if hidden is None and last and not _beats_chance(blend.log_probs.exp(), votes):
                details["features_ignored"] = True
                crowd = fit_crowd(labels, "annotators again", Prevalence(n_classes), start, final=True)
                break
            # The features may show a swap of classes that the labels alone could not.
            beliefs, log_prior = (blend.log_probs + crowd.evidence).softmax(1), blend.log_probs
            if not last and (renamed := relabel(beliefs, gold)) is not None:
                beliefs, log_prior = renamed, (0.9 * renamed + 0.1 / n_classes).log()
            name = f"annotators, round {number}"
            crowd = fit_crowd(labels, name, FixedPredictor(log_prior, hidden), beliefs, final=last)
            if last:
                break
            if number == 1 and self.local_skill and candidates.dense:
                overview, hidden, crowd = try_local_skill(problem, candidates.shuffled, crowd, details)
            if overview is not None:  # the targets get much sharper, and need less of a penalty
                candidates.reconsider()

        estimates = self._conclude(labels, crowd, details)
        # The blend predicts the crowd's verdict, which is not quite the truth.
        temperature = 1 + details["dependence"] / 2
        ensemble, specs = candidates.ensemble(blend, temperature, overview)
        model = crowd_model(problem.blueprint, ensemble)
        shape = None if overview is None else [*overview.kernel.landmarks.shape, ensemble.n_hidden]
        return Fitted(estimates, model, crowd.guide.median(), {"members": specs, "overview": shape})

    def _conclude(self, problem: Problem, crowd: Crowd, details: dict[str, Any]) -> Estimates:
        data, model, values = problem.data, crowd.model, crowd.guide.median()
        gold, has_classifier = data.labels.gold, isinstance(model.predictor, FixedPredictor)
        beliefs = clamp(crowd.log_joint, gold).softmax(1)
        correlation, error = residual_correlation(model, data, values, beliefs)
        rho = dependence(correlation, error)
        if has_classifier:  # it learned from the crowd, and no residual shows how far it errs along with them
            rho = max(rho, USUAL_DEPENDENCE)
        rho *= self.temper
        n_voters = data.labels.per_item(torch.ones_like(data.labels.item, dtype=beliefs.dtype))
        redundancy = 1 + rho * (n_voters.unsqueeze(1) - 1)
        if has_classifier:
            logits = (crowd.log_prior + crowd.evidence / redundancy) / (1 + 2 * rho)
        else:
            logits = keep_undisputed(data, crowd) / redundancy
            overlaps = self.subtypes and correlation > PROBABLY * error
            if overlaps and (split := try_subtypes(problem, details)):
                # No labels can say which account is right, so both count. Subtypes explain part of the overlap.
                second = split.log_joint / (1 + rho / 2 * (n_voters.unsqueeze(1) - 1))
                logits = torch.logaddexp(logits.log_softmax(1), second.log_softmax(1))
            logits = even_ties(problem, logits)
        by_gold = gold_temperature(logits, gold) if self.temper else 1.0
        probabilities = with_gold((logits / by_gold).softmax(1), gold)
        # The joint mode would inflate the spreads and undo the pooling, so the point estimate is SVI's centre.
        crowd.guide.point = problem.inference == "map"
        draws = posterior_draws(problem, model, crowd.guide, data)
        estimates = model_estimates(model, data, draws, problem.inference, probabilities)
        annotators = model.annotators
        assert isinstance(annotators, Hierarchical)
        with Given(values):
            details["spreads"] = dict(zip(annotators.DEPARTURES, annotators.spreads().tolist(), strict=True))
        details |= {"residual_correlation": correlation, "dependence": rho}
        if gold is not None:
            details["gold_temperature"] = by_gold
        details = estimates.details | {"summary": explain(details, data)} | details
        return replace(estimates, details=details)


def _rests_on_little(crowd: Crowd) -> bool:
    """Whether the labels alone barely told the annotators from guessers, so that the fit may be anywhere."""
    beliefs = crowd.log_joint.softmax(1)
    guess = beliefs.mean(0).max()
    return bool(beliefs.amax(1).mean() - guess < _LEAST_GAIN * (1 - guess))


def _beats_chance(verdicts: Tensor, votes: Tensor) -> bool:
    """Whether held-out class probabilities clearly go with the vote shares, both (N, C)."""
    agreement = ((votes - votes.mean(0)) * (verdicts - verdicts.mean(0))).sum(1)
    return bool(agreement.sum() > CLEARLY * agreement.norm())


def _from_votes(problem: Problem, candidates: Candidates, crowd: Crowd) -> Crowd | None:
    """Start again from a classifier of the plain votes, which pools weak labels over similar items.

    None unless it clearly beats chance on held-out votes: judged against noise, annotators get a random sign.
    """
    counts, votes = Counts(problem.data), vote_shares(problem.data)
    blend = candidates.fit(votes, counts.evidence(counts.confusions(votes)))
    guesses = torch.zeros_like(votes).scatter_(1, blend.log_probs.argmax(1, keepdim=True), 1.0)
    if not _beats_chance(guesses, votes):
        candidates.reconsider()
        return None
    log_prior = (0.8 * guesses + 0.2 / votes.shape[1]).log()
    return replace(crowd, log_prior=log_prior, evidence=counts.evidence(counts.confusions(guesses)))


METHODS = [Auto().method()]
