"""Draws that are held as tensors, and making them from whatever Pyro's own inference gives."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer import MCMC
from pyro.infer.autoguide import AutoGuide
from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import InputError, some
from pplcrowd.inference.guide import Draws, Guide, GuideDraws
from pplcrowd.inference.scope import seed_torch
from pplcrowd.models.label_model import Values


@dataclass(frozen=True)
class StoredDraws(Draws):
    values: dict[str, Tensor]
    """(chain, draw, ...) by site."""
    kept: np.ndarray
    """Which of each chain's iterations these are."""
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    """A sampler's statistics by ArviZ's names, each (chain, iteration)."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_chains", len(next(iter(self.values.values()))))
        object.__setattr__(self, "n_draws", len(self.kept))

    @classmethod
    def of(cls, draws: Draws) -> "StoredDraws":
        walked = list(draws)
        shape = (draws.n_chains, draws.n_draws)
        values = {
            name: torch.stack([draw[name] for draw in walked]).unflatten(0, shape) for name in walked[0]
        }
        return cls(values, draws.numbers(), getattr(draws, "stats", {}))

    def __iter__(self) -> Iterator[Values]:
        for chain, draw in np.ndindex(self.n_chains, self.n_draws):
            yield {name: value[chain, draw] for name, value in self.values.items()}

    def numbers(self) -> np.ndarray:
        return self.kept

    def thinned(self, n_draws: int) -> "StoredDraws":
        if n_draws >= self.n_draws:
            return self
        picks = np.arange(n_draws) * self.n_draws // n_draws
        values = {name: value[:, picks.tolist()] for name, value in self.values.items()}
        return replace(self, values=values, kept=self.kept[picks])


def centre_of(draws: Draws) -> Values:
    """One value for each latent: a guide's median, or the mean of a sampler's draws."""
    if isinstance(draws, GuideDraws):
        return draws.guide.median()
    total: dict[str, Tensor] = {}
    for draw in draws:
        total = {name: total.get(name, 0) + value.detach() for name, value in draw.items()}
    return {name: value / len(draws) for name, value in total.items()}


def own_store(guide: Any) -> AbstractContextManager[Any]:
    """A place to run a guide in. An autoguide holds its own parameters, but takes any of the same names that
    it finds in Pyro's global store, such as an earlier guide's."""
    return pyro.get_param_store().scope() if isinstance(guide, AutoGuide) else nullcontext()


def as_draws(
    posterior: Any, shapes: Mapping[str, torch.Size], data: CrowdData, n_draws: int, seed: int
) -> Draws:
    """Draws of the latents with these `shapes`, from a guide, a sampler or a dict of samples."""
    if isinstance(posterior, Guide):
        check_sites(posterior.names, shapes)
        return GuideDraws(posterior, n_draws, seed)
    if isinstance(posterior, Draws):
        check_sites(next(iter(posterior)), shapes)
        return posterior
    stats: dict[str, np.ndarray] = {}
    if isinstance(posterior, MCMC):
        samples, stats = _from_mcmc(posterior)
    elif isinstance(posterior, Mapping):
        check_sites(posterior, shapes)
        samples = _in_chains({name: torch.as_tensor(posterior[name]) for name in shapes}, shapes)
    elif callable(posterior) and not isinstance(posterior, type):
        samples = _from_guide(posterior, shapes, data, n_draws, seed)
    else:
        raise InputError(
            "The posterior must be a trained guide, an MCMC that has run, or a dict of samples by site, "
            f"not {posterior.__name__ if isinstance(posterior, type) else type(posterior).__name__}."
        )
    check_sites(samples, shapes)
    values = {}
    for name, shape in shapes.items():
        value = samples[name].detach().to(data.device, torch.get_default_dtype())
        if value.shape[2:].numel() != shape.numel():
            raise InputError(
                f"A draw of {name!r} has the shape {tuple(value.shape[2:])}, and in this model and data it has "
                f"{tuple(shape)}. Give the model and the data that were fitted."
            )
        values[name] = value.reshape(*value.shape[:2], *shape)
    return StoredDraws(values, np.arange(value.shape[1]), stats)


def check_sites(names: Any, latents: Collection[str]) -> None:
    if not latents:
        raise InputError("This model has no latents (PyroSample), so it has no posterior.")
    if missing := [name for name in latents if name not in names]:
        raise InputError(
            f"The posterior has no draws of the model's latents {some(missing)}. It has {some(names, 10)}."
        )


def _from_mcmc(mcmc: MCMC) -> tuple[dict[str, Tensor], dict[str, np.ndarray]]:
    if (samples := mcmc.get_samples(group_by_chain=True)) is None:
        raise InputError("This MCMC has no samples yet. Call its run method first.")
    diverging = np.zeros((mcmc.num_chains, mcmc.num_samples), dtype=bool)
    # `diagnostics()` has the same lists, but it first computes R-hat and ESS for every latent.
    for chain, found in enumerate(mcmc._diagnostics):
        diverging[chain, (found or {}).get("divergences", [])] = True
    return samples, {"diverging": diverging}


def _in_chains(samples: dict[str, Tensor], shapes: Mapping[str, torch.Size]) -> dict[str, Tensor]:
    """(chain, draw, ...) from that or from (draw, ...), which `Predictive` pads with axes of length 1."""
    name, value = next(iter(samples.items()))
    by_chain = value.dim() > 1 and value.shape[1:].numel() > shapes[name].numel()
    by_chain = by_chain and value.dim() >= 2 + len(shapes[name])
    return {name: value if by_chain else value[None] for name, value in samples.items()}


def _from_guide(
    guide: Any, shapes: Mapping[str, torch.Size], data: CrowdData, n_draws: int, seed: int
) -> dict[str, Tensor]:
    batch, draws = data.full(), []
    gpus = [data.device] if data.device.type == "cuda" else []
    with own_store(guide), torch.no_grad(), torch.random.fork_rng(gpus), pyro.validation_enabled(False):
        seed_torch(seed, data.device)
        for _ in range(n_draws):
            sites = poutine.trace(guide).get_trace(batch).nodes
            check_sites([name for name, site in sites.items() if site["type"] == "sample"], shapes)
            draws.append({name: sites[name]["value"] for name in shapes})
            if len(draws) == 2 and all(draws[0][name].equal(draws[1][name]) for name in shapes):
                del draws[1]  # a point, as AutoDelta is
                break
    return {name: torch.stack([draw[name] for draw in draws])[None] for name in shapes}
