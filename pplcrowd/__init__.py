"""Learning from crowds: clean labels, a model for new items, and each annotator's reliability.

Names are imported on first use, because importing Pyro takes seconds.
"""

from typing import Any

from pplcrowd.lazy import import_now

__version__ = "0.1.0"

_HOMES = {
    "Aggregator": "estimators.aggregator",
    "Annotations": "data",
    "CrowdClassifier": "estimators.classifier",
    "CrowdError": "errors",
    "CrowdMultiLabelClassifier": "estimators.multi_label",
    "CrowdOrdinalClassifier": "estimators.classifier",
    "CrowdRanker": "estimators.ranker",
    "CrowdRegressor": "estimators.regressor",
    "CrowdTagger": "estimators.tagger",
    "CrowdWarning": "errors",
    "InputError": "errors",
    "TaggedSentences": "tasks.tagging.sentences",
    "TrainingError": "errors",
    "compare": "estimators.comparison",
    "estimate": "analysis.estimate",
    "load": "estimators.loading",
    "read_annotations": "data",
    "read_conll": "tasks.tagging.conll",
    "read_features": "data",
    "read_gold": "data",
    "suggest": "analysis",
}
_PACKAGES = ("analysis", "data", "inference", "models")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_now(f"{__name__}.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_now(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES, "__version__"]
