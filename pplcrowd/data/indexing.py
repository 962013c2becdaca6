"""From answers to sorted index vectors."""

import numpy as np
import pandas as pd

from pplcrowd.data.faults import Faults
from pplcrowd.data.ids import (
    drop_unused,
    encode_ids,
    is_text,
    loose_ids,
    refuse_rounded_ids,
)
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.label_values import LabelRules
from pplcrowd.data.notes import count, warn
from pplcrowd.errors import InputError, some
from pplcrowd.registry import label_kind

ONLY_ANNOTATOR = "annotator"
Encoded = tuple[np.ndarray, np.ndarray, np.ndarray, pd.Index, pd.Index, np.ndarray | None]


def count_repeats(item: np.ndarray, annotator: np.ndarray) -> int:
    return int(np.count_nonzero((item[1:] == item[:-1]) & (annotator[1:] == annotator[:-1])))


def sort_labels(
    item: np.ndarray, annotator: np.ndarray, label: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort by item, annotator and label. Packing the three into one integer is many times faster than lexsort."""
    annotator_bits = int(annotator.max()).bit_length()
    key = item << annotator_bits
    key |= annotator
    label_bits = 64 if label.dtype.kind == "f" else int(label.max()).bit_length()
    if int(item.max()).bit_length() + annotator_bits + label_bits > 63:
        order = np.lexsort((label, key))
        return item[order], annotator[order], label[order]
    key <<= label_bits
    key |= label
    key.sort()
    label = key & (2**label_bits - 1)
    key >>= label_bits
    annotator = key & (2**annotator_bits - 1)
    key >>= annotator_bits
    return key, annotator, label


def encode(answers: Answers, rules: LabelRules) -> tuple[Encoded, np.ndarray]:
    """Turn ids and class names into positions, leave out what has no label, and sort."""
    notes = answers.notes
    if not len(answers.item):
        raise InputError(" ".join([f"There are no labels in {answers.source}.", *notes]))
    with Faults() as faults:
        keep = None
        with faults.noted():
            label, classes = label_kind(rules.task).encode(answers.label, rules)
            keep = ~np.isnan(label) if classes is None else label >= 0
        item, item_ids = _encode_role(answers, "item", keep, faults)
        if answers.annotator is None:
            annotator, annotator_ids = np.zeros_like(item), pd.Index([ONLY_ANNOTATOR], name="annotator")
        else:
            annotator, annotator_ids = _encode_role(answers, "annotator", keep, faults)
    if keep is None or not keep.any():
        raise InputError(
            " ".join([f"There are no labels in {answers.source}: every one is missing.", *notes])
        )
    if answers.row_ids is None and not keep.all():
        notes.append(f"Left out {count(len(keep) - keep.sum(), 'row')} with no label.")
    if answers.answer_id is not None:
        keep &= ~_copies(answers, item, annotator, label, keep)
    n_listed = len(item_ids) if answers.row_ids is None else len(answers.row_ids)
    if not keep.all():
        item, annotator, label = item[keep], annotator[keep], label[keep]
    item, item_ids = drop_unused(item, item_ids)
    annotator, annotator_ids = drop_unused(annotator, annotator_ids)

    if len(item_ids) < n_listed:
        notes.append(f"Left out {count(n_listed - len(item_ids), 'item')} with no label.")
    for ids in (annotator_ids, item_ids) if answers.from_file else (annotator_ids,):
        if is_text(ids) and (alike := loose_ids(ids).str.lower().duplicated(keep=False)).any():
            warn(
                notes,
                f"Kept apart {ids.name}s whose ids differ only in case or spelling: {some(ids[alike], 6)}.",
            )
    return (item, annotator, label, item_ids, annotator_ids, classes), keep


def _encode_role(
    answers: Answers, role: str, keep: np.ndarray | None, faults: Faults
) -> tuple[np.ndarray, pd.Index]:
    """The item's or annotator's positions and ids. `keep` marks the rows that have a label, if that is known."""
    where, cells = answers.label.where, answers.label.values
    codes, ids = encode_ids(getattr(answers, role), role, where)
    if answers.from_file:
        with faults.noted():
            refuse_rounded_ids(codes, ids, where)
    if codes.min() < 0:
        has_label = (cells.notna() & cells.astype(str).ne("")).to_numpy(bool) if keep is None else keep
        if (nameless := has_label & (codes < 0)).any():
            faults.append(
                f"{where(int(np.argmax(nameless)))}: this label has no {role} id ({count(nameless.sum(), 'label')} "
                "in all). Fill in every row; a merged cell fills only its first."
            )
    return codes, ids


def note_repeats(answers: Answers, n_repeats: int, n_labels: int) -> None:
    if answers.annotator is None:
        note = f"No annotator is named in {answers.source}, so all labels count as one annotator's."
        if n_repeats:
            warn(
                answers.notes,
                f"{note} That makes {count(n_repeats, 'label')} a repeat, not a second opinion.",
            )
        else:
            answers.notes.append(note)
    elif n_repeats:
        note = (
            f"Kept {count(n_repeats, 'repeat')}: labels by an annotator who had labelled that item already."
        )
        # Two items may be compared on many prompts, so there the repeats are no sign of a fault.
        if 2 * n_repeats >= n_labels and not answers.label.further:
            warn(
                answers.notes,
                f"{note} With so many, check the item column, and that there is only one question.",
            )
        else:
            answers.notes.append(note)


def _copies(
    answers: Answers, item: np.ndarray, annotator: np.ndarray, label: np.ndarray, keep: np.ndarray
) -> np.ndarray:
    """Which rows repeat an earlier row's annotation id, as when two exports overlap."""
    assert answers.answer_id is not None
    answer_id, _ = encode_ids(answers.answer_id, "annotation", answers.label.where)
    rows = pd.DataFrame({"id": answer_id, "item": item, "annotator": annotator, "label": label})
    rows = rows[keep & (answer_id >= 0)]
    again = rows.duplicated(["id", "item", "annotator"])
    changed = again & ~rows.duplicated()
    if changed.any():
        at = int(changed.idxmax())
        raise InputError(
            f"{answers.label.where(at)}: annotation {str(answers.answer_id.iloc[at])!r} comes twice with different "
            "labels. Keep only the newer export or, if each file is one person's work, pass --annotator-per-file."
        )
    copies = np.zeros(len(keep), dtype=bool)
    copies[rows.index[again]] = True
    if copies.any():
        answers.notes.append(f"Left out {count(copies.sum(), 'label')} whose annotation id had come before.")
    return copies
