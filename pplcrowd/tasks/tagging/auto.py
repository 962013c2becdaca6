"""`auto` for sequence tags: a linear chain of true tags, pooled annotators and cross-fitted networks."""

import copy
from dataclasses import replace

import pandas as pd
import torch

from pplcrowd.errors import InputError
from pplcrowd.inference.draws import N_DRAWS
from pplcrowd.inference.guide import GuideDraws
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.annotators.previous_tag import PreviousTag
from pplcrowd.models.predictors.base import Classifier, FixedPredictor
from pplcrowd.models.predictors.ensemble import Ensemble
from pplcrowd.tasks.classification.estimates import model_estimates
from pplcrowd.tasks.tagging.annotators import (
    discounted,
    fit_from_labels,
    fit_given_scores,
    label_evidence,
    train_in_rounds,
)
from pplcrowd.tasks.tagging.decoding import decode, tagged_rows
from pplcrowd.tasks.tagging.estimates import with_path
from pplcrowd.tasks.tagging.model import SequenceModel
from pplcrowd.tasks.tagging.training import (
    build_model,
    first_tags,
    label_new_tags,
    start_at_shares,
    tagging_schedule,
    token_network,
)

N_FOLDS = 3
MOST_ROUNDS = 10
_ROUND_PASSES, _ROUND_STEPS = 2, 60


def label_new(new: NewItems) -> pd.DataFrame:
    return label_new_tags(replace(new, data=discounted(new.data)))


def build(blueprint: Blueprint) -> SequenceModel:
    settings, tags = blueprint.settings, blueprint.choices["tags"]
    members = [Classifier(*token_network(blueprint), len(tags)) for _ in range(N_FOLDS)]
    annotators = (
        copy.deepcopy(settings.method)
        if isinstance(settings.method, AnnotatorModel)
        else PreviousTag(tags, settings.prior_accuracy, settings.prior_strength)
    )
    ensemble = Ensemble(members, len(tags))
    ensemble.weights.fill_(1 / N_FOLDS)
    model = SequenceModel(ensemble, annotators, tags)
    model.build(blueprint.sizes, settings.device)
    return model


def fit(problem: Problem) -> Fitted:
    data, trainer, labels = problem.data, problem.trainer, problem.data.replace(features=False)
    if len(tagged_rows(data)) < N_FOLDS:
        raise InputError(
            f"{problem.method.name} holds some sentences out, so it needs at least {N_FOLDS} with tags. "
            "Use the method majority-vote."
        )
    (model, choices), guess = build_model(problem), first_tags(problem)
    if model.annotators.varies_by_item or list(model.annotators.parameters()):
        raise InputError(
            f"{problem.method.name} cannot be used for tagging, because it has weights with no prior or depends on "
            "the item. Use a model of latents (PyroSample) that sees only the annotator and their previous tag."
        )
    with model.predicting_with(FixedPredictor(torch.zeros_like(guess))):
        first = fit_from_labels(model, labels, guess, trainer)
        evidence = label_evidence(model, discounted(labels), first.median())

    for member in model.predictor.members:
        start_at_shares(member.head.bias, guess)
    schedule = tagging_schedule(problem, _ROUND_PASSES, _ROUND_STEPS)
    rounds = 1 if problem.settings.epochs else MOST_ROUNDS
    scores, curve = train_in_rounds(model.predictor, data, evidence, model.rules, schedule, trainer, rounds)

    with model.predicting_with(FixedPredictor(scores)):
        guide = fit_given_scores(model, labels, first, trainer, point=problem.inference == "map")
        evidence = label_evidence(model, discounted(labels), guide.median())
        probabilities, path = decode(scores + evidence, labels, model.rules)
        draws = GuideDraws(guide, N_DRAWS, trainer.next_seed())
        estimates = model_estimates(model, labels, draws, problem.inference, probabilities)
    epochs = schedule.epochs * (1 + curve.index(max(curve)))
    why = "as asked" if rounds == 1 else "as that best predicted the tags of sentences that it never saw"
    details = {
        "epochs": epochs,
        "held_out_log_likelihood": curve,
        "summary": [f"Each of {N_FOLDS} networks trained for {epochs} epochs, {why}."],
    }
    estimates = replace(with_path(estimates, labels, path), details=details)
    estimates.extras["held_out"] = decode(scores, labels.replace(gold=None), model.rules)[1].cpu().numpy()
    return Fitted(estimates, model, guide.median(), choices)
