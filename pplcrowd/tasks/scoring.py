"""What the tasks share in scoring a result against gold."""

import numpy as np
import pandas as pd

from pplcrowd.data.ids import match_ids
from pplcrowd.data.io.numerals import to_numbers
from pplcrowd.errors import InputError, some

LEAST_PROBABILITY = 1e-12
"""In a log loss, so that one certain mistake is not infinite."""


def shared_items(ids: pd.Index, gold: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """The rows of `ids` that have gold, and that gold."""
    rows = match_ids(gold.index, ids)
    if (rows < 0).all():
        raise InputError(
            f"No item is in both the result ({some(ids)}) and the gold ({some(gold.index)}). "
            "Check that their ids are spelt alike."
        )
    return rows[rows >= 0], gold[rows >= 0]


def number_column(table: pd.DataFrame, name: str, items: pd.Index) -> pd.Series:
    """A column of a result that `read_table` gave, for these items."""
    return pd.Series(to_numbers(name, table)[match_ids(items, pd.Index(table["item"]))], items)


def probability_columns(table: pd.DataFrame, items: pd.Index) -> pd.DataFrame:
    """Each column p_<name> of such a result, under that name."""
    names = [name for name in table.columns if name.startswith("p_")]
    return pd.DataFrame({name.removeprefix("p_"): number_column(table, name, items) for name in names})
