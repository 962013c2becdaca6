"""What is known of the annotators and of each label, as numbers for an annotator model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import match_ids
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some

_MOST_CATEGORIES = 200


def annotator_features(labels: Annotations, fitted: Annotations | None = None) -> pd.DataFrame | None:
    """A row for each annotator of `labels`, in their order, encoded as for the annotators that were `fitted`."""
    fitted = fitted or labels
    tables = [each.annotator_table for each in (labels, fitted) if each.annotator_table is not None]
    if fitted.annotator_table is None:
        return None
    table = pd.concat(tables).reindex(columns=fitted.annotator_table.columns)
    table = table[~table.index.astype(str).duplicated()]
    rows = match_ids(labels.annotator_ids, table.index)
    if len(absent := labels.annotator_ids[rows < 0]):
        raise InputError(
            f"The annotators' features have no row for {count(len(absent), 'annotator')}: {some(absent, 10)}. "
            "Add a row for each. Its cells may be empty."
        )
    reference = fitted.annotator_table
    return _encoded(table.iloc[rows], reference.iloc[match_ids(fitted.annotator_ids, reference.index)])


def label_features(
    labels: Annotations, columns: Sequence[str] | None, fitted: Annotations | None = None
) -> pd.DataFrame | None:
    """A row for each label with these `columns`, its own or its item's, encoded as for the labels `fitted`."""
    return _encoded(_columns(labels, columns), _columns(fitted or labels, columns)) if columns else None


def _columns(labels: Annotations, columns: Sequence[str]) -> pd.DataFrame:
    own = pd.DataFrame(index=range(labels.n_labels)) if labels.label_table is None else labels.label_table
    of_items = pd.DataFrame() if labels.item_table is None else labels.item_table
    if absent := [name for name in columns if name not in own and name not in of_items]:
        raise InputError(
            f"label_features names the column {some(absent)}, which the labels lack. Their other columns are "
            f"{some([*own, *of_items], 10) or 'none'}."
        )
    rows = match_ids(labels.item_ids, of_items.index)[labels.item] if len(of_items) else labels.item
    by_item = of_items.reset_index(drop=True)
    return pd.DataFrame(
        {name: (own[name] if name in own else by_item[name].reindex(rows)).to_numpy() for name in columns}
    )


def _encoded(table: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """Numbers standardised, and categories one-hot. An empty cell is the mean, or is in no category."""
    found = {}
    for name in reference.columns:
        given, known = table[name], reference[name].replace("", None).dropna()
        numbers = pd.to_numeric(known, errors="coerce").astype(float)
        if numbers.notna().all() and not isinstance(known.dtype, pd.CategoricalDtype):
            values = pd.to_numeric(given, errors="coerce").astype(float)
            if np.isinf(values).any():
                raise InputError(f"The column {name!r} has an infinite value. Leave that cell empty.")
            found[str(name)] = ((values - numbers.mean()) / (numbers.std(ddof=0) or 1)).fillna(0).to_numpy()
            continue
        categories = sorted(known.astype(str).unique())
        if len(categories) > _MOST_CATEGORIES:
            raise InputError(
                f"The column {name!r} has {len(categories):,} different texts, and a feature may have at most "
                f"{_MOST_CATEGORIES}. Leave it out."
            )
        found |= {f"{name}={each}": (given.astype(str) == each).to_numpy(float) for each in categories}
    return pd.DataFrame(found, index=range(len(table)))
