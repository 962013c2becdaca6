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
from pplcrowd.data.gold_marks import item_batches, label_batches
from pplcrowd.data.ids import match_ids, recode
from pplcrowd.data.joining import (
    Overlap,
    after_annotators,
    answers_are_unrelated,
    is_numbered,
    other_content,
    shows_other_items,
    updated,
    updated_table,
)
from pplcrowd.data.notes import count, warn
from pplcrowd.data.origin import Origin, annotations_of, changed, stated_options, with_origin
from pplcrowd.errors import InputError, some
from pplcrowd.results.result import Result
from pplcrowd.tasks.labels import LabelKind

CARRIED = ("gold", "exclusions", "groups", "reading")
_OF_THE_VALUES = ("missing", "classes", "exact_labels", "scores", "ignore_export_gold", "encoding")
"""The reading options that say what a label means. The others say how a file is laid out."""
_TABLES = ("item_table", "annotator_table")
_WHO = ("annotator_column", "annotator_per_file", "no_annotator")  # stating one replaces them all
_OWN_IDS = "Give every item an id of its own (--item-column names its column)"


def check_carrying(has_run: bool, append: bool, forget: str | Collection[str]) -> set[str]:
    """Refuse `append` and `forget` where they mean nothing. Gives what to forget."""
    names = {forget} if isinstance(forget, str) else set(forget or ())
    if unknown := sorted(names - set(CARRIED)):
        raise InputError(f"--forget (forget=) takes {some(CARRIED)}, not {some(unknown)}.")
    if (append or names) and not has_run:
        name = "append" if append else "forget"
        raise InputError(
            f"--{name} ({name}=) is about an earlier run. Name it with --start-from (start_from=)."
        )
    return names


def check_task(earlier: str, now: str) -> None:
    if earlier != now:
        raise InputError(f"The run to start from is a {earlier} run, not {now}.")


def read_as_before(
    read: Callable[[dict[str, Any]], Any], stated: Mapping[str, Any], before: Mapping[str, Any]
) -> Any:
    """`read(options)`, with the run's reading options `before` wherever the user has `stated` none."""
    stated, notes = stated_options(stated), list[str]()
    carried = _not_stated(before, stated)
    try:
        labels = read(carried | stated)
    except InputError as error:
        if not carried:
            raise
        # A batch may come in another shape than the first labels, as the filled-in file of `suggest` does.
        flags, carried = _flags(carried), {name: carried[name] for name in _OF_THE_VALUES if name in carried}
        try:
            labels = read(carried | stated)
        except InputError:
            raise InputError(
                f"{error} The labels were read as the run's were, with {flags}. To read them otherwise, give such a "
                "flag anew or, when fitting, pass --forget reading."
            ) from None
        warn(
            notes, f"The run's {flags} does not suit the new labels, so they were read by their own headers."
        )
    if carried:
        notes.append(f"Read the labels as the run's were read, with {_flags(carried)}.")
    labels = changed(labels, notes=(*annotations_of(labels).notes, *notes))
    return with_origin(labels, reading=carried | stated)


