"""A task is a kind of label, and all that depends on it. Code outside this package does not ask which it serves.

`task.py` has the `Task`, and the other modules here have the base classes of its parts. Each task is a package
with modules of the same names.
"""

from typing import TYPE_CHECKING

from pplcrowd.registry import task_part

if TYPE_CHECKING:
    from pplcrowd.tasks.task import Task


def find_task(name: str) -> "Task":
    return task_part(name, "task").TASK
