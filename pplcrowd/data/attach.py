"""Joining gold and experts to the labels of a fit, with a record of how the gold was chosen."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold import as_gold
from pplcrowd.data.gold_marks import (
    DRAWN_FROM,
    FEWEST_RANDOM,
    RANDOM,
    SELECTION,
    TARGETED,
    item_batches,
    selection_table,
)
from pplcrowd.data.ids import as_text, is_text, match_ids, plain_index
from pplcrowd.data.joining import Overlap, join_labels, updated
from pplcrowd.data.notes import count, notes_of, warn
from pplcrowd.data.origin import annotations_of, changed
from pplcrowd.errors import InputError, some
from pplcrowd.registry import label_kind, task_part

_FRAME = r"^(?P<size>[0-9]+) of (?P<total>[0-9]+) items(?P<batch> in batch [0-9]+)?"
"""What `review_sheet` writes under `DRAWN_FROM`."""
_OF_THE_CROWD = ("gold", "content", "experts", "item_table", "annotator_table")
_FEW_MORE = 1.01  # so many more items than a sheet was drawn from move no share by over a point


def attach_gold(
    labels: Any,
    gold: Any,
    notes: list[str],
    *,
    random_gold: bool = False,
    experts: Any = (),
    sees_all: bool = False,
) -> tuple[Any, np.ndarray | None]:
    """The labels with all their gold inside them, and the gold that the fit may see, as a vector by item.

    Where several sources have an item, `gold` comes first, then what the labels came with, and then the experts.

    Args:
        labels: `Annotations` or `TaggedSentences`.
        gold: whatever the user gave as gold, or None.
        notes: gains what the user should be told.
        random_gold: whether the user says that `gold` and the items of `experts` are a random draw. If there is
            neither, that is said of the gold that was added to the labels last.
        experts: the annotators whose labels are the reference.
        sees_all: give the fit the gold that is no random draw too, as a model for new items can learn from it.
    """
    named = list(map(as_text, experts if pd.api.types.is_list_like(experts) else {experts} - {None}))
    before = annotations_of(labels).experts
    labels = split_experts(labels, named)
    labels, given, stated = _read_given(labels, gold, notes)
    inner = annotations_of(labels)
    kind, facts = label_kind(inner.task), task_part(inner.task, "figures").FACTS
    if inner.experts is not None and (random_gold or inner.experts is not before):
        is_meant = random_gold and (given is None or bool(named))
        inner = replace(inner, origin=replace(inner.origin, random_experts=is_meant))
    marks, own = inner.origin.marks, inner.gold
    this_round = int(marks["round"].max()) + 1 if len(marks) else 1

    agreed = None if inner.experts is None else facts.consensus(inner.experts)
    if agreed is not None:
        settled = [] if own is None else own.index[match_ids(own.index, marks.index[marks["expert"]]) < 0]
        agreed = agreed[match_ids(agreed.index, pd.Index(settled)) < 0]
        marks = _with_marks(marks, agreed.index, "", this_round)
        marks.loc[match_ids(marks.index, agreed.index) >= 0, "expert"] = True
    if given is not None:
        marks = _with_stated(marks, given, stated, inner, this_round, notes)
    sources = [each for each in (own, agreed, given) if each is not None and len(each)]
    if not sources:
        if random_gold and inner.experts is None:
            warn(notes, "--random-gold (random_gold=) has no effect, as this fit has no gold and no expert.")
        return _holding(labels, replace(inner, gold=None)), None
    if random_gold:
        marks = _stated_as_random(marks, own, given, bool(named))

    inner = kind.admit_gold(inner, given, sources)
    inner = _with_gold(inner, sources, given, notes)
    inner = replace(inner, origin=inner.origin.marking(marks))
    if inner.gold is None:
        return _holding(labels, inner), None
    places = match_ids(inner.gold.index, inner.item_ids)
    drawn = match_ids(inner.gold.index, marks.index[marks[SELECTION] == RANDOM]) >= 0
    n_targeted = int((match_ids(inner.gold.index, marks.index[marks[SELECTION] == TARGETED]) >= 0).sum())
    notes.append(_describe(len(places), int(drawn.sum()), n_targeted))
    seen = drawn | sees_all | facts.fits_all_gold
    if not seen.any():
        return _holding(labels, inner), None
    values = kind.gold_values(inner.gold, inner)
    vector = np.full((inner.n_items, *values.shape[1:]), kind.unknown)
    vector[places[seen]] = values[seen]
    return _holding(labels, inner), vector


def split_experts(labels: Any, named: list[str]) -> Any:
    """The labels with those of the experts, these and any of an earlier run, moved to `Annotations.experts`."""
    inner = annotations_of(labels)
    unknown = [name for name in named if match_ids([name], inner.annotator_ids)[0] < 0]
    if unknown := [name for name in unknown if name not in inner.origin.experts]:
        raise InputError(
            f"There is no annotator {some(unknown)} to take as an expert. "
            f"The annotators are {some(inner.annotator_ids, 10)}."
        )
    names = tuple(dict.fromkeys([*inner.origin.experts, *named]))
    theirs = np.isin(inner.annotator, match_ids(names, inner.annotator_ids))
    if not theirs.any():
        return labels
    if theirs.all():
        raise InputError("Every annotator is named as an expert, so there are no other labels to learn from.")
    new = replace(inner.select(theirs), **dict.fromkeys(_OF_THE_CROWD))
    note = f"Took {count(new.n_labels, 'label')} by {some(new.annotator_ids, 10)} as the reference."
    rest = labels.without_annotators(new.annotator_ids)
    if (old := inner.experts) is not None:
        again = Overlap.of(old, new, match_ids(new.item_ids, old.item_ids)).answered
        new = join_labels(old, new, ~again | label_kind(new.task).repeats_are_new(old, new))
    return changed(rest, experts=new, notes=(*inner.notes, note), origin=replace(inner.origin, experts=names))


def _holding(labels: Any, inner: Annotations) -> Any:
    return inner if isinstance(labels, Annotations) else replace(labels, annotations=inner)


def _read_given(labels: Any, gold: Any, notes: list[str]) -> tuple[Any, pd.Series | None, pd.DataFrame]:
    """The labels, the user's gold by item, and what it states about how its items were chosen."""
    if gold is None:
        return labels, None, selection_table({})
    if not isinstance(labels, Annotations):
        return labels, gold, selection_table(gold.attrs)
    kind = label_kind(labels.task)
    given = kind.as_gold(gold) if hasattr(kind, "as_gold") else as_gold(gold, labels.task)
    notes += notes_of(given)
    stated, ids = selection_table(given.attrs), _with_leading_zeros(given.index, labels.item_ids)
    if len(restored := ids[match_ids(ids, given.index) < 0]):
        n = count(len(restored), "gold id")
        notes.append(f"Put back the leading zeros of {n}, such as {restored[0]!r}.")
    if given.empty:
        notes.append("The gold that was given has no labels.")
    elif (match_ids(ids, labels.item_ids) < 0).all():
        raise InputError(
            f"None of the gold items ({some(ids)}) is among the labelled items ({some(labels.item_ids)}). "
            "Check that their ids are spelt alike."
        )
    stated.index = _with_leading_zeros(plain_index(stated.index), labels.item_ids)
    return labels, pd.Series(given.array, ids), stated


