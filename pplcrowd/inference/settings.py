"""An estimator's arguments, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from pplcrowd.data.side_tables import as_groups
from pplcrowd.errors import InputError
from pplcrowd.models.priors import PerAnnotator

_CHOICES = {
    "inference": (None, "map", "svi", "em", "nuts"),
    "likelihood": (None, "joint", "per-label"),
    "loss": ("ce", "sl", "gce"),
    "optimizer": ("adam", "sgd"),
}


@dataclass(frozen=True)
class Settings:
    """None leaves a setting to the method. `CrowdClassifier` says what each means."""

    method: Any = "auto"
    inference: str | None = None
    likelihood: str | None = None
    loss: str = "ce"
    network: nn.Module | None = None
    encoder: str | Path | None = None
    hidden: tuple[int, ...] | None = None
    dropout: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    optimizer: str = "adam"
    prior_accuracy: PerAnnotator = None
    prior_strength: PerAnnotator = None
    annotator_groups: Any = None
    label_features: tuple[str, ...] | None = None
    chains: int | None = None
    draws: int | None = None
    device: Any = "auto"
    mixed_precision: bool = False
    checkpoint: str | Path | None = None
    random_state: Any = None
    verbose: bool = False

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> "Settings":
        """From an estimator's `get_params`. A missing seed is drawn here, so that the run records it."""
        given = {field.name: parameters[field.name] for field in fields(cls) if field.name in parameters}
        hidden = given.get("hidden")
        if hidden is not None:
            given["hidden"] = tuple(hidden) if pd.api.types.is_list_like(hidden) else (hidden,)
        if (columns := given.get("label_features")) is not None:
            given["label_features"] = (columns,) if isinstance(columns, str) else tuple(columns)
        if given.get("annotator_groups") is not None:
            given["annotator_groups"] = as_groups(given["annotator_groups"])
        given["random_state"] = _seed(given.get("random_state"))
        return cls(**given)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                named = ", ".join(repr(choice) for choice in choices if choice)
                raise InputError(f"{name} must be one of {named}, not {getattr(self, name)!r}.")
        counts = [(name, getattr(self, name)) for name in ("epochs", "batch_size", "chains", "draws")]
        for name, value in counts + [("each width in hidden", width) for width in self.hidden or ()]:
            if value is not None and not (isinstance(value, Integral) and int(value) >= 1):
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
        for name, wanted, holds in (
            ("learning_rate", "above 0", lambda value: 0 < value < np.inf),
            ("weight_decay", "of at least 0", lambda value: 0 <= value < np.inf),
            ("dropout", "from 0 to below 1", lambda value: 0 <= value < 1),
        ):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and holds(value)):
                raise InputError(f"{name} must be a number {wanted}, not {value!r}.")
        if not isinstance(self.checkpoint, str | PathLike | None):
            raise InputError(f"checkpoint must be the path of a folder, not {self.checkpoint!r}.")
        if self.network is not None and not isinstance(self.network, nn.Module):
            raise InputError(f"network must be a torch.nn.Module, not {type(self.network).__name__}.")

    def to_json(self) -> dict[str, Any]:
        """The user's own objects become their class's name, as no code is stored."""
        return {field.name: _to_json(getattr(self, field.name)) for field in fields(self)}


def from_json(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Estimator arguments from `Settings.to_json`. The user's own objects stay as {"object": name}."""

    def restore(value: Any) -> Any:
        if isinstance(value, dict) and "by_annotator" in value:
            return dict(value["by_annotator"])
        return tuple(value) if isinstance(value, list) else value

    return {name: restore(value) for name, value in stored.items()}


def _to_json(value: Any) -> Any:
    if isinstance(value, nn.Module):
        return {"object": type(value).__name__}
    if isinstance(value, Mapping | pd.Series):
        return {"by_annotator": [[key, float(number)] for key, number in value.items()]}
    return value if value is None or isinstance(value, bool | str | Real | tuple | np.generic) else str(value)


def _seed(random_state: Any) -> int:
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**63:
        raise InputError(
            f"The seed (random_state) must be a whole number from 0 to 2^63 - 1, not {random_state!r}."
        )
    return int(random_state)
