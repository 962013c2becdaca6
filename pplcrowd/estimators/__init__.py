"""The scikit-learn style interface. Its public names are exported by `pplcrowd` itself."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Aggregator": "aggregator",
    "CrowdClassifier": "classifier",
    "CrowdRegressor": "regressor",
    "CrowdTagger": "tagger",
    "compare": "comparison",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
