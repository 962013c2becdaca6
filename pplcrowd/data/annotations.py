"""Crowd labels, held long: three index vectors and the names that they stand for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.ids import (
    as_text,
    class_array,
    class_key,
    class_order,
    drop_unused,
    is_text,
    match_classes,
    match_ids,
    plain_index,
    spell_class,
)
from pplcrowd.data.indexing import encode, note_repeats, sort_labels
from pplcrowd.data.io.answers import Answers, anonymous
from pplcrowd.data.io.columns import ReadOptions, header_key
from pplcrowd.data.io.layouts import from_table
from pplcrowd.data.io.numerals import NULL_WORDS
from pplcrowd.data.io.tables import as_pandas
from pplcrowd.data.io.wide import from_grid, from_wide_table
from pplcrowd.data.notes import count
from pplcrowd.data.origin import Origin, changed
from pplcrowd.errors import InputError, some
from pplcrowd.registry import label_kind


@dataclass(frozen=True, eq=False, repr=False)
class Annotations:
    """Who gave which label to which item. Make one with `read_annotations`, `from_long` or `from_wide`.

    Ids and classes are sorted, and the labels are sorted by item, annotator and label, so the order of
    the input's rows and columns changes nothing. Every item and annotator has at least one label.

    Attributes:
        item, annotator: (n_labels,) positions in `item_ids` and `annotator_ids`.
        label: (n_labels,) positions in `classes`; for regression, the numbers given.
        item_ids, annotator_ids: the ids of the items and of the annotators.
        classes: the class names, or None for regression.
        gold: true labels that came inside a platform's export, by item id.
        content: each item's text or URL, by item id, where the source has it.
        notes: what was left out, merged or assumed while reading.
        n_rows, row_ids: the length and index of the wide table that the labels came from, rows with
            no label included; None for other sources.
        kind: the task that the labels were read for. Read it as `task`.
        origin: the files that were read and when, the options of reading, and the annotators who were left out.
        further: where a label concerns several items, the others by their role, each (n_labels,) positions in
            `item_ids`. A comparison's left item is `item`, and its right one `further["right"]`.
        item_table: what else is known of the items, by item id, such as the system that wrote each.
        label_table: what else is known of the labels, a row for each in their order, such as its `batch` and `time`.
        annotator_table: what is known of the annotators, by annotator id. It may also hold people who have no label.
        experts: the labels of the annotators who are taken as the reference, which are not among these.

    Example:
        >>> table = pd.DataFrame({"item": [1, 1, 2], "annotator": ["ann", "ben", "ann"], "label": ["a", "b", "a"]})
        >>> labels = pplcrowd.Annotations.from_long(table)
        >>> labels.n_items, labels.n_annotators, labels.n_labels
        (2, 2, 3)
        >>> labels.without_annotators("ben").to_long()["label"].tolist()
        ['a', 'a']
    """

    item: np.ndarray
    annotator: np.ndarray
    label: np.ndarray
    item_ids: pd.Index
    annotator_ids: pd.Index
    classes: np.ndarray | None
    gold: pd.Series | None = None
    content: pd.Series | None = None
    notes: tuple[str, ...] = ()
    n_rows: int | None = None
    row_ids: pd.Index | None = None
    kind: str | None = None
    further: dict[str, np.ndarray] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    item_table: pd.DataFrame | None = None
    label_table: pd.DataFrame | None = None
    annotator_table: pd.DataFrame | None = None
    experts: "Annotations | None" = None

    @classmethod
    def from_long(
        cls,
        df: pd.DataFrame,
        *,
        item: Any = None,
        annotator: Any = None,
        label: Any = None,
        task: str = "classification",
        classes: Iterable[Any] | None = None,
        missing: Any = None,
        exact_labels: bool = False,
    ) -> "Annotations":
        """Read a DataFrame with one row per label.

        Args:
            df: the table.
            item, annotator, label: columns whose headers are not the usual ones.
            task: the kind of label.
            classes: the classes, in order. Any other label is an error.
            missing: the value, or list of values, that means no answer.
            exact_labels: keep apart labels that differ only in letter case or number spelling.

        Returns:
            The labels.
        """
        if not isinstance(df := as_pandas(df), pd.DataFrame):
            raise InputError(f"from_long takes a DataFrame, not {type(df).__name__}.")
        stated = {"item_column": item, "annotator_column": annotator, "label_column": label}
        stated |= {"classes": classes, "missing": missing, "exact_labels": exact_labels}
        return changed(as_annotations(df, task, stated | {"layout": "long"}), origin=Origin.of((), stated))

    @classmethod
    def from_wide(
        cls,
        matrix: Any,
        *,
        task: str = "classification",
        classes: Iterable[Any] | None = None,
        missing: Any = None,
        exact_labels: bool = False,
    ) -> "Annotations":
        """Read an items × annotators matrix, in which NaN, None and "" are missing.

        Args:
            matrix: a DataFrame, whose index (or `item` column) and columns are the ids, or an array, whose ids are
                its row and column numbers.
            task, classes, missing, exact_labels: as for `from_long`.

        Returns:
            The labels.
        """
        grid = matrix if isinstance(matrix := as_pandas(matrix), pd.DataFrame) else _frame(matrix)
        if not grid.size:
            raise InputError("The table has no labels.")
        stated = {"classes": classes, "missing": missing, "exact_labels": exact_labels}
        options = ReadOptions.of(task, stated | {"layout": "wide"})
        has_ids = any(header_key(name) in ("item", "itemid", "task", "taskid", "id") for name in grid.columns)
        answers = from_wide_table(grid, options) if has_ids else from_grid(grid, grid.index)
        return replace(options.kind.build(answers, options), origin=Origin.of((), stated))

    @property
    def task(self) -> str:
        return self.kind or ("regression" if self.classes is None else "classification")

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    @property
    def n_annotators(self) -> int:
        return len(self.annotator_ids)

    @property
    def n_classes(self) -> int:
        """0 for regression."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def n_labels(self) -> int:
        return len(self.label)

    @cached_property
    def n_repeats(self) -> int:
        """How many labels come from an annotator who had already labelled that item."""
        return int(np.count_nonzero((np.diff(self.subject) == 0) & (np.diff(self.annotator) == 0)))

    @property
    def subject(self) -> np.ndarray:
        """(n_labels,) a number, rising, that labels share when they concern the same items in the same roles."""
        subject = self.item
        for items in self.further.values():
            subject = subject * self.n_items + items
        return subject

    def describe(self) -> str:
        sizes = [
            count(self.n_items, "item"),
            count(self.n_annotators, "annotator"),
            count(self.n_labels, "label"),
        ]
        return ", ".join(sizes) + label_kind(self.task).describe_values(self)

    def __repr__(self) -> str:
        return f"<Annotations: {self.describe()}>"

    def to_long(self) -> pd.DataFrame:
        """One row per label, with the columns item (for comparisons, left and right), annotator and label."""
        label = self.label if self.classes is None else pd.Index(self.classes)[self.label]
        first = next(iter(label_kind(self.task).further_columns), "item")
        return pd.DataFrame(
            {
                first: self.item_ids[self.item],
                **{role: self.item_ids[items] for role, items in self.further.items()},
                "annotator": self.annotator_ids[self.annotator],
                "label": label,
            }
        )

    def to_wide(self) -> pd.DataFrame:
        """An items × annotators table, NaN where there is no label."""
        if self.further:
            raise InputError(
                "Each label here concerns several items, so none has a row of its own. Use to_long()."
            )
        if self.n_repeats:
            raise InputError(
                f"A wide table has one cell per item and annotator, which cannot hold the "
                f"{count(self.n_repeats, 'repeated label')} here. Use to_long()."
            )
        limits.check_parameters(2 * self.n_items * self.n_annotators, "The wide table", "Use to_long().")
        values = self.label if self.classes is None else self.classes[self.label]
        grid = np.full(
            (self.n_items, self.n_annotators), np.nan, float if values.dtype.kind in "iuf" else object
        )
        grid[self.item, self.annotator] = values
        return pd.DataFrame(grid, index=self.item_ids, columns=self.annotator_ids)

    def select(self, label_mask: np.ndarray) -> "Annotations":
        """The labels where the (n_labels,) mask is true. All classes stay; items and annotators with no label go."""
        mask = np.asarray(label_mask)
        if mask.dtype != bool or mask.shape != self.label.shape:
            raise InputError(f"select takes one boolean for each of the {self.n_labels:,} labels.")
        if not mask.any():
            raise InputError("No labels are left.")
        rest = self.take(mask)
        (item, *further), item_ids = drop_unused(np.stack([rest.item, *rest.further.values()]), self.item_ids)
        annotator, annotator_ids = drop_unused(rest.annotator, self.annotator_ids)
        return replace(
            rest,
            item=item,
            further=dict(zip(self.further, further, strict=True)),
            annotator=annotator,
            item_ids=item_ids,
            annotator_ids=annotator_ids,
        )

    def take(self, rows: np.ndarray | slice) -> "Annotations":
        """The labels at these positions, or under this mask, with their rows of `label_table`. All ids stay."""
        return replace(
            self,
            item=self.item[rows],
            annotator=self.annotator[rows],
            label=self.label[rows],
            further={role: items[rows] for role, items in self.further.items()},
            label_table=None
            if self.label_table is None
            else self.label_table.iloc[rows].reset_index(drop=True),
        )

    def sorted(self) -> "Annotations":
        """The labels back in their order, after their positions were changed or more were added."""
        if self.label_table is None and not self.further:
            item, annotator, label = sort_labels(self.item, self.annotator, self.label)
            return replace(self, item=item, annotator=annotator, label=label)
        keys = [self.label, self.subject * self.n_annotators + self.annotator]
        ordered = self.take(np.lexsort(keys))
        if self.label_table is None or not ordered.n_repeats:
            return ordered
        # The input's order must not decide between repeats either.
        return self.take(np.lexsort([pd.util.hash_pandas_object(self.label_table, index=False), *keys]))

    def without_annotators(self, ids: Any) -> "Annotations":
        """The labels of everyone else."""
        ids = list(ids) if pd.api.types.is_list_like(ids) else [ids]
        if not ids:
            return self
        positions = match_ids(ids, self.annotator_ids)
        if (positions < 0).any():
            unknown = [ids[at] for at in np.flatnonzero(positions < 0)]
            raise InputError(
                f"There is no annotator {some(unknown)} to leave out. "
                f"The annotators are {some(self.annotator_ids, 10)}."
            )
        rest = self.select(~np.isin(self.annotator, positions))
        note = f"Left out {count(self.n_labels - rest.n_labels, 'label')} by {some(ids, 10)}, as asked"
        if rest.n_items < self.n_items:
            note += f", and {count(self.n_items - rest.n_items, 'item')} that nobody else labelled"
        return replace(
            rest, notes=(*self.notes, note + "."), origin=self.origin.excluding(self.annotator_ids[positions])
        )

    def with_classes(self, extra: Iterable[Any]) -> "Annotations":
        """Also the classes in `extra`, such as those known only from gold. Sorted classes stay sorted."""
        if self.classes is None:
            raise InputError("Regression has no classes.")
        names = pd.Series(list(extra), dtype=object).dropna().drop_duplicates()
        unknown = names[match_classes(names, self.classes) < 0]
        new = plain_index({class_key(name): name for name in sorted(unknown, key=str)}.values())
        if not len(new):
            return self
        doubtful = [name for name in new if class_key(name) in NULL_WORDS | {"-1"}]
        if doubtful:
            raise InputError(
                f"No annotator gave the gold label {some(doubtful)}. If it means unknown, leave it empty (NaN or None "
                "in Python); if it is a class, list it in --classes."
            )
        limits.check_classes(self.n_classes + len(new), "With the gold labels, the list of classes")
        old = plain_index(self.classes)
        if is_text(old):
            new = plain_index(spell_class(name) for name in new)
        elif is_text(new) and old.dtype.kind in "if" and not pd.to_numeric(new, errors="coerce").hasnans:
            new = plain_index(pd.to_numeric(new))
        classes = plain_index([*old, *new[class_order(new)]])
        was_sorted = (class_order(old) == np.arange(len(old))).all()
        order = class_order(classes) if was_sorted else np.arange(len(classes))
        note = f"Added {count(len(new), 'class', 'classes')} that no annotator gave: {some(new)}."
        label = np.argsort(order)[self.label]
        return replace(
            self, label=label, classes=class_array(classes[order]), notes=(*self.notes, note)
        ).sorted()


