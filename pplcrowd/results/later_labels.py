"""Labels that come after a fit: what carries over to them from the run, and how they join its own."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.attach import split_experts
from pplcrowd.data.features.containers import Images, Texts
from pplcrowd.data.features.matching import as_features, item_ids
from pplcrowd.data.gold_marks import item_batches
from pplcrowd.data.ids import match_ids, recode
from pplcrowd.data.joining import (
    Overlap,
    after_annotators,
    answers_are_unrelated,
    batches_of,
    is_numbered,
    other_content,
    shows_other_items,
    updated,
    updated_table,
)
from pplcrowd.data.notes import count, warn
from pplcrowd.data.origin import Origin, annotations_of, changed, stated_options
from pplcrowd.errors import InputError, some
from pplcrowd.results.result import Result
from pplcrowd.tasks.labels import LabelKind

CARRIED = ("gold", "exclusions", "groups", "reading")
_OF_THE_FILE = (
    "item_column",
    "annotator_column",
    "label_column",
    "layout",
    "annotator_per_file",
    "no_annotator",
    "no_header",
)
_TABLES = ("item_table", "annotator_table")
_WHO = ("annotator_column", "annotator_per_file", "no_annotator")  # stating one replaces them all


def check_carrying(has_run: bool, append: bool, forget: str | Collection[str]) -> set[str]:
    """Refuse `append` and `forget` where they mean nothing. Gives what to forget."""
    names = {forget} if isinstance(forget, str) else set(forget or ())
    if unknown := sorted(names - set(CARRIED)):
        raise InputError(f"--forget (forget=) takes {some(CARRIED)}, not {some(unknown)}.")
    if (append or names) and not has_run:
        name = "append" if append else "forget"
        raise InputError(
            f"--{name} ({name}=) is about an earlier run. Name that run with --start-from (start_from=)."
        )
    return names


def check_task(earlier: str, now: str) -> None:
    if earlier != now:
        raise InputError(f"The run to start from is a {earlier} run, not {now}.")


def read_as_before(
    read: Callable[[dict[str, Any]], Any], stated: Mapping[str, Any], before: Mapping[str, Any]
) -> Any:
    """`read(options)`, with the run's reading options `before` wherever the user has `stated` none."""
    stated = stated_options(stated)
    taken = {*stated, *(_WHO if stated.keys() & set(_WHO) else ())}
    carried = {name: value for name, value in before.items() if name not in taken}
    notes: list[str] = []
    try:
        labels = read(carried | stated)
    except InputError as error:
        if not carried:
            raise
        refusal = InputError(
            f"{error} The labels were read as the run's were, with {_flags(carried)}. To read them otherwise, "
            "give such a flag anew or, when fitting, pass --forget reading."
        )
        # A batch may come in another shape than the first labels, as the filled-in file of `suggest` does.
        unfit = {name: carried.pop(name) for name in _OF_THE_FILE if name in carried}
        if not unfit:
            raise refusal from None
        try:
            labels = read(carried | stated)
        except InputError:
            raise refusal from None
        warn(
            notes,
            f"The run's labels were read with {_flags(unfit)}. That does not suit the new labels, so they were "
            "read by their own headers.",
        )
    if carried:
        notes.append(f"Read the labels as the run's were read, with {_flags(carried)}.")
    inner = annotations_of(labels)
    return changed(
        labels, origin=replace(inner.origin, reading=carried | stated), notes=(*inner.notes, *notes)
    )


def _flags(options: Mapping[str, Any]) -> str:
    def spelt(name: str, value: Any) -> str:
        flag, values = "--" + name.replace("_", "-"), value if isinstance(value, list) else [value]
        return flag if value is True else f"{flag} {some(values, 10)}"

    return " and ".join(spelt(name, value) for name, value in options.items())


