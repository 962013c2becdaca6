"""Sets of tags, as they are read. `data/tag_sets.py` says how they are held."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import as_text, class_key, class_order, match_classes
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.labels import LabelKind
from pplcrowd.tasks.multi_label.cells import JOINTS, encode_sets, one_row_each, read_sets
from pplcrowd.tasks.multi_label.tag_sets import TagSets, as_classes, set_name, split_tags, summed, tags_of


class Sets(LabelKind):
    name = "multi-label"
    several_answers = True
    label_headers = ("tags",)

    def build(self, answers: Answers, rules: ReadOptions) -> Annotations:
        return super().build(one_row_each(answers, rules), rules)

    def encode(self, column: Answers, rules: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
        return encode_sets(column, rules)

    def encode_gold(self, column: Answers, from_file: bool) -> tuple[pd.Index, np.ndarray]:
        found, sets = read_sets(column, ReadOptions(self.name))
        names = [
            set_name(sorted(set(sets.get(at, [])), key=str.casefold)) for at in range(len(found.names) + 1)
        ]
        return pd.Index(names, dtype=str)[found.codes], np.append(found.kept, False)[found.codes]

    def class_names(self, labels: Annotations) -> np.ndarray:
        return tags_of(labels.classes)

    def check(self, labels: Annotations) -> None:
        if not len(tags_of(labels.classes)):
            raise InputError(
                "Every label is [], so there is no tag to learn about. Check the label column (--label-column)."
            )

    def describe_values(self, labels: Annotations) -> str:
        tags = tags_of(labels.classes)
        return f", {count(len(tags), 'tag')} ({some(tags, 10)})"

    def how_to_answer(self, labels: Annotations) -> str:
        return f"The tags are {some(tags_of(labels.classes), 20)}. Join several with |, and write [] for none of them."

    def pair_distances(
        self, labels: Annotations, group: np.ndarray, label: np.ndarray, n_groups: int
    ) -> np.ndarray:
        """The squared distance of two sets is the number of tags that only one of them has."""
        ticks = summed(TagSets.of(labels.classes).members()[label], group, n_groups)
        return 2 * (np.bincount(group, minlength=n_groups) * ticks.sum(axis=1) - ticks.power(2).sum(axis=1))

    def suits(self, labels: Annotations) -> str:
        """Where each part of a|b also stands alone, reading them as classes has been refused already."""
        parts = [as_text(name).split("|") for name in np.asarray(labels.classes)]
        joined = [each for each in parts if len(each) > 1]
        if len(joined) < 2 or len({part for each in joined for part in each}) == sum(map(len, joined)):
            return ""
        return (
            f"Labels such as {'|'.join(joined[0])!r} look like sets of tags, and each different set was fitted as a "
            "class. If annotators could tick several tags, pass --task multi-label."
        )

    def join(self, old: Any, new: Any, kept: np.ndarray) -> Any:
        first, second = (new, old) if "classes" in new.origin.reading else (old, new)
        classes = np.asarray(with_sets(first, second.classes).classes)
        tags = tags_of(classes).tolist()
        # The mask is by row, so the earlier labels must keep their order.
        old = replace(old, label=set_codes(old.classes, classes)[old.label], classes=classes)
        return super().join(old, in_tags(new, tags, classes), kept)

    def in_terms_of(self, old: Any, new: Any) -> Any:
        tags, used = tags_of(old.classes), new.classes[np.unique(new.label)]
        own = np.array(_tags_in(used), dtype=object)
        if len(unknown := own[match_classes(own, tags) < 0]):
            raise InputError(
                f"The run knows nothing of the tag {some(unknown)}. Its tags are {some(tags, 10)}. If that means no "
                "answer, pass --missing. To learn a new tag, fit with --start-from and --append."
            )
        return in_tags(new, tags.tolist())

    def admit_gold(
        self, labels: Annotations, given: pd.Series | None, sources: list[pd.Series]
    ) -> Annotations:
        names = np.concatenate([series.unique().astype(object) for series in sources])
        tags = tags_of(labels.classes)
        check_gold_tags(names, tags)
        wider = with_sets(labels, names)
        if not (new := [tag for tag in tags_of(wider.classes) if tag not in tags]):
            return wider
        return replace(
            wider,
            notes=(*labels.notes, f"Added {count(len(new), 'tag')} that no annotator gave: {some(new)}."),
        )

    def gold_values(self, gold: pd.Series, labels: Annotations) -> np.ndarray:
        return set_codes(gold, labels.classes)


def check_gold_tags(names: Iterable[str], tags: np.ndarray) -> None:
    """Gold may bring a tag that nobody gave. With several tags and none in common, it names them otherwise."""
    own = _tags_in(names)
    for tag in own:
        if match_classes([tag], tags)[0] < 0 and (match_classes(re.split(JOINTS, tag), tags) >= 0).all():
            raise InputError(f"The gold tag {tag!r} looks like several tags. Join an item's tags with |.")
    if len(own) > 1 and (match_classes(own, tags) < 0).all():
        raise InputError(
            f"None of the gold's tags ({some(own)}) is among the labels' ({some(tags)}). Spell them alike, and join "
            "an item's tags with |. If they are further tags, list all of them in --classes (classes=) when fitting."
        )


def _tags_in(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(tag for name in names for tag in split_tags(name)))


def positions(names: Iterable[str], tags: Any) -> list[tuple[int, ...]]:
    """Each named set as the rising positions of its tags. Those that are not among `tags` count on after them."""
    names = list(names)
    own, further = _tags_in(names), dict[str, int]()
    place = {
        tag: at if at >= 0 else further.setdefault(class_key(tag), len(tags) + len(further))
        for tag, at in zip(own, match_classes(own, tags).tolist(), strict=True)
    }
    return [tuple(sorted({place[tag] for tag in split_tags(name)})) for name in names]


def indicators(names: Iterable[str], tags: Any) -> np.ndarray:
    """(sets, K or more) whether each named set has each of the `tags`, and then each tag that is not among them."""
    sets = positions(names, tags)
    columns = [tag for each in sets for tag in each]
    cells = np.zeros((len(sets), max(len(tags), max(columns, default=0) + 1)), dtype=bool)
    cells[np.repeat(np.arange(len(sets)), list(map(len, sets))), columns] = True
    return cells


def set_codes(names: Any, classes: Any) -> np.ndarray:
    """Each named set's position among the classes, or -1."""
    known, (codes, distinct) = TagSets.of(classes), pd.factorize(np.asarray(names, dtype=object))
    place = {each: at for at, each in enumerate(known.sets)}
    return np.array([place.get(each, -1) for each in positions(distinct, known.tags)], dtype=np.int64)[codes]


def with_sets(labels: Annotations, names: Iterable[str]) -> Annotations:
    """The labels with a class for each named set too, and with any new tag. Sorted tags stay sorted."""
    names, tags = list(names), pd.Index(tags_of(labels.classes), dtype=str)
    own = _tags_in(names)
    new = {class_key(tag): tag for tag, at in zip(own, match_classes(own, tags), strict=True) if at < 0}
    wider = tags.append(pd.Index(list(new.values()), dtype=str))
    if (class_order(tags) == np.arange(len(tags))).all():
        wider = wider[class_order(wider)]
    return in_tags(labels, wider.tolist(), names)


def in_tags(labels: Annotations, tags: list[str], names: Iterable[str] = ()) -> Annotations:
    """The labels as sets of `tags`, which must have all of theirs, with a class for each named set too."""
    used, place = np.unique(labels.label, return_inverse=True)
    codes, classes = as_classes(tags, positions([*np.asarray(labels.classes)[used], *names], tags))
    return replace(labels, label=codes[place], classes=classes).sorted()


KIND = Sets()
