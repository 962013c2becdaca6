"""Fitting the model of comparisons: the crowd's scores, then f(x) on held-out items, then the experts' scores."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.data.ids import match_ids
from pplcrowd.data.notes import count
from pplcrowd.errors import some
from pplcrowd.inference.cross_fit import CrossFit, CrossFitted
from pplcrowd.inference.fit import fit_latents, posterior_draws
from pplcrowd.inference.guide import GuideDraws
from pplcrowd.inference.own_annotators import build_kept, kept_model, own_annotators
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.inference.stored_draws import StoredDraws
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.predictors.regressors import Regressor
from pplcrowd.results.export import at_most, sum_up
from pplcrowd.results.gold import Gold
from pplcrowd.results.posterior import GROUP_VALUES
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotators_from_draws
from pplcrowd.tasks.pairwise.design import repeat_weights, sorted_sides
from pplcrowd.tasks.pairwise.estimates import counted_annotators, item_table, on_gold_scale
from pplcrowd.tasks.pairwise.model import HABITS, BradleyTerry, ComparisonModel, ExpertModel, Judges
from pplcrowd.tasks.pairwise.pairs import OUTCOMES, SPREAD, TIE, Pairs, centred, runs_against
from pplcrowd.tasks.pairwise.scores import ComparisonFit, Mode

_STEPS, _RATE = 300, 0.15
_BATCH_CELLS = 750_000
_ROUGH = 0.2  # the sd of a score from which SVI takes all its steps; a surer one starts nearer its end
_DRAWS, _FEWEST_DRAWS = 400, 20


def fit(problem: Problem, plain: bool = False) -> Fitted:
    """`plain` is Bradley-Terry's model, in which every annotator is alike and every label counts in full."""
    problem.note_own_start()
    labels, gold = problem.data.annotations, Gold.of(problem.data.annotations)
    # Corrections would bend the line from scores to gold, so only random gold is in the model.
    random = np.where(gold.random, gold.value, np.nan) if gold.is_sample else None
    experts = _expert_labels(problem)
    crowd = _Crowd(problem, labels, plain, None if experts else random)
    fitted, rewards = _fit_crowd(problem, crowd)
    rng = np.random.default_rng(problem.trainer.next_seed())
    draws, score, errors = _draws(problem, fitted, rng)
    last, last_draws, blend, sd = fitted, draws, 1.0, fitted.read("spread")
    if experts is not None:
        last = _Crowd(problem, experts, True, random).fit(score, errors.std(1))
        last_draws = StoredDraws.of(GuideDraws(last.guide, len(draws), problem.trainer.next_seed()))
        score, errors = last.laplace(np.zeros(labels.n_items, int), errors.shape[1], rng)
        blend = float(last.read("blend"))
        sd = np.hypot(blend * sd, 2**0.5 * last.read("spread"))  # that Student-t has a variance of 2
    line = on_gold_scale(gold, score, errors.std(1), last_draws.values)
    items, true = item_table(labels, fitted.pairs, score, errors, line)
    if len(draws) > 1 and (experts is not None or gold.known.any()):
        draws.values["true_score"] = to_device(true, crowd.data.device).view_as(draws.values["score"])
    centre = fitted.centre["score"]
    summed = sum_up(fitted.model, crowd.data, draws, problem.inference, labels=labels, true_values=centre)
    if plain:
        annotators = counted_annotators(labels, fitted.read("score"))
    else:
        annotators = annotators_from_draws(labels, {name: summed.draws[name].round(6) + 0 for name in HABITS})
    details: dict[str, Any] = {
        "log_odds_unit": float(np.mean(line.gain)),
        "design_effect": float(fitted.evidence.design_effect),
        "sides_sorted": np.flatnonzero(crowd.is_sorted).tolist(),
    }
    details["summary"] = _summary(labels, fitted.pairs, details)
    latents = summed.latents.drop_vars("true_score", errors="ignore")
    estimates = Estimates(items, annotators, posterior=summed.posterior, details=details, latents=latents)
    own = None if crowd.own is None else fitted.model.annotators
    if rewards is None:
        return Fitted(estimates, kept_model(None, own))
    details["summary"].append(rewards.summary)
    details["held_out_r2"] = {name: scores["held_out_r2"] for name, scores in rewards.scores.items()}
    estimates.extras["held_out"] = fitted.read("prior_mean")
    predictor, blend = Regressor(rewards.network), blend * float(fitted.read("blend"))
    predictor.offset, predictor.gain = float(np.mean(line.offset)), blend * details["log_odds_unit"]
    predictor.sd = float(np.hypot(details["log_odds_unit"] * sd, np.mean(line.shared)))
    return Fitted(estimates, kept_model(predictor, own), choices=rewards.choices)


