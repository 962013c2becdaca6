"""pplcrowd score"""

from pathlib import Path
from typing import Annotated

import typer

from pplcrowd.cli import options as o
from pplcrowd.registry import TASKS
from pplcrowd.tasks import find_task

_RESULT = "A run folder, its file of labels, or a file that predict wrote."
_GOLD = "The true labels: a table with the columns 'item' and 'label'."


def score(
    result: Annotated[Path, typer.Argument(help=_RESULT, show_default=False)],
    gold: Annotated[Path, o.option("--gold", _GOLD, "FILE")],
    encoding: o.Encoding = None,
) -> None:
    """Score inferred labels or predictions against gold."""
    from pplcrowd.results.folder import EarlierRun

    if result.is_dir():
        task = find_task(EarlierRun.at(result).task)
        result /= task.labels_file
    else:  # the first task is the default, and takes any table
        task = next(each for each in map(find_task, reversed(TASKS)) if each.wrote(result, encoding))
    for name, value in task.score_file(result, gold, encoding).items():
        print(f"{name} {value}" if isinstance(value, int) else f"{name} {value:.4f}")
