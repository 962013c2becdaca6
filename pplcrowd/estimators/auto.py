"""The default method: pooled annotators, a cross-fitted classifier, and confidence that allows for shared errors.

docs/auto.md gives the reasons for each step.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.estimators.auto_classifiers import Candidates, make_classifier
from pplcrowd.estimators.auto_summary import explain
from pplcrowd.estimators.problem import Fitted, Method, Parts, Problem
from pplcrowd.estimators.recipes import guide_inference, posterior_draws, without_features
from pplcrowd.estimators.warm_start import earlier_beliefs
from pplcrowd.inference.confidence import (
    USUAL_DEPENDENCE,
    dependence,
    gold_temperature,
    repeat_weights,
    residual_correlation,
)
from pplcrowd.inference.crossfit import over_items
from pplcrowd.inference.em import Counts, vote_shares
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.relabel import relabel, with_gold
from pplcrowd.inference.scope import Given
from pplcrowd.inference.summary import evaluation_batches, label_cost
from pplcrowd.inference.two_stage import fit_model
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.ensemble import Ensemble, Overview
from pplcrowd.models.hierarchical import Hierarchical, LocalSkill
from pplcrowd.models.predictors import FixedPredictor, Predictor, Prevalence
from pplcrowd.results.classification import model_findings
from pplcrowd.results.result import Findings

_FEWEST_ITEMS = 3  # to hold one out and still have something to learn from
_LEAST_GAIN = 0.35  # of the way from guessing the commonest class to certainty
_CLEARLY = 3  # standard errors
_OVERVIEW = (256, 32)  # landmarks, components
_LOCAL_SKILL_CELLS = 20_000_000  # labels × classes²
_LOCAL_SKILL_GAIN = 0.02  # nats a label; real but smaller gains do not repay the extra parameters


@dataclass(frozen=True)
class _Crowd:
    """Annotators fitted under one belief about p(t | x)."""

    model: CrowdModel
    guide: Guide
    log_prior: Tensor
    """(N, C)"""
    evidence: Tensor
    """(N, C), without the gold."""

    @property
    def log_joint(self) -> Tensor:
        return self.log_prior + self.evidence


@dataclass(frozen=True)
class Auto:
    """The recipe. Its fields switch ingredients off, for the ablation in experiments/."""

    rounds: int = 3
    """Of fitting the classifier and then the annotators, where kernels make a round cheap; else at most 2."""
    networks: bool = True
    even_out: bool = True
    local_skill: bool = True
    temper: bool = True

    def method(self) -> Method:
        kinds = ("svi", "nuts", "map")
        summary = "pooled annotators and a cross-fitted classifier, chosen on held-out crowd labels"
        return Method("auto", summary, self.fit, self.build, kinds, kinds, ("prior",))

    def build(self, parts: Parts) -> CrowdModel:
        n_classes, shape = parts.sizes.n_classes, parts.choices.get("overview")
        if parts.example is None:
            return _crowd_model(parts, Prevalence(n_classes))
        members = [make_classifier(parts, spec) for spec in parts.choices["members"]]
        return _crowd_model(parts, Ensemble(members, n_classes, None if shape is None else Overview(*shape)))

    def fit(self, problem: Problem) -> Fitted:
        weight = repeat_weights(problem.data.annotations)
        if weight is not None:
            problem = replace(
                problem, data=problem.data.replace(weight=to_device(weight, problem.data.device))
            )
        if problem.data.x is not None:
            return self._fit_with_features(problem)
        predictor = Prevalence(problem.data.sizes.n_classes)
        crowd = _fit_crowd(problem, "annotators", predictor, earlier_beliefs(problem), final=True)
        details: dict[str, Any] = {}
        findings = self._conclude(problem, crowd, details)
        return Fitted(findings, crowd.model, crowd.guide.median())

    def _fit_with_features(self, problem: Problem) -> Fitted:
        labels, gold, n_classes = (
            without_features(problem),
            problem.data.labels.gold,
            problem.data.sizes.n_classes,
        )
        learns = len(problem.data) >= _FEWEST_ITEMS
        start = earlier_beliefs(problem)
        crowd = _fit_crowd(labels, "annotators", Prevalence(n_classes), start, final=not learns)
        details: dict[str, Any] = {}
        if not learns:
            findings = self._conclude(labels, crowd, details)
            constant = Ensemble([], n_classes).to(problem.data.device)
            constant.offsets.copy_(crowd.log_prior[0])
            return Fitted(
                findings, _crowd_model(problem.parts, constant), crowd.guide.median(), {"members": []}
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
                crowd = _fit_crowd(labels, "annotators again", Prevalence(n_classes), start, final=True)
                break
            # The features may show a swap of classes that the labels alone could not.
            beliefs, log_prior = (blend.log_probs + crowd.evidence).softmax(1), blend.log_probs
            if not last and (renamed := relabel(beliefs, gold)) is not None:
                beliefs, log_prior = renamed, (0.9 * renamed + 0.1 / n_classes).log()
            name = f"annotators, round {number}"
            crowd = _fit_crowd(labels, name, FixedPredictor(log_prior, hidden), beliefs, final=last)
            if last:
                break
            if number == 1 and self.local_skill and candidates.dense:
                overview, hidden, crowd = _try_local_skill(problem, candidates.shuffled, crowd, details)
            if overview is not None:  # the targets get much sharper, and need less of a penalty
                candidates.reconsider()

        findings = self._conclude(labels, crowd, details)
        # The blend predicts the crowd's verdict, which is not quite the truth.
        temperature = 1 + details["dependence"] / 2
        ensemble, specs = candidates.ensemble(blend, temperature, overview)
        model = _crowd_model(problem.parts, ensemble)
        shape = None if overview is None else [*overview.kernel.landmarks.shape, ensemble.n_hidden]
        return Fitted(findings, model, crowd.guide.median(), {"members": specs, "overview": shape})

    def _conclude(self, problem: Problem, crowd: _Crowd, details: dict[str, Any]) -> Findings:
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
            logits = crowd.log_joint / redundancy
        by_gold = gold_temperature(logits, gold) if self.temper else 1.0
        probabilities = with_gold((logits / by_gold).softmax(1), gold)
        # The joint mode would inflate the spreads and undo the pooling, so the point estimate is SVI's centre.
        crowd.guide.point = problem.inference == "map"
        draws = posterior_draws(problem, model, crowd.guide, data)
        findings = model_findings(model, data, draws, problem.inference, probabilities)
        annotators = model.annotators
        assert isinstance(annotators, Hierarchical)
        with Given(values):
            details["spreads"] = dict(zip(annotators.DEPARTURES, annotators.spreads().tolist(), strict=True))
        details |= {"residual_correlation": correlation, "dependence": rho}
        if gold is not None:
            details["gold_temperature"] = by_gold
        details = findings.details | {"summary": explain(details, data)} | details
        return replace(findings, details=details)


def _crowd_model(parts: Parts, predictor: Predictor) -> CrowdModel:
    kind = LocalSkill if predictor.n_hidden else Hierarchical
    annotators = kind(parts.settings.prior_accuracy, parts.settings.prior_strength)
    return CrowdModel(predictor, annotators, collapsed=True).build(parts.sizes, parts.settings.device)


def _fit_crowd(
    problem: Problem,
    name: str,
    predictor: Predictor,
    start: Tensor | None,
    final: bool = False,
    data: CrowdData | None = None,
) -> _Crowd:
    """Fit the annotators to `data` (default: the problem's), and weigh all of the problem's labels with them."""
    model, schedule = _crowd_model(problem.parts, predictor), problem.schedule(network=False)
    if start is not None and not final:
        schedule = replace(schedule, epochs=max(3, schedule.epochs // 2))
    guide_inference(problem, model)  # refuses what NUTS cannot do
    trainer, first = problem.trainer, len(problem.trainer.history)
    guide = fit_model(model, data or problem.data, "svi", schedule=schedule, trainer=trainer, start=start)
    for record in trainer.history[first:]:
        record["stage"] = name if record["stage"] == "fit" else f"{name} ({record['stage']})"
    log_priors, evidence = [], []
    with torch.no_grad(), Given(guide.median()):
        for batch in evaluation_batches(problem.data, label_cost(model, problem.data)):
            log_prior, context = model.before_labels(batch)
            log_priors.append(log_prior)
            evidence.append(model.evidence(context))
    return _Crowd(model, guide, torch.cat(log_priors), torch.cat(evidence))


def _rests_on_little(crowd: _Crowd) -> bool:
    """Whether the labels alone barely told the annotators from guessers, so that the fit may be anywhere."""
    beliefs = crowd.log_joint.softmax(1)
    guess = beliefs.mean(0).max()
    return bool(beliefs.amax(1).mean() - guess < _LEAST_GAIN * (1 - guess))


def _beats_chance(verdicts: Tensor, votes: Tensor) -> bool:
    """Whether held-out class probabilities clearly go with the vote shares, both (N, C)."""
    agreement = ((votes - votes.mean(0)) * (verdicts - verdicts.mean(0))).sum(1)
    return bool(agreement.sum() > _CLEARLY * agreement.norm())


def _from_votes(problem: Problem, candidates: Candidates, crowd: _Crowd) -> _Crowd | None:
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


def _try_local_skill(
    problem: Problem, shuffled: np.ndarray, crowd: _Crowd, details: dict[str, Any]
) -> tuple[Overview | None, Tensor | None, _Crowd]:
    """Let skill depend on the item if that clearly predicts held-out items' labels better than `crowd` does.

    `crowd` has seen those items, so the test leans towards the simpler model.
    """
    data, labels = problem.data, without_features(problem)
    assert data.x is not None
    if (
        len(data) < _OVERVIEW[0] // 2
        or data.annotations.n_labels * data.sizes.n_classes**2 > _LOCAL_SKILL_CELLS
    ):
        return None, None, crowd
    landmarks = shuffled[: _OVERVIEW[0]]
    overview = Overview(len(landmarks), data.x.shape[0], _OVERVIEW[1]).to(data.device)
    overview.place(data.features(landmarks))  # type: ignore[arg-type]
    hidden = over_items(overview, data)
    held_out = to_device(np.argsort(shuffled) % 4 == 0, data.device)
    weight = (~held_out)[data.labels.item] * (1.0 if data.labels.weight is None else data.labels.weight)
    predictor, start = FixedPredictor(crowd.log_prior, hidden), crowd.log_joint.softmax(1)
    local = _fit_crowd(
        labels, "skill by kind of item", predictor, start, data=labels.data.replace(weight=weight)
    )
    gains = (local.log_joint.logsumexp(1) - crowd.log_joint.logsumexp(1))[held_out]
    per_label = len(data) / data.annotations.n_labels
    gain, error = float(gains.mean()) * per_label, float(gains.std()) / len(gains) ** 0.5 * per_label
    used = gain > max(_LOCAL_SKILL_GAIN, _CLEARLY * error)
    details["local_skill"] = {"used": used, "gain": gain, "standard_error": error}
    return (overview, hidden, local) if used else (None, None, crowd)
