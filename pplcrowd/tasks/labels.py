"""How a task's labels and gold are parsed. Nothing here or in a task's `labels.py` imports torch."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations, as_annotations, build
from pplcrowd.data.gold import read_gold
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.io.label_files import read_annotations
from pplcrowd.data.joining import in_classes, join_labels
from pplcrowd.data.label_values import encode_numbers
from pplcrowd.errors import InputError, some
from pplcrowd.registry import TASKS, label_kind

if TYPE_CHECKING:
    from pplcrowd.results.result import Result


class LabelKind:
    """What `pplcrowd.data` and the estimators ask about one kind of label."""

    name: str
    """The task's."""
    numeric = False
    """Whether any number is a label, so that a column of ids cannot be told from an annotator's by its values."""
    has_item_ids = True
    """Whether an item's id means the same in every batch. If not, `same_items` says which is which."""
    unknown: float = -1
    """What stands in a vector of gold for an item that has none."""
    several_answers = False
    """Whether an annotator may tick several answers. An export then gives each label as a JSON list."""
    further_columns: Mapping[str, Collection[str]] = {}
    """Columns that name what was labelled, in place of the item's: for each, its usual headers as `header_key`
    spells them. They come in `Answers.further`, and `build` makes the items from them."""
    label_headers: Collection[str] = ()
    """Headers that mark the label's column, besides those that do for every task."""

    other_forms = ""
    """A sentence on the other forms of table that the task takes, for the refusal of one without `further_columns`."""
    has_regions = False
    """Whether a label marks parts of an item. Texts then keep their outer spaces, which offsets count."""

    def answers(self, table: pd.DataFrame, options: ReadOptions) -> Answers | None:
        """The answers in a table of a form that only this task has. None leaves it to the usual reading."""
        return None

    def suits_columns(self, keys: set[str]) -> bool:
        """Whether a table with these headers, as `header_key` spells them, plainly is one for this task."""
        return False

    def file_content(self, path: Path) -> str:
        """What a file that is not a table holds, if it plainly is one for this task."""
        return ""

    def read(self, paths: Sequence[Path], **options: Any) -> Any:
        """The labels in these files. `options` are those of `read_annotations`."""
        try:
            return read_annotations(paths, task=self.name, **options)
        except InputError:
            for task in TASKS if paths[0].is_file() else ():
                if task != self.name and (content := label_kind(task).file_content(paths[0])):
                    raise InputError(f"{paths[0]} holds {content}. Fit it with --task {task}.") from None
            raise

    def read_gold(self, path: Path, **options: Any) -> Any:
        """The true labels in a file. `options` are those that the crowd's labels were read with."""
        return read_gold(path, self.name, encoding=options.get("encoding"))

    def convert(self, y: Any) -> Annotations:
        """The labels from whatever `fit` was given as `y`."""
        return as_annotations(y, self.name)

    def convert_as(self, y: Any, reading: Mapping[str, Any]) -> Any:
        """The same under `reading`, options of `read_annotations` that an earlier run's labels were read with."""
        return as_annotations(y, self.name, reading) if reading else self.convert(y)

    def check_rules(self, rules: ReadOptions) -> None:
        """Refuse a flag that means nothing for these labels."""

    def build(self, answers: Answers, rules: ReadOptions) -> Annotations:
        """The labels from the answers in a file or a table, all of which pass through here."""
        return build(answers, rules)

    def encode(self, column: Answers, rules: ReadOptions) -> tuple[np.ndarray, np.ndarray | None]:
        """Positions (-1 where missing) and the classes that they stand for; or numbers (NaN) and None."""
        raise NotImplementedError

    def encode_gold(self, column: Answers, from_file: bool) -> tuple[pd.Index, np.ndarray]:
        """Each row's true label as the user would write it, and whether the row has one."""
        raise NotImplementedError

    def check(self, labels: Annotations) -> None:
        """Refuse labels from which nothing can be learned."""

    def class_names(self, labels: Annotations) -> np.ndarray | None:
        """What a result gives probabilities of, each in a column `p_<name>`."""
        return labels.classes

    def suits(self, labels: Annotations) -> str:
        """Sentences that suggest this task, if labels that were read as classes plainly are of its kind."""
        return ""

    def suggestions(self, labels: Annotations) -> list[str]:
        """For the default task, which the user may not have chosen, those of the other tasks that suit the labels."""
        others = TASKS[1:] if self.name == TASKS[0] else ()
        return [text for task in others if (text := label_kind(task).suits(labels))]

    def describe_values(self, labels: Annotations) -> str:
        """The end of a sentence that has counted the items, annotators and labels."""
        raise NotImplementedError

    def how_to_answer(self, labels: Annotations) -> str:
        """A sentence for the expert who fills in a review sheet, if they need one."""
        return "" if labels.classes is None else f"The classes are {some(labels.classes, 20)}."

    def pair_distances(
        self, labels: Annotations, group: np.ndarray, label: np.ndarray, n_groups: int
    ) -> np.ndarray:
        """(n_groups,) the sum of squared distances over the ordered pairs of labels in each group."""
        raise NotImplementedError

    # An earlier run's labels `old`, and a batch `new` that came later. Both are what `convert_as` gives.

    def for_run(self, labels: Annotations) -> "LabelKind":
        """The kind that later batches of a run with these labels are of."""
        return self

    def of_run(self, result: "Result") -> Any:
        """The labels that a run was fitted to."""
        return result.annotations

    def same_items(self, old: Any, new: Any) -> np.ndarray:
        """The position among the earlier items of each of the batch's, or -1."""
        return match_ids(new.item_ids, old.item_ids)

    def repeats_are_new(self, old: Any, new: Any) -> bool:
        """Whether an annotator's later answer to the same question is one more label, and not a revision."""
        return False

    def join(self, old: Any, new: Any, kept: np.ndarray) -> Any:
        """The batch together with the earlier labels where the mask `kept` is true."""
        return join_labels(old, new, kept)

    def in_terms_of(self, old: Any, new: Any) -> Any:
        """The batch with the classes of the earlier labels."""
        if old.classes is None:
            return new
        given, exact = new.classes[np.unique(new.label)], bool(old.origin.reading.get("exact_labels"))
        if len(unknown := given[match_classes(given, old.classes, exact) < 0]):
            raise InputError(
                f"The run knows nothing of the label {some(unknown)}. Its classes are {some(old.classes, 10)}. "
                "If that means no answer, pass --missing. To learn a new class, fit with --start-from and --append."
            )
        return in_classes(new, old.classes, exact)

    def admit_gold(
        self, labels: Annotations, given: pd.Series | None, sources: list[pd.Series]
    ) -> Annotations:
        """The labels with room for values that only the gold has. `given` is the source that the user named."""
        return labels

    def gold_values(self, gold: pd.Series, labels: Annotations) -> np.ndarray:
        """Gold in the form of `labels.label`."""
        raise NotImplementedError


class NumericGold(LabelKind):
    """A kind of label whose true values are numbers."""

    unknown = np.nan
    about_gold = "The gold of ratings is a number. Leave the cell empty if it is not known."

    def encode_gold(self, column: Answers, from_file: bool) -> tuple[pd.Index, np.ndarray]:
        numbers = encode_numbers(column, ReadOptions(self.name, missing=""), self.about_gold)
        return pd.Index(numbers), ~np.isnan(numbers)

    def gold_values(self, gold: pd.Series, labels: Annotations) -> np.ndarray:
        return gold.to_numpy(float)

    def pair_distances(
        self, labels: Annotations, group: np.ndarray, label: np.ndarray, n_groups: int
    ) -> np.ndarray:
        centred = label - label.mean()
        n, sums, squares = (np.bincount(group, centred**power, n_groups) for power in range(3))
        return 2 * (n * squares - sums**2)
