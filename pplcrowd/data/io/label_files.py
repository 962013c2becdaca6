"""Reading one or more label files into Annotations."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pplcrowd.data import limits
from pplcrowd.data.annotations import Annotations, as_annotations
from pplcrowd.data.gold import clean_gold
from pplcrowd.data.ids import TEXT, as_text
from pplcrowd.data.io.answers import Answers, anonymous
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.io.headers import label_header
from pplcrowd.data.io.json_records import FILE, json_values, records_table
from pplcrowd.data.io.layouts import from_table
from pplcrowd.data.io.platforms import is_piece, read_export
from pplcrowd.data.io.tables import as_pandas, decode, read_bytes, read_table
from pplcrowd.data.notes import Faults, count, warn
from pplcrowd.data.origin import Origin, annotations_of, changed
from pplcrowd.errors import InputError, some

FilePath = str | os.PathLike[str]
_FEWEST_COPIES = 20  # so many labels do not all come out the same by chance


def read_annotations(
    paths: FilePath | Iterable[FilePath] | pd.DataFrame,
    *,
    task: str = "classification",
    item_column: str | list[str] | None = None,
    annotator_column: str | list[str] | None = None,
    label_column: str | list[str] | None = None,
    layout: str | None = None,
    annotator_per_file: bool = False,
    missing: Any = None,
    classes: Iterable[Any] | None = None,
    exact_labels: bool = False,
    encoding: str | None = None,
    ignore_export_gold: bool = False,
    no_annotator: bool = False,
    no_header: bool = False,
    scores: bool = False,
) -> Annotations:
    """Read crowd labels from long or wide tables, or from an annotation platform's export.

    The format, dialect and platform are told from the content. Ids and class names are text.
    The result's `notes` say what was left out, merged or assumed.

    Args:
        paths: one file or several, whose labels are pooled; or the folder of an export with a file per item
            or annotation; or a table of pandas, polars, Arrow or Hugging Face, or a list of dicts.
        task: the kind of label, such as "classification" or "regression".
        item_column, annotator_column: columns whose headers are not the usual ones. An item may be several
            columns, as a list or as "system,seg_id". A field of a nested record has a dotted name.
        label_column: the same for the label; in an export with several questions, the question. A list, or a
            pattern such as "Q*", names a wide table's annotators, a survey's items, the classes that have counts
            or probabilities, the options that have 0/1 columns, or the places of a ranking.
        layout: where the headers leave it open: "long" (a row per label), "wide" (a column per annotator),
            "survey" (a row per annotator) or "counts" (votes counted by class).
        annotator_per_file: each file is one annotator, named after the file.
        missing: the value, or list of values, that means no answer. An empty cell always does.
        classes: the classes, in order. Any other label is an error.
        exact_labels: keep apart labels that differ only in letter case or number spelling.
        encoding: that of text files which are not in Unicode, such as "cp1251". Otherwise it is guessed.
        ignore_export_gold: take no gold from an export. Answers that it marks as true count as crowd labels.
        no_annotator: an item's labels are by different people, who are not named.
        no_header: the first row is data. The columns are then called 1, 2 and so on.
        scores: a label may be a number on any scale in place of one of two classes, or a probability for each class.

    Returns:
        The labels, with any gold that came inside an export.

    Example:
        >>> pd.DataFrame({"task": [1, 1], "worker": ["ann", "ben"], "answer": ["yes", "no"]}).to_csv("labels.csv")
        >>> pplcrowd.read_annotations("labels.csv").annotator_ids.tolist()
        ['ann', 'ben']
    """
    stated = {
        name: list(value) if isinstance(value, Iterator) and not hasattr(value, "read") else value
        for name, value in locals().items()
    }
    if isinstance(source := as_pandas(stated.pop("paths")), pd.DataFrame):
        return changed(as_annotations(source, task, stated), origin=Origin.of((), stated))
    options, files = ReadOptions.of(task, stated), _files(source)
    if pd.api.types.is_list_like(options.classes):
        options = replace(options, classes=[as_text(name).strip() for name in stated["classes"]])
    with Faults() as faults:
        answers = _read_answers(files, options, faults)
        answers.from_file = True
        if answers.gold is not None:
            with faults.noted():
                _clean_export_gold(answers, task)
        if len(answers.item) or not faults:
            labels = options.kind.build(answers, options)
    del answers
    pa.default_memory_pool().release_unused()
    return changed(labels, origin=Origin.of(files, stated))


def _read_answers(files: list[FilePath], options: ReadOptions, faults: Faults) -> Answers:
    """The answers of all the files that can be read. What is wrong with the others joins `faults`."""
    sources = pool_pieces(files, options.encoding, folders_only=options.annotator_per_file)
    parts, names = [], []
    for (path, table), name in zip(sources, _file_names([path for path, _ in sources]), strict=True):
        with faults.noted():
            if table is None:
                rule = partial(label_header, options=options)
                table = read_table(
                    path,
                    options.encoding,
                    header_rule=rule,
                    faults=faults,
                    strip=not options.kind.has_regions,
                )
            parts.append(
                options.kind.answers(table, options)
                or read_export(table, options)
                or from_table(table, options)
            )
            names.append(name)
        limits.check_labels(sum(len(part.item) for part in parts), "The input")
    del table
    if not parts:
        raise InputError(faults.pop())
    for reconcile in dict.fromkeys(part.reconcile for part in parts if part.reconcile):
        reconcile([part for part in parts if part.reconcile is reconcile])
    if options.no_annotator:
        return anonymous(_join(parts))
    _name_annotators(parts, names, options.annotator_per_file)
    return _join(parts)


def _clean_export_gold(answers: Answers, task: str) -> None:
    gold: Any = answers.gold
    column = Answers.of_labels(gold, lambda at: f"{answers.source}, gold of item {gold.index[at]!r}")
    answers.gold = clean_gold(gold.index.to_series(), column, task, from_file=True)
    answers.notes.append(f"Found true labels for {count(len(answers.gold), 'item')} in the export.")


def _files(paths: Any) -> list[FilePath]:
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
            part.table["annotator"] = pd.Series(name, index=part.item.index, dtype=TEXT)
    if per_file or len(parts) == 1:
        return
    if any(
        len(_people(part)) > 1 for part in parts
    ):  # two people who work alone may well agree on everything
        _drop_copies(parts)
    _check_people_differ(parts)
    alone: dict[str, Answers] = {}
    for part in parts:
        if part.annotator is None and len(part.item):
            raise InputError(
                f"{part.source} has no annotator column. If each file is one person's work, pass "
                "--annotator-per-file; else name the column with --annotator-column, or pass --no-annotator."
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
        if part.annotator is not None and "answer_id" not in part.table and part.item.is_unique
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


def _drop_copies(parts: list[Answers]) -> None:
    """Leave out what a file repeats of the earlier ones, as a copy or a later download of one job does."""
    if any(part.annotator is None for part in parts):
        return
    shared = set.intersection(*(set(part.table) for part in parts))
    asked = sorted(shared & {"item", "annotator", "prompt", *parts[0].further})
    questions, rows = np.zeros((2, 0), dtype=np.uint64)
    for number, part in enumerate(parts):
        table = part.table[sorted(shared)].astype(TEXT)
        question, row = (
            pd.util.hash_pandas_object(table[names], index=False) for names in (asked, table.columns)
        )
        is_copy = row.isin(rows).to_numpy()
        # Someone who labels the same items anew answers some of them differently.
        if (
            is_copy.any()
            and (is_copy == question.isin(questions)).all()
            and (is_copy.sum() >= _FEWEST_COPIES or is_copy.all() or np.isin(rows, row).all())
        ):
            part.notes.append(
                f"Left out {count(is_copy.sum(), 'label')} in {part.source} that an earlier file has too."
            )
            parts[number] = part.take(np.flatnonzero(~is_copy))
        questions, rows = np.append(questions, question), np.append(rows, row)


def _join(parts: list[Answers]) -> Answers:
    for part in parts:  # row numbers and column names become text, like every id from a file
        if isinstance(part.item.dtype, pd.CategoricalDtype):
            part.table["item"] = part.item.cat.rename_categories(part.item.cat.categories.astype(str))
        part.row_ids = None if part.row_ids is None else part.row_ids.astype(str)
    if len(parts) == 1:
        return parts[0]
    if numbered := [part.source for part in parts if part.numbered_rows]:
        raise InputError(
            f"{numbered[0]} has no item column, so its rows cannot be matched with the other files'."
        )

    def joined(columns: Iterable[pd.Series | None]) -> pd.Series | None:
        present = [column.astype(TEXT) for column in columns if column is not None]
        return pd.concat(present) if present else None

    starts = np.cumsum([0] + [len(part.item) for part in parts])

    def where(at: int) -> str:
        index = int(np.searchsorted(starts, at, side="right")) - 1
        return parts[index].where(at - starts[index])

    content = joined(part.content for part in parts)
    return Answers(
        pd.concat([part.table for part in parts], ignore_index=True),
        where,
        some((part.source for part in parts), 3),
        [note for part in parts for note in part.notes],
        lambda: found.pop() if len(found := {part.mark() for part in parts} - {None}) == 1 else None,
        parts[0].further,
        gold=joined(part.gold for part in parts),
        content=None if content is None else content[~content.index.duplicated()],
        full_grid=any(part.full_grid for part in parts),
    )


_MOST_BYTES = 2**22  # of a piece; a larger file is not parsed twice to find out


def pool_pieces(
    paths: list[Any], encoding: str | None, folders_only: bool
) -> list[tuple[Any, pd.DataFrame | None]]:
    """The paths, each with its table if that is made of pieces: a folder's, or all that were named singly."""
    sources: list[tuple[Any, pd.DataFrame | None]] = []
    named = {}
    for path in paths:
        place = Path(os.path.expanduser(path))
        if place.is_dir():
            sources.append((path, _read_folder(place, str(path), encoding)))
            continue
        with suppress(InputError):  # it comes again when the file is read as a table
            if not folders_only and (piece := _read_piece(place, encoding)):
                named[place] = piece
        if place not in named:
            sources.append((path, None))
    if named:
        first = next(iter(named))
        source = str(first) if len(named) == 1 else f"{first} and {count(len(named) - 1, 'more file')}"
        sources.append((first, _table(named, source, [])))
    return sources


