"""Label Studio: JSON has a record per task; CSV and JSON-MIN have a row per annotation."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import CONTENT_HEADERS, find_column, header_key, is_nameless, pick
from pplcrowd.data.io.json_records import cell_text
from pplcrowd.data.io.platforms.export import Export, is_true, longest, text_series
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some

NAME = "Label Studio"
_UPLOAD = r"^(?:.*/)?upload/[0-9]+/[0-9a-f]{8}-"  # what Label Studio puts before an uploaded file's name
_PLAIN = ("choices", "rating", "number")
_REGION = {"start", "x", "points", "rle", "ranges", "sequence"}
_BOOKKEEPING = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "wascancelled"}
_BOOKKEEPING |= {"agreement", "groundtruth", "reviews", "history"}


def recognises(export: Export) -> bool:
    nested = export.has("data") and export.cells("annotations", "completions").str.startswith("[").any()
    return bool(nested) or export.has("id", "annotator", "annotation_id", "lead_time")


def read(export: Export) -> Answers:
    answers = _read_rows(export) if export.has("annotation_id") else _read_tasks(export)
    answers.project_ids = export.choices.item is None
    return answers


def _kind(result: dict[str, Any]) -> str:
    value = result.get("value")
    if not isinstance(value, dict):
        return str(result.get("type"))
    kind = next((key for key in _PLAIN if key in value), str(result.get("type")))
    return f"{kind} per region" if kind in _PLAIN and _REGION & set(value) else kind


def _answer(export: Export, values: list[dict[str, Any]], row: int, question: str) -> str:
    """The one class or number among an annotation's results for a question."""
    given: list[Any] = []
    for value in values:
        key = next((key for key in (*_PLAIN, "taxonomy") if key in value), None)
        if key is None or _REGION & set(value):
            return export.single([value], row, question)  # refuses it
        for part in value[key] if isinstance(value[key], list) else [value[key]]:
            given.append(
                " > ".join(map(cell_text, part)) if isinstance(part, list) else part
            )  # a path in a tree
    return export.single(given, row, question)


def _note_unlabelled(export: Export, n_tasks: int) -> None:
    if n_tasks:
        export.notes.append(f"Left out {count(n_tasks, 'task')} in {export.source} that nobody labelled.")


def _annotations(export: Export) -> Iterator[tuple[int, dict[str, Any], list[dict[str, Any]]]]:
    name = "annotations" if export.has("annotations") else "completions"
    tasks = export.lists(name, dict)
    _note_unlabelled(export, tasks.count([]))
    for row, annotations in enumerate(tasks):
        for annotation in annotations:
            if is_true(annotation.get("was_cancelled")) or is_true(annotation.get("skipped")):
                export.left_out["skipped"] += 1
            else:
                results = export.listed(annotation.get("result"), row, "result", dict)
                yield row, annotation, [result for result in results if "from_name" in result]


def _read_tasks(export: Export) -> Answers:
    annotations = list(_annotations(export))
    kinds = {
        cell_text(result["from_name"]): _kind(result) for _, _, results in annotations for result in results
    }
    others = {name: kind for name, kind in sorted(kinds.items()) if kind not in _PLAIN}
    question = export.question(sorted(set(kinds) - set(others)), others)
    data = [export.nested(text, row, "data") for row, text in enumerate(export.cells("data").tolist())]
    data = [fields if isinstance(fields, dict) else {} for fields in data]
    inputs = {
        name: text_series(fields.get(name) for fields in data)
        for name in sorted({n for f in data for n in f}, key=str)
    }
    field = (
        None
        if export.choices.item is None
        else pick(re.sub(r"^data\.", "", str(export.choices.item)), inputs)
    )
    item = _without_upload(export.either("item", "id") if field is None else inputs[field]).tolist()

    found, gold = [], []
    for row, annotation, results in annotations:
        values = [result.get("value") for result in results if cell_text(result["from_name"]) == question]
        label = _answer(export, export.listed(values, row, question, dict), row, question)
        if label and is_true(annotation.get("ground_truth")):
            gold.append((item[row], label))
            export.left_out["marked as ground truth, which count as gold"] += 1
            continue
        person = annotation.get("completed_by")
        person = (person.get("email") or person.get("id")) if isinstance(person, dict) else person
        found.append((row, person, label, annotation.get("id")))
    rows, people, labels, ids = (
        (list(column) for column in zip(*found, strict=True)) if found else ([], [], [], [])
    )
    shown = longest(inputs)
    answers = export.answers(
        question,
        rows,
        [item[row] for row in rows],
        people if any(person is not None for person in people) else None,
        labels,
        answer_id=ids,
        content=None if shown is None else shown.iloc[rows],
    )
    if gold:
        answers.gold = text_series(label for _, label in gold).set_axis(
            text_series(name for name, _ in gold).array
        )
    return answers


