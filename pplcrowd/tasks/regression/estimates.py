"""The estimates of a fit to ratings, in the user's units."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_host
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.nuts import ChainDraws
from pplcrowd.inference.scope import isolated, seed_torch
from pplcrowd.models.label_model import Given, Values
from pplcrowd.results.posterior import (
    GROUP_VALUES,
    fewer_draws,
    group,
    sampler_group,
    size_note,
    without_groups,
)
from pplcrowd.results.recipe import Posterior
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotators_from_draws, coordinates
from pplcrowd.tasks.regression.checks import CHECKS, rating_recipe
from pplcrowd.tasks.regression.em import RatingFit, beliefs, soundness
from pplcrowd.tasks.regression.model import FixedValues, RatingModel
from pplcrowd.tasks.regression.true_value import N_NODES, Raters
from pplcrowd.tasks.regression.units import RatingUnits

_WORK = 30_000_000  # ratings × nodes, over all the draws that the items are worked out for
_PRIOR_DRAWS = 100
_ENOUGH_DRAWS = 200  # for intervals


def item_table(labels: Annotations, value: np.ndarray, sd: np.ndarray) -> pd.DataFrame:
    """label, sd and n_labels. Gold is known exactly."""
    if labels.gold is not None:
        gold = labels.gold.reindex(labels.item_ids).to_numpy(float)
        value, sd = np.where(np.isnan(gold), value, gold), np.where(np.isnan(gold), sd, 0.0)
    counts = np.bincount(labels.item, minlength=labels.n_items)
    return pd.DataFrame({"label": value, "sd": sd, "n_labels": counts}, index=labels.item_ids.rename("item"))


def annotator_table(
    labels: Annotations, draws: dict[str, np.ndarray], slips: np.ndarray | None = None
) -> pd.DataFrame:
    """From draws (S, R) of bias, noise_sd and scale. One draw is a point estimate."""
    table = annotators_from_draws(labels, {name: draws[name] for name in ("bias", "noise_sd", "scale")})
    if slips is not None:
        table["n_slips"] = np.bincount(labels.annotator[slips], minlength=labels.n_annotators)
    return table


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
    lean = np.bincount(who, error) / (np.bincount(who) + 1)

    def variance(errors: np.ndarray) -> np.ndarray:
        usual = ((errors**2).sum() + 0.5**2) / (freedom.sum() + 1)
        return (np.bincount(who, errors**2) + usual) / (np.bincount(who, freedom) + 1)

    sd = np.sqrt(np.bincount(item, share**2 * variance(error)[who]))
    about = {
        "bias": units.unit * (biases + lean + (scales - 1) * value.mean()),
        "noise_sd": units.unit * np.sqrt(variance(error - lean[who])),
        "scale": scales,
    }
    return Estimates(
        items=item_table(labels, units.restore(value), units.unit * sd),
        annotators=annotator_table(labels, {name: values[None] for name, values in about.items()}),
        extras=extras | {"averaging": np.stack([weights, biases, scales, variance(error)])},
    )


def true_values(units: RatingUnits, fit: RatingFit, seen: Tensor) -> np.ndarray:
    """The true values in the user's units, from the values that the crowd sees in standard units."""
    return units.restore(to_host(fit.raters.shift + fit.raters.gain * seen))


