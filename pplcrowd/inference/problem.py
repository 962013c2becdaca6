"""What a named method is, what it is given and what it gives back."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData, Sizes
from pplcrowd.errors import CrowdWarning
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.settings import Settings
from pplcrowd.inference.training.loop import Trainer
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.label_model import Values
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.predictors.networks import feature_extractor, is_pretrained
from pplcrowd.results.result import Estimates, Result
from pplcrowd.tasks.method import Method

HIDDEN = (128,)
DROPOUT = 0.5


@dataclass(frozen=True)
class Blueprint:
    """All that a method needs to make its untrained model, at `fit` and again at `load`."""

    sizes: Sizes
    settings: Settings
    example: Tensor | None
    """A batch of features on the device; None without features."""
    choices: dict[str, Any] = field(default_factory=dict)
    """JSON values that the fit settled on and that shape the model."""
    resolved: dict[str, Any] = field(default_factory=dict)
    """The value taken for each setting that was left to the method. The run stores these, and `load` gives
    them back as `settings`, so that a later default cannot change the model."""

    def stated(self, name: str) -> Any:
        return getattr(self.settings, name)

    def setting(self, name: str, default: Any) -> Any:
        """The user's value of a setting, or else the method's `default`, which is then recorded."""
        if (value := getattr(self.settings, name)) is None:
            value = self.resolved[name] = default
        return value

    def extractor(self, hidden: tuple[int, ...] = HIDDEN, dropout: float = DROPOUT) -> tuple[nn.Module, int]:
        """A fresh h(x) and its width. The arguments are the method's defaults."""
        assert self.example is not None
        if self.settings.network is None:
            hidden, dropout = self.setting("hidden", hidden), self.setting("dropout", dropout)
        return feature_extractor(self.settings.network, self.example, hidden, dropout)

    def classifier(self) -> Classifier:
        return Classifier(*self.extractor(), self.sizes.n_classes)


@dataclass(frozen=True)
class Fitted:
    estimates: Estimates
    model: nn.Module | None = None
    """Has the state dict of `Method.build`'s. A classifier's has `predictor.classify(x)`."""
    latents: Values = field(default_factory=dict)
    """The centre of the model's latents, where it is needed after `load`."""
    choices: dict[str, Any] = field(default_factory=dict)
    """For `Blueprint.choices`."""


@dataclass(frozen=True)
class Procedure:
    """The code of a method. Any module or object with these members will do in its place."""

    fit: Callable[["Problem"], Fitted]
    build: Callable[[Blueprint], nn.Module | None]
    """Makes the untrained model, at `fit` and again at `load`."""
    label_new: Callable[[NewItems], pd.DataFrame] | None = None
    """Gives a table like `items_` for items that came after the fit. On the fit's own labels it gives back what
    the fit gave. Without it the task's usual way is taken, from the stored confusions or biases."""


@dataclass
class Problem:
    """One fit's checked input."""

    method: Method
    inference: str
    settings: Settings
    data: CrowdData
    blueprint: Blueprint
    trainer: Trainer
    earlier: Result | None = None
    """The run to start from, if any."""
    earlier_model: nn.Module | None = None
    warm: bool = False
    """Whether `build` gave the network the earlier run's weights, so that it needs less training."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    has_network: bool = False
    """Whether the whole fit has features, even where this is its part without them."""

    def build(self, **choices: Any) -> Any:
        """The method's untrained model on the device, its predictor the earlier run's where that fits."""
        model = self.method.procedure.build(replace(self.blueprint, choices=choices))
        if model is None:
            return None
        old, new = (getattr(each, "predictor", None) for each in (self.earlier_model, model))
        if old is not None and new is not None and _shapes(old) == _shapes(new):
            new.load_state_dict(old.state_dict())
            self.warm = True
        return model.to(self.data.device)

    def schedule(self, network: bool = True, **defaults: Any) -> Schedule:
        """The usual schedule, then the method's own `defaults`, then what the user set."""
        settings = self.settings
        if network and not defaults and self._trains_dense_classifier():
            schedule = Schedule.dense(self.data, settings.batch_size)
        elif network and self._fine_tunes():
            schedule = replace(Schedule.fine_tuning(self.data, settings.batch_size), **defaults)
        else:
            schedule = replace(Schedule.default(self.data, settings.batch_size, network), **defaults)
        if self.earlier is not None and (self.warm or not network):
            schedule = replace(schedule, epochs=max(3, schedule.epochs // 2))
        rate = "learning_rate" if network else "latent_rate"
        if schedule.network_rate is not None:  # a stated rate is the backbone's, and the new layers' least
            rate = "network_rate"
            schedule = replace(
                schedule, learning_rate=max(schedule.learning_rate, settings.learning_rate or 0)
            )
        stated = {"epochs": settings.epochs, "batch_size": settings.batch_size, rate: settings.learning_rate}
        stated["weight_decay"] = settings.weight_decay
        given: dict[str, Any] = {name: value for name, value in stated.items() if value is not None}
        schedule = replace(schedule, **given)
        if network or not self.has_network:
            taken = {name: getattr(schedule, name) for name in ("epochs", "batch_size", "weight_decay")}
            self.blueprint.resolved.update(taken, learning_rate=getattr(schedule, rate))
        return schedule

    def without_features(self) -> "Problem":
        """The same labels as a problem of their own, free of the settings that were meant for the network."""
        settings = replace(self.settings, epochs=None, batch_size=None, learning_rate=None)
        blueprint = replace(self.blueprint, example=None, settings=settings)
        return replace(self, data=self.data.replace(features=False), settings=settings, blueprint=blueprint)

    def _fine_tunes(self) -> bool:
        network = self.settings.network
        return network is not None and self.settings.optimizer == "adam" and is_pretrained(network)

    def _trains_dense_classifier(self) -> bool:
        """Strong weight decay suits dense layers that Adam trains from scratch, and would wreck a backbone."""
        data, settings = self.data, self.settings
        on_vectors = data.x is not None and len(data.x.shape) == 1 and data.lengths is None
        return (
            on_vectors
            and data.sizes.n_classes > 0
            and settings.network is None
            and settings.optimizer == "adam"
        )

    def note_own_start(self) -> None:
        """For a method that takes nothing from an earlier run's fit."""
        if self.earlier is not None:
            self.notes.append(
                f"The method {self.method.name} finds its own starting point, so it took none from the earlier run."
            )

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        warnings.warn(message, CrowdWarning, stacklevel=2)


def _shapes(module: nn.Module) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
