"""Crowd labels, held long: three index vectors and the names that they stand for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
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
    encode_ids,
    is_text,
    match_classes,
    match_ids,
    plain_index,
    refuse_rounded_ids,
    spell_class,
)
from pplcrowd.data.label_values import LabelColumn, LabelRules, encode_labels
from pplcrowd.data.layouts import (
    ONLY_ANNOTATOR,
    Answers,
    Choices,
    from_grid,
    from_long_table,
    from_table,
    note_single_annotator,
)
from pplcrowd.data.notes import count, warn
from pplcrowd.errors import InputError, some


@dataclass(frozen=True, eq=False, repr=False)
class Annotations:
    """Who gave which label to which item. Make one with `read_annotations`, `from_long` or `from_wide`.

    Ids and classes are sorted, and the labels are sorted by item, annotator and label, so the order of
    the input's rows and columns changes nothing. Every item and annotator has at least one label.

    Attributes:
        item, annotator: (n_labels,) positions in `item_ids` and `annotator_ids`.
        label: (n_labels,) positions in `classes`; for regression, the numbers given.
        classes: the class names, or None for regression.
        gold: true labels that came inside a platform's export, by item id.
        content: each item's text or URL, by item id, where the source has it.
        notes: what was left out, merged or assumed while reading.
        n_rows, row_ids: the length and index of the wide table that the labels came from, rows with
            no label included; None for other sources.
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

        `item`, `annotator` and `label` name columns whose headers are not the usual ones. `classes` gives
        the classes and their order, `missing` the value or values that mean no answer, and `exact_labels`
        keeps apart labels that differ only in spelling.
        """
        if not isinstance(df, pd.DataFrame):
            raise InputError(f"from_long takes a pandas DataFrame, not {type(df).__name__}.")
        answers = from_long_table(df, Choices(item, annotator, label, "long"))
        return build(answers, LabelRules(task, classes, missing, exact_labels))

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

        A DataFrame's index and columns are the ids; an array's are its row and column numbers.
        The other arguments are those of `from_long`.
        """
        grid = matrix if isinstance(matrix, pd.DataFrame) else _frame(matrix)
        if not grid.size:
            raise InputError("The table has no labels.")
        return build(from_grid(grid, grid.index), LabelRules(task, classes, missing, exact_labels))

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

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
        return _count_repeats(self.item, self.annotator)

    def describe(self) -> str:
        sizes = [
            count(self.n_items, "item"),
            count(self.n_annotators, "annotator"),
            count(self.n_labels, "label"),
        ]
        if self.classes is None:
            return f"{', '.join(sizes)} from {self.label.min():g} to {self.label.max():g}"
        return f"{', '.join(sizes)}, {count(self.n_classes, 'class', 'classes')} ({some(self.classes, 10)})"

    def __repr__(self) -> str:
        return f"<Annotations: {self.describe()}>"

    def to_long(self) -> pd.DataFrame:
        """One row per label, with the columns item, annotator and label."""
        label = self.label if self.classes is None else pd.Index(self.classes)[self.label]
        return pd.DataFrame(
            {
                "item": self.item_ids[self.item],
                "annotator": self.annotator_ids[self.annotator],
                "label": label,
            }
        )

    def to_wide(self) -> pd.DataFrame:
        """An items × annotators table, NaN where there is no label."""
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
        item, item_ids = drop_unused(self.item[mask], self.item_ids)
        annotator, annotator_ids = drop_unused(self.annotator[mask], self.annotator_ids)
        return replace(
            self,
            item=item,
            annotator=annotator,
            label=self.label[mask],
            item_ids=item_ids,
            annotator_ids=annotator_ids,
        )

    def without_annotators(self, ids: Any) -> "Annotations":
        """The labels of everyone else."""
        ids = list(ids) if pd.api.types.is_list_like(ids) else [ids]
        if not ids:
            return self
        positions = match_ids(ids, self.annotator_ids)
        if (positions < 0).any():
            unknown = [ids[at] for at in np.flatnonzero(positions < 0)]
            raise InputError(
                f"There is no annotator {some(unknown)} to leave out. The annotators are {some(self.annotator_ids, 10)}."
            )
        rest = self.select(~np.isin(self.annotator, positions))
        note = f"Left out {count(self.n_labels - rest.n_labels, 'label')} by {some(ids, 10)}, as asked"
        if rest.n_items < self.n_items:
            note += f", and {count(self.n_items - rest.n_items, 'item')} that nobody else labelled"
        return replace(rest, notes=(*self.notes, note + "."))

    def with_classes(self, extra: Iterable[Any]) -> "Annotations":
        """Also the classes in `extra`, such as those known only from gold. Sorted classes stay sorted."""
        if self.classes is None:
            raise InputError("Regression has no classes.")
        names = pd.Series(list(extra), dtype=object).dropna().drop_duplicates()
        unknown = names[match_classes(names, self.classes) < 0]
        new = plain_index({class_key(name): name for name in sorted(unknown, key=str)}.values())
        if not len(new):
            return self
        limits.check_classes(self.n_classes + len(new), "With the gold labels, the list of classes")
        old = plain_index(self.classes)
        if is_text(old):
            new = plain_index(spell_class(name) for name in new)
        elif is_text(new) and old.dtype.kind in "if" and not pd.to_numeric(new, errors="coerce").hasnans:
            new = plain_index(pd.to_numeric(new))
        classes = plain_index([*old, *new[class_order(new)]])
        was_sorted = (class_order(old) == np.arange(len(old))).all()
        order = class_order(classes) if was_sorted else np.arange(len(classes))
        item, annotator, label = _sort(self.item, self.annotator, np.argsort(order)[self.label])
        return replace(
            self,
            item=item,
            annotator=annotator,
            label=label,
            classes=class_array(classes[order]),
            notes=(
                *self.notes,
                f"Added {count(len(new), 'class', 'classes')} that no annotator gave: {some(new)}.",
            ),
        )


