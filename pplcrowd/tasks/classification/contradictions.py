"""This has moved to `Task.warnings`."""

from typing import Any

from pplcrowd.analysis import annotators


def contradictions(review: Any, figures: Any, corrected: bool) -> list[str]:
    return annotators.contradictions(review, figures)