def _with_leading_zeros(ids: pd.Index, items: pd.Index) -> pd.Index:
    """`ids`, with one such as 7 read as "007" where only that is among the `items`: a spreadsheet drops zeros."""
    lost = match_ids(ids, items) < 0
    if not lost.any() or not is_text(items):
        return ids
    padded = items[items.str.fullmatch("0[0-9]+")]
    bare = padded.str.replace("^0+([0-9])", r"\1", regex=True)
    usable = ~bare.duplicated(keep=False) & (match_ids(padded, ids) < 0)
    places = np.where(lost, match_ids(ids, bare[usable]), -1)
    restored = np.array(ids, dtype=object)
    restored[places >= 0] = padded[usable][places[places >= 0]]
    return plain_index(restored)


def _with_gold(
    labels: Annotations, sources: list[pd.Series], given: pd.Series | None, notes: list[str]
) -> Annotations:
    """The labels with one Series of gold, in which later sources win. Gold for other items waits for a later batch."""
    kind, joined = label_kind(labels.task), None
    for series in sources:
        place, values = match_ids(series.index, labels.item_ids), kind.gold_values(series, labels)
        if values.ndim > 1:
            values = series.to_numpy()
        elif values.dtype.kind == "i":
            values = np.asarray(labels.classes)[values]
        if (place >= 0).any():
            joined = updated(joined, pd.Series(values[place >= 0], place[place >= 0]))
        if len(ids := series.index[place < 0]):
            nobody = "nobody" if labels.experts is None else "nobody but the experts"
            left_out = f"Left out the gold labels of items that {nobody} labelled: {len(ids):,} ({some(ids)})"
            if series is given:
                warn(notes, f"{left_out}. Check that their ids are spelt as in the labels.")
            else:
                notes.append(f"{left_out}.")
            labels = replace(labels, origin=labels.origin.keeping(series[place < 0]))
    if joined is not None:
        joined = joined.sort_index()
        joined = joined.set_axis(labels.item_ids[joined.index]).rename("gold")
    return replace(labels, gold=joined)


