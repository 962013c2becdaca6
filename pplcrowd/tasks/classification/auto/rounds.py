"""With features: classifiers and annotators, fitted in turn."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.data.gold_marks import FEWEST_RANDOM
from pplcrowd.inference.em import Counts, vote_shares
from pplcrowd.inference.folds import over_items
from pplcrowd.inference.relabel import order_by_gold, random_gold
from pplcrowd.models.crowd import clamp
from pplcrowd.models.predictors.ensemble import KernelComponents
from pplcrowd.tasks.classification.auto.blending import Blend
from pplcrowd.tasks.classification.auto.classifiers import Candidates
from pplcrowd.tasks.classification.auto.em import AnchoredEM, Crowd
from pplcrowd.tasks.classification.correction import correct

_CLEARLY = 3  # standard errors
_LEAST_GAIN = 0.35  # of the way from guessing the commonest class to certainty
_LOCAL_SKILL_GAIN = 0.02  # nats a label; real but smaller gains do not repay the extra parameters
_OVERTURNED = (
    0.05  # the share of labels that gold must change before the classifier learns from its correction
)
_FEWEST_ITEMS = 128  # to hold out a quarter and still measure a gain
_OVERVIEW = (256, 32)  # landmarks, components
_LOCAL_SKILL_CELLS = 20_000_000  # labels × classes²


@dataclass(frozen=True)
class Rounds:
    """The last round's fits."""

    crowd: Crowd
    blend: Blend
    overview: KernelComponents | None
    """The h(x) that skill depends on, if it does."""


def fit_in_turn(
    em: AnchoredEM,
    alone: Crowd,
    candidates: Candidates,
    details: dict[str, Any],
    n_rounds: int,
    networks: bool,
) -> Rounds:
    """Start from the fit to the labels `alone`, and note each choice in `details`."""
    data, crowd = candidates.problem.data, alone
    gold, votes = data.labels.gold, vote_shares(em.data)
    overview, hidden = None, None
    n_rounds = n_rounds if candidates.kernels else min(n_rounds, 2)
    may_restart = candidates.problem.earlier is None and not em.voices.rule.any()
    if may_restart and _rests_on_little(crowd) and (again := _from_votes(em.data, candidates, crowd)):
        crowd, details["started_from_votes"] = again, True
        n_rounds += bool(candidates.kernels)
    for number in range(1, n_rounds + 1):
        evidence = clamp(_corrected_evidence(data, crowd), gold)
        beliefs = (crowd.log_prior + evidence).softmax(1)
        blend = candidates.fit(beliefs, evidence)
        # Rounds feed a classifier's verdicts back to it, which from a start in noise breeds false certainty.
        last = number == n_rounds or not _beats_chance(blend.log_probs.exp(), votes)
        if last and candidates.kernels and networks:
            blend = candidates.fit(beliefs, evidence, candidates.networks)
        if last:
            details["classifiers"] = candidates.report(blend, evidence)
            details["held_out_log_likelihood"] = blend.log_likelihood
        if hidden is None and last and not _beats_chance(blend.log_probs.exp(), votes):
            details["features_ignored"] = True
            return Rounds(alone, blend, None)
        beliefs, verdicts = (blend.log_probs + crowd.evidence).softmax(1), blend.log_probs
        # The features may show a swap of classes that the labels alone could not.
        if not last and (order := order_by_gold(beliefs, random_gold(data))) != sorted(order):
            em.rename(order)
            beliefs = beliefs[:, order]
            verdicts = (0.9 * beliefs + 0.1 / len(order)).log()
        crowd = em.fit(f"annotators, round {number}", beliefs, verdicts, hidden)
        if last:
            break
        if number == 1 and candidates.dense and _has_room_for_local_skill(data):
            overview, hidden, crowd = _try_local_skill(em, candidates, crowd, verdicts, details)
        if overview is not None:  # the targets get much sharper, and need less of a penalty
            candidates.reconsider()
    return Rounds(crowd, blend, overview)


