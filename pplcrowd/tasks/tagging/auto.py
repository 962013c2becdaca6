"""`auto` for sequence tags: a linear chain of true tags, pooled annotators and cross-fitted networks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.errors import InputError
from pplcrowd.inference.guide import GuideDraws
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.own_annotators import own_annotators
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.weights import Weighing
from pplcrowd.models.predictors.base import Classifier, FixedPredictor
from pplcrowd.models.predictors.ensemble import Ensemble
from pplcrowd.tasks.classification.estimates import model_estimates
from pplcrowd.tasks.tagging import annotators, training
from pplcrowd.tasks.tagging.model import SequenceModel
from pplcrowd.tasks.tagging.previous_tag import PreviousTag

N_FOLDS = 3
MOST_ROUNDS = 10
_ROUND_PASSES, _ROUND_STEPS = 2, 60


def _weighed(data: CrowdData, weighing: Weighing) -> CrowdData:
    return data.replace(weight=to_device(weighing.weights(data.annotations), data.device))


def label_new(new: NewItems) -> pd.DataFrame:
    extras = new.result.extras
    data = _weighed(new.data, Weighing.from_arrays(extras)) if "same" in extras else new.data
    return training.label_new_tags(replace(new, data=annotators.discounted(data)))


def build(blueprint: Blueprint) -> SequenceModel:
    settings, tags = blueprint.settings, blueprint.choices["tags"]
    members = [Classifier(*training.token_network(blueprint), len(tags)) for _ in range(N_FOLDS)]
    own = own_annotators(blueprint) or PreviousTag(tags, settings.prior_accuracy, settings.prior_strength)
    ensemble = Ensemble(members, len(tags))
    ensemble.weights.fill_(1 / N_FOLDS)
    return SequenceModel(ensemble, own, tags).build(blueprint.sizes, settings.device)


def fit(problem: Problem) -> Fitted:
    data, trainer, weighing = problem.data, problem.trainer, Weighing.of(problem.data.annotations)
    labels = _weighed(data.replace(features=False), weighing)
    if len(training.tagged_rows(data)) < N_FOLDS:
        raise InputError(
            f"{problem.method.name} holds some sentences out, so it needs at least {N_FOLDS} with tags. "
            "Use the method majority-vote."
        )
    model, choices = training.build_model(problem)
    guess = training.first_tags(replace(problem, data=labels))
    if model.annotators.varies_by_item or list(model.annotators.parameters()):
        raise InputError(
            f"{problem.method.name} cannot be used for tagging, because it has weights with no prior or depends on "
            "the item. Use a model of latents (PyroSample) that sees only the annotator and their previous tag."
        )
    with model.predicting_with(FixedPredictor(torch.zeros_like(guess))):
        first = annotators.fit_from_labels(model, labels, guess, trainer)
        evidence = annotators.label_evidence(model, annotators.discounted(labels), first.median())

    for member in model.predictor.members:
        training.start_at_shares(member.head.bias, guess)
    schedule = training.tagging_schedule(problem, _ROUND_PASSES, _ROUND_STEPS)
    rounds = 1 if problem.settings.epochs else MOST_ROUNDS
    scores, curve = annotators.train_in_rounds(
        model.predictor, data, evidence, model.rules, schedule, trainer, rounds
    )

    with model.predicting_with(FixedPredictor(scores)):
        # An account that keeps to one tag says nothing of the truth, but its labels still show what it is.
        once = _weighed(labels, replace(weighing, worth=np.ones_like(weighing.worth)))
        guide = annotators.fit_given_scores(model, once, first, trainer, point=problem.inference == "map")
        evidence = annotators.label_evidence(model, annotators.discounted(labels), guide.median())
        probabilities, path = training.decode(scores + evidence, labels, model.rules)
        draws = GuideDraws(guide, training.N_DRAWS, trainer.next_seed())
        estimates = model_estimates(model, once, draws, problem.inference, probabilities)
    epochs = schedule.epochs * (1 + curve.index(max(curve)))
    why = "as asked" if rounds == 1 else "as that best predicted the tags of sentences that it never saw"
    summary = [f"Each of {N_FOLDS} networks trained for {epochs} epochs, {why}."]
    details = {"epochs": epochs, "held_out_log_likelihood": curve, "summary": summary}
    estimates = replace(training.with_path(estimates, labels, path), details=details)
    estimates.extras.update(weighing.to_arrays())
    estimates.extras["held_out"] = (
        training.decode(scores, labels.replace(gold=None), model.rules)[1].cpu().numpy()
    )
    return Fitted(estimates, model, guide.median(), choices)
