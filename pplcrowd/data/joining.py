"""Two sets of labels on one footing: an earlier run's, and a batch that came later."""

import filecmp
import os
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import label_batches
from pplcrowd.data.ids import (
    class_array,
    class_order,
    encode_ids,
    match_classes,
    match_ids,
    plain_index,
    recode,
)
from pplcrowd.registry import label_kind

_FEW_CHANGES = 0.1  # people revise answers and texts now and then; more means other items under old ids
_ENOUGH_SHARED, _LIKE_CHANCE = 30, 0.85  # labels on shared ids, and their disagreement as a share of chance's
_PROSE = r"[^\W\d]{2,} [^\W\d]{2,} "
_INCIDENTAL = r"^\S*/([0-9a-f]{8}-)?|\?\S+$|\s"  # a file's folder, an upload's prefix and a link's signature


@dataclass(frozen=True)
class Overlap:
    """Which of the earlier labels a batch gives again."""

    answered: np.ndarray
    """(earlier labels,) whether the batch has an answer from that annotator on that item."""
    unchanged: np.ndarray
    """(earlier labels,) whether it has the very same answer."""
    earlier: np.ndarray
    """(the batch's labels,) the position of an earlier answer by that annotator on that item, or -1."""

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
        first = np.flatnonzero(answered & ~pd.Index(then).duplicated())
        before = np.full(new.n_labels, -1)
        before[both] = recode(pd.Index(then[first]).get_indexer(now), first)
        return cls(answered, unchanged, before)

    @property
    def n_changed(self) -> int:
        return int(self.answered.sum() - self.unchanged.sum())

    @property
    def reuses_ids(self) -> bool:
        """Whether so many answers differ that the same ids may well stand for other items."""
        return self.n_changed > max(1, _FEW_CHANGES * self.answered.sum())


def is_numbered(labels: Annotations) -> bool:
    """Whether the items are known only by their rows in a wide table, which every batch numbers anew."""
    if labels.row_ids is None:
        return False
    numbers = pd.to_numeric(labels.row_ids.astype(str), errors="coerce").to_numpy(float, na_value=np.nan)
    return bool(numbers[0] <= 2 and (np.diff(numbers) == 1).all())  # under a header, a file starts at row 2


def other_content(old: Annotations, new: Annotations, content: pd.Series | None) -> pd.Series:
    """For each id under which both show a text or a file, whether they differ. `content` is the batch's."""
    before, after = (
        (old.content, content) if old.content is not None and content is not None else _prose(old, new)
    )
    before, after = before.dropna().astype(str), after.dropna().astype(str)
    places = match_ids(after.index, before.index)
    shared = (places >= 0) & (match_ids(after.index, new.item_ids) >= 0)
    pair = before.iloc[places[shared]], after[shared]
    are_paths = [each.str.fullmatch(r"\S*/\S*").to_numpy(bool) for each in pair]
    differs = np.not_equal(*(each.str.replace(_INCIDENTAL, "", regex=True).to_numpy() for each in pair))
    for at in np.flatnonzero(~differs & (pair[0].to_numpy() != pair[1].to_numpy())):
        files = pair[0].iloc[at], pair[1].iloc[at]
        differs[at] = all(map(os.path.isfile, files)) and not filecmp.cmp(*files, shallow=False)
    return pd.Series(differs, pair[1].index)[are_paths[0] == are_paths[1]]


def _prose(old: Annotations, new: Annotations) -> tuple[pd.Series, pd.Series]:
    """A column of both tables of items that has a few words of its own for most items. Empty if there is none."""
    then, now = pd.DataFrame(old.item_table), pd.DataFrame(new.item_table)
    # With one label an item, the table also holds columns that are about the label.
    for name in then.columns.intersection(now.columns) if old.n_labels > 1.5 * old.n_items else ():
        if then[name].astype(str).str.contains(_PROSE).mean() > 0.5 and 2 * then[name].nunique() > len(then):
            return then[name], now[name]
    return pd.Series(dtype=str), pd.Series(dtype=str)


def shows_other_items(differs: pd.Series) -> bool:
    """Whether more of the `other_content` differs than a few corrected texts explain."""
    return bool(differs.sum() > _FEW_CHANGES * len(differs))


