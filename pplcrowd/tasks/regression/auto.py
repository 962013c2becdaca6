"""`auto` for ratings: one model, whose form and f(x) are chosen on held-out ratings."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData, to_host
from pplcrowd.data.notes import count
from pplcrowd.inference.blend import FittedBlend, build_regressor, fit_blend, takes_ridge
from pplcrowd.inference.draws import check_nuts_size
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.problem import Fitted, Problem
from pplcrowd.inference.training.loop import Stage
from pplcrowd.models.predictors.regressors import Regressor
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.regression.em import RatingFit, batch_size, fit_em
from pplcrowd.tasks.regression.estimates import RatingSummary, true_values
from pplcrowd.tasks.regression.forms import choose_form, describe, item_targets, started_guide
from pplcrowd.tasks.regression.model import FixedValues, RatingModel
from pplcrowd.tasks.regression.training import posterior_estimates, set_output
from pplcrowd.tasks.regression.units import RatingUnits

_SVI_STEPS = 150


def fit(problem: Problem) -> Fitted:
    check_nuts_size(problem, "ratings")
    units = RatingUnits.of(problem.data.annotations.label)
    data = units.standardise(problem.data, discount_repeats=True)
    predicted = torch.zeros(len(data), device=data.device)
    problem.trainer.announce("annotators, by EM")
    em, forms = choose_form(data, predicted, units.rounding)
    blend = None
    if data.x is not None:
        if data.annotations.n_labels < 3 * len(data) and takes_ridge(problem):
            # With so few ratings an item, much of what can be known of annotators comes through the features.
            predicted = _blend(problem, units, data, em, predicted, straight_only=True).held_out
            em, forms = choose_form(data, predicted, units.rounding)
        blend = _blend(problem, units, data, em, predicted)
        predicted = blend.held_out
        em = fit_em(data, em.form, predicted, em)
    for loss in em.losses:
        problem.trainer.record("EM", loss)

    if problem.inference == "em":
        estimates = RatingSummary(problem.data.annotations, units, data, em, predicted).point()
    else:
        model, labels = RatingModel(FixedValues(predicted), em.form, em.anchor), data.replace(features=False)
        guide, groups = started_guide(model, labels, em)
        size = (problem.blueprint.stated("batch_size") if data.x is None else None) or batch_size(data)
        epochs = max(2, _SVI_STEPS // len(labels.split(size)))
        if (stated := problem.blueprint.stated("epochs")) is not None:
            epochs = stated if data.x is None else min(stated, epochs)
        if data.x is None and (rate := problem.blueprint.stated("learning_rate")) is not None:
            groups = [replace(group, learning_rate=rate) for group in groups]
        problem.trainer.run(Elbo(model, guide), labels, Stage("annotators", epochs, size, groups))
        em, estimates = posterior_estimates(problem, units, data, em, guide, predicted)

    held_out = {name: units.unit * error for name, error in forms.items()}
    summary = [f"Each annotator has their own {describe(em.form)}, as that best predicted held-out ratings."]
    details: dict[str, Any] = {"summary": summary, "annotators": describe(em.form), "held_out_rmse": held_out}
    if blend is not None:
        summary.append(blend.summary)
        details["predictor"] = blend.scores
    estimates = replace(estimates, details=details)
    _explain(problem, em, estimates)
    if blend is None:
        return Fitted(estimates)
    estimates.extras["held_out"] = true_values(units, em, em.raters.centre + predicted)
    predictor = Regressor(blend.network)
    set_output(predictor, units, em, float(em.raters.spread) * em.form.spread_to_sd)
    return Fitted(estimates, nn.ModuleDict({"predictor": predictor}).to(data.device), choices=blend.choices)


def _explain(problem: Problem, em: RatingFit, estimates: Estimates) -> None:
    if n_slips := len(estimates.extras["slips"]):
        problem.notes.append(
            f"Set aside {count(n_slips, 'rating')} that lay far from all else known of the item. Such a "
            "slip may be a typing error, like 38 for 3.8."
        )
    if em.form.bounded:
        problem.notes.append(
            "The ratings' errors do not follow a bell curve, so the items' sd is only rough. To be safe, no "
            "annotator's noise is taken to be less than the crowd's typical disagreement."
        )
    problem.note_own_start()


def _blend(
    problem: Problem,
    units: RatingUnits,
    data: CrowdData,
    em: RatingFit,
    before: Tensor,
    straight_only: bool = False,
) -> FittedBlend:
    """f(x), fitted to what the ratings alone say of each item. Its level is left to `centre`."""
    value, variance = item_targets(data, em, before)
    target = to_host(value)
    weight = 1 / to_host(variance + 0.5 * em.raters.spread**2)

    def in_units(network: nn.Module) -> Regressor:
        predictor = Regressor(network)
        predictor.offset, predictor.gain = units.centre, units.unit
        return predictor

    return fit_blend(problem, data, target, weight / weight.mean(), in_units, straight_only)


build = build_regressor
