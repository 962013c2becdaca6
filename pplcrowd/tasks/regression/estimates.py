"""The estimates of a fit to ratings, in the user's units, and the values of items that came after it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.stored_draws import centre_of
from pplcrowd.inference.weights import Weighing
from pplcrowd.models.predictors.regressors import Regressor
from pplcrowd.results.export import sum_up
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotators_from_draws
from pplcrowd.tasks.regression.em import RatingFit, rating_batches, soundness
from pplcrowd.tasks.regression.model import HABITS, Form, Raters, RatingModel
from pplcrowd.tasks.regression.true_value import Parameters, integrate
from pplcrowd.tasks.regression.units import RatingUnits, seen_gold

N_DRAWS = 400
_LEAST_SPREAD = 0.05  # in standard units


def item_table(labels: Annotations, value: np.ndarray, sd: np.ndarray) -> pd.DataFrame:
    """label, sd and n_labels. Gold is known exactly."""
    if labels.gold is not None:
        gold = labels.gold.reindex(labels.item_ids).to_numpy(float)
        value, sd = np.where(np.isnan(gold), value, gold), np.where(np.isnan(gold), sd, 0.0)
    counts = np.bincount(labels.item, minlength=labels.n_items)
    return pd.DataFrame({"label": value, "sd": sd, "n_labels": counts}, index=labels.item_ids.rename("item"))


def weighted_values(
    labels: Annotations, rating: np.ndarray, weight: np.ndarray, bias: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(N,) each item's value by weighted least squares, and (L,) each rating's share in it."""
    item, who = labels.item, labels.annotator
    pull = (weight * scale)[who]
    # An item that only scales near 0 have rated is drawn to the middle, and not to infinity.
    precision = np.maximum(np.bincount(item, pull * scale[who]), 0.1 * np.bincount(item, weight[who]))
    share = pull / precision[item]
    return np.bincount(item, share * (rating - bias[who])), share


def averaged_estimates(
    labels: Annotations, units: RatingUnits, data: CrowdData, weight: Tensor, bias: Tensor, scale: Tensor
) -> Estimates:
    """For methods with no model of the noise: each item's value by weighted least squares, the rest from residuals.

    `weight`, `bias` and `scale` are the method's own, (R,), and `data` is in standard units.
    """
    item, who, rating = labels.item, labels.annotator, data.annotations.label
    weights, biases, scales = (to_host(part) for part in (weight, bias, scale))
    (value, share), slope = weighted_values(labels, rating, weights, biases, scales), scales[who]
    freedom, extras = 1 - share * slope, {}
    if data.labels.gold is not None:
        gold = data.labels.gold.cpu().numpy()
        extras["without_gold"] = units.restore(value[~np.isnan(gold)])
        value, freedom = np.where(np.isnan(gold), value, gold), np.where(np.isnan(gold)[item], freedom, 1.0)
    error = rating - biases[who] - slope * value[item]
    excess = np.bincount(who, error) / (np.bincount(who) + 1)

    def variance(errors: np.ndarray) -> np.ndarray:
        usual = ((errors**2).sum() + 0.5**2) / (freedom.sum() + 1)
        return (np.bincount(who, errors**2) + usual) / (np.bincount(who, freedom) + 1)

    sd = np.sqrt(np.bincount(item, share**2 * variance(error)[who]))
    about = {
        "bias": units.unit * (biases + excess + (scales - 1) * value.mean()),
        "noise_sd": units.unit * np.sqrt(variance(error - excess[who])),
        "scale": scales,
    }
    return Estimates(
        items=item_table(labels, units.restore(value), units.unit * sd),
        annotators=annotators_from_draws(labels, {name: values[None] for name, values in about.items()}),
        extras=extras | {"averaging": np.stack([weights, biases, scales, variance(error)])},
    )


