"""Two sets of labels on one footing: an earlier run's, and a batch that came later."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import is_targeted, with_targeted
from pplcrowd.data.ids import class_array, class_order, encode_ids, match_classes, match_ids, plain_index
from pplcrowd.data.indexing import sort_labels

_FEW_CHANGES = 0.1  # people revise an answer now and then; more than this means other items under old ids


@dataclass(frozen=True)
class Overlap:
    """Which of the earlier labels a batch gives again."""

    answered: np.ndarray
    """(earlier labels,) whether the batch has an answer from that annotator on that item."""
    unchanged: np.ndarray
    """(earlier labels,) whether it has the very same answer."""

    @classmethod
    def of(cls, old: Annotations, new: Annotations, places: np.ndarray) -> "Overlap":
        """`places` has the position among the earlier items of each of the batch's, or -1."""
        who = match_ids(new.annotator_ids, old.annotator_ids)[new.annotator]
        further = {role: places[items] for role, items in new.further.items()}
        moved = replace(new, item=places[new.item], further=further, item_ids=old.item_ids)
        both = np.min([who, moved.item, *further.values()], axis=0) >= 0
        then = old.subject * old.n_annotators + old.annotator
        now = (moved.subject * old.n_annotators + who)[both]
        label = new.label[both]
        if old.classes is not None and new.classes is not None:
            label = match_classes(new.classes, old.classes)[label]
        answered = pd.Index(then).isin(now)
        unchanged = answered.copy()
        earlier = pd.MultiIndex.from_arrays([then[answered], old.label[answered]])
        unchanged[answered] = earlier.isin(pd.MultiIndex.from_arrays([now, label]))
        return cls(answered, unchanged)

    @property
    def n_changed(self) -> int:
        return int(self.answered.sum() - self.unchanged.sum())

    @property
    def reuses_ids(self) -> bool:
        """Whether so many answers differ that the same ids may well stand for other items."""
        return self.n_changed > max(1, _FEW_CHANGES * self.answered.sum())


def is_numbered(labels: Annotations) -> bool:
    """Whether the items are known only by their rows in a wide table, which every batch numbers anew."""
    rows = labels.row_ids
    if rows is None:
        return False
    numbers = pd.to_numeric(rows.astype(str), errors="coerce").to_numpy(float, na_value=np.nan)
    return bool(numbers[0] <= 2 and (np.diff(numbers) == 1).all())  # under a header, a file starts at row 2


def shows_other_items(old: Annotations, new: Annotations) -> bool:
    """Whether the batch numbers its items anew: under most ids that both have, it shows another text or file."""
    if old.content is None or new.content is None:
        return False
    places = match_ids(new.content.index, old.content.index)
    shared = (places >= 0) & np.asarray(new.content.index.astype(str).str.isdigit())
    pair = old.content.iloc[places[shared]].astype(str), new.content[shared].astype(str)
    are_paths = [each.str.fullmatch(r"\S*/\S*").to_numpy(bool) for each in pair]
    # A file keeps its name when it moves, or when its link is signed or it is uploaded again.
    then, now = (each.str.replace(r"^\S*/([0-9a-f]{8}-)?|\?\S+$", "", regex=True).to_numpy() for each in pair)
    return bool(2 * ((then != now) & (are_paths[0] == are_paths[1])).sum() > shared.sum())


def in_classes(labels: Annotations, classes: np.ndarray, exact: bool = False) -> Annotations:
    """The labels as positions in `classes`, which must have every class that was given."""
    label = match_classes(np.asarray(labels.classes), classes, exact)[labels.label]
    return _sorted(replace(labels, label=label, classes=classes))


def after_annotators(labels: Annotations, known: pd.Index) -> Annotations:
    """The labels with the `known` annotators numbered as there, and everyone else after them."""
    ids, places = _extended(known, labels.annotator_ids, match_ids(labels.annotator_ids, known))
    return _sorted(replace(labels, annotator=places[labels.annotator], annotator_ids=ids.rename("annotator")))


