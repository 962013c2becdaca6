"""How well inferred or predicted scores put items in the order of their gold."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import kendalltau, spearmanr

from pplcrowd.data.gold import read_gold
from pplcrowd.data.ids import match_ids
from pplcrowd.data.io.columns import find_column, pick
from pplcrowd.data.io.tables import read_table
from pplcrowd.errors import InputError
from pplcrowd.tasks.scoring import number_column, shared_items


def ranking_scores(scores: pd.Series, gold: pd.Series, groups: pd.Series | None = None) -> dict[str, float]:
    """Kendall's tau-b and Spearman's rho on the items that have gold. With `groups`, their means over the groups."""
    rows, gold = shared_items(scores.index, gold)
    group = 0 if groups is None else groups.to_numpy()[match_ids(gold.index, groups.index)]
    table = pd.DataFrame(
        {"score": scores.to_numpy(float)[rows], "gold": gold.to_numpy(float), "group": group}
    )
    parts = [part for _, part in table.groupby("group") if part["gold"].nunique() > 1]
    if not parts:
        where = "" if groups is None else " of one group"
        raise InputError(f"No two scored items{where} differ in their gold, so there is no order to check.")
    found: dict[str, float] = {"n_items": sum(map(len, parts))}
    if groups is not None:
        found["n_groups"] = len(parts)
    for name, measure in (("kendall_tau", kendalltau), ("spearman_rho", spearmanr)):
        each = [
            measure(part["score"], part["gold"]).statistic if part["score"].nunique() > 1 else 0
            for part in parts
        ]
        found[name] = float(np.mean(each))
    return found


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    """Where the gold has a column `group`, items are held only against those of their own."""
    table, truths = read_table(path, encoding), read_table(gold, encoding)
    item, group = find_column(truths, "item"), pick("group", truths.columns)
    groups = None if item is None or group is None else truths.set_index(item)[group]
    scores = number_column(table, "score", pd.Index(table["item"]))
    return ranking_scores(scores, read_gold(gold, "pairwise", encoding=encoding), groups)