def _fit_crowd(problem: Problem, crowd: "_Crowd") -> tuple[ComparisonFit, CrossFitted | None]:
    """The scores and annotators, and any f(x), which is fitted between two fits of them."""
    fitted = crowd.fit()
    if problem.data.x is None:
        return fitted, None
    cross_fit = CrossFit(problem)
    if crowd.labels.n_labels < 3 * crowd.labels.n_items and cross_fit.takes_ridge:
        # With so few comparisons an item, most of what can be known of annotators comes through features.
        fitted = crowd.fit(to_host(cross_fit.fit(fitted.differences(), quick=True).held_out))
    rewards = cross_fit.fit(fitted.differences())
    return crowd.fit(to_host(rewards.held_out)), rewards


class _Crowd:
    """The crowd's or the experts' comparisons, ready to be fitted. `gold`, (N,), is NaN where it is unknown."""

    def __init__(self, problem: Problem, labels: Annotations, plain: bool, gold: np.ndarray | None) -> None:
        self.problem, self.labels, self.plain, self.gold = problem, labels, plain, gold
        self.pairs, self.own = Pairs.of(labels), None if plain else own_annotators(problem.blueprint)
        self.weight, self.is_sorted = None, np.zeros(labels.n_annotators, bool)
        self.put = partial(to_device, device=problem.data.device)
        self.mode = Mode.of(self.pairs)
        if not plain:
            self.weight = repeat_weights(labels, *self.mode.evidence())
            self.mode = Mode.of(self.pairs, self.weight, near=self.mode)
            self.is_sorted = sorted_sides(labels, self.mode.held_out(self.weight))
        features, device = None if plain else problem.settings.label_features, problem.data.device
        self.data = CrowdData(self.pairs.labels, weight=self.weight, label_features=features, device=device)
        self.counted = self._counted() if plain else self.data

    def _counted(self) -> CrowdData:
        """Where annotators are alike, each outcome of a pair is one label, and its count is its weight."""
        counts, labels = self.pairs.counts(), self.pairs.labels
        pair, outcome = counts.nonzero()
        distinct = Annotations(pair, 0 * pair, outcome, labels.item_ids, pd.RangeIndex(1), labels.classes)
        return CrowdData(distinct, weight=counts[pair, outcome].astype(float), device=self.data.device)

    def fit(self, predicted: np.ndarray | None = None, crowd_sd: np.ndarray | None = None) -> ComparisonFit:
        """`predicted`, (N,), is f(x). With `crowd_sd` it is the crowd's scores, and these labels are the experts'."""
        pairs, put, gold = self.pairs, self.put, self.gold
        prior_mean = np.zeros(pairs.n_items) if predicted is None else predicted
        mode = Mode.of(pairs, self.weight, prior_mean, self.mode)
        sides = put(np.stack([pairs.left, pairs.right]))
        spread = float(np.sqrt(np.mean((mode.score - prior_mean) ** 2 + 1 / mode.precision)))
        standard = None if gold is None else put((gold - np.nanmean(gold)) / (np.nanstd(gold) or 1))
        # One comparison an item cannot tell a wide spread from a narrow one, and at the mode it collapses.
        fixed = 1.0 if pairs.n_labels.max() == 1 else spread if self.problem.inference == "map" else None
        if crowd_sd is None:
            model = ComparisonModel(self._annotators(), sides, put(prior_mean), standard, fixed)
        else:
            model = ExpertModel(self._annotators(), sides, put(np.c_[prior_mean, crowd_sd]), standard)
        # Random gold may show that the crowd has the question backwards.
        sign = -1 if isinstance(model.annotators, Judges) and runs_against(mode.score, gold) else 1
        sd, doubt = mode.precision**-0.5, (10 + np.bincount(self.labels.annotator) / 5) ** -0.5
        is_near = self.plain and gold is None and predicted is None
        effort = float(np.clip(np.median(sd) / _ROUGH, 0.1, 1)) if is_near else 1.0
        start = {"score": (sign * mode.score, sd), "spread": (spread, min(0.1, pairs.n_items**-0.5))}
        if self.own is None:
            start |= {
                "annotators.own_sharpness": (sign, doubt),
                "annotators.own_bias": (0.0, doubt),
                "annotators.own_margin": (mode.margin + 0 * doubt, 0.2),
                "annotators.typical_margin": (mode.margin, (10 + pairs.counts()[:, TIE].sum()) ** -0.5),
                "annotators.sharpness_spread": (0.3, 0.1),
                "annotators.bias_spread": (0.2, 0.1),
            }
        pace: dict[str, Any] = {
            "steps": round(effort * _STEPS),
            "rate": effort * _RATE,
            "batch_cells": _BATCH_CELLS,
        }
        name = "scores and annotators" if crowd_sd is None else "experts"
        guide = fit_latents(self.problem, model, self.counted, name=name, start=start, **pace)
        return ComparisonFit(model, guide, self.labels, pairs, self.data, self.counted)

    def _annotators(self) -> AnnotatorModel:
        has_ties, who = bool((self.labels.label == TIE).any()), self.labels.annotator
        if self.plain:
            return BradleyTerry(has_ties)
        if self.own is not None:
            return copy.deepcopy(self.own)
        share = np.bincount(who, self.weight)
        return Judges(has_ties, self.put(share / share.sum()), self.put(1.0 - self.is_sorted))


