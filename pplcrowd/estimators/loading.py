"""Opening a run folder."""

from pathlib import Path
from typing import Any

from torch import nn

import pplcrowd
from pplcrowd.errors import InputError
from pplcrowd.inference.settings import from_json
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.results.folder import load_run
from pplcrowd.tasks import find_task


def new_estimator(task: str, has_features: bool, /, **arguments: Any) -> Any:
    """The task's estimator, with those of the `arguments` that it takes."""
    own = find_task(task)
    kind = getattr(
        pplcrowd, (own.estimator if has_features or own.has_own_features else None) or "Aggregator"
    )
    arguments["task"] = task
    return kind(**{name: arguments[name] for name in kind().get_params(deep=False) if name in arguments})


def load(
    path: str | Path,
    *,
    network: nn.Module | None = None,
    method: AnnotatorModel | None = None,
    device: Any = "auto",
) -> Any:
    """Open a run folder.

    A run stores no code. If it was fitted with your own network or annotator model, give the same kind of object
    again, and it gets the stored weights.

    Args:
        path: a folder that `save` or `pplcrowd fit` wrote, in this release or an earlier one.
        network: your own network, if the fit had one.
        method: your own annotator model, if the fit had one.
        device: where to predict.

    Returns:
        The fitted estimator.

    Example:
        >>> pplcrowd.Aggregator("majority-vote").fit([["a", "a", "b"], ["b", "b", "b"]]).save("run")
        >>> pplcrowd.load("run").items_["label"].tolist()
        ['a', 'b']
    """
    result, stored = load_run(Path(path))
    arguments = from_json(result.arguments) | {"device": device, "verbose": False, "checkpoint": None}
    arguments["annotator_features"] = result.annotations.annotator_table
    for name, given in (("network", network), ("method", method)):
        own: Any = arguments[name]
        if isinstance(own, dict):
            if given is None:
                raise InputError(
                    f"{path} was fitted with your own {name} ({own['object']}), and a run stores no "
                    f"code. Open it in Python with pplcrowd.load(path, {name}=...)."
                )
            arguments[name] = given
        elif given is not None and given != own:
            raise InputError(f"{path} was not fitted with a {name} of your own. Leave out {name}=.")
    has_features = stored.meta["preprocessing"] is not None
    return new_estimator(result.task, has_features, **arguments)._restore(result, stored)
