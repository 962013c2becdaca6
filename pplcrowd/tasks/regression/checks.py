"""The ArviZ groups by which a fit to ratings is checked. They are made from its draws when they are first read."""

import math
from dataclasses import asdict

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.scope import isolated, seed_torch
from pplcrowd.results.posterior import design_group, group
from pplcrowd.results.recipe import Recipe
from pplcrowd.results.tables import coordinates
from pplcrowd.tasks.regression.em import beliefs
from pplcrowd.tasks.regression.model import Form, simulate_ratings
from pplcrowd.tasks.regression.true_value import Raters
from pplcrowd.tasks.regression.units import RatingUnits

CHECKS = ("log_likelihood", "posterior_predictive")
_CPU = torch.device("cpu")


def rating_recipe(
    data: CrowdData,
    predicted: Tensor,
    raters: list[Raters],
    draws: Draws,
    note: str | None,
    *,
    units: RatingUnits,
    form: Form,
    inference: str,
    seed: int,
) -> Recipe:
    """`data` is in standard units, `predicted` is f(x), and `raters` has the values of each of the `draws`."""
    tensors = {
        name: torch.stack(part) for name, part in zip(Raters._fields, zip(*raters, strict=True), strict=True)
    }
    tensors |= {"predicted": predicted, "gold": data.labels.gold, "weight": data.labels.weight}  # type: ignore[dict-item]
    arrays = {name: value.detach().cpu().numpy() for name, value in tensors.items() if value is not None}
    meta = {
        "units": asdict(units),
        "robust": form.robust,
        "inference": inference,
        "seed": seed,
        "chains": draws.n_chains,
    }
    n_values = 2 * len(raters) * (data.annotations.n_labels + len(data))
    return Recipe(
        "ratings",
        [*CHECKS, "observed_data", "constant_data"],
        n_values,
        note,
        meta,
        arrays | {"draw": draws.numbers()},
    )


def make_group(recipe: Recipe, labels: Annotations, name: str) -> xr.Dataset:
    meta, arrays = recipe.meta, recipe.arrays
    coords, inference = coordinates(labels) | {"draw": arrays["draw"]}, meta["inference"]
    counts = np.bincount(labels.item)

    def mean_rating(ratings: np.ndarray) -> np.ndarray:
        return np.add.reduceat(ratings, np.cumsum(counts) - counts, axis=-1) / counts

    def in_chains(axis: str, values: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        return ("chain", "draw", axis), values.reshape(meta["chains"], -1, values.shape[-1])

    if name == "constant_data":
        return design_group(labels, inference)
    if name == "observed_data":
        return group(
            {"label": (("given",), labels.label), "labels": (("item",), mean_rating(labels.label))},
            coords,
            inference,
        )
    units, gold, weight = RatingUnits(**meta["units"]), arrays.get("gold"), arrays.get("weight")
    standard = units.standardise(CrowdData(labels)).annotations
    data, predicted = CrowdData(standard, gold=gold, weight=weight), to_device(arrays["predicted"], _CPU)
    draws = [
        Raters(*parts)
        for parts in zip(*(to_device(arrays[field], _CPU) for field in Raters._fields), strict=True)
    ]
    with isolated(), torch.no_grad():
        if name == "log_likelihood":
            values = np.stack(
                [beliefs(data, each, predicted, meta["robust"]).log_likelihood.numpy() for each in draws]
            )
            n_values = np.bincount(labels.item, weight) + (0 if gold is None else np.isfinite(gold))
            return group(
                {"labels": in_chains("item", values - n_values * math.log(units.unit))}, coords, inference
            )
        seed_torch(meta["seed"], _CPU)
        values = np.stack(
            [simulate_ratings(each, predicted, data.labels, meta["robust"]).numpy() for each in draws]
        )
    ratings = units.restore(values)
    return group(
        {"label": in_chains("given", ratings), "labels": in_chains("item", mean_rating(ratings))},
        coords,
        inference,
    )
