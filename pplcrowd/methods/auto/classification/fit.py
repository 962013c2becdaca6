"""The default method: pooled annotators anchored to the votes, and with features a cross-fitted classifier.

docs/auto.md states the model, and gives the reasons for each step.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.annotator_groups import stated_voices
from pplcrowd.data.batch import to_device
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.scope import Values
from pplcrowd.methods.auto.classification import confidence
from pplcrowd.methods.auto.classification.classifiers import Candidates, make_classifier
from pplcrowd.methods.auto.classification.copies import find_copies
from pplcrowd.methods.auto.classification.em import ANCHOR, SHARPNESS, AnchoredEM, Crowd
from pplcrowd.methods.auto.classification.new_votes import label_new
from pplcrowd.methods.auto.classification.posterior import empty_model, fitted_model, laplace_guide
from pplcrowd.methods.auto.classification.rounds import fit_in_turn
from pplcrowd.methods.auto.classification.summary import explain, voice_details
from pplcrowd.methods.auto.classification.voices import Voices, find_rules
from pplcrowd.methods.shared.likelihood import guide_inference, posterior_draws
from pplcrowd.methods.shared.problem import Blueprint, Fitted, Method, Problem
from pplcrowd.methods.shared.warm_start import earlier_beliefs
from pplcrowd.models.annotators.hierarchical import Hierarchical, LocalSkill
from pplcrowd.models.annotators.pooled import Pooled
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.predictors.assigned import Assigned
from pplcrowd.models.predictors.base import FixedPredictor, Prevalence
from pplcrowd.models.predictors.ensemble import Ensemble, KernelComponents
from pplcrowd.results.classification import model_estimates
from pplcrowd.results.result import Estimates

_FEWEST_ITEMS = 3  # to hold one out and still have something to learn from
_POOLED = {"annotators": "pooled"}
"""Marks a run of this model. Runs without it hold `Hierarchical` annotators."""


@dataclass(frozen=True)
class Auto:
    """The recipe. Its fields change one ingredient at a time, for the checks in experiments/."""

    anchor: float = ANCHOR
    sharpness: float = SHARPNESS
    copies: bool = True
    rules: bool = True
    temper: bool = True
    rounds: int = 3
    """Of fitting the classifier and then the annotators, where kernels make a round cheap; else at most 2."""
    networks: bool = True
    even_out: bool = True

    def method(self) -> Method:
        kinds = ("svi", "nuts", "map")
        summary = "pooled annotators anchored to the votes; with features, a cross-fitted classifier too"
        return Method(
            "auto", summary, self.fit, self.build, kinds, kinds, ("prior", "groups"), label_new=label_new
        )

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
        em = AnchoredEM(
            problem if data.x is None else problem.without_features(), voices, self.anchor, self.sharpness
        )
        crowd = em.from_labels(earlier_beliefs(problem))
        if data.x is None:
            return Fitted(*self._conclude(em, crowd, details, has_classifier=False), _POOLED)
        if len(data) < _FEWEST_ITEMS:
            estimates, _, latents = self._conclude(em, crowd, details, has_classifier=False)
            constant = Ensemble([], labels.n_classes).to(data.device)
            constant.offsets.copy_(crowd.shares.log())
            model = fitted_model(em, crowd, details["dependence"], constant)
            return Fitted(estimates, model, latents, _POOLED | {"members": []})

        candidates = Candidates(problem, self.even_out)
        last = fit_in_turn(em, crowd, candidates, details, self.rounds, self.networks)
        estimates, _, latents = self._conclude(
            em, last.crowd, details, has_classifier=last.crowd is not crowd
        )
        estimates.extras["held_out"] = last.blend.log_probs.argmax(1).cpu().numpy()
        # The blend predicts the crowd's verdict, which is not quite the truth.
        ensemble, specs = candidates.ensemble(
            last.blend, confidence.classifier_temperature(details["dependence"]), last.overview
        )
        shape = None if last.overview is None else [*last.overview.kernel.landmarks.shape, ensemble.n_hidden]
        model = fitted_model(em, last.crowd, details["dependence"], ensemble)
        return Fitted(estimates, model, latents, _POOLED | {"members": specs, "overview": shape})

    def _conclude(
        self, em: AnchoredEM, crowd: Crowd, details: dict[str, Any], has_classifier: bool
    ) -> tuple[Estimates, CrowdModel, Values]:
        problem, data, gold = em.problem, em.data, em.data.labels.gold
        confusions = crowd.departures.confusions()
        correlation, error, visible = confidence.residual_correlation(
            data,
            to_device(em.voices.first, data.device) & ~em.by_rule,
            confusions.diagonal(dim1=1, dim2=2),
            clamp(crowd.log_joint, gold).softmax(1),
        )
        rho = self.temper * confidence.dependence(correlation, error, visible)
        if has_classifier:  # it learned from the crowd, and no residual shows how far it errs along with them
            rho = max(rho, self.temper * confidence.USUAL_DEPENDENCE)
        log_prior = crowd.log_prior
        if not has_classifier:
            log_prior = confidence.keep_undisputed(log_prior, crowd.evidence, em.alone | data.undisputed)
        n_people = to_device(em.voices.n_people, data.device)
        probabilities = confidence.discounted(
            log_prior, crowd.evidence, n_people, rho, has_classifier
        ).softmax(1)

        hidden = None if crowd.local is None else crowd.local.hidden
        model = fitted_model(em, crowd, rho, FixedPredictor(log_prior, hidden) if has_classifier else None)
        guide = laplace_guide(em, crowd, model)
        guide.point = problem.inference == "map"
        draws = posterior_draws(problem, model, guide, data.replace(weight=crowd.taught))
        estimates = model_estimates(model, data, draws, problem.inference, with_gold(probabilities, gold))
        spreads: Tensor = torch.stack(crowd.departures.variances).sqrt()
        details["spreads"] = dict(
            zip(Pooled.DEPARTURES[: len(crowd.departures.curvatures)], spreads.tolist(), strict=False)
        )
        details |= {"residual_correlation": correlation, "dependence": rho}
        typical = float(n_people.mean())
        extras = {} if gold is None else {"without_gold": probabilities[gold >= 0].cpu().numpy()}
        estimates = replace(
            estimates, details={"summary": explain(details, typical)} | details, extras=extras
        )
        return estimates, model, guide.median()


METHODS = [Auto().method()]
