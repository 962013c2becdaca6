"""The task `pairwise`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pplcrowd.data.io.tables import read_table
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError
from pplcrowd.results.gold import Gold
from pplcrowd.results.result import Result
from pplcrowd.tasks.pairwise.pairs import Pairs, runs_against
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

    def warnings(self, result: Result) -> list[str]:
        pairs = Pairs.of(result.annotations)
        groups = self._about_groups(np.bincount(pairs.group), result)
        return [*super().warnings(result), *groups, *self._about_gold(pairs, result)]

    def _about_gold(self, pairs: Pairs, result: Result) -> list[str]:
        if not runs_against(pairs.win_rate, Gold.of(result.annotations).value):
            return []
        return [
            "The items with the higher gold mostly lose their comparisons. A higher gold score must mean a better "
            "item, so if yours are ranks with 1 for the best, negate them and fit again."
        ]

    def _about_groups(self, sizes: np.ndarray, result: Result) -> list[str]:
        if len(sizes) == 1:
            return []
        each = count(sizes[0], "item") if sizes[0] == sizes[-1] else f"{sizes[-1]:,} to {sizes[0]:,} items"
        advice = "compare a score or a rank only with those of its own group"
        if Gold.of(result.annotations).is_sample or "held_out_r2" in result.details:
            advice = "differences between groups rest on the features or the random gold alone"
        return [
            f"The items fall into {len(sizes):,} groups, of {each}, that were never compared with each other. "
            f"No comparison puts their scores on one scale, so {advice}. "
            "The run's groups.csv lists the groups. To link them, compare a few items across groups."
        ]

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
