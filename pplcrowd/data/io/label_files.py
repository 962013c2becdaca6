"""Reading one or more label files into Annotations."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pplcrowd.data import limits
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.faults import Faults
from pplcrowd.data.gold import clean_gold
from pplcrowd.data.ids import TEXT, as_text
from pplcrowd.data.io.answers import Answers, Choices
from pplcrowd.data.io.headers import label_header
from pplcrowd.data.io.layouts import from_table
from pplcrowd.data.io.pieces import pool_pieces
from pplcrowd.data.io.platforms import read_export
from pplcrowd.data.io.tables import read_table
from pplcrowd.data.label_column import LabelColumn
from pplcrowd.data.label_values import LabelRules
from pplcrowd.data.notes import count, warn
from pplcrowd.data.origin import records_origin
from pplcrowd.errors import InputError, some
from pplcrowd.registry import label_kind

FilePath = str | os.PathLike[str]
LAYOUTS = ("long", "wide", "survey", "counts")


@records_origin
def read_annotations(
    paths: FilePath | Iterable[FilePath],
    *,
    task: str = "classification",
    item_column: str | None = None,
    annotator_column: str | None = None,
    label_column: str | None = None,
    layout: str | None = None,
    annotator_per_file: bool = False,
    missing: Any = None,
    classes: Iterable[Any] | None = None,
    exact_labels: bool = False,
    encoding: str | None = None,
    ignore_export_gold: bool = False,
) -> Annotations:
    """Read crowd labels from long or wide tables, or from an annotation platform's export.

    The format, dialect and platform are told from the content. Ids and class names are text.
    The result's `notes` say what was left out, merged or assumed.

    Args:
        paths: one file or several, whose labels are pooled; or the folder of an export with a file per item
            or annotation.
        task: the kind of label, such as "classification" or "regression".
        item_column, annotator_column: columns whose headers are not the usual ones.
        label_column: the same for the label; in an export with several questions, the question;
            in a survey, a list or pattern of the items' columns, such as "Q*".
        layout: where the headers leave it open: "long" (a row per label), "wide" (a column per annotator),
            "survey" (a row per annotator) or "counts" (votes counted by class).
        annotator_per_file: each file is one annotator, named after the file.
        missing: the value, or list of values, that means no answer. An empty cell always does.
        classes: the classes, in order. Any other label is an error.
        exact_labels: keep apart labels that differ only in letter case or number spelling.
        encoding: that of text files which are not in Unicode or Windows-1252, such as "cp1251".
        ignore_export_gold: take no gold from an export. Answers that it marks as true count as crowd labels.

    Returns:
        The labels, with any gold that came inside an export.

    Example:
        >>> pd.DataFrame({"task": [1, 1], "worker": ["ann", "ben"], "answer": ["yes", "no"]}).to_csv("labels.csv")
        >>> pplcrowd.read_annotations("labels.csv").annotator_ids.tolist()
        ['ann', 'ben']
    """
    if layout not in (None, *LAYOUTS):
        raise InputError(f"layout must be one of {some(LAYOUTS)}, not {layout!r}.")
    if annotator_per_file and annotator_column is not None:
        raise InputError("Give either --annotator-per-file or --annotator-column, not both.")
    if classes is not None and pd.api.types.is_list_like(classes):
        classes = [as_text(name).strip() for name in classes]
    rules = LabelRules(task, classes, missing, exact_labels)
    choices = Choices(
        item_column, annotator_column, label_column, layout, annotator_per_file, task, ignore_export_gold
    )
    with Faults() as faults:
        answers = _read_answers(_files(paths), choices, encoding, faults)
        answers.from_file = True
        if answers.gold is not None:
            with faults.noted():
                _clean_export_gold(answers, task)
        if len(answers.item) or not faults:
            labels = label_kind(task).build(answers, rules)
    del answers
    pa.default_memory_pool().release_unused()
    return labels


def _read_answers(files: list[FilePath], choices: Choices, encoding: str | None, faults: Faults) -> Answers:
    """The answers of all the files that can be read. What is wrong with the others joins `faults`."""
    sources = pool_pieces(files, encoding, folders_only=choices.annotator_per_file)
    parts, names = [], []
    for (path, table), name in zip(sources, _file_names([path for path, _ in sources]), strict=True):
        with faults.noted():
            if table is None:
                table = read_table(
                    path, encoding, header_rule=partial(label_header, choices=choices), faults=faults
                )
            parts.append(read_export(table, choices) or from_table(table, choices))
            names.append(name)
        limits.check_labels(sum(len(part.item) for part in parts), "The input")
    del table
    if not parts:
        raise InputError(faults.pop())
    for reconcile in dict.fromkeys(part.reconcile for part in parts if part.reconcile):
        reconcile([part for part in parts if part.reconcile is reconcile])
    _name_annotators(parts, names, choices.annotator_per_file)
    return _join(parts)


def _clean_export_gold(answers: Answers, task: str) -> None:
    gold: Any = answers.gold
    column = LabelColumn(gold, lambda at: f"{answers.source}, gold of item {gold.index[at]!r}")
    answers.gold = clean_gold(gold.index.to_series(), column, task, from_file=True)
    answers.notes.append(f"Found true labels for {count(len(answers.gold), 'item')} in the export.")


def _files(paths: Any) -> list[FilePath]:
    if isinstance(paths, pd.DataFrame):
        raise InputError(
            "read_annotations takes paths. For a DataFrame, use Annotations.from_long or from_wide."
        )
    files = list(paths) if pd.api.types.is_list_like(paths) and not hasattr(paths, "read") else [paths]
    if not files:
        raise InputError("No label file was given.")
    seen = set()
    for path in files:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Expected the path of a label file, not {type(path).__name__}.")
        if os.path.abspath(path) in seen:
            raise InputError(f"{path} is given twice, which would count each of its labels twice.")
        seen.add(os.path.abspath(path))
    return files


def _file_names(files: list[FilePath]) -> list[str]:
    """The shortest names that tell the files apart: their stems, their folders, or their paths."""
    paths = [Path(os.path.abspath(path)) for path in files]
    for names in ([path.stem for path in paths], [path.parent.name for path in paths]):
        if len(set(names)) == len(names):
            return names
    return [str(path) for path in files]


def _people(part: Answers) -> list[str]:
    return [] if part.annotator is None else sorted(set(part.annotator.unique()) - {""})


def _name_annotators(parts: list[Answers], names: list[str], per_file: bool) -> None:
    for part, name in zip(parts, names, strict=True):
        if per_file and len(people := _people(part)) > 1:
            warn(
                part.notes,
                f"Counted the annotators {some(people)} of {part.source} as one, {name!r}, as asked.",
            )
        if per_file or part.named_by_file:
            part.annotator = pd.Series(name, index=part.item.index, dtype=TEXT)
    if per_file or len(parts) == 1:
        return
    _check_people_differ(parts)
    alone: dict[str, Answers] = {}
    for part in parts:
        if part.annotator is None and len(part.item):
            raise InputError(
                f"{part.source} has no annotator column. If each file is one person's work, pass "
                "--annotator-per-file; else name the column with --annotator-column."
            )
        if len(people := _people(part)) == 1:
            earlier = alone.setdefault(people[0], part)
            if earlier is not part and part.item.isin(earlier.item).any():
                raise InputError(
                    f"{earlier.source} and {part.source} label the same items, and both call their only annotator "
                    f"{people[0]!r}. If each file is one person's work, pass --annotator-per-file. "
                    "If it is the same person twice, put the labels in one file."
                )


def _check_people_differ(parts: list[Answers]) -> None:
    """In files of one person each, a column such as "user" may be about the item: its author, say."""
    tables = [
        pd.DataFrame({"item": part.item.array, "person": part.annotator.array})
        for part in parts
        if part.annotator is not None and part.answer_id is None and part.item.is_unique
    ]
    if len(tables) < len(parts):
        return
    pairs = pd.concat(tables)
    again = pairs.duplicated("item")
    if again.mean() > 1 / 3 and again.equals(pairs.duplicated()) and pairs["person"].nunique() > 1:
        raise InputError(
            f"In {some((part.source for part in parts), 3)}, each item has the same annotator in every file, so that "
            "column seems to describe the item. If each file is one person's work, pass --annotator-per-file. "
            "If the same people labelled the items again, put the labels in one file."
        )


def _text(values: pd.Series) -> pd.Series:
    """Row numbers and column names as text, like every id from a file."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.rename_categories(values.cat.categories.astype(str))
    return values


