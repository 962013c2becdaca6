"""The one object that knows a kind of label."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from pplcrowd.data.features.containers import Images
from pplcrowd.data.features.files import read_features, read_texts
from pplcrowd.data.io.writing import write_csv
from pplcrowd.data.notes import notes_of
from pplcrowd.errors import InputError
from pplcrowd.registry import label_kind, task_part
from pplcrowd.results.figures import Figures, conclude, figures_of
from pplcrowd.results.result import Result
from pplcrowd.tasks.export import Exporter
from pplcrowd.tasks.labels import LabelKind
from pplcrowd.tasks.method import Method, methods_of, named_method

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems
    from pplcrowd.tasks.review import Review
    from pplcrowd.tasks.scoring import Validation

FIGURES = "figures"
"""The key of `Result.details` under which a run stores its `Figures`."""


class Task:
    """A task's package has this in `task.py` as `TASK`. Whatever needs torch is imported when it is asked for."""

    name: str
    estimator: str | None = None
    """The name in `pplcrowd` of its estimator for features. With none, images only illustrate the report."""
    labels_file = "labels.csv"
    """The file of a run that holds the inferred labels."""
    value_column = "label"
    """The column of `Result.items` that holds what was inferred."""
    exporter = Exporter
    """Makes the files that annotation tools import."""
    has_own_features = False
    """Whether the features come with the labels, as tokens do, so that there is no fit without them."""

    @property
    def labels(self) -> LabelKind:
        return label_kind(self.name)

    def review(self, result: Result) -> "Review":
        return task_part(self.name, "review").REVIEW(result)

    # Methods

    @property
    def methods(self) -> dict[str, Method]:
        return methods_of(self.name)

    def find_method(self, method: Any) -> Method:
        """The row for a name, or one made for the user's own annotator model."""
        if isinstance(method, str):
            return named_method(self.name, method)
        from pplcrowd.models.annotators.base import AnnotatorModel

        if isinstance(method, type) and issubclass(method, AnnotatorModel):
            raise InputError(f"method takes an annotator model, not its class: write {method.__name__}().")
        if not isinstance(method, AnnotatorModel):
            return named_method(self.name, method)
        if (own := task_part(self.name, "methods").OWN) is None:
            raise InputError(f"The task {self.name} takes a method by name: {', '.join(self.methods)}.")
        return own.for_model(method)

    def conclude(self, result: Result) -> Result:
        """A method's result with what the gold adds to it."""
        from pplcrowd.analysis.annotators import gold_columns

        result = conclude(result)
        if result.annotations.gold is None:
            return result
        return replace(result, annotators=result.annotators.assign(**gold_columns(self.review(result))))

    def figures(self, result: Result) -> Figures:
        """The class shares and how good the labels and the model are. A run that stores none gets the model's."""
        return figures_of(result)

    def label_new(self, method: "Method", new: "NewItems") -> pd.DataFrame:
        """A table like `items_` for items that came after the fit, from their labels."""
        return (getattr(method.procedure, "label_new", None) or self.usual_label_new)(new)

    def usual_label_new(self, new: "NewItems") -> pd.DataFrame:
        """The same for the methods that have no way of their own."""
        raise InputError(f"The method {new.result.method} cannot apply its annotators to new labels.")

    def warnings(self, result: Result) -> list[str]:
        """What the reader of this result should know, whichever method gave it."""
        from pplcrowd.analysis.annotators import contradictions
        from pplcrowd.analysis.drift import drift_warnings

        review = self.review(result)
        return [*review.warnings(), *contradictions(review, self.figures(result)), *drift_warnings(review)]

    def validation(self) -> type["Validation"]:
        """How `compare` holds labels out and scores them."""
        if (found := getattr(task_part(self.name, "review"), "VALIDATION", None)) is None:
            raise InputError(f"compare has no way to score held-out labels of the task {self.name}.")
        return found

    # Files

    def inferred(self, result: Result) -> pd.DataFrame:
        """What `items_` and the `labels_file` show."""
        return result.items

    def files(self, result: Result) -> dict[str, pd.DataFrame | str]:
        """The tables and texts that a run folder holds for people to read, by file name."""
        from pplcrowd.analysis.annotators import flag_annotators, gold_columns

        review, shares = self.review(result), self.figures(result).shares
        annotators = result.annotators.assign(**gold_columns(review), flag=flag_annotators(review)["flag"])
        tables = {self.labels_file: self.inferred(result), "annotators.csv": annotators, "shares.csv": shares}
        return {name: table for name, table in tables.items() if table is not None}

    def read_features(self, encoding: str | None = None, **paths: Path | None) -> Any:
        """X from the one of --features, --texts, --images and --tokens that was given; None if none was."""
        given = {name: path for name, path in paths.items() if path is not None}
        if len(given) > 1:
            raise InputError("Give only one of --features, --texts and --images.")
        if "tokens" in given:
            raise InputError(f"This is a {self.name} run, and --tokens is for tagging runs.")
        if "images" in given:
            return Images(given["images"])
        read: Any = read_texts if "texts" in given else read_features
        return read(*given.values(), encoding=encoding) if given else None

    def write_predictions(self, estimator: Any, X: Any, out: Path) -> list[str]:
        """Predict for what `read_features` gave. Gives the notes to print."""
        table = estimator.predict_table(X)
        write_csv(table, out)
        return [*notes_of(X), *notes_of(table), f"Wrote {len(table):,} predictions to {out}."]

    def write_labels(self, table: pd.DataFrame, out: Path) -> None:
        """Write what `label_new` gave in the form of `labels_file`."""
        write_csv(table, out)

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        """Whether a file of inferred labels or predictions looks like this task's."""
        return False

    def score_file(self, path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
        """Scores of such a file against a file of true labels."""
        return task_part(self.name, "review").score_file(path, gold, encoding)
