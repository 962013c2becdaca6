"""`auto` for ratings: one model, whose form and f(x) are chosen on held-out ratings. A user's own is fitted alike."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor, nn

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_host
from pplcrowd.data.notes import count
from pplcrowd.inference.cross_fit import CrossFit
from pplcrowd.inference.fit import fit_latents, posterior_draws
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.losses import Loss
from pplcrowd.inference.own_annotators import build_kept, kept_model, own_annotators
from pplcrowd.inference.predictive import latent_sites
from pplcrowd.inference.problem import Fitted, Problem
from pplcrowd.inference.stored_draws import StoredDraws
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.predictors.regressors import Regressor
from pplcrowd.tasks.regression.em import RatingFit, fit_em
from pplcrowd.tasks.regression.estimates import N_DRAWS, model_estimates, set_output
from pplcrowd.tasks.regression.forms import choose_form, describe, item_targets, pile_means, weigh_ratings
from pplcrowd.tasks.regression.model import Form, RatingModel, Reference
from pplcrowd.tasks.regression.units import RatingUnits, seen_gold

_STEPS, _RATE = 150, 0.02  # from where EM ends
_OWN_STEPS, _OWN_RATE = 300, 0.08  # from the priors' means
_BATCH_CELLS = 1_000_000


def fit(problem: Problem) -> Fitted:
    problem.note_own_start()
    labels, own = problem.data.annotations, own_annotators(problem.blueprint)
    units, weighing = RatingUnits.of(labels.label), weigh_ratings(labels)
    gold, weight = seen_gold(problem.data, only_random=True), weighing.weights(labels)
    data = units.standardise(problem.data, gold, weight, problem.settings.label_features)
    problem.trainer.announce("annotators, by EM")
    predicted = pile_means(data, torch.zeros(len(data), device=data.device))
    em, forms = choose_form(data, predicted, units.rounding)
    blend = None
    if data.x is not None:
        cross_fit = CrossFit(problem)
        if labels.n_labels < 3 * len(data) and cross_fit.takes_ridge:
            # With so few ratings an item, much of what can be known of annotators comes through the features.
            predicted = cross_fit.fit(_loss(problem, units, data, em, predicted), quick=True).held_out
            predicted = predicted + pile_means(data, predicted)
            em, forms = choose_form(data, predicted, units.rounding)
        blend = cross_fit.fit(_loss(problem, units, data, em, predicted))
        predicted = blend.held_out + pile_means(data, blend.held_out)
        em = fit_em(data, em.form, predicted, em)
    for loss in em.losses:
        problem.trainer.record("EM", loss)

    data = data.replace(features=False)
    model = em.model(units, data, predicted, own)
    em, estimates = model_estimates(problem, model, data, em, _draws(problem, model, data, em, own is None))
    summary = []
    if own is None:
        summary.append(
            f"Each annotator has their own {describe(em.form)}, as that best predicted held-out ratings."
        )
        held_out = {name: units.unit * error for name, error in forms.items()}
        estimates.details.update(annotators=describe(em.form), held_out_rmse=held_out)
        _explain(problem, em.form, len(estimates.extras["slips"]))
    estimates.details["summary"] = summary
    estimates.extras.update(worth=weighing.worth, copies=np.stack(sparse.find(weighing.same)))
    _describe_idle(labels, weighing.worth < 0.5, estimates.items, estimates.annotators)
    if blend is None:
        return Fitted(estimates, kept_model(None, own))
    summary.append(blend.summary)
    estimates.details["predictor"] = blend.scores
    predictor, piles = Regressor(blend.network), float((predicted - blend.held_out).std(correction=0))
    set_output(predictor, units, em, np.hypot(float(em.raters.spread) * em.form.spread_to_sd, piles))
    estimates.extras["held_out"] = predictor.offset + predictor.gain * to_host(blend.held_out)
    return Fitted(estimates, kept_model(predictor, own), choices=blend.choices)


def _draws(problem: Problem, model: RatingModel, data: CrowdData, em: RatingFit, built_in: bool) -> Draws:
    start = {site: each for site, each in em.start().items() if built_in or "." not in site}
    if problem.inference == "em":
        sites = latent_sites(model, data.sample())
        point = {site: torch.as_tensor(start[site][0]).to(model.predicted)[None, None] for site in sites}
        return StoredDraws(point, np.arange(1))
    steps, rate = (_STEPS, _RATE) if built_in else (_OWN_STEPS, _OWN_RATE)
    if problem.has_network:  # a short training for the network is a short fit
        steps = min(steps, problem.settings.epochs or steps)
    guide = fit_latents(problem, model, data, steps=steps, rate=rate, start=start, batch_cells=_BATCH_CELLS)
    return posterior_draws(problem, model, guide, data, N_DRAWS)


def _loss(problem: Problem, units: RatingUnits, data: CrowdData, em: RatingFit, before: Tensor) -> Loss:
    """What the ratings alone say of each item, or its gold. The level of f(x) is left to `centre`."""
    value, variance = map(to_host, item_targets(data, em, before))
    gold = (units.standard(seen_gold(problem.data)) - float(em.raters.shift)) / float(em.raters.gain)
    weight = 1 / (np.where(np.isnan(gold), variance, 0) + 0.5 * float(em.raters.spread) ** 2)

    def in_units(network: nn.Module) -> Regressor:
        predictor = Regressor(network)
        predictor.offset, predictor.gain = units.centre, units.unit
        return predictor

    return Loss(np.where(np.isnan(gold), value, gold), weight / weight.mean(), in_units)


def _describe_idle(labels: Annotations, idle: np.ndarray, items: pd.DataFrame, table: pd.DataFrame) -> None:
    """The fit did not see the accounts that give one rating whatever the item, so their rows come from counting."""
    error = np.bincount(labels.annotator, labels.label - items["label"].mean()) / np.bincount(
        labels.annotator
    )
    for end in ("", "_low", "_high"):
        rows = idle & table[f"bias{end}"].notna().to_numpy()
        table.loc[rows, f"bias{end}"], table.loc[rows, f"scale{end}"] = error[rows], 0.0


def _explain(problem: Problem, form: Form, n_slips: int) -> None:
    if n_slips:
        problem.notes.append(
            f"Set aside {count(n_slips, 'rating')} that lay far from all else known of the item. Such a "
            "slip may be a typing error, like 38 for 3.8."
        )
    if form.bounded:
        problem.notes.append(
            "The ratings' errors do not follow a bell curve, so the items' sd is only rough. To be safe, no "
            "annotator's noise is taken to be less than the crowd's typical disagreement."
        )


def trial(annotators: AnnotatorModel, rng: np.random.Generator) -> tuple[RatingModel, CrowdData]:
    """A small design on which `check_annotator_model` tries a user's own model."""
    ratings = rng.permuted(np.where(np.arange(11) < 4, rng.normal(size=(300, 11)), np.nan), axis=1)
    data, even = CrowdData(Annotations.from_wide(ratings, task="regression")), torch.full((11,), 1 / 11)
    model = RatingModel(
        annotators, torch.zeros(300), RatingUnits(0, 1, 0), Form(), Reference(even, even, 0, 0), False, 1
    )
    return model.build(data.sizes), data


build = build_kept
