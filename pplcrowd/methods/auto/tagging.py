"""`auto` for sequence tags: a linear chain of true tags, pooled annotators and cross-fitted networks."""

import copy
from dataclasses import dataclass, replace

import torch

from pplcrowd.errors import InputError
from pplcrowd.inference.guide import GuideDraws
from pplcrowd.inference.sequence_model import (
    discounted,
    fit_from_labels,
    fit_given_scores,
    label_evidence,
    train_in_rounds,
)
from pplcrowd.inference.tagging import decode, tagged_rows
from pplcrowd.methods.shared.likelihood import N_DRAWS
from pplcrowd.methods.shared.problem import Blueprint, Fitted, Method, Problem
from pplcrowd.methods.shared.tagging import (
    build_model,
    first_tags,
    label_new_tags,
    start_at_shares,
    tagging_schedule,
    token_network,
)
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.annotators.previous_tag import PreviousTag
from pplcrowd.models.predictors.base import Classifier, FixedPredictor
from pplcrowd.models.predictors.ensemble import Ensemble
from pplcrowd.models.tagging import SequenceModel
from pplcrowd.results.tagging import sequence_estimates, with_path

N_FOLDS = 3
MOST_ROUNDS = 10
_ROUND_PASSES, _ROUND_STEPS = 2, 60


@dataclass(frozen=True)
class _Sequences:
    """A `SequenceModel` with cross-fitted networks. `annotators` is the user's own model, if any."""

    annotators: AnnotatorModel | None = None

    def method(self, name: str, summary: str) -> Method:
        options = ("prior",) if self.annotators is None else ()
        row = Method(name, summary, self.fit, self.build, ("svi", "map"), options=options, task="tagging")
        return replace(row, label_new=lambda new: label_new_tags(replace(new, data=discounted(new.data))))

    def build(self, blueprint: Blueprint) -> SequenceModel:
        settings, tags = blueprint.settings, blueprint.choices["tags"]
        members = [Classifier(*token_network(blueprint), len(tags)) for _ in range(N_FOLDS)]
        annotators = copy.deepcopy(self.annotators) or PreviousTag(
            tags, settings.prior_accuracy, settings.prior_strength
        )
        ensemble = Ensemble(members, len(tags))
        ensemble.weights.fill_(1 / N_FOLDS)
        model = SequenceModel(ensemble, annotators, tags)
        model.build(blueprint.sizes, settings.device)
        return model

    def fit(self, problem: Problem) -> Fitted:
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
        scores, curve = train_in_rounds(
            model.predictor, data, evidence, model.rules, schedule, trainer, rounds
        )

        with model.predicting_with(FixedPredictor(scores)):
            guide = fit_given_scores(model, labels, first, trainer, point=problem.inference == "map")
            evidence = label_evidence(model, discounted(labels), guide.median())
            probabilities, path = decode(scores + evidence, labels, model.rules)
            draws = GuideDraws(guide, N_DRAWS, trainer.next_seed())
            estimates = sequence_estimates(model, labels, draws, problem.inference, probabilities)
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


def own_model(annotators: AnnotatorModel) -> Method:
    """`auto` with the user's own annotator model."""
    return _Sequences(annotators).method(type(annotators).__name__, "your own annotator model")


METHODS = [
    _Sequences().method("auto", "each true tag depends on the last, and so do an annotator's mistakes"),
]
