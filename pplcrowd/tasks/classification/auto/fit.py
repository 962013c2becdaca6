"""The default method for classes: weigh the labels, average three models with the vote, and calibrate the average.

docs/auto.md states each step. With features, a cross-fitted classifier takes the place of the class shares.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from torch import Tensor

from pplcrowd.data.batch import to_device
from pplcrowd.data.gold_marks import item_batches
from pplcrowd.data.limits import check_confusions
from pplcrowd.data.side_tables import stated_voices
from pplcrowd.inference.calibration import Calibration, Terms, calibrate
from pplcrowd.inference.cross_fit import CrossFit, CrossFitted
from pplcrowd.inference.fit import guide_inference
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.relabel import order_by_gold, random_gold
from pplcrowd.inference.weights import Weighing
from pplcrowd.models.crowd import RULED_OUT, CrowdModel
from pplcrowd.models.predictors.base import Prevalence
from pplcrowd.results.result import Result
from pplcrowd.tasks.classification.auto import misfit, posterior
from pplcrowd.tasks.classification.auto.average import Average
from pplcrowd.tasks.classification.auto.summary import describe
from pplcrowd.tasks.classification.auto.votes import Votes, score_scales
from pplcrowd.tasks.classification.class_loss import ClassLoss, Logits
from pplcrowd.tasks.classification.from_confusions import log_prior, table_of

ROUNDS = 3
"""Of fitting the classifier and then the annotators. A network, which is slow, gets one fewer."""


def build(blueprint: Blueprint) -> CrowdModel:
    sizes = blueprint.sizes
    unset = torch.full((2, blueprint.sizes.n_annotators), 0.5, device=blueprint.settings.device)
    check_confusions(sizes.n_annotators, sizes.n_classes)
    predictor = Prevalence(sizes.n_classes) if blueprint.example is None else Logits.build(blueprint)
    return posterior.crowd_model(sizes, predictor, *unset)


def fit(problem: Problem) -> Fitted:
    data, labels = problem.data, problem.data.annotations
    guide_inference(problem, build(replace(problem.blueprint, example=None)))  # refuses what is too large
    problem.note_own_start()
    stated = stated_voices(problem.settings.annotator_groups, labels.annotator_ids, problem.notes)
    weighing = Weighing.of(labels, stated)
    known, drawn = (
        np.full(len(data), -1) if each is None else each.cpu().numpy()
        for each in (data.labels.gold, random_gold(data))
    )
    with torch.no_grad():
        state = _State(problem, weighing.to_arrays() | score_scales(labels), drawn)
    learned = None if data.x is None else state.learn_classifier(known)
    classifier = None if learned is None or not learned.used else learned.held_out.log_softmax(1)
    if problem.inference in ("svi", "nuts"):
        state.refit(classifier, sample=True)
    problem.trainer.announce("calibration")
    terms, calibration = state.calibrated(state.log_mean, problem)
    blind = calibration.probabilities(terms)
    blind[drawn >= 0] = calibration.without_gold
    extras = state.extras | state.average.fitted | calibration.to_arrays()
    extras |= {"log_mean": state.log_mean, "without_gold": blind[known >= 0]}
    truths = posterior.true_labels(calibration, terms, drawn, labels.n_labels)
    with torch.no_grad():
        found, model, latents = posterior.estimates(
            problem, _with_gold(blind, known), truths, next(reversed(state.average.draws), None)
        )
    details = describe(problem, weighing, stated, state.chance, drawn, learned)
    if learned is None:
        return Fitted(replace(found, details=details, extras=extras), model, latents)
    extras["held_out"] = learned.held_out.argmax(1).cpu().numpy()
    extras |= posterior.answer_forecast(labels, learned.held_out.log_softmax(1).cpu().numpy())
    model = posterior.crowd_model(
        data.sizes, Logits.of(learned), model.annotators.centre, model.annotators.strength
    )
    latents = {site: value for site, value in latents.items() if site.startswith("annotators.")}
    return Fitted(replace(found, details=details, extras=extras), model, latents, learned.choices)


class _State:
    """The members as last fitted. `drawn` (N,) has the classes of the random gold items, and else -1."""

    def __init__(self, problem: Problem, extras: dict[str, np.ndarray], drawn: np.ndarray) -> None:
        self.problem, self.drawn, self.labels = problem, drawn, problem.data.annotations
        self.extras = extras | {"order": np.arange(self.labels.n_classes)}
        self.batch = item_batches(self.labels)
        self.average = Average(Votes(self.labels, self.extras), problem.data.device)
        self.refit(None)
        # The labels cannot tell which class is which, so gold must.
        gold = torch.from_numpy(drawn) if (drawn >= 0).any() else None
        if gold is not None and (
            order := order_by_gold(torch.from_numpy(self.log_mean[..., 0]).softmax(1), gold)
        ) != sorted(order):
            self.extras["order"] = np.array(order)
            self.average = Average(Votes(self.labels, self.extras), problem.data.device)
            self.refit(None)
        self.extras["overlap"] = np.array(misfit.overlap(self.average))
        self.chance = misfit.chance_of_overlap(*self.extras["overlap"])

    def refit(self, classifier: Tensor | None, sample: bool = False) -> None:
        self.average.fit(self.problem, classifier, sample)
        self.log_mean = self.average.log_mean(classifier)

    def calibrated(self, log_mean: np.ndarray, problem: Problem | None = None) -> tuple[Terms, Calibration]:
        votes = self.average.votes
        self.extras |= misfit.layout(votes, log_mean, self.batch, self.drawn)
        terms = misfit.terms_of(votes, log_mean, self.batch, self.extras)
        return terms, calibrate(terms, self.drawn, misfit.priors(self.chance), problem)

    def learn_classifier(self, known: np.ndarray) -> CrossFitted:
        """Classifiers and annotators in turn. Each item is judged by a classifier that did not train on it."""
        cross_fit, votes = CrossFit(self.problem), self.average.votes
        flat = to_device(np.zeros_like(votes.shares), self.problem.data.device)
        for left in reversed(range(ROUNDS - (not cross_fit.takes_ridge))):
            beliefs, evidence = self.log_mean[..., 1], self.average.log_mean(flat)[..., 1]
            if (self.drawn >= 0).any():
                terms, calibration = self.calibrated(self.log_mean)
                beliefs = terms.logits(calibration.weights)
                evidence = evidence + beliefs - self.log_mean[..., 1]
            ruled_out = RULED_OUT * (1 - _with_gold(np.ones_like(evidence), known))
            # Rules are functions of the features, so a classifier could predict their votes with certainty.
            of_people = votes.of_people.sum() > votes.of_rules.sum()
            loss = ClassLoss.of(
                _with_gold(softmax(beliefs.astype(float), 1), known),
                evidence + ruled_out if of_people else None,
            )
            learned = cross_fit.fit(
                loss, quick=left > 0 or (cross_fit.takes_ridge and len(known) <= ClassLoss.n_landmarks)
            )
            self.refit(learned.held_out.log_softmax(1) if learned.used else None)
        return learned


def _with_gold(probabilities: np.ndarray, gold: np.ndarray) -> np.ndarray:
    found = probabilities.copy()
    found[gold >= 0] = gold[gold >= 0, None] == np.arange(found.shape[1])
    return found


def label_new(new: NewItems) -> pd.DataFrame:
    """New items count as part of the newest batch that the gold, if there is any, stands for."""
    extras, labels = new.result.extras, new.data.annotations
    fitted = {
        name: each
        for name, each in extras.items()
        if "/" in name or name in ("teams", "crowd_accuracy", "vote_shares")
    }
    average = Average(Votes(labels, extras), new.data.device, fitted)
    classifier = None
    if new.result.has_features and not new.result.details.get("features_ignored"):
        classifier = log_prior(new)
    batch = np.full(labels.n_items, np.flatnonzero(extras["batch_is_covered"])[-1])
    terms = misfit.terms_of(average.votes, average.log_mean(classifier), batch, extras)
    return table_of(new, to_device(Calibration.from_arrays(extras).probabilities(terms), new.data.device))


def terms_of(result: Result) -> Terms:
    """What the calibration of a fit was made from."""
    labels, extras = result.annotations, result.extras
    return misfit.terms_of(Votes(labels, extras), extras["log_mean"], item_batches(labels), extras)


def probability_draws(result: Result, rows: np.ndarray) -> Any:
    """(S, n, C) the calibration's draws for these items."""
    if "log_mean" not in result.extras:
        return None
    return Calibration.from_arrays(result.extras).draws(terms_of(result).take(rows))
