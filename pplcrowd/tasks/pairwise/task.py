"""The task `pairwise`."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from pplcrowd.data.io.tables import read_table
from pplcrowd.errors import InputError
from pplcrowd.results.result import Result
from pplcrowd.tasks.pairwise.pairs import Pairs
from pplcrowd.tasks.task import Task

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems


class Pairwise(Task):
    name, estimator = "pairwise", "CrowdRanker"
    value_column = "score"

    def usual_label_new(self, new: "NewItems") -> pd.DataFrame:
        raise InputError(
            "New comparisons move the scores of all the items that they link, so they need a new fit. Give them "
            "to `pplcrowd fit`, name this run with --start-from, and pass --append (start_from= and append=True)."
        )

    def files(self, result: Result) -> dict[str, pd.DataFrame | str]:
        pairs, score = Pairs.of(result.annotations), result.items["score"]
        if pairs.n_groups == 1:
            return super().files(result)
        rank = score.groupby(pairs.group).rank("min", ascending=False).astype(int)
        groups = pd.DataFrame({"group": pairs.group + 1, "rank_in_group": rank})
        return super().files(result) | {"groups.csv": groups.sort_values(list(groups), kind="stable")}

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        columns = set(read_table(path, encoding).columns)
        return {"item", "score"} <= columns and "label" not in columns and bool(columns & {"rank", "sd"})


TASK = Pairwise()
