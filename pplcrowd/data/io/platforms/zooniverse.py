"""Zooniverse's classification export: a row per volunteer and subject, with each task's answer in `annotations`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.json_records import cell_text
from pplcrowd.data.io.platforms.export import Export, fields_of, is_true
from pplcrowd.data.notes import warn
from pplcrowd.errors import some

NAME = "Zooniverse"
_NOT_FOUND = "unknown answer label"  # what the exporter writes when it cannot look an answer up


def recognises(export: Export) -> bool:
    has_subject = export.has("subject_ids") or export.has("subject_data")
    return export.has("user_name", "annotations") and has_subject


def read(export: Export) -> Answers:
    workflows = export.cells("workflow_id").tolist()
    several = len(set(workflows)) > 1  # each workflow has a task T0 of its own
    given: dict[str, dict[int, Any]] = defaultdict(dict)
    wordings: dict[str, set[str]] = defaultdict(set)
    for row, annotations in enumerate(export.lists("annotations", dict)):
        for task, value in _tasks(annotations):
            name = (f"{workflows[row]}/" if several else "") + cell_text(task.get("task"))
            given[name][row] = value
            wordings[name].add(cell_text(task.get("task_label")))
    drawn = {name: "marks" for name, values in given.items() if any(map(_is_drawn, values.values()))}
    question = export.question(sorted(given.keys() - drawn), drawn)
    if len(asked := sorted(wordings[question] - {""})) > 1:
        warn(
            export.notes,
            f"The task {question} of {export.source} was worded in several ways: {some(asked, 3)}. "
            "If these are different questions, keep only the rows of one workflow_version.",
        )
    rows = list(given[question])
    subjects = export.objects("subject_data")
    inputs = fields_of([next(iter(subject.values()), None) for subject in subjects])
    inputs.pop("retired", None)
    item = export.field(inputs)
    if item is None and export.choices.item is None and not export.has("subject_ids"):
        item = [";".join(subjects[row]) for row in rows]
    return export.answers(
        question,
        rows,
        export.either("item", "subject_ids") if item is None else item,
        export.either("annotator", "user_name"),  # a volunteer who is not logged in has a name but no id
        [export.label(value, row, question) for row, value in given[question].items()],
        answer_id=export.cells("classification_id"),
        inputs=inputs,
        marked=("gold_standard", export.cells("gold_standard").map(is_true).to_numpy(bool)[rows]),
    )


def _tasks(annotations: list[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each task and its answer. A combined task holds others, a survey names species, and a menu has labels."""
    for annotation in annotations:
        value = annotation.get("value")
        value = [value] if isinstance(value, dict) and "select_label" in value else value
        if isinstance(value, list) and value and all(isinstance(part, dict) for part in value):
            if all("task" in part for part in value):
                yield from _tasks(value)
                continue
            # What a volunteer typed into a menu is not one of its options, and has only a value.
            value = [
                part.get("label", None if is_true(part.get("option")) else part.get("value"))
                if "select_label" in part
                else part.get("choice", part)
                for part in value
            ]
        if isinstance(value, list):
            value = [part for part in value if part not in (None, _NOT_FOUND)] or (None if value else [])
        yield annotation, None if value == _NOT_FOUND else value


def _is_drawn(value: Any) -> bool:
    return any(isinstance(part, dict | list) for part in (value if isinstance(value, list) else [value]))