def _corrected_evidence(data: CrowdData, crowd: Crowd) -> Tensor:
    """(N, C) the evidence of the votes, as random gold corrects it if it shows that the fit misreads them."""
    gold = random_gold(data)
    if gold is None or (gold >= 0).sum() < FEWEST_RANDOM:
        return crowd.evidence
    log_shares = crowd.log_joint.softmax(1).mean(0).clamp(min=1e-6).log()
    fitted = (log_shares + crowd.evidence).softmax(1)
    corrected = fitted.new_tensor(correct(data.annotations, fitted.cpu().numpy(), gold.cpu().numpy())[0])
    if (corrected.argmax(1) != fitted.argmax(1)).float().mean() < _OVERTURNED:
        return crowd.evidence
    return corrected.clamp(min=1e-6).log() - log_shares


def _rests_on_little(crowd: Crowd) -> bool:
    """Whether the labels alone barely told the annotators from guessers, so that the fit may be anywhere."""
    beliefs = crowd.log_joint.softmax(1)
    guess = beliefs.mean(0).max()
    return bool(beliefs.amax(1).mean() - guess < _LEAST_GAIN * (1 - guess))


def _beats_chance(verdicts: Tensor, votes: Tensor) -> bool:
    """Whether held-out class probabilities clearly go with the vote shares, both (N, C)."""
    agreement = ((votes - votes.mean(0)) * (verdicts - verdicts.mean(0))).sum(1)
    return bool(agreement.sum() > _CLEARLY * agreement.norm())


def _from_votes(labels: CrowdData, candidates: Candidates, crowd: Crowd) -> Crowd | None:
    """Start again from a classifier of the plain votes, which pools weak labels over similar items.

    None unless it clearly beats chance on held-out votes: judged against noise, annotators get a random sign.
    """
    counts, votes = Counts(labels), vote_shares(labels)
    blend = candidates.fit(votes, counts.evidence(counts.confusions(votes)))
    guesses = torch.zeros_like(votes).scatter_(1, blend.log_probs.argmax(1, keepdim=True), 1.0)
    if not _beats_chance(guesses, votes):
        candidates.reconsider()
        return None
    log_prior = (0.8 * guesses + 0.2 / votes.shape[1]).log()
    return replace(crowd, log_prior=log_prior, evidence=counts.evidence(counts.confusions(guesses)))


def _has_room_for_local_skill(data: CrowdData) -> bool:
    cells = data.annotations.n_labels * data.sizes.n_classes**2
    return len(data) >= _FEWEST_ITEMS and cells <= _LOCAL_SKILL_CELLS


def _try_local_skill(
    em: AnchoredEM, candidates: Candidates, crowd: Crowd, verdicts: Tensor, details: dict[str, Any]
) -> tuple[KernelComponents | None, Tensor | None, Crowd]:
    """Let skill depend on the item if that clearly predicts held-out items' labels better than constant skill does."""
    data, shuffled = candidates.problem.data, candidates.shuffled
    assert data.x is not None
    landmarks = shuffled[: _OVERVIEW[0]]
    overview = KernelComponents(len(landmarks), data.x.shape[0], _OVERVIEW[1]).to(data.device)
    overview.place(data.features(landmarks))  # type: ignore[arg-type]
    hidden, held_out = over_items(overview, data), to_device(np.argsort(shuffled) % 4 == 0, data.device)
    beliefs = crowd.log_joint.softmax(1)
    plain = em.fit("skill alike on all items", beliefs, verdicts, items=~held_out)
    local = em.fit("skill by kind of item", beliefs, verdicts, hidden, items=~held_out)
    gains = (local.log_joint.logsumexp(1) - plain.log_joint.logsumexp(1))[held_out]
    per_label = len(data) / data.annotations.n_labels
    gain, error = float(gains.mean()) * per_label, float(gains.std()) / len(gains) ** 0.5 * per_label
    used = gain > max(_LOCAL_SKILL_GAIN, _CLEARLY * error)
    details["local_skill"] = {"used": used, "gain": gain, "standard_error": error}
    return (overview, hidden, local) if used else (None, None, crowd)