@torch.no_grad()
def model_estimates(
    problem: Problem, model: RatingModel, data: CrowdData, em: RatingFit, draws: Draws
) -> tuple[RatingFit, Estimates]:
    """The EM fit moved to the centre of the `draws`, and what they say. `data` is in standard units."""
    labels, units, centre = problem.data.annotations, model.units, centre_of(draws)
    summed = sum_up(model, data, draws, problem.inference, labels=labels)
    em = replace(em, raters=model.at(centre, model.point))
    mean, square = to_host(summed.true_values).T
    # Not knowing the whole crowd's shift and gain is an error that no number of ratings removes.
    doubt = float(em.errors.shift) ** 2 + (float(em.errors.gain) * mean) ** 2
    sd = np.sqrt((square - mean**2).clip(min=0) + doubt * (len(draws) == 1))
    annotators = annotators_from_draws(labels, {name: summed.draws[name] for name in HABITS})
    extras = {"common_variance": np.asarray(float(em.raters.shared) ** 2 + doubt.mean())}
    if type(model.annotators) is Raters and em.form.robust:
        extras["slips"] = np.flatnonzero(to_host(soundness(data, em.raters, model.predicted, True)) < 0.5)
        annotators["n_slips"] = np.bincount(labels.annotator[extras["slips"]], minlength=len(annotators))
    if len(rows := np.flatnonzero(np.isfinite(seen_gold(problem.data)))):
        blind = [
            model.at(centre, model.posterior, each) for each in rating_batches(data.replace(gold=None), rows)
        ]
        extras["without_gold"] = units.restore(to_host(torch.cat(blind)[:, 0]))
    items = item_table(labels, units.restore(mean), units.unit * sd)
    return em, Estimates(items, annotators, posterior=summed.posterior, extras=extras, latents=summed.latents)


def set_output(predictor: Regressor, units: RatingUnits, em: RatingFit, sd: float) -> None:
    """Make it predict the true value in the user's units, given how far u lies from its prediction."""
    raters, errors = em.raters, em.errors
    offset, variance = raters.to_true(raters.centre, sd**2 + errors.centre**2)
    predictor.offset = units.centre + units.unit * float(offset)
    predictor.gain = units.unit * float(raters.gain)
    predictor.sd = units.unit * float(variance + errors.shift**2 + errors.gain**2) ** 0.5


def label_new(new: NewItems) -> pd.DataFrame:
    """New items' true values from their ratings, with the annotators as they were fitted."""
    units = RatingUnits.of(new.result.annotations.label)
    value, sd = (_averaged if "averaging" in new.result.extras else _modelled)(new, units)
    return item_table(new.data.annotations, units.restore(value), units.unit * sd)


def _averaged(new: NewItems, units: RatingUnits) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean that the fit took. Such a fit's values do not depend on the features."""
    labels = new.data.annotations
    weight, bias, scale, variance = map(new.by_annotator, new.result.extras["averaging"])
    value, share = weighted_values(labels, units.standard(labels.label), weight, bias, scale)
    return value, np.sqrt(np.bincount(labels.item, share**2 * variance[labels.annotator]))


def _modelled(new: NewItems, units: RatingUnits) -> tuple[np.ndarray, np.ndarray]:
    """The posterior under y_r ~ N(bias_r + scale_r · t, noise_r²), with the table's values for each annotator."""
    result, device = new.result, new.data.device
    table, form = result.annotators, Form(robust="n_slips" in result.annotators)
    fitted = units.standard(result.items["label"].to_numpy())
    doubt = result.items["sd"].to_numpy() / units.unit
    fitted = fitted.clip(np.median(fitted) - 10, np.median(fitted) + 10)
    common = float(result.extras.get("common_variance", 0.0))  # no number of ratings removes this part
    if new.data.x is None:
        prior = to_device(np.full(len(new.data), fitted.mean()), device)
        variance = fitted.var() + np.mean(doubt**2)
    else:
        predictor = new.predictor
        predicted = predictor.gain * new.over_features(predictor.network)
        prior = (predictor.offset - units.centre + predicted) / units.unit
        variance = (predictor.sd / units.unit) ** 2
    bias, noise, scale = (table[name].to_numpy() for name in HABITS)
    bias, noise = bias / units.unit, noise / units.unit
    noise = new.by_annotator(
        noise, np.sqrt(np.mean(noise**2) + bias.var())
    )  # a newcomer's bias counts as noise
    bias = (
        bias + (1 - scale) * fitted.mean()
    )  # the table has it at the mean item, and the model needs it at 0
    spread = max(variance - common, _LEAST_SPREAD**2) ** 0.5 / form.spread_to_sd
    parts = (new.by_annotator(bias), new.by_annotator(scale), noise, 0.0, spread, 0.0, 1.0, 0.0)
    raters = Parameters(
        *(to_device(np.asarray(part, dtype=float), device).reshape(np.shape(part)) for part in parts)
    )
    everyone, ones = np.arange(new.n_known), np.ones(new.n_known)
    *between, chance = result.extras.get("copies", (everyone, everyone, ones))
    copies = sparse.csr_array((chance, np.array(between, int)))
    weight = Weighing(copies, result.extras.get("worth", ones), 0 * ones).weights(new.data.annotations)
    batches = rating_batches(units.standardise(new.data, np.full(len(new.data), np.nan), weight))
    moments = [
        torch.stack(integrate(raters, prior[each.index], each, form.robust).moments()) for each in batches
    ]
    mean, variance = to_host(torch.cat(moments, 1))
    return mean, np.sqrt(variance + common)
