"""What the draws of any `LabelModel` say: its true values, its summaries, and the ArviZ groups.

Each group has a budget of time and memory, within which its draws are thinned.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.predictive import NODES, PriorDraws, latent_sites, log_likelihoods, replicates
from pplcrowd.inference.scope import isolated, seed_torch
from pplcrowd.inference.stored_draws import centre_of
from pplcrowd.inference.summary import fixed_classifier, over_draws, true_label_posterior
from pplcrowd.models.label_model import LabelModel, Values, is_per_item
from pplcrowd.results.latents import LatentNames, named_latents
from pplcrowd.results.packing import CannotPack, pack, unpack
from pplcrowd.results.posterior import (
    GROUP_VALUES,
    design_group,
    fewer_draws,
    group,
    sampler_group,
    size_note,
    without_groups,
    without_variables,
)
from pplcrowd.results.recipe import SUMMARY, Posterior, Recipe

ENOUGH_DRAWS = 100
"""For a 90% interval from quantiles, and for `az.loo`."""
_WORK = 60_000_000  # numbers computed for one group: about a second
_MOST_WORK = 400_000_000  # where that is what it takes to reach ENOUGH_DRAWS
_MOST_VALUES = 25_000_000  # likewise, in place of GROUP_VALUES
_SHORT_VALUES = 250_000  # in the short form of the posterior that a large run's file holds
_ITEM_WORK, _ITEM_DRAWS = 100_000_000, 200  # for the true values
_PRIOR_DRAWS = 200
_FEWEST_DRAWS = 20
_PLENTY_OF_DRAWS = 300  # thinning to this many changes no conclusion, and goes without a note
_SAMPLE = ("chain", "draw")


@dataclass(frozen=True)
class Summed:
    true_values: Tensor
    """(N, ...) the model's `posterior`, averaged over draws."""
    means: dict[str, np.ndarray]
    """The posterior mean of each of the model's summaries."""
    draws: dict[str, np.ndarray]
    """(S, ...) the draws of those that have at most one axis. S is 1 for a point estimate."""
    latents: xr.Dataset
    """The centre of each latent."""
    posterior: Mapping[str, xr.Dataset] | None
    """The ArviZ groups; None for a point estimate."""


def sum_up(
    model: LabelModel,
    data: CrowdData,
    draws: Draws,
    inference: str,
    *,
    labels: Annotations | None = None,
    true_values: Tensor | None = None,
) -> Summed:
    """All that a fit's `Estimates` need. The ArviZ groups of a built-in model are made when they are first read.

    Args:
        model, data: as they were fitted.
        draws: of the model's latents; one for a point estimate.
        inference: its name, for the groups' attributes.
        labels: the run's own, where `data` holds them in another form. They name the axes.
        true_values: takes the place of the model's own.
    """
    labels = labels or data.annotations
    with isolated(data.device), torch.no_grad(), fixed_classifier(model, data) as plain:
        if true_values is None:
            true_values = mean_true_values(model, plain, draws)
        export = Export(model, plain, draws, inference, true_values, labels)
        means, small = export.walk()
        latents = named_latents(model, labels, centre_of(draws))
        return Summed(true_values, means, small, latents, export.posterior(small) if len(draws) > 1 else None)


