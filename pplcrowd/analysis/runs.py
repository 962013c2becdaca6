"""Getting the result out of whatever the user has."""

from itertools import compress
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError, some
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


def review_items(run: Any) -> pd.DataFrame:
    """The items, the most likely mislabelled first, with the flags `doubtful` and `overruled`.

    For classes and tags, `majority` is the commonest answer, and `tied` says that there are several. An item
    is doubtful under 80% confidence, and overruled when another class has more votes than its label.

    For ratings, `mean` and `spread` are those of the item's ratings, and `n_slips` counts those that the fit set
    aside. Items with a slip come first, then the widest spreads. An item is doubtful with a slip or over twice the
    usual spread, and overruled when its label is over 2 sd from the mean.

    Args:
        run: a fitted estimator or a run folder.

    Returns:
        A row for each item, by its id, with its label and those columns.
    """
    table = review_of(run).items
    order = np.argsort(-table["doubt"].to_numpy(), kind="stable")
    return table.iloc[order].drop(columns=["doubt", "surprise"], errors="ignore")


def check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise InputError(
            f"--{name.replace('_', '-')} ({name}=) must be a whole number, 1 or more, not {value!r}."
        )


def annotator_places(ids: list[Any], people: pd.Index) -> np.ndarray:
    if ((places := match_ids(ids, people)) < 0).any():
        unknown = some(list(compress(ids, places < 0)))
        raise InputError(f"There is no annotator {unknown} in the run. It has {some(people, 10)}.")
    return places