@dataclass
class LaterLabels:
    """Prepares labels `y`, in any form that `fit` takes or as the path of a file, against the run `earlier`."""

    kind: LabelKind
    earlier: Result
    forget: Collection[str] = ()
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.kind = self.kind.for_run(self.earlier.annotations)

    def to_fit(self, y: Any, append: bool, X: Any = None) -> Any:
        """The labels for a fit that starts from the run, with its gold inside them. `X` may show what the items are."""
        old, labels = self.kind.of_run(self.earlier), self._read(y)
        then, now = annotations_of(old), annotations_of(labels)
        places = self.kind.same_items(old, labels)
        overlap, differs = Overlap.of(then, now, places), self._other_content(then, now, X)
        renumbered = (is_numbered(now) and overlap.reuses_ids) or shows_other_items(differs)
        if append and renumbered:
            example = f" (such as {some(differs.index[differs], 2)})" if differs.any() else ""
            raise InputError(
                "The batch cannot be appended: its items are known only by their row numbers or a counter that "
                f"starts again, and the run has other answers or texts under those numbers{example}. Give every "
                "item an id of its own (--item-column names its column), or fit all the label files together."
            )
        if not renumbered:
            self._say_what_is_shared(then, now, places, differs)
        if append:
            labels = self._append(old, labels, overlap)
        elif not renumbered:
            labels = self._in_batches(then, labels, overlap.earlier, places)
            tables = {name: updated_table(getattr(then, name), getattr(now, name)) for name in _TABLES}
            labels = changed(labels, **tables)
        labels = self._exclude(labels)
        if not renumbered:
            labels = self._with_gold(old, labels)
        elif then.gold is not None and "gold" not in self.forget:
            self.warnings.append(
                "The earlier run's gold was not carried over: the items are known only by their numbers, and the "
                "run has other answers or texts under those numbers. Give the items ids, or give the gold again."
            )
        labels = self._with_experts(then, labels)
        if not append:
            self._compare(then, annotations_of(labels), overlap, places)
        return labels

    def with_earlier_features(self, X: Any) -> Any:
        """X for a fit that appends. A run keeps texts and the paths of images, and no other features."""
        X, then = as_features(X), self.earlier.annotations
        ids = item_ids(X)
        absent = [] if ids is None else then.item_ids[match_ids(then.item_ids, ids) < 0]
        if ids is None or ids.has_duplicates or not len(absent):
            return X
        if isinstance(X, Texts | Images) and then.content is not None:
            both = updated(then.content, pd.Series(X.values, ids))
            return Texts(both) if isinstance(X, Texts) else Images(both, X.transform)
        if len(absent) > then.n_items / 2:  # fewer may be those of an annotator who is now left out
            raise InputError(
                f"The features lack {count(len(absent), 'item')} of the earlier run ({some(absent)}). A run does not "
                "store its features, so to append a batch give those of the earlier items and of the new ones."
            )
        return X

    def to_predict(self, y: Any, X: Any = None) -> Any:
        """The labels in the run's classes. Its annotators keep their numbers, and newcomers follow."""
        old, labels = self.kind.of_run(self.earlier), self._exclude(self._read(y))
        then, labels = annotations_of(old), self.kind.in_terms_of(old, labels)
        labels = split_experts(self._with_experts(then, labels), [])
        now, places = annotations_of(labels), self.kind.same_items(old, labels)
        other_items = False
        if then.gold is not None and (places >= 0).any():
            overlap, differs = Overlap.of(then, now, places), self._other_content(then, now, X)
            other_items = overlap.reuses_ids or (is_numbered(now) and not overlap.answered.any())
            if len(differs):
                other_items = shows_other_items(differs)
            elif self.kind.has_item_ids and not other_items:
                other_items = answers_are_unrelated(then, now, places)
            if not other_items:
                self._say_what_is_shared(then, now, places, differs)
        if other_items:
            self.notes.append(
                f"{count(int((places >= 0).sum()), 'item has', 'items have')} the same ids as items of the run, but "
                "other answers or texts. They were taken for new items, so the run's gold does not apply to them."
            )
        else:
            labels = self._with_gold(old, labels)
        now = after_annotators(annotations_of(labels), then.annotator_ids)
        if len(newcomers := now.annotator_ids[then.n_annotators :]):
            message = (
                f"The run has not seen {count(len(newcomers), 'annotator')} ({some(newcomers)}). Each is taken to be "
                "like the average of its crowd."
            )
            if now.annotator.min() < then.n_annotators:
                self.notes.append(message)
            else:
                warn(
                    self.notes,
                    f"{message} None of its own annotators ({some(then.annotator_ids)}) gave any of these labels.",
                )
        renumbered = ("item", "annotator", "label", "further", "annotator_ids", "label_table")
        return changed(labels, **{name: getattr(now, name) for name in renumbered})

    def annotator_groups(self, stated: dict[Any, int], labels: Any) -> dict[Any, int] | None:
        """The groups that the user stated for the run, among the annotators of `labels`."""
        stated = {} if "groups" in self.forget else stated
        places = match_ids(list(stated), annotations_of(labels).annotator_ids)
        if groups := dict(compress(stated.items(), places >= 0)):
            self.notes.append(
                f"The run's annotator groups still hold, for {count(len(groups), 'annotator')}."
            )
        return groups or None

    def _read(self, y: Any) -> Any:
        before = {} if "reading" in self.forget else self.earlier.annotations.origin.reading
        if isinstance(y, str | PathLike):
            return read_as_before(lambda options: self.kind.read([Path(y)], **options), {}, before)
        if not isinstance(annotations_of(y), Annotations):
            return read_as_before(lambda options: self.kind.convert_as(y, options), {}, before)
        # These were read already, so all that can still apply is what the values mean.
        own = annotations_of(y).origin.reading
        meaning: dict[str, Any] = {
            name: before[name] for name in ("missing", "classes") if name in before and name not in own
        }
        labels = read_as_before(lambda options: self.kind.convert_as(y, options), {}, meaning)
        taken = _WHO if own.keys() & set(_WHO) else ()
        reading = {name: value for name, value in before.items() if name not in taken} | own
        return changed(labels, origin=replace(annotations_of(y).origin, reading=reading))

    def _other_content(self, then: Annotations, now: Annotations, X: Any) -> pd.Series:
        X, content = None if X is None or not self.kind.has_item_ids else as_features(X), now.content
        if isinstance(X, Texts | Images) and (ids := item_ids(X)) is not None:
            values = X.values if isinstance(X, Texts) else [str(Path(path).absolute()) for path in X.values]
            content = pd.Series(values, ids)
        return other_content(then, now, content) if self.kind.has_item_ids else pd.Series([], dtype=bool)

    def _say_what_is_shared(
        self, then: Annotations, now: Annotations, places: np.ndarray, differs: pd.Series
    ) -> None:
        """Ids alone cannot show that items are the same."""
        if differs.any():
            self.warnings.append(
                f"The run has another text or file for {count(int(differs.sum()), 'item')} "
                f"({some(differs.index[differs])}). They were taken for the same items, with corrected content."
            )
        if len(differs) or now.further or not self.kind.has_item_ids or not (n := int((places >= 0).sum())):
            return
        message = (
            f"The new labels share {count(n, 'item id')} with the run, and those are taken for the same items. If "
            "the ids start again in each batch, give every item an id of its own."
        )
        if answers_are_unrelated(then, now, places):
            self.warnings.append(
                f"{message} The answers under the shared ids agree no better than by chance."
            )
        else:
            self.notes.append(message)

    def _in_batches(
        self, then: Annotations, labels: Any, earlier: np.ndarray, places: np.ndarray | None = None
    ) -> Any:
        """The labels with the next batch's number, except that one which the run had keeps its own.

        With `places`, the run's labels will not be joined to these, so each of its items must keep its batch here.
        """
        now, before = annotations_of(labels), batches_of(then)
        batch = np.where(earlier < 0, before.max() + 1, before[earlier])
        if places is not None:
            anew = (places >= 0) & (np.bincount(now.item, earlier >= 0, now.n_items) == 0)
            batch = np.where(anew[now.item], item_batches(then)[places[now.item]], batch)
        if not batch.any():
            return labels
        return changed(
            labels, label_table=pd.DataFrame(now.label_table, range(now.n_labels)).assign(batch=batch)
        )

    def _with_experts(self, then: Annotations, labels: Any) -> Any:
        """The run's experts stay experts. They are part of its gold, and are forgotten with it."""
        origin = annotations_of(labels).origin
        if "gold" in self.forget:
            return changed(labels, experts=None)
        names = tuple(dict.fromkeys([*then.origin.experts, *origin.experts]))
        return changed(
            labels, origin=replace(origin, experts=names, random_experts=then.origin.random_experts)
        )

    def _append(self, old: Any, labels: Any, overlap: Overlap) -> Any:
        then, now = annotations_of(old), annotations_of(labels)
        if self.kind.repeats_are_new(old, labels):
            overlap = self._count_repeats(overlap, now)
        joined = self.kind.join(old, self._in_batches(then, labels, overlap.earlier), ~overlap.answered)
        self.notes.append(
            f"Added {count(now.n_labels, 'label')} to the earlier run's {then.n_labels:,}."
            + (
                f" Of those, {overlap.answered.sum():,} were given again by the same annotator, and the later "
                f"answer counts; it differs in {overlap.n_changed:,}."
                if overlap.answered.any()
                else ""
            )
        )
        if overlap.reuses_ids:
            self.warnings.append(
                f"The batch changes {count(overlap.n_changed, 'earlier answer')}. If it has different items "
                "under the same ids, give them ids of their own and append the batch to the earlier run again."
            )
        return changed(joined, origin=replace(now.origin, files=(*then.origin.files, *now.origin.files)))

    def _count_repeats(self, overlap: Overlap, now: Annotations) -> Overlap:
        """An overlap of nothing, as the answers cannot show which of them the batch gives again."""
        message = (
            "Annotators answer about the same items many times here, so no later answer replaces an earlier one. If "
            "the batch also holds the run's labels, they now count twice: fit it without --append."
        )
        could_hold_all = overlap.unchanged.all() and now.n_labels >= len(overlap.unchanged)
        (self.warnings if could_hold_all else self.notes).append(message)
        none = np.zeros_like(overlap.answered)
        return Overlap(none, none, np.full(now.n_labels, -1))

    def _exclude(self, labels: Any) -> Any:
        """Leave out those whom the run left out, and those named for a batch that they have no part in."""
        inner = annotations_of(labels)
        before = Origin() if "exclusions" in self.forget else self.earlier.annotations.origin
        names = before.excluding(inner.origin.excluded).excluded
        present = [
            name for name, at in zip(names, match_ids(names, inner.annotator_ids), strict=True) if at >= 0
        ]
        if carried := [name for name in present if name in before.excluded]:
            self.notes.append(f"The run left out {some(carried, 10)}, and that still holds.")
        labels = labels.without_annotators(present)
        return changed(labels, origin=replace(inner.origin, excluded=names))

    def _with_gold(self, old: Any, labels: Any) -> Any:
        """Put the run's gold into the labels. What is for none of their items is kept for a later batch."""
        then, now = annotations_of(old), annotations_of(labels)
        gold, marks = updated(then.origin.kept_gold, then.gold), then.origin.marks
        if gold is None or "gold" in self.forget:
            return labels
        place, origin = match_ids(gold.index, now.item_ids), now.origin
        if self.kind.has_item_ids:
            origin = origin.keeping(gold[place < 0])
        else:
            moved = self.kind.same_items(labels, old)
            place, marked = (recode(match_ids(each.index, then.item_ids), moved) for each in (gold, marks))
            marks = marks[marked >= 0].set_axis(now.item_ids[marked[marked >= 0]])
        marks = pd.concat([marks, origin.marks])
        labels = changed(labels, origin=origin.marking(marks[~marks.index.duplicated(keep="last")]))
        if not (found := place >= 0).any():
            return labels
        self.notes.append(f"The run's gold still holds, for {count(found.sum(), 'item')}.")
        return changed(
            labels, gold=updated(pd.Series(gold.array[found], now.item_ids[place[found]]), now.gold)
        )

    def _compare(self, then: Annotations, now: Annotations, overlap: Overlap, places: np.ndarray) -> None:
        """Say how much of the earlier run is in this fit, which learns from nothing else."""
        is_kept = match_ids(then.annotator_ids, pd.Index(now.origin.excluded, dtype=object)) < 0
        wanted = is_kept[then.annotator]
        n_wanted, n_again = int(wanted.sum()), int(overlap.answered[wanted].sum())
        n_people = int((match_ids(now.annotator_ids, then.annotator_ids) < 0).sum())
        self.notes.append(
            f"Started from a run with {count(then.n_labels, 'label')}. This fit has {n_again:,} of them, and "
            f"{max(0, now.n_labels - n_again):,} others. It adds {count((places < 0).sum(), 'item')} and "
            f"{count(n_people, 'annotator')}."
        )
        if (places < 0).all() and n_people == now.n_annotators:
            self.warnings.append(
                "The run to start from has none of these items and annotators. Is it the right one?"
            )
        elif 2 * n_again < n_wanted:
            lacking = f"{n_wanted - n_again:,}" if n_again else "all"
            self.warnings.append(
                f"This fit lacks {lacking} of the earlier run's {count(n_wanted, 'label')}. It learns "
                "only from the labels that it is given, and the earlier run is just its starting point. To add "
                "this batch to the earlier labels, pass --append (append=True)."
            )
