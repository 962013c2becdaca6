"""Opening a run folder."""

from pathlib import Path
from typing import Any

from torch import nn

from pplcrowd import estimators
from pplcrowd.errors import InputError
from pplcrowd.methods.shared.settings import from_json
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.results.folder import load_run

_WITH_FEATURES = {
    "classification": "CrowdClassifier",
    "regression": "CrowdRegressor",
    "tagging": "CrowdTagger",
}


def estimator_class(task: str, has_features: bool) -> Any:
    return getattr(estimators, _WITH_FEATURES[task] if has_features or task == "tagging" else "Aggregator")


def load(
    path: str | Path,
    *,
    network: nn.Module | None = None,
    method: AnnotatorModel | None = None,
    device: Any = "auto",
) -> Any:
    """The fitted estimator that was saved at `path`.

    A run stores no code. If it was fitted with your own `network` or annotator model (`method`), give
    the same kind of object again, and it gets the stored weights.
    """
    result, stored = load_run(Path(path))
    arguments = from_json(result.settings) | {"task": result.task, "device": device}
    arguments |= {"verbose": False, "checkpoint": None}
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
    kind = estimator_class(result.task, stored.meta["preprocessing"] is not None)
    names = kind().get_params(deep=False)
    return kind(**{name: arguments[name] for name in names if name in arguments})._restore(result, stored)
