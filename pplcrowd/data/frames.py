"""Tables from other libraries as pandas."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import pandas as pd


def as_pandas(data: Any) -> Any:
    """A polars or Arrow table or column, a Hugging Face data set or a list of dicts as pandas. Else `data` itself."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return pd.DataFrame(list(data))
    found = nw.from_native(data, pass_through=True, allow_series=True)
    found = found.collect() if isinstance(found, nw.LazyFrame) else found
    is_table = isinstance(found, nw.DataFrame | nw.Series) or hasattr(found, "column_names")
    return found.to_pandas() if is_table and hasattr(found, "to_pandas") else data
