"""Label Studio's JSON: a record per task or, as it writes to cloud storage, a file per annotation."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.json_records import cell_text
from pplcrowd.data.io.platforms.export import Export, fields_of, is_true
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some

NAME = "Label Studio"
TASK_COLUMN = "_label_studio"
"""In the item table: each task's data and the names of the question, which a prediction for it must repeat."""
_ANSWERS = ("annotations", "completions", "predictions")  # the first that the file has is read
_UPLOAD = r"^(?:.*/)?upload/[0-9]+/[0-9a-f]{8}-"  # what Label Studio puts before an uploaded file's name
_PLAIN = ("choices", "rating", "number", "selected")  # the last is the side that won a Pairwise question
_SHAPES = re.compile("labels|rectangle")
_REGION = {"start", "x", "points", "rle", "ranges", "sequence"}


def is_piece(document: dict[str, Any]) -> bool:
    is_task = "data" in document and ("annotations" in document or "completions" in document)
    return is_task or {"result", "task", "completed_by"} <= document.keys()


def recognises(export: Export) -> bool:
    nested = export.has("data") and export.cells(*_ANSWERS).str.startswith("[").any()
    return bool(nested) or export.has("result", "task", "completed_by")


def read(
    export: Export, regions: Callable[[list[dict[str, Any]], dict[str, Any], str], str] | None = None
) -> Answers:
    """`regions(results, data, place)` gives an annotation's label, for a task whose labels are regions."""
    if export.has("result", "task"):
        export = _as_tasks(export)
    annotations, data = list(_annotations(export)), export.objects("data")
    asked = {cell_text(result["from_name"]): result for _, _, results in annotations for result in results}
    kinds = {name: _kind(asked[name]) for name in sorted(asked)}
    usable = [name for name, kind in kinds.items() if (_SHAPES.search(kind) if regions else kind in _PLAIN)]
    if (
        regions and export.choices.label is None
    ):  # a shape and its label may be two questions, so all are read
        question = export.question(usable[:1] or ["result"])
    else:
        question = export.question(usable, {name: kind for name, kind in kinds.items() if name not in usable})
    inputs, labels = fields_of(data), []
    item = export.field(inputs) if export.has("id") or export.choices.item else inputs.get("item")
    for row, _, results in annotations:
        own = [result for result in results if cell_text(result["from_name"]) == question]
        if regions:
            labels.append(
                regions(own if export.choices.label else results, data[row], export.place(row, question))
            )
        else:
            values = export.listed([result.get("value") for result in own], row, question, dict)
            labels.append(result_label(export, values, row, question))
    people = _people([one.get("completed_by") or one.get("model_version") for _, one, _ in annotations])
    rows = [row for row, _, _ in annotations]
    ids = without_upload(export.either("item", "id") if item is None else item).iloc[rows].tolist()
    answers = export.answers(
        question,
        rows,
        ids,
        people if any(people) else None,
        labels,
        answer_id=[annotation.get("id") for _, annotation, _ in annotations],
        inputs=inputs,
        time=[annotation.get("created_at") for _, annotation, _ in annotations],
        marked=(
            "ground_truth",
            [is_true(annotation.get("ground_truth")) for _, annotation, _ in annotations],
        ),
    )
    names = {key: asked.get(question, {}).get(key) for key in ("from_name", "to_name", "type")}
    tasks = {one: cell_text({"data": data[row], **names}) for one, row in zip(ids, rows, strict=True)}
    answers.table[TASK_COLUMN] = answers.item.map(tasks)
    answers.reconcile = match_projects if export.choices.item is None else None
    return answers


def _people(authors: list[Any]) -> list[str]:
    """An author is a number, or an object with that number and an e-mail address, which then names them."""
    emails = {cell_text(one.get("id")): one.get("email") for one in authors if isinstance(one, dict)}
    return [
        cell_text(
            one.get("email") or one.get("id")
            if isinstance(one, dict)
            else one and (emails.get(cell_text(one)) or one)
        )
        for one in authors
    ]


def _as_tasks(export: Export) -> Export:
    """Annotations that hold their task, or just its id, as tasks that hold one annotation."""
    tasks = []
    for row, annotation in enumerate(export.table.to_dict("records")):
        for name in ("result", "task", "completed_by"):
            if annotation.get(name, "").startswith(("[", "{")):
                annotation[name] = export.nested(annotation[name], row, name)
        task = annotation.pop("task", None)
        task = task if isinstance(task, dict) else {"id": task}
        annotation["result"] = annotation.get("result") or []
        tasks.append((row, {"id": task.get("id"), "data": task.get("data"), "annotations": [annotation]}))
    return export.expanded(tasks)


def _annotations(export: Export) -> Iterator[tuple[int, dict[str, Any], list[dict[str, Any]]]]:
    """The row, the annotation and its results, for each one that was not skipped."""
    tasks = export.lists(next(filter(export.has, _ANSWERS)), dict)
    note_unlabelled(export, tasks.count([]))
    for row, annotations in enumerate(tasks):
        for annotation in annotations:
            if is_true(annotation.get("was_cancelled")) or is_true(annotation.get("skipped")):
                export.left_out["skipped"] += 1
            else:
                results = export.listed(annotation.get("result"), row, "result", dict)
                yield row, annotation, [result for result in results if "from_name" in result]


def _kind(result: dict[str, Any]) -> str:
    value = result.get("value")
    if not isinstance(value, dict):
        return str(result.get("type"))
    kind = next((key for key in _PLAIN if key in value), str(result.get("type")))
    return f"{kind} per region" if kind in _PLAIN and _REGION & set(value) else kind


def result_label(export: Export, values: list[dict[str, Any]], row: int, question: str) -> str:
    """The label in an annotation's results for a question. Where no box was ticked, there is no result."""
    given: list[Any] = []
    for value in values:
        key = next((key for key in (*_PLAIN, "taxonomy") if key in value), None)
        if key is None or _REGION & set(value):
            return export.label([value], row, question)  # refuses it
        parts = value[key] if isinstance(value[key], list) else [value[key]]
        if (key, parts) != ("selected", ["none"]):  # a side was chosen and then cleared
            given += [" > ".join(map(cell_text, part)) if isinstance(part, list) else part for part in parts]
    return export.label(given, row, question)


def note_unlabelled(export: Export, n_tasks: int) -> None:
    if n_tasks:
        export.notes.append(f"Left out {count(n_tasks, 'task')} in {export.source} that nobody labelled.")


def without_upload(names: pd.Series) -> pd.Series:
    return names.str.replace(_UPLOAD, "", regex=True)


def match_projects(parts: list[Answers]) -> None:
    """Task ids belong to one project. Where files disagree on them, name the items by their content."""
    exports = [part for part in parts if part.content is not None]
    if len(exports) < 2:
        return
    names = [without_upload(part.content) for part in exports]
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
        part.rename_items(name)
    exports[-1].notes.append(
        "The files' task ids do not agree, so the items are matched and named by their file name or text."
    )
