"""What the draws of one or more `PooledModel`s say: the items' probabilities, the annotators, and the ArviZ groups."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor
from torch.distributions import Beta

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.nuts import ChainDraws
from pplcrowd.inference.summary import evaluation_batches
from pplcrowd.models.label_model import Values
from pplcrowd.models.pooled import PooledModel
from pplcrowd.results.export import ENOUGH_DRAWS, at_most
from pplcrowd.results.posterior import (
    GROUP_VALUES,
    Variables,
    design_group,
    fewer_draws,
    group,
    sampler_group,
    size_note,
    without_groups,
    without_variables,
)
from pplcrowd.results.tables import with_coords

_WORK = 200_000_000  # numbers computed in one walk over the draws: a second or two
_ITEM_DRAWS, _FEWEST_DRAWS = 40, 40
_SAMPLE = ("chain", "draw")
_CHECKS = ("log_likelihood", "posterior_predictive", "observed_data")


@dataclass(frozen=True)
class FittedForm:
    """A fitted model, and its part in an average over models."""

    model: PooledModel
    centre: Values
    draws: Draws
    weight: float


def by_item(model: PooledModel, data: CrowdData, function: Callable[[Batch], Tensor]) -> Tensor:
    return torch.cat([function(batch) for batch in evaluation_batches(data, model.cost)])


def item_probabilities(forms: Sequence[FittedForm], data: CrowdData) -> Tensor:
    """(N, C), averaged over the forms and their draws. An item's own gold is not read."""
    parts = []
    for form in forms:
        model = form.model
        draws = at_most(form.draws, min(_ITEM_DRAWS, _WORK // (data.annotations.n_labels * model.cost)))

        def averaged(batch: Batch, model: PooledModel = model, draws: Draws = draws) -> Tensor:
            return sum(model.probabilities(values, batch) for values in draws) / len(draws)  # type: ignore[return-value]

        parts.append(form.weight * by_item(model, data, averaged))
    return sum(parts[1:], parts[0])


def centre_latents(forms: Sequence[FittedForm]) -> xr.Dataset:
    """The latents' centres, with the form's name in front where the method has several."""
    variables = {}
    coords: dict[str, Any] = {}
    for form in forms:
        model, prefix = form.model, f"{form.model.name}_" if form.model.name else ""
        coords |= model.coords
        for site, value in form.centre.items():
            variables[prefix + site] = (model.priors[site].dims, value.cpu().numpy(), {"site": site})
    return with_coords(xr.Dataset(variables), coords)


class PooledExport:
    """Draws of the forms in proportion to their weights, as ArviZ groups. Use it inside `isolated` and `no_grad`.

    `shares`, (C,), are those of the inferred labels.
    """

    def __init__(self, forms: Sequence[FittedForm], data: CrowdData, shares: Tensor, inference: str) -> None:
        self.forms, self.data, self.shares, self.inference = forms, data, shares, inference
        self.first, labels = forms[0], data.annotations
        self.coords = self.first.model.coords | {"item": labels.item_ids}
        self.n_chains, self.cost = self.first.draws.n_chains, max(form.model.cost for form in forms)
        self.cuts: list[str] = []

    def groups(self) -> tuple[dict[str, xr.Dataset], dict[str, np.ndarray]]:
        """The groups, and the posterior mean of each summary, including any that is too large for them."""
        labels, drawn = self.data.annotations, len(self.first.draws)
        cost = labels.n_annotators * len(self.shares) * self.cost
        room = min(_WORK // cost, GROUP_VALUES // (4 * labels.n_annotators))
        draws = list(self._mixed(min(drawn, max(room, _FEWEST_DRAWS))))
        if len(draws) < drawn:
            self.cuts.append(fewer_draws(["posterior"], len(draws), drawn))
        posterior, means = self._summaries(draws, self.n_chains)
        if left_out := [name for name in means if name not in posterior]:
            self.cuts.append(without_variables(left_out))
        groups = {"posterior": posterior, "constant_data": design_group(labels, self.inference)}
        if isinstance(chains := self.first.draws, ChainDraws):
            kept = at_most(chains, len(draws)).numbers()
            stats = sampler_group(chains.stats, kept, self.inference)
            groups["sample_stats"] = stats.assign_coords(draw=np.arange(len(kept)))  # as in `posterior`
        n_checks = min(ENOUGH_DRAWS, drawn)
        if room >= ENOUGH_DRAWS:
            from_prior = [(model, model.draw()) for model, _ in self._mixed(n_checks)]
            groups["prior"] = self._summaries(from_prior, 1)[0]
        if ENOUGH_DRAWS * labels.n_labels * self.cost <= _WORK:
            groups |= self._checks(list(self._mixed(n_checks)))
        if absent := [name for name in ("prior", *_CHECKS) if name not in groups]:
            self.cuts.append(without_groups(absent))
        if self.cuts:
            groups["posterior"] = posterior.assign_attrs(note=size_note(self.cuts))
        return groups, means

    def _mixed(self, total: int) -> Iterator[tuple[PooledModel, Values]]:
        ends = 2 * np.round(np.cumsum([form.weight for form in self.forms]) * max(total, 2) / 2).astype(int)
        for form, n_draws in zip(self.forms, np.diff(ends, prepend=0).tolist(), strict=True):
            if n_draws:
                yield from ((form.model, values) for values in at_most(form.draws, n_draws))

    def _summaries(
        self, draws: Sequence[tuple[PooledModel, Values]], n_chains: int
    ) -> tuple[xr.Dataset, dict[str, np.ndarray]]:
        kept: dict[str, tuple[tuple[str, ...], list[Tensor]]] = {}
        totals: dict[str, Tensor] = {}
        # What is said of someone who keeps to one answer rests on the shares alone, so these must vary too.
        counts = len(self.data) * self.shares.clamp(0, 1)
        shares = Beta(counts + 0.5, len(self.data) - counts + 0.5)
        for model, values in draws:
            for name, (dims, value) in model.summarise(values, shares.sample()).items():
                totals[name] = totals[name] + value if name in totals else value
                if len(dims) == 1 or len(draws) * value.numel() <= GROUP_VALUES // 4:
                    kept.setdefault(name, (dims, []))[1].append(value)
        variables = {
            name: (_SAMPLE + dims, _in_chains(parts, n_chains)) for name, (dims, parts) in kept.items()
        }
        means = {name: (total / len(draws)).cpu().numpy() for name, total in totals.items()}
        return group(variables, self.coords, self.inference), means

    def _checks(self, draws: Sequence[tuple[PooledModel, Values]]) -> dict[str, xr.Dataset]:
        """`labels` is each item's log likelihood and, for `az.loo_pit`, its mean level or number of ticks."""
        batch, chains = self.data.labels, self.n_chains
        given = self.first.model.observed(batch)
        dims = ("given", "tag")[: given.dim()]

        def by_items(label: Tensor) -> Tensor:
            values = label.reshape(len(label), -1).sum(1).to(self.shares.dtype)
            return batch.per_item(values) / batch.per_item(torch.ones_like(values))

        likelihoods = [model.log_likelihood(values, batch) for model, values in draws]
        again = [model.simulate(values, replace(batch, gold=None)).to(torch.int8) for model, values in draws]
        variables: tuple[Variables, ...] = (
            {"labels": ((*_SAMPLE, "item"), _in_chains(likelihoods, chains))},
            {
                "label": (_SAMPLE + dims, _in_chains(again, chains)),
                "labels": ((*_SAMPLE, "item"), _in_chains([by_items(each) for each in again], chains)),
            },
            {
                "label": (dims, given.to(torch.int8).cpu().numpy()),
                "labels": (("item",), by_items(given).cpu().numpy()),
            },
        )
        return {
            name: group(each, self.coords, self.inference)
            for name, each in zip(_CHECKS, variables, strict=True)
        }


def _in_chains(parts: Sequence[Tensor], n_chains: int) -> np.ndarray:
    return torch.stack(list(parts)).unflatten(0, (n_chains, -1)).cpu().numpy()
