"""New items' true values from their ratings, with the annotators as they were fitted."""

import numpy as np
import pandas as pd

from pplcrowd.data.batch import to_device, to_host
from pplcrowd.inference.new_items import NewItems
from pplcrowd.tasks.regression.em import beliefs
from pplcrowd.tasks.regression.estimates import item_table, weighted_values
from pplcrowd.tasks.regression.model import Form
from pplcrowd.tasks.regression.true_value import Raters
from pplcrowd.tasks.regression.units import RatingUnits

_LEAST_SPREAD = 0.05  # in standard units


def label_new(new: NewItems, averages: bool = False) -> pd.DataFrame:
    """`averages` asks for a mean even of a run that stores no weights, as those of format 1 do not."""
    units = RatingUnits.of(new.result.annotations.label)
    value, sd = (_averaged if averages or "averaging" in new.result.extras else _modelled)(new, units)
    return item_table(new.data.annotations, units.restore(value), units.unit * sd)


def _noise(new: NewItems, units: RatingUnits) -> np.ndarray:
    """(R,) in standard units. A newcomer's unknown bias counts as noise."""
    bias, noise = (new.result.annotators[name].to_numpy() / units.unit for name in ("bias", "noise_sd"))
    return new.by_annotator(noise, np.sqrt(np.mean(noise**2) + bias.var()))


def _averaged(new: NewItems, units: RatingUnits) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean that the fit took. Such a fit's values do not depend on the features."""
    labels = new.data.annotations
    ones = np.ones(new.n_known)
    plain = (ones, 0 * ones, ones, _noise(new, units)[: new.n_known] ** 2)
    weight, bias, scale, variance = map(new.by_annotator, new.result.extras.get("averaging", plain))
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
    scale = table["scale"].to_numpy()
    # The table has the bias at the mean item, and the model needs it at 0.
    bias = table["bias"].to_numpy() / units.unit + (1 - scale) * fitted.mean()
    spread = max(variance - common, _LEAST_SPREAD**2) ** 0.5 / form.spread_to_sd
    parts = (new.by_annotator(bias), new.by_annotator(scale), _noise(new, units), 0.0, spread, 0.0, 1.0, 0.0)
    raters = Raters(
        *(to_device(np.asarray(part, dtype=float), device).reshape(np.shape(part)) for part in parts)
    )
    ratings = units.standardise(new.data.replace(gold=None), discount_repeats=True)
    believed = beliefs(ratings, raters, prior, form.robust)
    return believed.mean.cpu().numpy(), to_host((believed.variance + common).sqrt())
