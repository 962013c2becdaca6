"""Reading a fit: agreement, scores, whom and what to review, plots, the report, and what to label next.

Whatever takes a `run` takes a fitted estimator or a run folder. Names are imported on first use.
"""

from typing import Any

from pplcrowd.lazy import import_now

_HOMES = {
    "check_agreement": "analysis.agreement",
    "classification_scores": "tasks.classification.review",
    "krippendorff_alpha": "data.agreement",
    "minimax_bound": "analysis.bound",
    "plot_annotators": "analysis.plots",
    "plot_confidence": "analysis.plots",
    "plot_confusion": "analysis.plots",
    "plot_history": "analysis.plots",
    "regression_scores": "tasks.regression.review",
    "review_annotators": "analysis.annotators",
    "review_items": "analysis.runs",
    "review_judges": "analysis.judges",
    "review_sheet": "analysis.sheet",
    "span_scores": "tasks.tagging.bio",
    "suggest": "analysis.next_labels",
    "to_arviz": "analysis.own_inference",
    "write_report": "analysis.report",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_now(f"pplcrowd.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
