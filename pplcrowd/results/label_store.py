"""A run's labels: annotations.parquet has a row for each, and further files have what else is known."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import class_array, match_classes, match_ids
from pplcrowd.data.origin import Origin
from pplcrowd.results.table_store import id_index, plain_ids

TABLES = ("item_table", "label_table", "annotator_table")
"""The fields of `Annotations` that are each stored in a file of their name."""
_ROWS = 1_000_000  # written and read at a time


def write_labels(labels: Annotations, folder: Path, prefix: str = "") -> dict[str, Any]:
    """Write the files, with this prefix to their names. Gives the JSON values that `read_labels` needs beside them."""
    _write_rows(labels, folder / f"{prefix}annotations.parquet")
    tables = [name for name in TABLES if getattr(labels, name) is not None]
    for name in tables:
        _storable(getattr(labels, name)).to_parquet(folder / f"{prefix}{name}.parquet")
    return {
        "label_kind": labels.task,
        "reading_notes": labels.notes,
        "origin": labels.origin.to_json(),
        "classes": None if labels.classes is None else plain_ids(pd.Index(labels.classes)),
        "annotators": plain_ids(labels.annotator_ids),
        "items": plain_ids(labels.item_ids),
        "label_tables": tables,
        "experts": None if labels.experts is None else write_labels(labels.experts, folder, "expert_"),
    }


def read_labels(described: dict[str, Any], folder: Path, prefix: str = "") -> Annotations:
    classes = None if described["classes"] is None else class_array(id_index(described["classes"], "class"))
    ids = id_index(described["items"], "item"), id_index(described["annotators"], "annotator")
    tables: dict[str, Any] = {
        name: pd.read_parquet(folder / f"{prefix}{name}.parquet") for name in described["label_tables"]
    }
    return replace(
        _read_rows(folder / f"{prefix}annotations.parquet", *ids, classes),
        notes=tuple(described["reading_notes"]),
        kind=described["label_kind"],
        origin=Origin.from_json(described["origin"]),
        experts=described["experts"] and read_labels(described["experts"], folder, "expert_"),
        **tables,
    )


def _storable(table: pd.DataFrame) -> pd.DataFrame:
    """A column that Parquet has no one type for, such as one of numbers and words, becomes text."""
    table = table.rename(columns=str)
    table.attrs = {}
    for name in table.columns[table.dtypes.map(pd.api.types.is_object_dtype).to_numpy(bool)]:
        if pd.api.types.infer_dtype(table[name]) in ("mixed", "mixed-integer", "unknown-array"):
            table[name] = table[name].map(str, na_action="ignore")
    return table.set_axis(table.index.map(str)) if table.index.inferred_type.startswith("mixed") else table


def _write_rows(labels: Annotations, path: Path) -> None:
    """The columns of a further item, such as the right one of a comparison, end with its role."""
    items, annotators = arrow(labels.item_ids), arrow(labels.annotator_ids)
    classes = None if labels.classes is None else arrow(pd.Index(labels.classes))
    beside = {}
    for name, series in (("gold", labels.gold), ("content", labels.content)):
        if series is not None and len(series):
            place = match_ids(labels.item_ids, series.index)
            beside[name] = pa.array(series.to_numpy(), from_pandas=True).take(pa.array(place, mask=place < 0))

    def rows(part: slice) -> pa.Table:
        label = labels.label[part]
        columns = {
            "item": items.take(labels.item[part]),
            "annotator": annotators.take(labels.annotator[part]),
        }
        columns["label"] = pa.array(label) if classes is None else classes.take(label)
        for end, item in [("", labels.item), *((f"_{role}", item) for role, item in labels.further.items())]:
            columns[f"item{end}"] = items.take(item[part])
            if "gold" in beside:
                columns[f"gold{end}"] = beside["gold"].take(item[part])
            if "content" in beside:  # may be long, so it stands on each item's first row only
                first = pa.array(item[part], mask=pd.Index(item[part]).duplicated())
                columns[f"content{end}"] = beside["content"].take(first)
        return pa.table(columns)

    with pq.ParquetWriter(path, rows(slice(1)).schema) as writer:
        for start in range(0, labels.n_labels, _ROWS):
            writer.write_table(rows(slice(start, start + _ROWS)))


def _read_rows(
    path: Path, item_ids: pd.Index, annotator_ids: pd.Index, classes: np.ndarray | None
) -> Annotations:
    parts: list[dict[str, np.ndarray]] = []
    beside: dict[str, list[pd.Series]] = {"gold": [], "content": []}
    with pq.ParquetFile(path) as file:
        for chunk in file.iter_batches(_ROWS):
            frame = chunk.to_pandas(integer_object_nulls=True)
            part = {name: match_ids(frame[name], item_ids) for name in frame if name.startswith("item")}
            for name in frame.filter(regex="^(gold|content)"):
                kind, known = name.partition("_")[0], frame[name].notna().to_numpy()
                ids = item_ids[part[name.replace(kind, "item")][known]]
                beside[kind].append(frame[name][known].set_axis(ids).infer_objects().rename(kind))
            label = frame["label"]
            part["label"] = (
                label.to_numpy(float) if classes is None else match_classes(label, classes, exact=True)
            )
            parts.append(part | {"annotator": match_ids(frame["annotator"], annotator_ids)})
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if any(values.min() < 0 for name, values in columns.items() if name != "label" or classes is not None):
        raise ValueError("it has ids or classes that run.json does not")
    item, annotator, label = (columns.pop(name) for name in ("item", "annotator", "label"))
    further = {name.removeprefix("item_"): values for name, values in columns.items()}
    gold, content = (_once_each(each, item_ids) for each in beside.values())
    return Annotations(
        item, annotator, label, item_ids, annotator_ids, classes, gold, content, further=further
    )


def _once_each(parts: list[pd.Series], item_ids: pd.Index) -> pd.Series | None:
    if not (parts := [part for part in parts if len(part)]):
        return None
    joined = pd.concat(parts)
    return joined[~joined.index.duplicated()].sort_index(key=item_ids.get_indexer)


def arrow(index: pd.Index) -> Any:
    array = pa.array(index.array)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