def as_annotations(y: Any, task: str = "classification") -> Annotations:
    """Annotations from themselves, a long or wide DataFrame, a wide matrix, or a vector of single labels."""
    rules = LabelRules(task)
    if isinstance(y, Annotations):
        return y if y.task == task else _for_other_task(y, rules)
    if isinstance(y, pd.DataFrame):
        return build(from_table(y, Choices(task=task)), rules)
    if isinstance(y, pd.Series) and y.index.nlevels > 1:
        return build(from_long_table(y.to_frame("label"), Choices()), rules)
    grid = y.to_frame(0) if isinstance(y, pd.Series) else _frame(y, vector=True)
    if not grid.size:
        raise InputError("The table has no labels.")
    answers = from_grid(grid, grid.index)
    if grid.shape[1] == 1:
        answers.annotator = None
    return build(answers, rules)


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
        matrix = np.where(np.ma.getmaskarray(matrix), None, matrix.data.astype(object))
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


def _for_other_task(labels: Annotations, rules: LabelRules) -> Annotations:
    def where(at: int) -> str:
        return f"item {as_text(labels.item_ids[labels.item[at]])!r}"

    long = labels.to_long()
    column = LabelColumn(long["label"], where, notes=list(labels.notes))
    answers = Answers(
        long["item"], long["annotator"], column, "the labels", None, labels.gold, labels.content
    )
    answers.row_ids = labels.row_ids
    converted = build(answers, rules)
    return replace(converted, notes=tuple(dict.fromkeys(converted.notes)))


def _count_repeats(item: np.ndarray, annotator: np.ndarray) -> int:
    return int(np.count_nonzero((item[1:] == item[:-1]) & (annotator[1:] == annotator[:-1])))