def mean_true_values(model: LabelModel, data: CrowdData, draws: Draws) -> Tensor:
    """The true values' posterior, over as many of the draws as there is time for."""
    cost = data.annotations.n_labels * model.cost + sum(value.numel() for value in next(iter(draws)).values())
    return true_label_posterior(model, data, at_most(draws, min(_ITEM_WORK // cost, _ITEM_DRAWS)))


def make_group(recipe: Recipe, labels: Annotations, name: str) -> xr.Dataset:
    """One group from what `Export.posterior` kept, made on the CPU. It has the same numbers each time."""
    with isolated(), torch.no_grad():
        model, data, draws = unpack(recipe.meta, recipe.arrays, labels)
        true_values = to_device(recipe.arrays["true_values"], data.device)
        export = Export(model, data, draws, recipe.meta["inference"], true_values, labels)
        if name == SUMMARY:
            return export.short_form(export.walk()[1])
        seed_torch(recipe.meta["seed"] + recipe.groups.index(name), data.device)
        return export.makers[name]()


def affordable(cost: int, size: int = 1) -> int:
    """How many draws there is time and space for, when each takes `cost` numbers to compute and `size` to keep."""
    cost, size = max(1, cost), max(1, size)
    usual = min(_WORK // cost, GROUP_VALUES // size)
    return max(usual, min(ENOUGH_DRAWS, _MOST_WORK // cost, _MOST_VALUES // size))


def at_most(draws: Draws, total: int) -> Draws:
    """About `total` draws over all chains; an even number, as a guide's come in opposite pairs."""
    each = -(-total // draws.n_chains)
    return draws.thinned(max(2, each + each % 2))


class Export:
    """Plans the groups from one draw, and makes each when asked. Use it inside `isolated` and `fixed_classifier`."""

    def __init__(
        self,
        model: LabelModel,
        data: CrowdData,
        draws: Draws,
        inference: str,
        true_values: Tensor,
        labels: Annotations,
    ) -> None:
        self.model, self.data, self.draws, self.inference = model, data, draws, inference
        self.true_values, self.labels = true_values, labels
        self.summary = model.summary(data, true_values)
        self.summaries = {name: value.shape for name, value in self.summary.of(next(iter(draws))).items()}
        self.small = [name for name, shape in self.summaries.items() if len(shape) <= 1]
        sites = latent_sites(model, data.labels)
        self.per_item = {name for name, site in sites.items() if is_per_item(site)}
        self.sites = {name: site["value"].shape for name, site in sites.items()}
        self.naming = LatentNames(model, labels, self.sites, self.per_item, self.summaries)
        self.cost = max(self.summary.cost, _size(self.summaries), _size(self.sites))
        self.makers: dict[str, Callable[[], xr.Dataset]] = {}
        """By group. Making one may use torch's generator."""
        self.n_values = 0
        self._cuts: list[str] = []
        self._plan()

    def walk(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The mean of each summary, and the draws of the small ones."""
        draws, totals = self.walked(self.draws), dict[str, Tensor]()
        stored = _Stored(draws)
        for _, found in over_draws(self.summary.of, draws, self.cost):
            stored.add({name: found[name] for name in self.small})
            for name, value in found.items():
                totals[name] = totals[name].add_(value.sum(0)) if name in totals else value.sum(0)
            del _, found, value  # or two draws of a large crowd would be held at once
        means = {
            name: np.ascontiguousarray(total.div_(len(draws)).cpu().numpy()).reshape(total.shape)
            for name, total in totals.items()
        }
        return means, {name: array.reshape(-1, *array.shape[2:]) for name, array in stored.arrays.items()}

    def posterior(self, small: Mapping[str, np.ndarray]) -> Mapping[str, xr.Dataset]:
        """The groups: made when they are read if the model can be made again, and else now."""
        try:
            meta, arrays = pack(self.model, self.data, self.draws, self.labels)
        except CannotPack:
            return self.all_groups()
        meta |= {"inference": self.inference, "seed": int(torch.randint(2**31, ()))}
        arrays["true_values"] = self.true_values.cpu().numpy().copy()
        kept = {"posterior": self.short_form(small)}
        if "sample_stats" in self.makers:
            kept["sample_stats"] = self.makers["sample_stats"]()
        names = [name for name in self.makers if name != "sample_stats"]
        note = size_note(self._cuts) if self._cuts else None
        return Posterior(Recipe(names, self.n_values, note, meta, arrays), self.labels, kept)

    def all_groups(self) -> dict[str, xr.Dataset]:
        groups = {name: make() for name, make in self.makers.items()}
        if self._cuts:
            groups["posterior"] = groups["posterior"].assign_attrs(note=size_note(self._cuts))
        return groups

    def short_form(self, small: Mapping[str, np.ndarray]) -> xr.Dataset:
        """The posterior of the small summaries alone, from what `walk` gave."""
        walked = self.walked(self.draws)
        kept = at_most(walked, max(ENOUGH_DRAWS, _SHORT_VALUES // max(1, _size(self.summaries, self.small))))
        picks = np.isin(walked.numbers(), kept.numbers())
        in_chains = {
            name: draws.reshape(walked.n_chains, -1, *draws.shape[1:]) for name, draws in small.items()
        }
        return self._group(
            {name: (self.naming.dims[name], draws[:, picks]) for name, draws in in_chains.items()}, kept
        )

    def _plan(self) -> None:
        model, n_labels, n_items = self.model, self.data.annotations.n_labels, len(self.data)
        kept = self._plan_latents("posterior", self.draws)
        if stats := getattr(self.draws, "stats", None):
            self.makers["sample_stats"] = lambda: sampler_group(stats, kept.numbers(), self.inference)
        if min(_WORK // self.cost, GROUP_VALUES // max(1, _size(self.summaries))) >= ENOUGH_DRAWS:
            self._plan_latents("prior", PriorDraws(model, self.data, _PRIOR_DRAWS))
        n_units = n_labels if model.unit == "given" else n_items
        rooms = {
            "log_likelihood": affordable(
                n_labels * model.cost * (NODES if self.per_item else 1) + self.cost, n_units
            )
        }
        if model.simulation_cost is not None:  # a label is a byte, and is quickly drawn
            rooms["posterior_predictive"] = affordable(
                (n_labels * model.simulation_cost + self.cost) // 4, n_labels // 4
            )
        if min(rooms.values()) >= ENOUGH_DRAWS:  # `az.loo_pit` needs the same draws in both
            rooms = dict.fromkeys(rooms, min(rooms.values()))
        if rooms["log_likelihood"] >= ENOUGH_DRAWS:
            scored = at_most(self.draws, rooms["log_likelihood"])
            self.makers["log_likelihood"] = partial(self._likelihoods, scored)
            self.n_values += len(scored) * n_units
            self._note_thinning("log_likelihood", scored)
        if rooms.get("posterior_predictive", 0) >= _FEWEST_DRAWS:
            simulated = at_most(self.draws, rooms["posterior_predictive"])
            self.makers["posterior_predictive"] = partial(self._replicates, simulated)
            self.n_values += len(simulated) * (n_units + n_labels // 4)
        if n_labels <= GROUP_VALUES // 10:
            design = self.labels if self.labels.n_labels == n_labels else self.data.annotations
            self.makers["observed_data"] = self._observed
            self.makers["constant_data"] = partial(design_group, design, self.inference)
        if absent := [name for name in ("prior", *rooms, "observed_data") if name not in self.makers]:
            self._cuts.append(without_groups(absent))

    def _plan_latents(self, name: str, draws: Draws) -> Draws:
        """Add the group of the summaries and the model's own latents. Gives the draws that it keeps."""
        room, kept = affordable(1, _size(self.summaries)), self.walked(draws)
        summaries = list(self.summaries) if room >= ENOUGH_DRAWS else self.small
        kept = at_most(kept, room) if room >= ENOUGH_DRAWS else kept
        by_size = sorted(self.naming.names, key=lambda site: self.sites[site].numel())
        totals = np.cumsum([self.sites[site].numel() for site in by_size])
        sites = by_size[: int((totals <= GROUP_VALUES // 2 // len(kept)).sum())]
        self.makers[name] = partial(self._latents, kept, summaries, sites)
        self.n_values += len(kept) * (_size(self.summaries, summaries) + _size(self.sites, sites))
        if name == "posterior":
            self._note_thinning(name, kept)
            left_out = [each for each in self.summaries if each not in summaries]
            if left_out := left_out + [self.naming.names[site] for site in by_size[len(sites) :]]:
                self._cuts.append(without_variables(left_out))
        return kept

    def walked(self, draws: Draws) -> Draws:
        """Those of the draws that are summed up."""
        return at_most(draws, max(_FEWEST_DRAWS, affordable(self.cost, _size(self.summaries, self.small))))

    def _latents(self, draws: Draws, summaries: list[str], sites: list[str]) -> xr.Dataset:
        stored, names = _Stored(draws), self.naming.names
        for values, found in over_draws(self.summary.of, draws, self.cost):
            stored.add(
                {name: found[name] for name in summaries} | {names[site]: values[site] for site in sites}
            )
            del values, found  # or two draws of a large crowd would be held at once
        return self._group(
            {name: (self.naming.dims[name], array) for name, array in stored.arrays.items()}, draws
        )

    def _likelihoods(self, draws: Draws) -> xr.Dataset:
        def of(values: Values) -> dict[str, Tensor]:
            return {"labels": log_likelihoods(self.model, self.data, values, self.per_item)}

        return self._of_labels(of, draws, self.model.cost)

    def _replicates(self, draws: Draws) -> xr.Dataset:
        def of(values: Values) -> dict[str, Tensor]:
            return self._with_statistic(replicates(self.model, self.data, values))

        return self._of_labels(of, draws, self.model.simulation_cost or 1)

    def _observed(self) -> xr.Dataset:
        found = self._with_statistic(self.model.observed(self.data.labels))
        if "posterior_predictive" not in self.makers:
            found.pop("labels", None)
        variables = {name: (self._axes(name), value.cpu().numpy()) for name, value in found.items()}
        return group(variables, self.naming.coords, self.inference)

    def _with_statistic(self, label: Tensor) -> dict[str, Tensor]:
        statistic = self.model.statistic(label, self.data.labels)
        if not label.is_floating_point():
            label = label.to(
                torch.int8 if self.data.sizes.n_classes <= 128 or label.dim() > 1 else torch.int16
            )
        return {"label": label} | ({} if statistic is None else {"labels": statistic})

    def _axes(self, name: str) -> tuple[str, ...]:
        """`label` has an entry for each label that was given, and `labels` one for each independent unit."""
        return self.model.dims.get("label", ("given",)) if name == "label" else (self.model.unit,)

    def _of_labels(
        self, function: Callable[[Values], dict[str, Tensor]], draws: Draws, cost: int
    ) -> xr.Dataset:
        stored = _Stored(draws)
        for _, found in over_draws(function, draws, self.data.annotations.n_labels * cost + self.cost):
            stored.add(found)
        return self._group({name: (self._axes(name), array) for name, array in stored.arrays.items()}, draws)

    def _group(self, variables: dict[str, Any], draws: Draws) -> xr.Dataset:
        in_chains = {name: (_SAMPLE + dims, array) for name, (dims, array) in variables.items()}
        return group(in_chains, self.naming.coords | {"draw": draws.numbers()}, self.inference)

    def _note_thinning(self, name: str, kept: Draws) -> None:
        if len(kept) < min(len(self.draws), _PLENTY_OF_DRAWS):
            self._cuts.append(fewer_draws([name], len(kept), len(self.draws)))


def _size(shapes: Mapping[str, torch.Size], names: list[str] | None = None) -> int:
    return sum(shapes[name].numel() for name in (shapes if names is None else names))


class _Stored:
    """Arrays (chain, draw, ...) filled run by run. A list of small parts would fragment the heap badly."""

    def __init__(self, draws: Draws) -> None:
        self.shape, self.done = (draws.n_chains, draws.n_draws), 0
        self.arrays: dict[str, np.ndarray] = {}

    def add(self, parts: Mapping[str, Tensor]) -> None:
        first = self.done
        for name, tensor in parts.items():
            part, self.done = tensor.cpu().numpy(), first + len(tensor)
            if name not in self.arrays:
                self.arrays[name] = np.empty(self.shape + part.shape[1:], part.dtype)
            self.arrays[name].reshape(-1, *part.shape[1:])[first : self.done] = part
