"""A model's latents under short names, with the user's ids and class names on their axes."""

from collections.abc import Collection, Mapping
from typing import Any

import xarray as xr
from torch import nn

from pplcrowd.data.annotations import Annotations
from pplcrowd.models.label_model import Values
from pplcrowd.results.result import Result
from pplcrowd.results.tables import coordinates, with_coords

MATRIX = ("annotator", "true_class", "given_class")


class LatentNames:
    """`names` says what each site is called, `dims` what the axes of each name are, and `coords` labels the axes.

    A site that has the very name of one of the model's `summaries` is left out, and so is a latent confusion matrix.
    """

    def __init__(
        self,
        model: nn.Module,
        labels: Annotations,
        shapes: Mapping[str, Any],
        per_item: Collection[str],
        summaries: Collection[str] = (),
    ) -> None:
        self.model, self.per_item = model, per_item
        self.coords: dict[str, Any] = coordinates(labels) | getattr(
            getattr(model, "sizes", None), "feature_names", {}
        )
        for module in model.modules():
            self.coords |= getattr(module, "coords", {})
        repeated = {*summaries, *(["annotators.confusion"] if "confusion" in summaries else [])}
        dims = {
            site: self._dims(site, tuple(shape)) for site, shape in shapes.items() if site not in repeated
        }
        declared = getattr(model, "dims", {})
        taken = [
            "chain",
            "draw",
            *(name for name in declared if name not in shapes),
            *summaries,
            *self.coords,
        ]
        taken += [*{dim for axes in dims.values() for dim in axes}, *(site.split(".")[-1] for site in dims)]
        # The site annotators.ability is shown as ability, unless something else has that name.
        self.names = {
            site: short if taken.count(short := site.split(".")[-1]) == 1 else site for site in dims
        }
        self.dims = {name: declared.get(name, ()) for name in summaries} | {
            self.names[site]: dims[site] for site in dims
        }

    def _dims(self, site: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        """The axes' names that the latent's module declares; else those that the axes' lengths leave no doubt of."""
        path, _, name = site.rpartition(".")
        first = ("item",) if site in self.per_item else ()
        try:
            owner = self.model.get_submodule(path or ("annotators" if first else ""))
        except AttributeError:
            owner = None
        declared = ("true_class",) if site == "predictor.prevalence" else getattr(owner, "dims", {}).get(name)
        if declared is not None:
            declared = tuple(declared) if tuple(declared[:1]) == first or not first else (*first, *declared)
            if self._fits(declared, shape):
                return declared
        dims, lengths = list(first), {dim: len(self.coords[dim]) for dim in MATRIX if dim in self.coords}
        for axis, length in list(enumerate(shape))[len(first) :]:
            guesses = [dim for dim in lengths if dim not in dims and lengths[dim] == length]
            sure = guesses and lengths["annotator"] != lengths.get("true_class")
            dims.append(guesses[0] if sure else f"{site.removeprefix('annotators.')}_dim_{axis}")
        return tuple(dims)

    def _fits(self, dims: tuple[str, ...], shape: tuple[int, ...]) -> bool:
        return len(set(dims)) == len(dims) == len(shape) and all(
            dim not in self.coords or len(self.coords[dim]) == length
            for dim, length in zip(dims, shape, strict=True)
        )


def named_latents(model: nn.Module, labels: Annotations, values: Values) -> xr.Dataset:
    """One value of each latent. A variable's attribute "site" is its name in the Pyro model."""
    own: Any = getattr(getattr(model, "annotators", None), "item_priors", dict)()
    naming = LatentNames(model, labels, {site: value.shape for site, value in values.items()}, own)
    dataset = xr.Dataset(
        {
            naming.names[site]: (
                naming.dims[naming.names[site]],
                value.detach().cpu().numpy(),
                {"site": site},
            )
            for site, value in values.items()
        }
    )
    return with_coords(dataset, naming.coords)


def with_estimates(result: Result, latents: xr.Dataset, has_features: bool) -> xr.Dataset:
    """The model's own latents, after what every method estimates of the annotators."""
    table = result.annotators
    names = [name for name in table.columns if f"{name}_low" in table]
    found = xr.Dataset(
        {name: ("annotator", table[name].to_numpy()) for name in names}, {"annotator": table.index.to_numpy()}
    )
    if result.confusions is not None:
        found["confusion"] = result.confusions
        if not (latents or has_features):  # EM keeps no latents, and its class shares are those of its labels
            found["prevalence"] = ("true_class", result.probabilities.to_numpy(float).mean(0))
    shared = [dim for dim in latents.coords if dim in found.coords]
    return found.merge(latents.drop_vars(shared), compat="override", join="exact")