def _sort(
    item: np.ndarray, annotator: np.ndarray, label: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort by item, annotator and label. Packing the three into one integer is many times faster than lexsort."""
    annotator_bits = int(annotator.max()).bit_length()
    key = item << annotator_bits
    key |= annotator
    label_bits = 64 if label.dtype.kind == "f" else int(label.max()).bit_length()
    if int(item.max()).bit_length() + annotator_bits + label_bits > 63:
        order = np.lexsort((label, key))
        return item[order], annotator[order], label[order]
    key <<= label_bits
    key |= label
    key.sort()
    label = key & (2**label_bits - 1)
    key >>= label_bits
    annotator = key & (2**annotator_bits - 1)
    key >>= annotator_bits
    return key, annotator, label


def build(answers: Answers, rules: LabelRules) -> Annotations:
    """Turn ids and class names into positions, leave out what has no label, and sort."""
    where, notes = answers.label.where, answers.notes
    if not len(answers.item):
        raise InputError(" ".join([f"There are no labels in {answers.source}.", *notes]))
    label, classes = encode_labels(answers.label, rules)
    item, item_ids = encode_ids(answers.item, "item", where)
    if answers.annotator is None:
        annotator, annotator_ids = np.zeros_like(item), pd.Index([ONLY_ANNOTATOR], name="annotator")
    else:
        annotator, annotator_ids = encode_ids(answers.annotator, "annotator", where)

    if answers.from_file:
        refuse_rounded_ids(item, item_ids, where)
        refuse_rounded_ids(annotator, annotator_ids, where)

    keep = ~np.isnan(label) if classes is None else label >= 0
    if not keep.any():
        raise InputError(
            " ".join([f"There are no labels in {answers.source}: every one is missing.", *notes])
        )
    for role, codes in (("item", item), ("annotator", annotator)):
        if codes.min() < 0 and (nameless := keep & (codes < 0)).any():
            raise InputError(
                f"{where(int(np.argmax(nameless)))}: this label has no {role} id ({count(nameless.sum(), 'label')} "
                "in all). Fill in every row; a merged cell fills only its first."
            )
    if answers.row_ids is None and not keep.all():
        notes.append(f"Left out {count(len(keep) - keep.sum(), 'row')} with no label.")
    if answers.answer_id is not None:
        keep &= ~_copies(answers, item, annotator, label, keep)
    n_listed = len(item_ids) if answers.row_ids is None else len(answers.row_ids)
    if not keep.all():
        item, annotator, label = item[keep], annotator[keep], label[keep]
    item, item_ids = drop_unused(item, item_ids)
    annotator, annotator_ids = drop_unused(annotator, annotator_ids)
    item, annotator, label = _sort(item, annotator, label)

    if len(item_ids) < n_listed:
        notes.append(f"Left out {count(n_listed - len(item_ids), 'item')} with no label.")
    if answers.annotator is None:
        note_single_annotator(answers, len(item_ids), len(label))
    elif n_repeats := _count_repeats(item, annotator):
        notes.append(
            f"Kept {count(n_repeats, 'repeat')}: labels by an annotator who had labelled that item already."
        )
    if (
        is_text(annotator_ids)
        and (alike := annotator_ids.str.strip().str.lower().duplicated(keep=False)).any()
    ):
        warn(
            notes,
            f"Kept apart annotators whose ids differ only in case or spaces: {some(annotator_ids[alike], 6)}.",
        )
    n_rows = None if answers.row_ids is None else len(answers.row_ids)
    return Annotations(
        item, annotator, label, item_ids, annotator_ids, classes,
        answers.gold, answers.content, tuple(notes), n_rows, answers.row_ids,
    )  # fmt: skip


def _copies(
    answers: Answers, item: np.ndarray, annotator: np.ndarray, label: np.ndarray, keep: np.ndarray
) -> np.ndarray:
    """Which rows repeat an earlier row's annotation id, as when two exports overlap."""
    assert answers.answer_id is not None
    answer_id, _ = encode_ids(answers.answer_id, "annotation", answers.label.where)
    rows = pd.DataFrame({"id": answer_id, "item": item, "annotator": annotator, "label": label})[
        keep & (answer_id >= 0)
    ]
    again = rows.duplicated(["id", "item", "annotator"])
    changed = again & ~rows.duplicated()
    if changed.any():
        at = int(changed.idxmax())
        raise InputError(
            f"{answers.label.where(at)}: annotation {str(answers.answer_id.iloc[at])!r} comes twice with different "
            "labels. Keep only the newer export or, if each file is one person's work, pass --annotator-per-file."
        )
    copies = np.zeros(len(keep), dtype=bool)
    copies[rows.index[again]] = True
    if copies.any():
        answers.notes.append(f"Left out {count(copies.sum(), 'label')} whose annotation id had come before.")
    return copies