def _without_upload(names: pd.Series) -> pd.Series:
    return names.str.replace(_UPLOAD, "", regex=True)


def _split_columns(
    export: Export, task: pd.Series, done: pd.Series
) -> tuple[list[str], dict[str, pd.Series]]:
    """The columns that may be questions, and those that are the task's own data. The file does not mark them."""
    questions, inputs, steady = [], {}, []
    n_tasks, n_shared = task.nunique(), (task.value_counts() > 1).sum()
    for name, cells in export.table.items():
        if header_key(name) in _BOOKKEEPING or is_nameless(name) or cells.eq("").all():
            continue
        if cells.groupby(task).nunique().max() > 1:
            questions.append(name)
        elif (
            cells[~done].ne("").any()
            or header_key(name) in CONTENT_HEADERS
            or cells.str.match(r"/data/|\w+://").all()
            or (cells.nunique() == n_tasks > 5 and not cells.str.startswith("[").any())
        ):
            inputs[name] = cells
        else:
            steady.append(name)
    if questions and n_shared >= 10:  # nobody ever disagrees about these, so they are no questions
        return sorted(questions), inputs | {name: export.table[name] for name in steady}
    return sorted(questions + steady), inputs


def _read_rows(export: Export) -> Answers:
    task = export.either("item", "id")
    done = export.cells("annotation_id").ne("") | export.cells("annotator").ne("")
    skipped = export.cells("was_cancelled").map(is_true).astype(bool) & done
    _note_unlabelled(export, int((~done).sum()))
    export.left_out.update(["skipped"] * int(skipped.sum()))
    questions, inputs = _split_columns(export, export.cells("id"), done)
    if export.choices.label is not None and pick(export.choices.label, inputs) is not None:
        question = str(find_column(export.table, "label", export.choices.label))
    else:
        question = export.question([name for name in questions if name != task.name])
    rows = np.flatnonzero((done & ~skipped).to_numpy(bool))
    labels = []
    for row, text in zip(rows.tolist(), export.table[question].iloc[rows], strict=True):
        if re.match(r'\[?\s*\{\s*["\']', text):
            value = export.nested(text, row, question)
            text = _answer(
                export,
                export.listed([value] if isinstance(value, dict) else value, row, question, dict),
                row,
                question,
            )
        labels.append(text)
    shown = longest(inputs)
    return export.answers(
        question,
        rows,
        _without_upload(task).iloc[rows],
        export.either("annotator", "annotator").iloc[rows] if len(rows) else None,
        labels,
        answer_id=export.cells("annotation_id").iloc[rows],
        content=None if shown is None else shown.iloc[rows],
    )


def match_projects(parts: list[Answers]) -> None:
    """Task ids belong to one project. Where files disagree on them, name the items by their content."""
    exports = [part for part in parts if part.project_ids and part.content is not None]
    if len(exports) < 2:
        return
    names = [_without_upload(part.content) for part in exports]
    pairs = pd.concat(names).rename("name").reset_index().drop_duplicates()
    ids_clash = pairs["item"].duplicated().any()
    most_alike = max((name.value_counts().max() for name in names if len(name)), default=0)
    ids_differ = (pairs["name"].value_counts() > most_alike).any()
    if not (ids_clash or ids_differ):
        return
    for part, name in zip(exports, names, strict=True):
        if name.duplicated().any() or not part.item.isin(name.index).all():
            raise InputError(
                f"The task ids of {some(other.source for other in exports)} are from different projects, and their "
                f"content does not tell the tasks of {part.source} apart. Name the field that does with --item-column."
            )
        part.item = part.item.map(name).astype(part.item.dtype)
        part.content = part.content.set_axis(pd.Index(name.array, name="item"))  # type: ignore[union-attr]
        if part.gold is not None:
            part.gold = part.gold.rename(name)
    exports[-1].notes.append(
        "The files' task ids do not agree, so the items are matched and named by their file name or text."
    )