def _join(parts: list[Answers]) -> Answers:
    for part in parts:
        part.item = _text(part.item)
        part.row_ids = None if part.row_ids is None else part.row_ids.astype(str)
    if len(parts) == 1:
        return parts[0]
    numbered = [part.source for part in parts if part.numbered_rows]
    if numbered:
        raise InputError(
            f"{numbered[0]} has no item column, so its rows cannot be matched with the other files'."
        )

    def joined(columns: Iterable[pd.Series | None]) -> pd.Series | None:
        present = [column.astype(TEXT) for column in columns if column is not None]
        return pd.concat(present) if present else None

    starts = np.cumsum([0] + [len(part.item) for part in parts])
    places = [part.label.where for part in parts]

    def where(at: int) -> str:
        index = int(np.searchsorted(starts, at, side="right")) - 1
        return places[index](at - starts[index])

    marks = [part.label.mark for part in parts]
    label = LabelColumn(
        joined(part.label.values for part in parts),
        where,
        lambda: found.pop() if len(found := {mark() for mark in marks} - {None}) == 1 else None,
        any(part.label.full_grid for part in parts),
        [note for part in parts for note in part.notes],
        {role: joined(part.label.further[role] for part in parts) for role in parts[0].label.further},
    )
    answers = Answers(
        joined(part.item for part in parts),
        joined(part.annotator for part in parts),
        label,
        some((part.source for part in parts), 3),
        gold=joined(part.gold for part in parts),
    )
    if any(part.answer_id is not None for part in parts):
        answers.answer_id = joined(
            pd.Series("", index=part.item.index) if part.answer_id is None else part.answer_id
            for part in parts
        )
    content = joined(part.content for part in parts)
    answers.content = None if content is None else content[~content.index.duplicated()]
    return answers
