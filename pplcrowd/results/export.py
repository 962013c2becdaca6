"""The ArviZ groups of a classification fit, each within a budget of time and memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.nuts import ChainDraws
from pplcrowd.inference.predictive import ItemLikelihood, PriorDraws, Replicator, latent_sites
from pplcrowd.inference.scope import Values, is_per_item
from pplcrowd.inference.summary import Reliability, over_draws
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.results.posterior import (
    GROUP_VALUES,
    fewer_draws,
    group,
    size_note,
    storable,
    without_groups,
    without_variables,
)

ENOUGH_DRAWS = 100
"""For a 90% interval from quantiles, and for `az.loo`."""
_WORK = 60_000_000  # numbers computed for one group: about a second
_MOST_WORK = 400_000_000  # where that is what it takes to reach ENOUGH_DRAWS
_MOST_VALUES = 25_000_000  # likewise, in place of GROUP_VALUES
_CHECK_DRAWS = 200  # of the prior and the posterior predictive
_FEWEST_DRAWS = 20
_SAMPLE = ("chain", "draw")
_MATRIX = ("annotator", "true_class", "given_class")


def affordable(cost: int, size: int = 1) -> int:
    """How many draws there is room for, when each takes `cost` numbers to compute and `size` to keep."""
    usual = min(_WORK // cost, GROUP_VALUES // size)
    return max(usual, min(ENOUGH_DRAWS, _MOST_WORK // cost, _MOST_VALUES // size))


def at_most(draws: Draws, total: int) -> Draws:
    """About `total` draws over all chains; an even number, as a guide's come in opposite pairs."""
    each = -(-total // draws.n_chains)
    return draws.thinned(max(2, each + each % 2))


@dataclass(frozen=True)
class Annotators:
    """What one walk over the draws found."""

    confusions: Tensor
    """(R, C, C) the mean."""
    accuracy: Tensor
    """(S, R) every draw that was walked."""
    group: xr.Dataset


class Export:
    """Makes the groups, and in `notes` says what it thinned or left out. Use it under `fixed_classifier`."""

    def __init__(self, model: CrowdModel, data: CrowdData, reliability: Reliability, inference: str) -> None:
        self.model, self.data, self.reliability, self.inference = model, data, reliability, inference
        labels = data.annotations
        self.coords = {"annotator": labels.annotator_ids, "item": labels.item_ids}
        self.coords |= {"true_class": labels.classes, "given_class": labels.classes}
        sites = latent_sites(model, data.labels)
        self.per_item = {name for name, site in sites.items() if is_per_item(site)}
        self.latents = {
            name: (site["value"].numel(), self._dims(name, tuple(site["value"].shape)))
            for name, site in sites.items()
        }
        self.cost = max(reliability.cost, sum(size for size, _ in self.latents.values()))
        self.notes: list[str] = []

    def annotators(self, draws: Draws, name: str = "posterior") -> Annotators:
        """The group of `accuracy`, `confusion` and the model's own latents."""
        sizes, given = self.data.sizes, draws
        draws = at_most(draws, max(_FEWEST_DRAWS, affordable(self.cost, sizes.n_annotators)))
        room = affordable(1, sizes.n_annotators * sizes.n_classes**2)
        with_confusion = room >= ENOUGH_DRAWS
        kept = at_most(draws, room) if with_confusion else draws
        names = self._latents_within(GROUP_VALUES // 2 // len(kept))
        keep = torch.from_numpy(np.tile(np.isin(draws.numbers(), kept.numbers()), draws.n_chains))
        total = self.reliability.prevalence.new_zeros(sizes.n_annotators, sizes.n_classes, sizes.n_classes)
        accuracy, stored, done = total.new_empty(len(draws), sizes.n_annotators), _Stored(kept), 0
        for values, (confusion, right) in over_draws(self.reliability, draws, self.cost):
            total += confusion[0] if len(confusion) == 1 else confusion.sum(0)
            run, done = slice(done, done + len(right)), done + len(right)
            accuracy[run] = right
            found = {"accuracy": right, **({"confusion": confusion} if with_confusion else {})}
            found |= {latent: values[latent] for latent in names}
            stored.add({key: value.cpu()[keep[run]].numpy() for key, value in found.items()})
            del values, confusion, found  # or two draws of a large crowd would be held at once
        dims = {"accuracy": ("annotator",), "confusion": _MATRIX} | {n: self.latents[n][1] for n in names}
        shown = self._short_names(dims)
        variables = {shown[key]: (_SAMPLE + dims[key], array) for key, array in stored.arrays.items()}
        if name == "posterior":
            self._note_thinning(name, kept, given)
            left_out = ["confusion"] * (not with_confusion) + [n for n in self.latents if n not in names]
            if left_out:
                self.notes.append(without_variables([n.split(".")[-1] for n in left_out]))
        return Annotators(total.div_(len(draws)), accuracy, self._group(variables, kept))

    def groups(self, draws: Draws, posterior: xr.Dataset) -> dict[str, xr.Dataset]:
        """Every group there is room for, given the one that `annotators` made."""
        model, data, labels = self.model, self.data, self.data.annotations
        groups, small = {"posterior": posterior}, np.min_scalar_type(-labels.n_classes)
        if isinstance(draws, ChainDraws):
            kept = posterior["draw"].to_numpy()
            stats = {name: (_SAMPLE, values[:, kept]) for name, values in draws.stats.items()}
            divergences = int(draws.stats["diverging"].sum())
            groups["sample_stats"] = group(stats, {"draw": kept}, self.inference, divergences=divergences)
        cells = labels.n_annotators * labels.n_classes**2
        if min(_WORK // self.cost, GROUP_VALUES // cells) >= ENOUGH_DRAWS:
            groups["prior"] = self.annotators(PriorDraws(model, data, _CHECK_DRAWS), "prior").group
        likelihood = ItemLikelihood(model, data, self.per_item)
        if (room := affordable(likelihood.cost, labels.n_items)) >= ENOUGH_DRAWS:
            thinned = at_most(draws, room)
            self._note_thinning("log_likelihood", thinned, draws)
            values = self._walk(likelihood, thinned, likelihood.cost // likelihood.nodes)
            groups["log_likelihood"] = self._group({"labels": ((*_SAMPLE, "item"), values)}, thinned)
        replicator = Replicator(model, data)
        if (room := affordable(replicator.cost + self.cost, labels.n_labels)) >= _FEWEST_DRAWS:
            thinned = at_most(draws, min(room, _CHECK_DRAWS))
            values = self._walk(replicator, thinned, replicator.cost, small)
            groups["posterior_predictive"] = self._group({"label": ((*_SAMPLE, "given"), values)}, thinned)
        if labels.n_labels <= GROUP_VALUES // 10:
            observed = {"label": (("given",), labels.label.astype(small))}
            groups["observed_data"] = group(observed, {}, self.inference)
            groups["constant_data"] = self._design()
        absent = [
            n for n in ("prior", "log_likelihood", "posterior_predictive", "observed_data") if n not in groups
        ]
        if absent:
            self.notes.append(without_groups(absent))
        if self.notes:
            groups["posterior"] = posterior.assign_attrs(note=size_note(self.notes))
        return groups

    def _design(self) -> xr.Dataset:
        """Whose label on which item each `given` is, as positions in the coordinates."""
        labels = self.data.annotations
        positions = {
            f"{name}_index": getattr(labels, name).astype(np.int32) for name in ("item", "annotator")
        }
        design = group({name: (("given",), values) for name, values in positions.items()}, {}, self.inference)
        return design.assign_coords(
            {n: storable(self.coords[n]) for n in ("item", "annotator", "given_class")}
        )

    def _walk(
        self, function: Callable[[Values], tuple[Tensor]], draws: Draws, cost: int, dtype: Any = None
    ) -> np.ndarray:
        stored = _Stored(draws)
        for _, (found,) in over_draws(function, draws, cost + self.cost):
            part = found.cpu().numpy()
            stored.add({"": part.astype(dtype or part.dtype, copy=False)})
        return stored.arrays[""]

    def _group(self, variables: dict[str, Any], draws: Draws) -> xr.Dataset:
        return group(variables, self.coords | {"draw": draws.numbers()}, self.inference)

    def _note_thinning(self, name: str, kept: Draws, draws: Draws) -> None:
        if len(kept) < len(draws):
            self.notes.append(fewer_draws([name], len(kept), len(draws)))

    def _latents_within(self, room: int) -> list[str]:
        """The smallest latents that together have at most `room` numbers."""
        names = sorted(self.latents, key=lambda name: self.latents[name][0])
        totals = np.cumsum([self.latents[name][0] for name in names])
        return [name for name, total in zip(names, totals, strict=True) if total <= room]

    def _short_names(self, dims: dict[str, tuple[str, ...]]) -> dict[str, str]:
        """The site annotators.ability is shown as ability, unless something else has that name."""
        taken = [*_SAMPLE, *self.coords, *{dim for axes in dims.values() for dim in axes}]
        taken += [name.split(".")[-1] for name in dims]
        return {name: short if taken.count(short := name.split(".")[-1]) == 1 else name for name in dims}

    def _dims(self, site: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        """The axes' names that the latent's module declares; else those that the axes' lengths leave no doubt of."""
        path, _, name = site.rpartition(".")
        first = ("item",) if site in self.per_item else ()
        try:
            owner = self.model.get_submodule(path or "annotators")
        except AttributeError:
            owner = None
        declared = ("true_class",) if site == "predictor.prevalence" else getattr(owner, "dims", {}).get(name)
        if declared is not None:
            declared = tuple(declared) if tuple(declared[:1]) == first or not first else (*first, *declared)
            if _fits(declared, shape, self.coords):
                return declared
        sizes, dims = self.data.sizes, list(first)
        for axis, length in list(enumerate(shape))[len(first) :]:
            guesses = [dim for dim in _MATRIX if dim not in dims and len(self.coords[dim]) == length]
            sure = guesses and sizes.n_annotators != sizes.n_classes
            dims.append(guesses[0] if sure else f"{site.removeprefix('annotators.')}_dim_{axis}")
        return tuple(dims)


def _fits(dims: tuple[str, ...], shape: tuple[int, ...], coords: dict[str, Any]) -> bool:
    return len(set(dims)) == len(dims) == len(shape) and all(
        dim not in coords or len(coords[dim]) == length for dim, length in zip(dims, shape, strict=True)
    )


class _Stored:
    """Arrays (chain, draw, ...) filled run by run. A list of small parts would fragment the heap badly."""

    def __init__(self, draws: Draws) -> None:
        self.shape, self.done = (draws.n_chains, draws.n_draws), 0
        self.arrays: dict[str, np.ndarray] = {}

    def add(self, parts: dict[str, np.ndarray]) -> None:
        for name, part in parts.items():
            if name not in self.arrays:
                self.arrays[name] = np.empty(self.shape + part.shape[1:], part.dtype)
            self.arrays[name].reshape(-1, *part.shape[1:])[self.done : self.done + len(part)] = part
        self.done += len(part)
