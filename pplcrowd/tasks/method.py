"""A row in a task's table of methods. Reading the table imports none of the methods, and so no torch."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pplcrowd.errors import InputError
from pplcrowd.registry import TASKS, task_part

if TYPE_CHECKING:
    from pplcrowd.inference.settings import Settings

MAP, SVI, EM = ("map", "svi", "nuts"), ("svi", "map", "nuts"), ("em",)
"""Usual choices of inference, the default first."""


@dataclass(frozen=True)
class Method:
    """A task's `methods.py` lists these in `METHODS`, and has the row for a user's own annotator model in `OWN`."""

    name: str
    summary: str
    code: str
    """Where its `Procedure` is, under `pplcrowd.tasks`: a module, or "module:NAME"."""
    with_features: tuple[str, ...]
    """The kinds of inference that it takes, the default first. Empty if it takes no features."""
    without_features: tuple[str, ...] = ()
    """The same without features. Empty if it needs them."""
    options: tuple[str, ...] = ()
    """Which of "likelihood", "loss", "prior" and "groups" mean something to it. Setting another is an error.
    It may also name "draws", if its EM gives a posterior."""
    counts: bool = False
    """Whether it reads word counts, which must then not be scaled."""
    steps: bool = True
    """Whether it iterates on labels alone, so that the number of epochs means something to it."""
    usual: bool = False
    """Whether it is one of the few that most users need, which `pplcrowd methods` lists first."""

    @property
    def procedure(self) -> Any:
        return resolve_name(f"pplcrowd.tasks.{self.code}")

    def for_model(self, annotators: Any) -> "Method":
        """This row, which is a task's `OWN`, for a user's annotator model."""
        kinds = tuple(sorted(self.with_features, key=lambda kind: kind != annotators.inference))
        without = kinds if self.without_features and not annotators.needs_features else ()
        return replace(self, name=type(annotators).__name__, with_features=kinds, without_features=without)

    def ignored(
        self, settings: "Settings", inference: str, has_features: bool, adds_layers: bool
    ) -> list[str]:
        """The options of training that the user has stated, and that this fit has no use for.

        `adds_layers` says whether the task puts layers of its own on the user's network, as a tagger does.
        """
        unused = {"chains"} if inference == "svi" else set() if inference == "nuts" else {"chains", "draws"}
        if not has_features and (inference == "em" or not self.steps):
            unused |= {"batch_size", "learning_rate"} | (set() if self.steps else {"epochs"})
        if settings.network is not None and not adds_layers:
            unused |= {"hidden", "dropout"}
        if settings.hidden == ():
            unused.add("dropout")
        if self.counts:  # topics are always trained by Adam
            unused.add("optimizer")
        unused -= set(self.options)
        return [
            name
            for name, value in vars(settings).items()
            if name in unused and value != getattr(type(settings), name)
        ]

    def check(self, settings: "Settings", has_features: bool) -> str:
        """Refuse what the method cannot do or would ignore. Gives the kind of inference to run."""
        kinds = self.with_features if has_features else self.without_features
        if not kinds and has_features:
            raise InputError(f"{self.name} takes no features. Leave them out, or use the method auto.")
        if not kinds:
            raise InputError(
                f"{self.name} needs the items' features (--features, --texts or --images; X in Python). "
                "Without them use the method auto."
            )
        if settings.inference not in (None, *kinds):
            raise InputError(
                f"{self.name} cannot be fitted by {settings.inference} {'with' if has_features else 'without'} "
                f"features. It takes the inference {' or '.join(kinds)}."
            )
        for option, argument, is_set in (
            ("likelihood", "likelihood", settings.likelihood is not None),
            ("loss", "loss", settings.loss != "ce"),
            ("prior", "prior_accuracy", settings.prior_accuracy is not None),
            ("prior", "prior_strength", settings.prior_strength is not None),
            ("groups", "annotator_groups", settings.annotator_groups is not None),
        ):
            if is_set and option not in self.options:
                raise InputError(
                    f"{self.name} has no use for {argument}=. Leave it out, or choose another method."
                )
        return settings.inference or kinds[0]


def methods_of(task: str) -> dict[str, Method]:
    return {method.name: method for method in task_part(task, "methods").METHODS}


def named_method(task: str, name: Any) -> Method:
    methods = methods_of(task)
    if isinstance(name, str) and name in methods:
        return methods[name]
    tasks = [other for other in TASKS if isinstance(name, str) and name in methods_of(other)]
    close = get_close_matches(str(name).lower().replace("_", "-"), methods, 1)
    hint = (
        f"It is a method for --task {tasks[0]}. " if tasks else f"Did you mean {close[0]}? " if close else ""
    )
    raise InputError(f"There is no {task} method {name!r}. {hint}The methods are {', '.join(methods)}.")