def as_annotations(
    y: Any, task: str = "classification", reading: Mapping[str, Any] | None = None
) -> Annotations:
    """Annotations from themselves, a long or wide DataFrame, a wide matrix, or a vector of single labels.

    `reading` has options of `read_annotations`, of which those that are not about files apply.
    """
    y, options = as_pandas(y), ReadOptions.of(task, reading or {})
    if isinstance(y, Annotations):
        return (
            y
            if y.task == task and (y.further or not reading)
            else _for_other_task(y, replace(options, scores=False))
        )
    if isinstance(y, pd.Series) and y.index.nlevels > 1:
        y = y.to_frame("label")
        options = replace(options, item=None, annotator=None, label=None, layout="long")
    if isinstance(y, pd.DataFrame):
        answers = options.kind.answers(y, options) or from_table(y, options)
    else:
        grid = y.to_frame(0) if isinstance(y, pd.Series) else _frame(y, vector=True)
        if not grid.size:
            raise InputError("The table has no labels.")
        answers = from_grid(grid, grid.index)
        if grid.shape[1] == 1:
            del answers.table["annotator"]
    return options.kind.build(anonymous(answers) if options.no_annotator else answers, options)


def _frame(matrix: Any, vector: bool = False) -> pd.DataFrame:
    if isinstance(matrix, str) or hasattr(matrix, "__fspath__"):
        raise InputError(
            f"Labels were given as the path {str(matrix)!r}. Read it with read_annotations first."
        )
    if hasattr(matrix, "tocoo"):
        raise InputError(
            "In a sparse matrix, the label 0 and no label look alike. Use Annotations.from_long."
        )
    if hasattr(matrix, "detach"):
        matrix = matrix.detach().cpu().numpy()
    if isinstance(matrix, np.ma.MaskedArray):
        matrix = np.where(np.ma.getmaskarray(matrix), np.array(None), matrix.data.astype(object))
    array = np.asarray(matrix) if hasattr(matrix, "__array__") else np.array(matrix, dtype=object)
    if array.ndim == 1 and len(array) and pd.api.types.is_list_like(array[0]):
        raise InputError(
            "The rows of the labels differ in length. Give each annotator a column, with None for no label."
        )
    if array.ndim != 2 and not (vector and array.ndim == 1):
        raise InputError(
            "Labels must be Annotations, a long DataFrame or an items × annotators matrix, "
            f"not {type(matrix).__name__} of shape {array.shape}."
        )
    rows = pd.RangeIndex(len(array), name="row")  # the name says that these are positions, not the user's ids
    return pd.DataFrame(array.astype(np.float32) if array.dtype == np.float16 else array, index=rows)