def join_labels(old: Annotations, new: Annotations, kept: np.ndarray) -> Annotations:
    """The batch together with the earlier labels where `kept` is true. Its gold, notes and origin are the batch's."""
    limits.check_labels(int(kept.sum()) + new.n_labels, "With the earlier run's labels, the input")
    if old.classes is not None and new.classes is not None:
        exact = bool(new.origin.reading.get("exact_labels"))
        first, second = (new, old) if "classes" in new.origin.reading else (old, new)
        classes = _all_classes(np.asarray(first.classes), np.asarray(second.classes), exact)
        old, new = (
            replace(
                each,
                label=match_classes(np.asarray(each.classes), classes, exact)[each.label],
                classes=classes,
            )
            for each in (old, new)
        )
    items, item_ids = _joined_ids(old.item_ids, new.item_ids, "item")
    people, annotator_ids = _joined_ids(old.annotator_ids, new.annotator_ids, "annotator")

    def both(places: tuple[np.ndarray, np.ndarray], then: np.ndarray, now: np.ndarray) -> np.ndarray:
        return np.concatenate([places[0][then[kept]], places[1][now]])

    joined = replace(
        new,
        item=both(items, old.item, new.item),
        annotator=both(people, old.annotator, new.annotator),
        label=np.concatenate([old.label[kept], new.label]),
        further={role: both(items, then, new.further[role]) for role, then in old.further.items()},
        item_ids=item_ids,
        annotator_ids=annotator_ids,
        content=updated(old.content, new.content),
        n_rows=None,
        row_ids=None,
    )
    return _sorted(joined)


def updated(old: pd.Series | None, new: pd.Series | None) -> pd.Series | None:
    """Values by item: the new ones, and the old ones of the other items."""
    if old is None or new is None:
        return new if old is None else old
    joined = pd.concat([old[match_ids(old.index, new.index) < 0], new])
    return joined.set_axis(plain_index(joined.index))


def updated_gold(old: pd.Series | None, new: pd.Series | None) -> pd.Series | None:
    """The same for gold, in which each label keeps its mark of random or targeted."""
    if old is None or new is None:
        return updated(old, new)
    marks = updated(*(pd.Series(is_targeted(each), each.index) for each in (old, new)))
    joined: Any = updated(old, new)
    joined.attrs = {}
    return with_targeted(joined, joined.index[np.asarray(marks)])


def _sorted(labels: Annotations) -> Annotations:
    if not labels.further:
        item, annotator, label = sort_labels(labels.item, labels.annotator, labels.label)
        return replace(labels, item=item, annotator=annotator, label=label)
    order = np.lexsort((labels.label, labels.annotator, labels.subject))
    further = {role: items[order] for role, items in labels.further.items()}
    return replace(
        labels,
        item=labels.item[order],
        annotator=labels.annotator[order],
        label=labels.label[order],
        further=further,
    )


def _joined_ids(then: pd.Index, now: pd.Index, role: str) -> tuple[tuple[np.ndarray, np.ndarray], pd.Index]:
    """The positions of the ids `then`, and of those `now`, among all of them in order; and all of them."""
    ids, places = _extended(then, now, match_ids(now, then))
    rank, ordered = encode_ids(ids, role, lambda _: "the labels")
    return (rank[: len(then)], rank[places]), ordered


def _extended(known: pd.Index, others: pd.Index, places: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    """`known` followed by those of `others` whose place in it is -1, and the position of each of `others`."""
    is_new = places < 0
    ids = plain_index(known.append(others[is_new])) if is_new.any() else known
    return ids, np.where(is_new, len(known) + np.cumsum(is_new) - 1, places)


def _all_classes(first: np.ndarray, second: np.ndarray, exact: bool) -> np.ndarray:
    """The first classes, and then any others. Sorted classes stay sorted."""
    known = plain_index(first)
    names, _ = _extended(known, plain_index(second), match_classes(second, first, exact))
    limits.check_classes(len(names), "With the earlier run's classes, the list of classes")
    was_sorted = (class_order(known) == np.arange(len(known))).all()
    return class_array(names[class_order(names)] if was_sorted else names)
