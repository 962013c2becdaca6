"""What is known of the items, the labels and the annotators, apart from the labels themselves."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.files import keyed_table
from pplcrowd.data.ids import class_key, match_ids, plain_index
from pplcrowd.data.io.columns import find_column, is_truth, pick
from pplcrowd.data.io.tables import as_pandas, read_table
from pplcrowd.data.notes import count, source_of, warn
from pplcrowd.data.origin import annotations_of, changed
from pplcrowd.errors import InputError, some


def with_item_table(labels: Any, table: Any, encoding: str | None = None) -> Any:
    """The labels with these columns about their items. `table` is a path or a table, with an id for each row."""
    return _with_table(labels, table, "item", encoding)


def with_annotator_table(labels: Any, table: Any, encoding: str | None = None) -> Any:
    """The same for annotators, whose numbers are read as numbers."""
    return _with_table(labels, table, "annotator", encoding)


def _with_table(labels: Any, table: Any, role: str, encoding: str | None) -> Any:
    if table is None:
        return labels
    table = read_table(table, encoding) if isinstance(table, str | os.PathLike) else as_pandas(table)
    table = table.to_frame(table.name or "group") if isinstance(table, pd.Series) else table
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The table of {role}s must be a DataFrame or a path, not {type(table).__name__}.")
    inner, source = annotations_of(labels), source_of(table)
    new, ids = keyed_table(table, role, typed=role == "annotator"), getattr(inner, f"{role}_ids")
    notes = [*inner.notes, *new.attrs.pop("notes")]
    if (match_ids(ids, new.index) < 0).all():
        raise InputError(
            f"None of the {role}s in {source} ({some(new.index)}) is among the labels' ({some(ids)}). "
            f"Give it a column {role!r} with the same ids."
        )
    new = new.loc[:, [not is_truth(name) for name in new.columns]].rename(columns=str)
    # The ids take the labels' spelling, so that the number 7 and the text "7" are one row.
    old, places = getattr(inner, f"{role}_table"), match_ids(new.index, ids)
    new.index = plain_index(np.where(places < 0, new.index.astype(object), ids.astype(object)[places]))
    if old is not None:
        old = old if old.index.dtype == new.index.dtype else old.set_axis(old.index.astype(str))
        new = new.set_axis(new.index.astype(old.index.dtype)).combine_first(old)
    if len(absent := ids[match_ids(ids, new.index) < 0]):
        notes.append(f"There is no row in {source} for {count(len(absent), role)}: {some(absent)}.")
    return changed(labels, notes=tuple(notes), **{f"{role}_table": new.rename_axis(role)})


def as_groups(groups: Any) -> dict[Any, int]:
    """Each annotator's group as a number. Annotators with an empty group are left out.

    `groups` is a mapping from annotator ids to group names, a list of lists of ids, or a table or file with the
    columns annotator and group.
    """
    if isinstance(groups, str | os.PathLike):
        groups = read_table(groups)
    if isinstance(groups, pd.DataFrame):
        pairs = _from_table(groups)
    elif isinstance(groups, Mapping | pd.Series) and all(
        pd.api.types.is_scalar(v) for _, v in groups.items()
    ):
        pairs = list(groups.items())
    elif isinstance(groups, list | tuple) and all(pd.api.types.is_list_like(each) for each in groups):
        pairs = [(annotator, number) for number, members in enumerate(groups) for annotator in members]
    else:
        raise InputError(
            "annotator_groups must be a mapping from each annotator's id to a group's name, a list of lists of "
            "ids, or a table with the columns annotator and group."
        )
    numbers: dict[Any, int] = {}
    found: dict[Any, int] = {}
    for annotator, group in pairs:
        if pd.isna(group) or group == "":
            continue
        number = numbers.setdefault(group, len(numbers))
        if found.setdefault(annotator, number) != number:
            raise InputError(f"The annotator {annotator!r} is in two groups. Keep one, or merge the groups.")
    return found


def _from_table(table: pd.DataFrame) -> list[tuple[Any, Any]]:
    annotator = find_column(table, "annotator", advice="Keep one of them.")
    group = pick("group", table.columns)
    if annotator is None or group is None:
        raise InputError(
            f"{source_of(table)} needs the columns annotator and group. Its columns are {some(table.columns, 20)}."
        )
    if table.empty:
        raise InputError(f"{source_of(table)} has a header but no rows.")
    names = table[group].map(class_key, na_action="ignore")  # "LLM" and "llm" are one group
    return list(zip(table[annotator].tolist(), names.tolist(), strict=True))


def stated_voices(groups: Mapping[Any, int] | None, annotator_ids: pd.Index, notes: list[str]) -> np.ndarray:
    """(R,) for each annotator, the position of the first one in their group."""
    voice = np.arange(len(annotator_ids))
    if not groups:
        return voice
    named = pd.Series(groups)
    place = match_ids(named.index, annotator_ids)
    known = place >= 0
    if not known.any():
        raise InputError(
            f"The annotator groups name {some(named.index)}, but the annotators are {some(annotator_ids)}."
        )
    if not known.all():
        warn(
            notes,
            f"The annotator groups name {some(named.index[~known])}, who gave no label. Check the spelling.",
        )
    voice[place[known]] = pd.Series(place[known]).groupby(named.to_numpy()[known]).transform("min")
    return voice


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
