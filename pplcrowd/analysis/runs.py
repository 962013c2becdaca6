"""Getting the result out of whatever the user has."""

from os import PathLike
from pathlib import Path
from typing import Any

from pplcrowd.errors import InputError
from pplcrowd.results.folder import load_run
from pplcrowd.results.result import Result
from pplcrowd.tasks import find_task
from pplcrowd.tasks.review import Review


def as_result(run: Any) -> Result:
    """The result of a fitted estimator or a run folder."""
    if isinstance(run, str | PathLike):
        return load_run(Path(run))[0]
    result = getattr(run, "result_", run)
    if isinstance(result, Result):
        return result
    if hasattr(run, "fit"):
        raise InputError(f"This {type(run).__name__} is not a fitted pplcrowd estimator. Call fit first.")
    raise InputError(f"Give a fitted estimator or a run folder, not {type(run).__name__}.")


def review_of(run: Any) -> Review:
    """What the run's task has to say about it."""
    result = as_result(run)
    return find_task(result.task).review(result)