class RatingSummary:
    """What a fitted `RatingModel` says. `data` is in standard units, and `predicted` is f(x), (N,)."""

    def __init__(
        self, labels: Annotations, units: RatingUnits, data: CrowdData, fit: RatingFit, predicted: Tensor
    ) -> None:
        self.labels, self.units, self.fit, self.predicted = labels, units, fit, predicted
        self.data, self.form = data.replace(features=False), fit.form
        self.model = RatingModel(FixedValues(predicted), fit.form, fit.anchor)
        self.believed = beliefs(self.data, fit.raters, predicted, fit.form.robust)

    def point(self) -> Estimates:
        mean, variance = self.fit.raters.to_true(self.believed.mean, self.believed.variance)
        return self._estimates(mean, variance + self._common_doubt(), self._variables([self.fit.raters]))

    def _common_doubt(self) -> Tensor:
        """(N,) the variance that comes from not knowing the whole crowd's shift and gain."""
        return self.fit.errors.shift**2 + (self.fit.errors.gain * self.believed.mean) ** 2

    def posterior(self, draws: Draws, inference: str, seed: int) -> Estimates:
        labels, n_chains = self.labels, draws.n_chains
        draws = draws.thinned(_even(min(GROUP_VALUES // (3 * labels.n_annotators), len(draws)) // n_chains))
        few = draws.thinned(_even(_WORK // (N_NODES * labels.n_labels * n_chains)))
        draws = few if len(few) >= _ENOUGH_DRAWS and n_chains == 1 else draws
        middle = self.fit.raters.to_true(self.believed.mean, self.believed.variance)[0]
        mean, squares = torch.zeros_like(middle), torch.zeros_like(middle)
        with isolated(self.data.device), torch.no_grad():
            seed_torch(seed, self.data.device)
            everyone = [self._raters(values) for values in draws]
            walked = everyone if len(few) == len(draws) else [self._raters(values) for values in few]
            for raters in walked:
                believed = beliefs(self.data, raters, self.predicted, self.form.robust)
                # Without gold the shift and the gain keep their priors, whose part is known exactly.
                if self.data.labels.gold is None:
                    value, variance = believed.mean, believed.variance + self._common_doubt()
                else:
                    value, variance = raters.to_true(believed.mean, believed.variance)
                mean += (value - middle) / len(few)
                squares += ((value - middle) ** 2 + variance) / len(few)
            n_prior = min(_PRIOR_DRAWS, len(draws))
            prior = self._variables([self._raters({}) for _ in range(n_prior)])
        variables = self._variables(everyone)
        kept = self._groups(variables, prior, draws, inference)
        if 2 * n_chains * labels.n_labels > GROUP_VALUES:
            note = size_note([without_groups(CHECKS)])
            groups: Any = kept | {"posterior": kept["posterior"].assign_attrs(note=note)}
        else:
            thinning = (
                size_note([fewer_draws(CHECKS, len(few), len(draws))]) if len(few) < len(draws) else None
            )
            about: dict[str, Any] = {
                "units": self.units,
                "form": self.form,
                "inference": inference,
                "seed": seed,
            }
            groups = Posterior(
                rating_recipe(self.data, self.predicted, walked, few, thinning, **about), labels, kept
            )
        return replace(self._estimates(middle + mean, squares - mean**2, variables), posterior=groups)

    def _raters(self, values: Values) -> Raters:
        with Given(values):
            return self.model.raters(self.data.labels.gold is not None)

    def _variables(self, draws: list[Raters]) -> dict[str, np.ndarray]:
        """Draws in terms of the true value t and the user's units. Bias is the mean error on an average item."""
        many = Raters(*(torch.stack(part).cpu().double() for part in zip(*draws, strict=True)))
        typical, unit = float(self.believed.mean.median()), self.units.unit
        typical = float(self.believed.mean.clamp(typical - 10, typical + 10).mean())
        error = many.bias + many.scale * typical - (many.shift + many.gain * typical)[:, None]
        variables = {
            "bias": unit * error,
            "noise_sd": unit * many.noise,
            "scale": many.scale / many.gain[:, None],
            "item_sd": unit * many.gain * many.spread * self.form.spread_to_sd,
        }
        if self.data.labels.gold is not None:
            variables["shared_sd"] = unit * many.shared
        return {name: values.numpy() for name, values in variables.items()}

    def _estimates(self, mean: Tensor, variance: Tensor, variables: dict[str, np.ndarray]) -> Estimates:
        labels, units = self.labels, self.units
        slips = soundness(self.data, self.fit.raters, self.predicted, self.form.robust).cpu().numpy() < 0.5
        sd = units.unit * to_host(variance.clamp(min=0).sqrt())
        common = self.fit.raters.shared**2 + self._common_doubt().mean()
        extras = {"slips": np.flatnonzero(slips), "common_variance": common.detach().cpu().numpy()}
        if (gold := self.data.labels.gold) is not None:
            blind = beliefs(self.data.replace(gold=None), self.fit.raters, self.predicted, self.form.robust)
            extras["without_gold"] = true_values(units, self.fit, blind.mean[gold.isfinite()])
        return Estimates(
            items=item_table(labels, units.restore(mean.cpu().numpy()), sd),
            annotators=annotator_table(labels, variables, slips if self.form.robust else None),
            extras=extras,
        )

    def _groups(
        self, variables: dict[str, np.ndarray], prior: dict[str, np.ndarray], draws: Draws, inference: str
    ) -> dict[str, xr.Dataset]:
        """The groups that are small enough to make at once. `variables` are of `draws`."""
        coords = coordinates(self.labels)

        def drawn(values: dict[str, np.ndarray], axis: str, of: Draws | None) -> xr.Dataset:
            chains, named = (1, coords) if of is None else (of.n_chains, coords | {"draw": of.numbers()})
            shaped = {
                name: (("chain", "draw", axis)[: array.ndim + 1], array.reshape(chains, -1, *array.shape[1:]))
                for name, array in values.items()
            }
            return group(shaped, named, inference)

        groups = {"posterior": drawn(variables, "annotator", draws), "prior": drawn(prior, "annotator", None)}
        if isinstance(draws, ChainDraws):
            groups["sample_stats"] = sampler_group(draws.stats, draws.kept, inference)
        return groups


def _even(n_draws: int) -> int:
    """A guide's draws come in opposite pairs."""
    return max(2, n_draws - n_draws % 2)