def _with_marks(
    marks: pd.DataFrame, items: pd.Index, selection: str, of_round: int, weight: Any = 1.0
) -> pd.DataFrame:
    """The marks with these added. One that says nothing of the selection leaves an earlier one as it is."""
    columns = {SELECTION: selection, "weight": weight, "round": of_round, "expert": False}
    ids = [item if type(item) is int else as_text(item) for item in items.tolist()]  # as JSON holds them
    new = pd.DataFrame(columns, pd.Index(ids, dtype=object))
    first, second = (new, marks) if selection else (marks, new)
    return pd.concat([first, second[match_ids(second.index, first.index) < 0]]) if len(first) else second


def _with_stated(
    marks: pd.DataFrame,
    given: pd.Series,
    stated: pd.DataFrame,
    labels: Any,
    this_round: int,
    notes: list[str],
) -> pd.DataFrame:
    """The marks with those of the user's gold. Targeted rows with no label count too: the draw passed them over."""
    marks = _with_marks(marks, given.index, "", this_round)
    marks.loc[match_ids(marks.index, given.index) >= 0, "expert"] = False
    marks = _with_marks(marks, stated.index[stated[SELECTION] == TARGETED], TARGETED, this_round)
    drawn = stated[stated[SELECTION] == RANDOM]
    place = match_ids(drawn.index, labels.item_ids)
    batches = item_batches(labels)
    frame = drawn[DRAWN_FROM].astype(str).str.extract(_FRAME)
    drawn = drawn.assign(batch=np.where(place < 0, -1, batches[place]), size=pd.to_numeric(frame["size"]))
    n_then = pd.to_numeric(frame.drop_duplicates(["total", "batch"])["total"]).sum()
    n_now = np.isin(batches, drawn["batch"]).sum()
    drawn = drawn[match_ids(drawn.index, given.index) >= 0]
    if n_then and n_now > _FEW_MORE * n_then:
        warn(
            notes,
            f"The sheet was drawn from {count(int(n_then), 'item')}, and nothing tells which of these {n_now:,} they "
            "are, so it only fixes its own items. To use it as a random draw, fit with --start-from (start_from=) "
            "and the run that it was drawn from.",
        )
        return _with_marks(marks, drawn.index, TARGETED, this_round)
    weight = drawn["size"] / drawn.groupby(DRAWN_FROM)["size"].transform("size")
    weight = (weight / weight.groupby(drawn["batch"]).transform("mean")).fillna(1.0)
    return _with_marks(marks, drawn.index, RANDOM, this_round, weight.to_numpy(float))


def _stated_as_random(
    marks: pd.DataFrame, own: pd.Series | None, given: pd.Series | None, has_experts: bool
) -> pd.DataFrame:
    """The marks after `random_gold=True`, which overrules no `selection`."""
    if marks.empty and own is not None:
        return _with_marks(marks, own.index, RANDOM, 0)
    meant = marks["expert"].to_numpy() & has_experts
    if given is not None:
        meant = meant | (match_ids(marks.index, given.index) >= 0)
    elif not has_experts:
        meant = (marks["round"] == marks["round"].max()).to_numpy()
    marks = marks.copy()
    marks.loc[meant & (marks[SELECTION] == "").to_numpy(), [SELECTION, "round"]] = RANDOM, 0
    return marks


def _describe(n_items: int, n_random: int, n_targeted: int) -> str:
    sentences = [f"The gold fixes the true label of {count(n_items, 'item')}."]
    if n_targeted:
        sentences.append(f"Of these, {count(n_targeted, 'is', 'are')} marked as targeted.")
    if n_random:
        sentences.append(f"The random draw among them has {count(n_random, 'item')}.")
    if not n_random and n_items - n_targeted >= FEWEST_RANDOM:
        sentences.append(
            "It is not taken for a random draw, so it says nothing about the other items. If its items were drawn "
            "at random, pass --random-gold (random_gold=True): it then also corrects the other labels and gives "
            "intervals that hold even if the model is wrong."
        )
    elif n_random < FEWEST_RANDOM:
        sentences.append(
            f"No interval rests on the gold, as that takes at least {FEWEST_RANDOM} random items: those of a review "
            "sheet, or a draw of your own that is passed with --random-gold (random_gold=True)."
        )
    return " ".join(sentences)
