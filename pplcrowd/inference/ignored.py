"""Telling the user of the options that they gave and the fit had no use for.

An option that states another model, such as a prior, is refused by `check_call` before any work. Whether one of
these is used also depends on the inference and the data, so it is judged by what the fit took.
"""

from pplcrowd.data.notes import warn
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.settings import Settings
from pplcrowd.results.result import Estimates
from pplcrowd.wording import listed

OPTIONS = (
    *("epochs", "batch_size", "learning_rate", "weight_decay", "optimizer", "mixed_precision"),
    *("hidden", "dropout", "chains", "draws"),
)
_FLAGS = {"epochs": "--epochs (epochs=)", "mixed_precision": "--mixed-precision (mixed_precision=)"}


def warn_of_ignored(problem: Problem, estimates: Estimates) -> None:
    used = problem.blueprint.used - ({"draws"} if estimates.posterior is None else set())
    stated = [name for name in OPTIONS if getattr(problem.settings, name) != getattr(Settings, name)]
    if ignored := [_FLAGS.get(name, f"{name}=") for name in stated if name not in used]:
        given = "these features" if problem.has_network else "labels alone"
        warn(
            problem.notes,
            f"Ignored {listed(ignored)}, which the method {problem.method.name} does not use on {given} with the "
            f"inference {problem.inference}. Leave {'it' if len(ignored) == 1 else 'them'} out.",
        )