def _for_other_task(labels: Annotations, rules: ReadOptions) -> Annotations:
    def where(at: int) -> str:
        return f"item {as_text(labels.item_ids[labels.item[at]])!r}"

    if labels.further or label_kind(rules.task).further_columns:
        raise InputError(
            f"These labels were read for the task {labels.task}, and cannot be used for {rules.task}. "
            "Give the same task= when reading and when fitting."
        )
    # A column that stays with its label shows where each row of the label table belongs afterwards.
    table = labels.to_long().assign(ranking=range(labels.n_labels))
    answers = Answers(
        table, where, "the labels", list(labels.notes), gold=labels.gold, content=labels.content
    )
    answers.row_ids = labels.row_ids
    new = label_kind(rules.task).build(answers, rules)
    return replace(
        new,
        notes=tuple(dict.fromkeys(new.notes)),
        origin=labels.origin,
        item_table=labels.item_table,
        label_table=labels.take(new.label_table["ranking"].to_numpy()).label_table,
        annotator_table=labels.annotator_table,
        experts=labels.experts and _for_other_task(labels.experts, rules),
    )


def build(answers: Answers, rules: ReadOptions) -> Annotations:
    """The labels in the long table, as the task's parser reads them."""
    n_rows = None if answers.row_ids is None else len(answers.row_ids)
    known: dict[str, Any] = {"gold": answers.gold, "content": answers.content, "row_ids": answers.row_ids}
    labels = Annotations(**encode(answers, rules), **known, n_rows=n_rows, kind=rules.task).sorted()
    note_repeats(answers, labels.n_repeats, labels.n_labels)
    return replace(labels, notes=tuple(answers.notes))
