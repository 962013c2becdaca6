"""The default method: pooled annotators anchored to the votes, and with features a cross-fitted classifier.

docs/auto.md states the model, and gives the reasons for each step.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pplcrowd.data.annotator_groups import stated_voices
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.warm_start import earlier_beliefs
from pplcrowd.models.annotators.hierarchical import Hierarchical, LocalSkill
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.assigned import Assigned
from pplcrowd.models.predictors.base import Prevalence
from pplcrowd.models.predictors.ensemble import Ensemble, KernelComponents
from pplcrowd.tasks.classification.auto.blending import CROWD_BIAS
from pplcrowd.tasks.classification.auto.classifiers import Candidates, make_classifier
from pplcrowd.tasks.classification.auto.confidence import CLASSIFIER_TEMPERATURE
from pplcrowd.tasks.classification.auto.copies import find_copies
from pplcrowd.tasks.classification.auto.em import ANCHOR, AnchoredEM, Crowd
from pplcrowd.tasks.classification.auto.estimates import conclude
from pplcrowd.tasks.classification.auto.new_votes import label_new
from pplcrowd.tasks.classification.auto.posterior import empty_model, fitted_model
from pplcrowd.tasks.classification.auto.rounds import fit_in_turn
from pplcrowd.tasks.classification.auto.summary import voice_details
from pplcrowd.tasks.classification.auto.voices import Voices, find_rules
from pplcrowd.tasks.classification.likelihood import guide_inference

_FEWEST_ITEMS = 3  # to hold one out and still have something to learn from
_POOLED = {"annotators": "pooled"}
"""Marks a run of this model. Runs without it hold `Hierarchical` annotators."""


@dataclass(frozen=True)
class Auto:
    """The recipe. Its fields change one ingredient at a time, for the checks in experiments/."""

    anchor: float = ANCHOR
    copies: bool = True
    rules: bool = True
    temper: bool = True
    rounds: int = 3
    """Of fitting the classifier and then the annotators, where kernels make a round cheap; else at most 2."""
    networks: bool = True
    crowd_bias: float = CROWD_BIAS

    label_new = staticmethod(label_new)

    def build(self, blueprint: Blueprint) -> CrowdModel:
        sizes, choices, settings = blueprint.sizes, blueprint.choices, blueprint.settings
        pooled, shape = _POOLED.items() <= choices.items(), choices.get("overview")
        predictor: Prevalence | Ensemble = Assigned(sizes) if pooled else Prevalence(sizes.n_classes)
        if blueprint.example is not None:
            members = [make_classifier(blueprint, spec) for spec in choices["members"]]
            predictor = Ensemble(
                members, sizes.n_classes, None if shape is None else KernelComponents(*shape)
            )
        if pooled:
            return empty_model(blueprint, predictor)
        annotators = (Hierarchical if shape is None else LocalSkill)(
            settings.prior_accuracy, settings.prior_strength
        )
        return CrowdModel(predictor, annotators, collapsed=True).build(sizes, settings.device)

    def fit(self, problem: Problem) -> Fitted:
        data, labels = problem.data, problem.data.annotations
        # A crowd that is too large for the model or for NUTS is refused before any work.
        guide_inference(problem, empty_model(problem.blueprint, Prevalence(labels.n_classes)))
        rule = find_rules(labels) if self.rules else np.zeros(labels.n_annotators, dtype=bool)
        stated = stated_voices(problem.settings.annotator_groups, labels.annotator_ids, problem.notes)
        voices = Voices.of(labels, find_copies(labels, stated, rule) if self.copies else stated, rule)
        details = voice_details(labels, voices, stated)
        em = AnchoredEM(problem if data.x is None else problem.without_features(), voices, self.anchor)
        crowd = em.from_labels(earlier_beliefs(problem))
        if data.x is None:
            found = conclude(em, crowd, details, self.temper)
            return Fitted(found.estimates, found.model, found.latents, _POOLED)
        return self._fit_with_features(problem, em, crowd, details)

    def _fit_with_features(
        self, problem: Problem, em: AnchoredEM, crowd: Crowd, details: dict[str, Any]
    ) -> Fitted:
        choices: dict[str, Any] = {"members": []}
        if len(problem.data) < _FEWEST_ITEMS:
            found = conclude(em, crowd, details, self.temper)
            ensemble = Ensemble([], len(crowd.shares)).to(problem.data.device)
            ensemble.offsets.copy_(crowd.shares.log())
        else:
            candidates = Candidates(problem, self.crowd_bias, of_rules=bool(em.voices.rule.any()))
            last = fit_in_turn(em, crowd, candidates, details, self.rounds, self.networks)
            crowd, overview = last.crowd, last.overview
            found = conclude(em, crowd, details, self.temper)
            found.estimates.extras["held_out"] = last.blend.log_probs.argmax(1).cpu().numpy()
            ensemble, choices["members"] = candidates.ensemble(last.blend, CLASSIFIER_TEMPERATURE, overview)
            if overview is not None:
                choices["overview"] = [*overview.kernel.landmarks.shape, ensemble.n_hidden]
        model = fitted_model(em, crowd, found.estimates.details["dependence"], ensemble)
        return Fitted(found.estimates, model, found.latents, _POOLED | choices)


AUTO = Auto()