def _not_stated(before: Mapping[str, Any], stated: Mapping[str, Any]) -> dict[str, Any]:
    replaced = {*stated, *(_WHO if stated.keys() & set(_WHO) else ())}
    return {name: value for name, value in before.items() if name not in replaced}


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
        self.old = self.kind.of_run(self.earlier)
        self.then: Annotations = annotations_of(self.old)

    def to_fit(self, y: Any, append: bool, X: Any = None) -> Any:
        """The labels for a fit that starts from the run, with its gold inside them. `X` may show what the items are."""
        then, labels = self.then, self._read(y)
        now, places = annotations_of(labels), self.kind.same_items(self.old, labels)
        overlap, differs = Overlap.of(then, now, places), self._other_content(now, X)
        if (is_numbered(now) and overlap.reuses_ids) or shows_other_items(differs):
            if append:
                raise _ids_start_again("appended", differs)
            if then.gold is not None and "gold" not in self.forget:
                self.warnings.append(
                    "The earlier run's gold was not carried over, as the run has other answers or texts under these "
                    f"items' ids. {_OWN_IDS}, or give the gold again."
                )
            labels = self._exclude(labels)
        else:
            self._say_what_is_shared(now, places, differs)
            labels = self._append(labels, overlap) if append else self._as_sequel(labels, overlap, places)
            labels = self._with_gold(self._exclude(labels))
        if not append:
            self._compare(annotations_of(labels), overlap, places)
        return self._with_experts(labels)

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
        then, labels = self.then, self.kind.in_terms_of(self.old, self._exclude(self._read(y)))
        labels = split_experts(self._with_experts(labels), [])
        if then.gold is None or self._are_its_items(labels, X):
            labels = self._with_gold(labels)
        now = after_annotators(annotations_of(labels), then.annotator_ids)
        if len(newcomers := now.annotator_ids[then.n_annotators :]):
            unseen = f"The run has not seen {count(len(newcomers), 'annotator')} ({some(newcomers)})."
            message = f"{unseen} Each is taken to be like the average of its crowd."
            if now.annotator.min() < then.n_annotators:
                self.notes.append(message)
            else:
                absent = f"None of its own annotators ({some(then.annotator_ids)}) gave any of these labels."
                self.warnings.append(f"{message} {absent}")
        for message in self.warnings:
            warn(self.notes, message)
        renumbered = ("item", "annotator", "label", "further", "annotator_ids", "label_table")
        return changed(labels, **{name: getattr(now, name) for name in renumbered})

    def _are_its_items(self, labels: Any, X: Any) -> bool:
        """Whether the run's gold may fix the items that have its ids. Refuses ids under which it has other content."""
        now, places = annotations_of(labels), self.kind.same_items(self.old, labels)
        overlap, differs = Overlap.of(self.then, now, places), self._other_content(now, X)
        if (are_others := shows_other_items(differs)) and not is_numbered(now):
            raise _ids_start_again("told from the run's gold items", differs)
        if differs.empty and (places >= 0).any():
            are_others = overlap.reuses_ids or (is_numbered(now) and not overlap.answered.any())
            are_others |= self.kind.has_item_ids and answers_are_unrelated(self.then, now, places)
        if are_others:
            self.notes.append(
                f"{count(int((places >= 0).sum()), 'item has', 'items have')} the same ids as items of the run, but "
                "other answers or texts. They were taken for new items, so the run's gold does not apply to them."
            )
        else:
            self._say_what_is_shared(now, places, differs)
        return not are_others

    def annotator_groups(self, stated: dict[Any, int], labels: Any) -> dict[Any, int] | None:
        """The groups that the user stated for the run, among the annotators of `labels`."""
        stated = {} if "groups" in self.forget else stated
        places = match_ids(list(stated), annotations_of(labels).annotator_ids)
        if groups := dict(compress(stated.items(), places >= 0)):
            self.notes.append(f"The run's groups still hold, for {count(len(groups), 'annotator')}.")
        return groups or None

    def _read(self, y: Any) -> Any:
        before = {} if "reading" in self.forget else self.earlier.annotations.origin.reading
        if isinstance(y, str | PathLike):
            return read_as_before(lambda options: self.kind.read([Path(y)], **options), {}, before)
        if not isinstance(annotations_of(y), Annotations):
            return read_as_before(lambda options: self.kind.convert_as(y, options), {}, before)
        # These were read already, so all that can still apply is what the values mean.
        own = annotations_of(y).origin.reading
        carried = _not_stated(before, own)
        meaning: dict[str, Any] = {name: carried[name] for name in ("missing", "classes") if name in carried}
        labels = read_as_before(lambda options: self.kind.convert_as(y, options), {}, meaning)
        return changed(labels, origin=replace(annotations_of(y).origin, reading=carried | own))

    def _other_content(self, now: Annotations, X: Any) -> pd.Series:
        if not self.kind.has_item_ids:
            return pd.Series(dtype=bool)
        X, content = None if X is None else as_features(X), now.content
        if isinstance(X, Texts | Images) and (ids := item_ids(X)) is not None:
            values = X.values if isinstance(X, Texts) else [str(Path(path).absolute()) for path in X.values]
            content = pd.Series(values, ids)
        return other_content(self.then, now, content)

    def _say_what_is_shared(self, now: Annotations, places: np.ndarray, differs: pd.Series) -> None:
        """Ids alone cannot show that items are the same."""
        if differs.any():
            self.warnings.append(
                f"The run has another text or file for {count(int(differs.sum()), 'item')} "
                f"({some(differs.index[differs])}). They were taken for the same items, with corrected content."
            )
        if len(differs) or now.further or not self.kind.has_item_ids or not (n := int((places >= 0).sum())):
            return
        shared = f"The new labels share {count(n, 'item id')} with the run, and those are taken for the same items."
        message = f"{shared} If the ids start again in each batch, give every item an id of its own."
        if answers_are_unrelated(self.then, now, places):
            self.warnings.append(f"{message} The answers under those ids agree no better than by chance.")
        else:
            self.notes.append(message)

    def _batches(self, overlap: Overlap) -> np.ndarray:
        """(the batch's labels,) the next batch's number, except that a label which the run had keeps its own."""
        before = label_batches(self.then)
        return np.where(overlap.earlier < 0, before.max() + 1, before[overlap.earlier])

    def _as_sequel(self, labels: Any, overlap: Overlap, places: np.ndarray) -> Any:
        """The labels with the run's tables. Its own are not joined to them, so its items must keep their batch here."""
        then, now = self.then, annotations_of(labels)
        anew = (places >= 0) & (np.bincount(now.item, overlap.earlier >= 0, now.n_items) == 0)
        batch = np.where(anew[now.item], item_batches(then)[places[now.item]], self._batches(overlap))
        tables = {name: updated_table(getattr(then, name), getattr(now, name)) for name in _TABLES}
        return changed(_in_batches(labels, batch), **tables)

    def _append(self, labels: Any, overlap: Overlap) -> Any:
        then, now = self.then, annotations_of(labels)
        if self.kind.repeats_are_new(self.old, labels):
            could_hold_all = overlap.unchanged.all() and now.n_labels >= then.n_labels
            (self.warnings if could_hold_all else self.notes).append(
                "Annotators answer about the same items many times here, so no later answer replaces an earlier one. "
                "If the batch also holds the run's labels, they now count twice: fit it without --append."
            )
            overlap = Overlap.of(then, now, np.full(now.n_items, -1))
        note = f"Added {count(now.n_labels, 'label')} to the earlier run's {then.n_labels:,}."
        if n_again := overlap.answered.sum():
            note += (
                f" Of those, {n_again:,} were given again by the same annotator, and the later answer counts"
            )
            note += f"; it differs in {overlap.n_changed:,}."
        self.notes.append(note)
        if overlap.reuses_ids:
            self.warnings.append(
                f"The batch changes {count(overlap.n_changed, 'earlier answer')}. If it has different items "
                "under the same ids, give them ids of their own and append the batch to the earlier run again."
            )
        joined = self.kind.join(self.old, _in_batches(labels, self._batches(overlap)), ~overlap.answered)
        return changed(joined, origin=replace(now.origin, files=(*then.origin.files, *now.origin.files)))

    def _with_experts(self, labels: Any) -> Any:
        """The run's experts stay experts. They are part of its gold, and are forgotten with it."""
        if "gold" in self.forget:
            return changed(labels, experts=None)
        names = tuple(dict.fromkeys([*self.then.origin.experts, *annotations_of(labels).origin.experts]))
        return with_origin(labels, experts=names, random_experts=self.then.origin.random_experts)

    def _exclude(self, labels: Any) -> Any:
        """Leave out those whom the run left out, and those named for a batch that they have no part in."""
        inner, before = annotations_of(labels), Origin() if "exclusions" in self.forget else self.then.origin
        names = before.excluding(inner.origin.excluded).excluded
        present = list(compress(names, match_ids(names, inner.annotator_ids) >= 0))
        if carried := [name for name in present if name in before.excluded]:
            self.notes.append(f"The run left out {some(carried, 10)}, and that still holds.")
        return changed(labels.without_annotators(present), origin=replace(inner.origin, excluded=names))

    def _with_gold(self, labels: Any) -> Any:
        """Put the run's gold into the labels. What is for none of their items is kept for a later batch."""
        then, now = self.then, annotations_of(labels)
        gold, marks = updated(then.origin.kept_gold, then.gold), then.origin.marks
        if gold is None or "gold" in self.forget:
            return labels
        place, origin = match_ids(gold.index, now.item_ids), now.origin
        if self.kind.has_item_ids:
            origin = origin.keeping(gold[place < 0])
        else:
            moved = self.kind.same_items(labels, self.old)
            place, marked = (recode(match_ids(each.index, then.item_ids), moved) for each in (gold, marks))
            marks = marks[marked >= 0].set_axis(now.item_ids[marked[marked >= 0]])
        marks = pd.concat([marks, origin.marks])
        labels = changed(labels, origin=origin.marking(marks[~marks.index.duplicated(keep="last")]))
        if not (found := place >= 0).any():
            return labels
        self.notes.append(f"The run's gold still holds, for {count(found.sum(), 'item')}.")
        carried = pd.Series(gold.array[found], now.item_ids[place[found]])
        return changed(labels, gold=updated(carried, now.gold))

    def _compare(self, now: Annotations, overlap: Overlap, places: np.ndarray) -> None:
        """Say how much of the earlier run is in this fit, which learns from nothing else."""
        then, excluded = self.then, pd.Index(now.origin.excluded, dtype=object)
        wanted = (match_ids(then.annotator_ids, excluded) < 0)[then.annotator]
        n_wanted, n_again = int(wanted.sum()), int(overlap.answered[wanted].sum())
        n_people = int((match_ids(now.annotator_ids, then.annotator_ids) < 0).sum())
        self.notes.append(
            f"Started from a run with {count(then.n_labels, 'label')}. This fit has {n_again:,} of them, and "
            f"{max(0, now.n_labels - n_again):,} others. It adds {count((places < 0).sum(), 'item')} and "
            f"{count(n_people, 'annotator')}."
        )
        if (places < 0).all() and n_people == now.n_annotators:
            self.warnings.append(
                "The earlier run has none of these items and annotators. Is it the right one?"
            )
        elif 2 * n_again < n_wanted:
            self.warnings.append(
                f"This fit lacks {f'{n_wanted - n_again:,}' if n_again else 'all'} of the earlier run's "
                f"{count(n_wanted, 'label')}. It learns only from the labels that it is given, and the earlier run is "
                "just its starting point. To add this batch to the earlier labels, pass --append (append=True)."
            )


def _in_batches(labels: Any, batch: np.ndarray) -> Any:
    table = pd.DataFrame(annotations_of(labels).label_table, range(len(batch)))
    return changed(labels, label_table=table.assign(batch=batch)) if batch.any() else labels


def _ids_start_again(action: str, differs: pd.Series) -> InputError:
    example = f" (such as {some(differs.index[differs], 2)})" if differs.any() else ""
    return InputError(
        f"The batch cannot be {action}: its items are known only by their row numbers or a counter that starts "
        f"again, and the run has other answers or texts under those numbers{example}. {_OWN_IDS}."
    )
