"""Running a model without touching the user's Pyro state or random numbers."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyro
import torch
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pplcrowd.errors import CrowdWarning, InputError
from pplcrowd.models.label_model import Given, Values
from pplcrowd.models.predictors.base import weights_unannounced
from pplcrowd.models.priors import StandardNormal


@contextmanager
def isolated(device: torch.device | None = None) -> Iterator[None]:
    """Keep parameters out of Pyro's global store, skip its checks, and restore the random state after.

    In the global store a second model's parameters would silently never train, and each check of a
    distribution's arguments is a device sync. The setting is never left on, as it breaks stock `SVI.step`.
    """
    gpus = [device] if device is not None and device.type == "cuda" else []
    with (
        pyro.settings.context(module_local_params=True),
        weights_unannounced(),
        pyro.validation_enabled(False),
        torch.random.fork_rng(gpus),
    ):
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators that `isolated` restores, and no others."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def random_states(device: torch.device) -> dict[str, Tensor]:
    """The states of the generators that `seed_torch` seeds, by kind of device."""
    states = {"cpu": torch.get_rng_state()}
    if device.type in ("cuda", "mps"):
        states[device.type] = getattr(torch, device.type).get_rng_state(device)
    return states


def set_random_states(states: Mapping[str, Tensor], device: torch.device) -> None:
    if "cpu" in states:
        torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        getattr(torch, device.type).set_rng_state(states[device.type], device)


def asked_device(name: Any) -> Any:
    """`name`, or in place of "auto" the value of PPLCROWD_DEVICE if that is set."""
    return (os.environ.get("PPLCROWD_DEVICE") or name) if name == "auto" else name


def resolve_device(name: str | torch.device) -> torch.device:
    """The name "auto" gives CUDA where there is one that works, unless the variable PPLCROWD_DEVICE names a device."""
    if is_auto := (name := asked_device(name)) == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        probe = torch.zeros(1, device=name) + 1  # the sum needs a kernel for this GPU
        probe.cpu()  # "meta" makes tensors but holds no values
        return probe.device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
    if not is_auto:
        raise InputError(f"The device {str(name)!r} is not available ({reason}). Try 'cpu'.")
    warnings.warn(f"The GPU does not work ({reason}), so the CPU is used.", CrowdWarning, stacklevel=2)
    return torch.device("cpu")


class LogJoint(Given):
    """Also adds up the log density in `total`, but for the sites in `constant`.

    Unlike the stock ELBOs it reads no number back from the device.
    """

    def __init__(self, values: Values, constant: Iterable[str] = ()) -> None:
        super().__init__(values)
        self.counted = set(constant)  # a latent is visited again by each method that reads it
        self._terms: list[Tensor] = []
        self._standard: list[Tensor] = []

    @property
    def total(self) -> Any:
        terms = self._terms
        if self._standard:
            joined = torch.cat(self._standard)
            terms = [-0.5 * (joined.dot(joined) + len(joined) * math.log(2 * math.pi)), *terms]
        return sum(terms[1:], terms[0]) if terms else 0.0

    def _pyro_post_sample(self, msg: dict[str, Any]) -> None:
        if msg["name"] in self.counted or site_is_subsample(msg) or msg["mask"] is False:
            return
        if msg["name"] in self.values:
            self.counted.add(msg["name"])
        unscaled = not isinstance(msg["scale"], Tensor) and msg["scale"] == 1
        if isinstance(msg["fn"], StandardNormal) and unscaled and msg["mask"] is None:
            self._standard.append(msg["value"].reshape(-1))
            return
        log_prob = msg["fn"].log_prob(msg["value"])
        if isinstance(msg["mask"], Tensor):
            log_prob = log_prob.masked_fill(~msg["mask"], 0)
        self._terms.append((log_prob if unscaled else log_prob * msg["scale"]).sum())
