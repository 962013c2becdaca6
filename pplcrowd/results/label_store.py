"""annotations.parquet: one row per label, with its item's gold and content beside it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import TARGETED, is_targeted, with_targeted
from pplcrowd.data.ids import match_classes, match_ids

_ROWS = 1_000_000  # written and read at a time
_FURTHER = "item_"  # with the role, the column of a label's further item


def write_labels(annotations: Annotations, path: Path) -> None:
    items, annotators = arrow(annotations.item_ids), arrow(annotations.annotator_ids)
    classes = None if annotations.classes is None else arrow(pd.Index(annotations.classes))
    gold = annotations.gold
    marks = None if gold is None or not gold.attrs.get(TARGETED) else pd.Series(is_targeted(gold), gold.index)
    beside = {
        name: pa.array(series.to_numpy(), from_pandas=True).take(
            _positions(annotations.item_ids, series.index)
        )
        for name, series in (("gold", gold), (TARGETED, marks), ("content", annotations.content))
        if series is not None and len(series)
    }

    def rows(part: slice) -> pa.Table:
        item, label = annotations.item[part], annotations.label[part]
        columns = {"item": items.take(item), "annotator": annotators.take(annotations.annotator[part])}
        columns["label"] = pa.array(label) if classes is None else classes.take(label)
        columns |= {_FURTHER + role: items.take(other[part]) for role, other in annotations.further.items()}
        columns |= {name: beside[name].take(item) for name in ("gold", TARGETED) if name in beside}
        if "content" in beside:  # may be long, so it stands on each item's first row only
            columns["content"] = beside["content"].take(pa.array(item, mask=np.diff(item, prepend=-1) == 0))
        return pa.table(columns)

    with pq.ParquetWriter(path, rows(slice(1)).schema) as writer:
        for start in range(0, annotations.n_labels, _ROWS):
            writer.write_table(rows(slice(start, start + _ROWS)))


def read_labels(
    path: Path,
    item_ids: pd.Index,
    annotator_ids: pd.Index,
    classes: np.ndarray | None,
    notes: tuple[str, ...],
) -> Annotations:
    items, annotators, labels = [], [], []
    beside: dict[str, list[pd.Series]] = {"gold": [], TARGETED: [], "content": []}
    with pq.ParquetFile(path) as file:
        others: dict[str, list[np.ndarray]] = {
            name: [] for name in file.schema_arrow.names if name.startswith(_FURTHER)
        }
        for chunk in file.iter_batches(_ROWS):
            frame = chunk.to_pandas(integer_object_nulls=True)
            items.append(match_ids(frame["item"], item_ids))
            annotators.append(match_ids(frame["annotator"], annotator_ids))
            for name, parts in others.items():
                parts.append(match_ids(frame[name], item_ids))
            label = frame["label"]
            labels.append(
                label.to_numpy(float) if classes is None else match_classes(label, classes, exact=True)
            )
            for name in beside.keys() & set(frame.columns):
                known = frame[name].notna().to_numpy()
                beside[name].append(frame[name][known].set_axis(item_ids[items[-1][known]]).infer_objects())
    item, annotator, label = map(np.concatenate, (items, annotators, labels))
    further = {name.removeprefix(_FURTHER): np.concatenate(parts) for name, parts in others.items()}
    positions = (item, annotator, *further.values(), *(() if classes is None else (label,)))
    if min(each.min() for each in positions) < 0:
        raise ValueError("it has ids or classes that run.json does not")
    gold, marks, content = (_once_each(beside[name]) for name in ("gold", TARGETED, "content"))
    if gold is not None and marks is not None:
        gold = with_targeted(gold, marks.index[marks.to_numpy(bool)])
    return Annotations(
        item, annotator, label, item_ids, annotator_ids, classes, gold, content, notes, further=further
    )


def _once_each(parts: list[pd.Series]) -> pd.Series | None:
    if not parts:
        return None
    joined = pd.concat(parts)
    return joined[~joined.index.duplicated()]


def _positions(ids: pd.Index, known: pd.Index) -> pa.Array:
    positions = match_ids(ids, known)
    return pa.array(positions, mask=positions < 0)


def arrow(index: pd.Index) -> Any:
    array = pa.array(index.array)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
