"""From the long table of answers to index vectors."""

from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import TEXT, drop_unused, encode_ids, is_text, loose_ids, refuse_rounded_ids
from pplcrowd.data.io.answers import ROLES, Answers, is_filled
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.notes import Faults, count, warn
from pplcrowd.errors import InputError, some

ONLY_ANNOTATOR = "annotator"


def sort_labels(
    item: np.ndarray, annotator: np.ndarray, label: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort by item, annotator and label. Packing the three into one integer is many times faster than lexsort."""
    annotator_bits = int(annotator.max()).bit_length()
    key = item << annotator_bits | annotator
    label_bits = 64 if label.dtype.kind == "f" else int(label.max()).bit_length()
    if int(item.max()).bit_length() + annotator_bits + label_bits > 63:
        order = np.lexsort((label, key))
        return item[order], annotator[order], label[order]
    key = np.sort(key << label_bits | label)
    return key >> (label_bits + annotator_bits), (key >> label_bits) % 2**annotator_bits, key % 2**label_bits


def encode(answers: Answers, options: ReadOptions) -> dict[str, Any]:
    """The fields of `Annotations`, not yet sorted. Ids and classes become positions, and what has no label goes."""
    notes, roles = answers.notes, answers.further or ("item",)
    if not len(answers.item):
        raise InputError(" ".join([f"There are no labels in {answers.source}.", *notes]))
    with Faults() as faults:
        keep = is_filled(answers.table["label"])
        with faults.noted():
            label, classes = options.kind.encode(answers, options)
            keep = ~np.isnan(label) if classes is None else label >= 0
        items, item_ids = encode_roles(answers, roles, "item", keep, faults)
        if answers.annotator is None:
            annotator, annotator_ids = np.zeros_like(items[0]), pd.Index([ONLY_ANNOTATOR], name="annotator")
        else:
            (annotator,), annotator_ids = encode_roles(answers, ("annotator",), "annotator", keep, faults)
    if not keep.any():
        raise InputError(
            " ".join([f"There are no labels in {answers.source}: every one is missing.", *notes])
        )
    if answers.row_ids is None and not keep.all():
        notes.append(f"Left out {count(len(keep) - keep.sum(), 'row')} with no label.")
    if "answer_id" in answers.table:
        keep &= ~_copies(answers, [*items, annotator], label, keep)
    n_listed = len(item_ids if answers.row_ids is None else answers.row_ids)
    rows = slice(None) if keep.all() else keep
    items, item_ids = drop_unused(items[:, rows], item_ids)
    annotator, annotator_ids = drop_unused(annotator[rows], annotator_ids)
    if len(item_ids) < n_listed:
        notes.append(f"Left out {count(n_listed - len(item_ids), 'item')} with no label.")
    for ids in (annotator_ids, item_ids) if answers.from_file else (annotator_ids,):
        if is_text(ids) and (alike := loose_ids(ids).str.lower().duplicated(keep=False)).any():
            warn(
                notes,
                f"Kept apart {ids.name}s whose ids differ only in case or spelling: {some(ids[alike], 6)}.",
            )
    other = answers.table.drop(columns=[*ROLES, *roles], errors="ignore").iloc[rows].reset_index(drop=True)
    item_table, label_table = _by_item(other, None if answers.further else items[0], item_ids)
    return {
        "item": items[0],
        "further": dict(zip(roles[1:], items[1:], strict=True)),
        "annotator": annotator,
        "label": label[rows],
        "item_ids": item_ids,
        "annotator_ids": annotator_ids,
        "classes": classes,
        "item_table": item_table,
        "label_table": label_table,
    }


def encode_roles(
    answers: Answers, roles: tuple[str, ...], noun: str, needed: np.ndarray, faults: Faults
) -> tuple[np.ndarray, pd.Index]:
    """(roles, rows) positions among the ids that these columns share, and the ids. `needed` marks rows with a label."""

    def where(at: int) -> str:
        return answers.where(at % len(needed))

    codes, ids = encode_ids(
        pd.concat([answers.table[role] for role in roles], ignore_index=True), noun, where
    )
    if answers.from_file:
        with faults.noted():
            refuse_rounded_ids(codes, ids, where)
    codes = codes.reshape(len(roles), -1)
    for role, nameless in zip(roles, needed & (codes < 0), strict=True):
        if nameless.any():
            faults.append(
                f"{where(int(nameless.argmax()))}: this label has no {role} id ({count(nameless.sum(), 'label')} "
                "in all). Fill in every row; a merged cell fills only its first."
            )
    return codes, ids


def _by_item(
    other: pd.DataFrame, item: np.ndarray | None, ids: pd.Index
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """The other columns as a table of those that never vary within an item, and a table of the rest."""
    other = other.loc[:, [is_filled(cells).any() or name == "score" for name, cells in other.items()]]
    steady, first = [], np.zeros(len(ids), dtype=int)
    if item is not None and other.shape[1]:
        first[item] = np.arange(len(item))
        names = [
            name for name in other if name not in ("time", "score", "ranking") and not name.startswith("p_")
        ]
        steady = [name for name in names if other[name].array[first[item]].equals(other[name].array)]
    tables = (
        other[steady].iloc[first].set_axis(ids),
        other.drop(columns=steady).rename(columns={"batch": "column_batch"}),
    )
    item_table, label_table = (_plain(table) if table.shape[1] else None for table in tables)
    return item_table, label_table


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    texts = [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]
    return table.astype(dict.fromkeys(texts, TEXT)).replace({name: {"": None} for name in texts})


def note_repeats(answers: Answers, n_repeats: int, n_labels: int) -> None:
    # Two items may be compared on many prompts, so there the repeats are no sign of a fault.
    if answers.annotator is None:
        note = f"No annotator is named in {answers.source}, so all labels count as one annotator's."
        doubt = f"That makes {count(n_repeats, 'label')} a repeat. If different people gave them, pass --no-annotator."
    else:
        note = (
            f"Kept {count(n_repeats, 'repeat')}: labels by an annotator who had labelled that item already."
        )
        doubt = "With so many, check the item column, and that there is only one question."
    if n_repeats and not answers.further and (answers.annotator is None or 2 * n_repeats >= n_labels):
        warn(answers.notes, f"{note} {doubt}")
    elif n_repeats or answers.annotator is None:
        answers.notes.append(note)


def _copies(answers: Answers, keys: list[np.ndarray], label: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Which rows repeat an earlier row's annotation id, as when two exports overlap."""
    names = answers.table["answer_id"]
    answer_id, _ = encode_ids(names, "annotation", answers.where)
    rows = pd.DataFrame(dict(enumerate([answer_id, *keys])) | {"label": label})[keep & (answer_id >= 0)]
    again = rows.duplicated(rows.columns[:-1])
    if (changed := again & ~rows.duplicated()).any():
        at = int(changed.idxmax())
        raise InputError(
            f"{answers.where(at)}: annotation {str(names.iloc[at])!r} comes twice with different "
            "labels. Keep only the newer export or, if each file is one person's work, pass --annotator-per-file."
        )
    if again.any():
        answers.notes.append(f"Left out {count(again.sum(), 'label')} whose annotation id had come before.")
    return np.isin(np.arange(len(keep)), rows.index[again])
