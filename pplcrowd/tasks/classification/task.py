"""The task `classification`."""

from pathlib import Path
from typing import TYPE_CHECKING

from pplcrowd.results.result import Result
from pplcrowd.tasks.classification.review import ClassReview
from pplcrowd.tasks.classification.warnings import chance_warnings
from pplcrowd.tasks.task import Task

if TYPE_CHECKING:
    from pplcrowd.methods.shared.problem import Method
    from pplcrowd.models.annotators.base import AnnotatorModel


class Classification(Task):
    name, estimator, review = "classification", "CrowdClassifier", ClassReview

    def own_method(self, annotators: "AnnotatorModel") -> "Method":
        from pplcrowd.methods.shared.likelihood import Likelihood

        return Likelihood(annotators).method(type(annotators).__name__, "your own annotator model", "svi")

    def warnings(self, result: Result) -> list[str]:
        return chance_warnings(result.annotations)

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        """Any table of items and labels will do. The other tasks are asked first."""
        return True


TASK = Classification()