def _expert_labels(problem: Problem) -> Annotations | None:
    """The experts' comparisons, with the crowd's numbers for their items."""
    labels = problem.data.annotations
    if (experts := labels.experts) is None:
        return None
    place = match_ids(experts.item_ids, labels.item_ids)
    left, right = place[experts.item], place[experts.further["right"]]
    if not (known := np.minimum(left, right) >= 0).all():
        problem.warn(
            f"Only the experts compared {some(experts.item_ids[place < 0])}, so those have no score, and "
            f"{count((~known).sum(), 'comparison')} had no part in the fit. Have another annotator compare them too."
        )
    placed = replace(experts, item=left, further={"right": right}, item_ids=labels.item_ids)
    return placed.take(known).sorted() if known.any() else None


def _draws(problem: Problem, fitted: ComparisonFit, rng: np.random.Generator) -> tuple[StoredDraws, Any, Any]:
    """Draws of the latents, the scores (N,), and draws of their errors (N, S) from the mean of their group."""
    pairs, data, has_gold = fitted.pairs, fitted.evidence.data, fitted.model.gold is not None
    room = GROUP_VALUES // max(pairs.n_items, 4 * data.sizes.n_annotators, len(pairs) // 5)
    found = posterior_draws(problem, fitted.model, fitted.guide, data, _DRAWS)
    draws = StoredDraws.of(at_most(found, max(_FEWEST_DRAWS, room)))
    group, scores = pairs.group * (not has_gold), draws.values["score"]  # gold gives all groups one scale
    if problem.inference == "nuts":
        sampled = to_host(scores.flatten(0, 1)).T
        score, errors = sampled.mean(1), centred(sampled - sampled.mean(1, keepdims=True), group)
    else:
        score, errors = fitted.laplace(group, len(draws) if len(draws) > 1 else min(_DRAWS, room + 2), rng)
    if not has_gold:  # no comparison moves a group as a whole, so its level is exactly that of f(x)
        score = fitted.read("prior_mean") + centred(score - fitted.read("prior_mean"), group)
    drawn = score + errors.T if len(draws) > 1 else score
    draws.values["score"] = to_device(drawn, data.device).view_as(scores)
    return draws, score, errors


def _summary(labels: Annotations, pairs: Pairs, details: dict[str, Any]) -> list[str]:
    who = "an expert" if (experts := labels.experts) else "a typical attentive annotator"
    sentences = {
        "Scores are on the scale of the gold.": labels.gold is not None,
        f"If two scores differ by 1, {who} chooses the higher about 73% of the time.": labels.gold is None,
        "The scores are the experts', with the other annotators' as a prior that the experts can overrule.": experts,
        f"Verdicts on one prompt, or from one ranking, are not independent, so {details['design_effect']:.1f} of "
        "them count as one.": details["design_effect"] >= 1.05,
        f"For {count(len(details['sides_sorted']), 'annotator')} the winner was mostly written on one side, so no "
        "position bias could be measured.": details["sides_sorted"],
        "No item was compared twice, so the part of a score that features cannot explain is assumed to have a "
        "standard deviation of 1.": pairs.n_labels.max() == 1,
    }
    return [sentence for sentence, holds in sentences.items() if holds]


def trial(annotators: AnnotatorModel, rng: np.random.Generator) -> tuple[ComparisonModel, CrowdData]:
    """A small design on which `check_annotator_model` tries a user's own model."""
    left, step, who = rng.integers([[23], [22], [11]], size=(3, 1500))
    table = pd.DataFrame({"left": left, "right": (left + step + 1) % 23, "annotator": who})
    table["label"] = rng.choice(OUTCOMES, len(who))
    pairs = Pairs.of(Annotations.from_long(table, task="pairwise"))
    data, sides = CrowdData(pairs.labels), torch.tensor(np.stack([pairs.left, pairs.right]))
    return ComparisonModel(annotators, sides, torch.zeros(23), None, SPREAD).build(data.sizes), data


build = build_kept
PLAIN = Procedure(partial(fit, plain=True), build)
