"""The tasks. Each is a package in `pplcrowd.tasks`, and adding its name here registers it.

Their parts are imported by name and on first use. That lets `data` ask a task how to parse its labels without
depending on it, and keeps torch out of commands that only read files.
"""

from importlib import import_module
from typing import Any

from pplcrowd.errors import InputError

TASKS = ("classification", "regression", "tagging", "ordinal", "multi-label", "pairwise", "boxes")


def task_part(task: str, part: str) -> Any:
    """The module `part` of a task's package."""
    if task not in TASKS:
        raise InputError(f"The task must be {', '.join(TASKS[:-1])} or {TASKS[-1]}, not {task!r}.")
    return import_module(f"pplcrowd.tasks.{task.replace('-', '_')}.{part}")


def label_kind(task: str) -> Any:
    """The task's `LabelKind`, which parses its labels and gold."""
    return task_part(task, "labels").KIND
