"""pplcrowd score"""

from pathlib import Path
from typing import Annotated

import typer

from pplcrowd.cli import options as o
from pplcrowd.registry import TASKS
from pplcrowd.tasks import find_task


def score(
    result: Annotated[
        Path,
        typer.Argument(
            help="A run folder, its file of labels, or a file that predict wrote.", show_default=False
        ),
    ],
    gold: Annotated[
        Path, o.option("--gold", "The true labels: a table with the columns 'item' and 'label'.", "FILE")
    ],
    encoding: o.Encoding = None,
) -> None:
    """Score inferred labels or predictions against gold."""
    tasks = [find_task(name) for name in reversed(TASKS)]  # the first is the default, and takes any table
    if result.is_dir():
        files = [result / task.labels_file for task in tasks]
        result = next((path for path in files if path.exists()), files[-1])
    scores = next(task for task in tasks if task.wrote(result, encoding)).score_file(result, gold, encoding)
    for name, value in scores.items():
        print(f"{name} {value}" if isinstance(value, int) else f"{name} {value:.4f}")
