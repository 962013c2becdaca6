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
from pplcrowd.inference.predictive import ItemLikelihood, PriorDraws, Replicator, latent_sites
from pplcrowd.inference.summary import Reliability, over_draws
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Values, is_per_item
from pplcrowd.results.latents import MATRIX, LatentNames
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

ENOUGH_DRAWS = 100
"""For a 90% interval from quantiles, and for `az.loo`."""
_WORK = 60_000_000  # numbers computed for one group: about a second
_MOST_WORK = 400_000_000  # where that is what it takes to reach ENOUGH_DRAWS
_MOST_VALUES = 25_000_000  # likewise, in place of GROUP_VALUES
_SUMMARY_VALUES = 250_000
_CHECK_DRAWS = 200  # of the prior
_FEWEST_DRAWS = 20
_PLENTY_OF_DRAWS = 300  # thinning to this many changes no conclusion, and goes without a note
_SAMPLE = ("chain", "draw")


def affordable(cost: int, size: int = 1) -> int:
    """How many draws there is room for, when each takes `cost` numbers to compute and `size` to keep."""
    cost, size = max(1, cost), max(1, size)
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


class Export:
    """Plans the groups without walking a draw, and makes each when asked.

    Use it inside `isolated` and under `fixed_classifier`. `probabilities`, (N, C), are the true labels'.
    """

    def __init__(
        self, model: CrowdModel, data: CrowdData, draws: Draws, inference: str, probabilities: Tensor
    ) -> None:
        self.model, self.data, self.draws, self.inference = model, data, draws, inference
        self.probabilities, self.reliability = probabilities, self._reliability(probabilities)
        sites = latent_sites(model, data.labels)
        self.per_item = {name for name, site in sites.items() if is_per_item(site)}
        shapes = {name: site["value"].shape for name, site in sites.items()}
        self.naming = LatentNames(model, data.annotations, shapes, self.per_item)
        self.sizes = {name: shape.numel() for name, shape in shapes.items()}
        self.cost = max(self.reliability.cost, sum(self.sizes.values()))
        self.makers: dict[str, Callable[[], xr.Dataset]] = {}
        """By group. Making one may use torch's generator."""
        self.n_values = 0
        self._cuts: list[str] = []
        self._plan()

    @property
    def note(self) -> str | None:
        """What was thinned or left out."""
        return size_note(self._cuts) if self._cuts else None

    def annotators(self) -> Annotators:
        draws, sizes = self._walked(self.draws), self.data.sizes
        total = self.probabilities.new_zeros(sizes.n_annotators, sizes.n_classes, sizes.n_classes)
        accuracy, done = total.new_empty(len(draws), sizes.n_annotators), 0
        for values, (confusion, right) in over_draws(self.reliability, draws, self.cost):
            total += confusion[0] if len(confusion) == 1 else confusion.sum(0)
            accuracy[done : done + len(right)], done = right, done + len(right)
            del values, confusion  # or two draws of a large crowd would be held at once
        return Annotators(total.div_(len(draws)), accuracy)

    def summary(self, found: Annotators | None = None) -> xr.Dataset:
        """The posterior of `accuracy` alone, for a run's file. It is empty if that would take minutes."""
        walked, n_annotators = self._walked(self.draws), self.data.sizes.n_annotators
        if found is None and self.cost * len(walked) > _MOST_WORK:
            return self._group({}, walked)
        kept = at_most(walked, max(ENOUGH_DRAWS, _SUMMARY_VALUES // n_annotators))
        found = found or self.annotators()
        accuracy = found.accuracy.cpu().numpy().reshape(walked.n_chains, -1, n_annotators)
        accuracy = accuracy[:, np.isin(walked.numbers(), kept.numbers())]
        return self._group({"accuracy": ((*_SAMPLE, "annotator"), accuracy)}, kept)

    def _reliability(self, probabilities: Tensor) -> Any:
        return Reliability(self.model, self.data, probabilities)

    def _plan(self) -> None:
        labels = self.data.annotations
        kept = self._plan_latents("posterior", self.draws)
        if stats := getattr(self.draws, "stats", None):
            self.makers["sample_stats"] = lambda: sampler_group(stats, kept.numbers(), self.inference)
        wanted = self._plan_checks()
        if labels.n_labels <= GROUP_VALUES // 10:
            self.makers["observed_data"] = self._observed
            self.makers["constant_data"] = lambda: design_group(labels, self.inference)
        if absent := [name for name in (*wanted, "observed_data") if name not in self.makers]:
            self._cuts.append(without_groups(absent))

    def _plan_checks(self) -> tuple[str, ...]:
        """Add the groups by which a model is checked, where there is room. Gives the names of all of them."""
        model, data, labels = self.model, self.data, self.data.annotations
        cells = labels.n_annotators * labels.n_classes**2
        if min(_WORK // self.cost, GROUP_VALUES // cells) >= ENOUGH_DRAWS:
            self._plan_latents("prior", PriorDraws(model, data, _CHECK_DRAWS))
        likelihood, replicator = ItemLikelihood(model, data, self.per_item), Replicator(model, data)
        rooms = {
            "log_likelihood": (affordable(likelihood.cost, labels.n_items), ENOUGH_DRAWS),
            # A label is a byte, and is quickly drawn.
            "posterior_predictive": (
                affordable((replicator.cost + self.cost) // 4, labels.n_labels // 4),
                _FEWEST_DRAWS,
            ),
        }
        draws = {name: at_most(self.draws, room) for name, (room, least) in rooms.items() if room >= least}
        if len(draws) == 2 and (room := min(room for room, _ in rooms.values())) >= ENOUGH_DRAWS:
            # `az.loo_pit` needs the same draws in both.
            draws = dict.fromkeys(draws, at_most(self.draws, room))
        if (scored := draws.get("log_likelihood")) is not None:
            self.makers["log_likelihood"] = lambda: self._likelihoods(likelihood, scored)
            self.n_values += len(scored) * labels.n_items
            self._note_thinning("log_likelihood", scored)
        if (simulated := draws.get("posterior_predictive")) is not None:
            self.makers["posterior_predictive"] = lambda: self._replicates(replicator, simulated)
            self.n_values += len(simulated) * (labels.n_items + labels.n_labels // 4)
        return ("prior", *rooms)

    def _plan_latents(self, name: str, draws: Draws) -> Draws:
        """Add the group of `accuracy`, `confusion` and the model's own latents. Gives the draws that it keeps."""
        sizes, walked = self.data.sizes, self._walked(draws)
        cells = sizes.n_annotators * sizes.n_classes**2
        with_confusion = (room := affordable(1, cells)) >= ENOUGH_DRAWS
        kept = at_most(walked, room) if with_confusion else walked
        by_size = sorted(self.sizes, key=self.sizes.__getitem__)
        totals = np.cumsum([self.sizes[site] for site in by_size])
        sites = by_size[: int((totals <= GROUP_VALUES // 2 // len(kept)).sum())]
        self.makers[name] = lambda: self._latents(kept, sites, with_confusion)
        per_draw = sizes.n_annotators + with_confusion * cells + sum(self.sizes[site] for site in sites)
        self.n_values += len(kept) * per_draw
        if name == "posterior":
            self._note_thinning(name, kept)
            left_out = [self.naming.names[site] for site in self.sizes if site not in sites]
            if left_out := ["confusion"] * (not with_confusion) + left_out:
                self._cuts.append(without_variables(left_out))
        return kept

    def _walked(self, draws: Draws) -> Draws:
        return at_most(draws, max(_FEWEST_DRAWS, affordable(self.cost, self.data.sizes.n_annotators)))

    def _latents(self, draws: Draws, sites: list[str], with_confusion: bool) -> xr.Dataset:
        stored, names = _Stored(draws), self.naming.names
        for values, (confusion, right) in over_draws(self.reliability, draws, self.cost):
            found = {"accuracy": right, **({"confusion": confusion} if with_confusion else {})}
            found |= {names[site]: values[site] for site in sites}
            stored.add({name: value.cpu().numpy() for name, value in found.items()})
            del values, confusion, found  # or two draws of a large crowd would be held at once
        dims = {"accuracy": ("annotator",), "confusion": MATRIX}
        dims |= {names[site]: self.naming.dims[site] for site in sites}
        return self._group(
            {name: (_SAMPLE + dims[name], array) for name, array in stored.arrays.items()}, draws
        )

    def _likelihoods(self, likelihood: ItemLikelihood, draws: Draws) -> xr.Dataset:
        values = self._walk(likelihood, draws, likelihood.cost // likelihood.nodes)
        return self._group({"labels": ((*_SAMPLE, "item"), values)}, draws)

    def _replicates(self, replicator: Replicator, draws: Draws) -> xr.Dataset:
        label = self._walk(replicator, draws, replicator.cost, np.min_scalar_type(-self.data.sizes.n_classes))
        agreement = np.stack([[self._agreement(draw) for draw in chain] for chain in label])
        return self._group(
            {"label": ((*_SAMPLE, "given"), label), "labels": ((*_SAMPLE, "item"), agreement)}, draws
        )

    def _observed(self) -> xr.Dataset:
        labels = self.data.annotations
        variables = {"label": (("given",), labels.label.astype(np.min_scalar_type(-labels.n_classes)))}
        if "posterior_predictive" in self.makers:
            variables["labels"] = (("item",), self._agreement(labels.label))
        return group(variables, self.naming.coords, self.inference)

    def _agreement(self, label: np.ndarray) -> np.ndarray:
        """(N,) the votes for each item's commonest answer. Noise in [0, 1) breaks ties, as a PIT of counts needs."""
        sizes = self.data.sizes
        votes = np.bincount(
            self.data.annotations.item * sizes.n_classes + label, minlength=sizes.n_items * sizes.n_classes
        )
        return votes.reshape(sizes.n_items, -1).max(1).astype(np.float32) + torch.rand(sizes.n_items).numpy()

    def _walk(
        self, function: Callable[[Values], tuple[Tensor]], draws: Draws, cost: int, dtype: Any = None
    ) -> np.ndarray:
        stored = _Stored(draws)
        for _, (found,) in over_draws(function, draws, cost + self.cost):
            part = found.cpu().numpy()
            stored.add({"": part.astype(dtype or part.dtype, copy=False)})
        return stored.arrays[""]

    def _group(self, variables: dict[str, Any], draws: Draws) -> xr.Dataset:
        return group(variables, self.naming.coords | {"draw": draws.numbers()}, self.inference)

    def _note_thinning(self, name: str, kept: Draws) -> None:
        if len(kept) < min(len(self.draws), _PLENTY_OF_DRAWS):
            self._cuts.append(fewer_draws([name], len(kept), len(self.draws)))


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