def answers_are_unrelated(old: Annotations, new: Annotations, places: np.ndarray) -> bool:
    """Whether the batch's answers under the run's ids agree with the run's no better than under any other ids."""
    item = places[new.item]
    if old.further or label_kind(old.task).has_regions or (item >= 0).sum() < _ENOUGH_SHARED:
        return False
    if (again := Overlap.of(old, new, places)).answered.any():  # the same people's answers tell more
        return again.reuses_ids
    first = np.searchsorted(old.item, item[item >= 0]).clip(max=old.n_labels - 1)
    then, now = old.label[first], new.label[item >= 0]
    if old.classes is not None and new.classes is not None:
        now = match_classes(new.classes, old.classes)[now]
    orders = (then, np.random.default_rng(0).permutation(then))
    same, other = (np.mean(np.abs(each - now) if old.classes is None else each != now) for each in orders)
    return bool(same > _LIKE_CHANCE * other)


def in_classes(labels: Annotations, classes: np.ndarray, exact: bool = False) -> Annotations:
    """The labels as positions in `classes`, which must have every class that was given."""
    return _in_classes(labels, classes, exact).sorted()


def _in_classes(labels: Annotations, classes: np.ndarray, exact: bool) -> Annotations:
    return replace(
        labels, label=match_classes(np.asarray(labels.classes), classes, exact)[labels.label], classes=classes
    )


def after_annotators(labels: Annotations, known: pd.Index) -> Annotations:
    """The labels with the `known` annotators numbered as there, and everyone else after them."""
    ids, places = _extended(known, labels.annotator_ids, match_ids(labels.annotator_ids, known))
    return replace(labels, annotator=places[labels.annotator], annotator_ids=ids.rename("annotator")).sorted()


def join_labels(old: Annotations, new: Annotations, kept: np.ndarray) -> Annotations:
    """The batch together with the earlier labels where `kept` is true. Its gold, notes and origin are the batch's."""
    limits.check_labels(int(kept.sum()) + new.n_labels, "With the earlier run's labels, the input")
    if old.classes is not None and new.classes is not None:
        exact = bool(new.origin.reading.get("exact_labels"))
        first, second = (new, old) if "classes" in new.origin.reading else (old, new)
        classes = _all_classes(np.asarray(first.classes), np.asarray(second.classes), exact)
        old, new = _in_classes(old, classes, exact), _in_classes(new, classes, exact)
    items, item_ids = _joined_ids(old.item_ids, new.item_ids, "item")
    people, annotator_ids = _joined_ids(old.annotator_ids, new.annotator_ids, "annotator")

    def both(places: tuple[np.ndarray, np.ndarray], then: np.ndarray, now: np.ndarray) -> np.ndarray:
        return np.concatenate([places[0][then[kept]], places[1][now]])

    return replace(
        new,
        item=both(items, old.item, new.item),
        annotator=both(people, old.annotator, new.annotator),
        label=np.concatenate([old.label[kept], new.label]),
        further={role: both(items, then, new.further[role]) for role, then in old.further.items()},
        item_ids=item_ids,
        annotator_ids=annotator_ids,
        content=updated(old.content, new.content),
        item_table=updated_table(old.item_table, new.item_table),
        annotator_table=updated_table(old.annotator_table, new.annotator_table),
        label_table=_joined_label_table(old, new, kept),
        experts=old.experts if new.experts is None else new.experts,
        n_rows=None,
        row_ids=None,
    ).sorted()


def updated(old: pd.Series | None, new: pd.Series | None) -> pd.Series | None:
    """Values by item: the new ones, and the old ones of the other items."""
    if old is None or new is None:
        return new if old is None else old
    joined = pd.concat([old[match_ids(old.index, new.index) < 0], new])
    return joined.set_axis(plain_index(joined.index))


def updated_table(old: pd.DataFrame | None, new: pd.DataFrame | None) -> pd.DataFrame | None:
    """The same for each column of a table by id."""
    if old is None or new is None:
        return new if old is None else old
    ids, places = _extended(old.index, new.index, match_ids(new.index, old.index))
    joined = new.set_axis(places).combine_first(old.reset_index(drop=True))
    return joined[list(dict.fromkeys([*old, *new]))].sort_index().set_axis(ids.rename(old.index.name))


def _joined_label_table(old: Annotations, new: Annotations, kept: np.ndarray) -> pd.DataFrame | None:
    if old.label_table is None and new.label_table is None:
        return None
    then, now = (pd.DataFrame(each.label_table, range(each.n_labels)) for each in (old, new))
    if "batch" in then or "batch" in now:
        then, now = then.assign(batch=label_batches(old)), now.assign(batch=label_batches(new))
    return pd.concat([then[kept], now], ignore_index=True)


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