def _read_folder(folder: Path, source: str, encoding: str | None) -> pd.DataFrame:
    files = [file for file in sorted(folder.rglob("[!.]*")) if file.is_file()]
    pieces = {file: piece for file in files if (piece := _read_piece(file, encoding))}
    if not pieces:
        raise InputError(
            f"{source} is a folder. Name the label files in it, such as {folder / '*.csv'}. Only the folders that "
            "Label Studio and SageMaker write, with a JSON file for each annotation or item, are read whole."
        )
    others = [file.relative_to(folder) for file in files if file not in pieces]
    note = f"Left out {count(len(others), 'file')} in {source} with no annotations: {some(others, 3)}."
    return _table(pieces, source, [note] if others else [])


def _read_piece(file: Path, encoding: str | None) -> dict[str, Any] | None:
    if file.suffix.lower() not in ("", ".json") or not file.is_file() or file.stat().st_size > _MOST_BYTES:
        return None
    data = read_bytes(file, str(file))
    if not data.lstrip(b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n").startswith(b"{"):
        return None
    _, values = json_values(decode(data, str(file), [], encoding), str(file))
    return values[0] if len(values) == 1 and is_piece(values[0]) else None


def _table(pieces: dict[Path, dict[str, Any]], source: str, notes: list[str]) -> pd.DataFrame:
    records = [piece | {FILE: str(file)} for file, piece in pieces.items()]
    return records_table(records, list(map(str, pieces)), source, notes)


def preview(labels: Any) -> str:
    """The first labels as they were understood, and the other columns that a run would keep."""
    inner = annotations_of(labels)
    head = inner.take(slice(8))
    rows = pd.concat([head.to_long(), head.label_table], axis=1).to_string(
        index=False, max_colwidth=30, max_cols=10
    )
    lines = ["The first labels are:", rows, f"The annotators are {some(inner.annotator_ids, 10)}."]
    for kind in ("item", "label", "annotator"):
        if (table := getattr(inner, f"{kind}_table")) is not None:
            lines.append(f"Kept of each {kind}: {some((name for name in table if name[0] != '_'), 20)}.")
    return "\n".join(lines)
