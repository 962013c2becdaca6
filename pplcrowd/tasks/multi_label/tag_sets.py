"""Sets of tags, held as classes.

Each different set that occurs is one class of the `Annotations`, named as a file writes it. The sets of one tag
come first, in the tags' order, then the empty set, and then all the others. So a label stays one integer, and the
classes also say what the tags are.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from pplcrowd.data.ids import as_text
from pplcrowd.data.io.json_records import parse_cell

NO_TAGS = "[]"


def set_name(tags: Sequence[str]) -> str:
    """The tags joined by |, or as a JSON list where that would not read back."""
    if tags and not any("|" in tag or tag[0] in "[{" for tag in tags):
        return "|".join(tags)
    return json.dumps(list(tags), ensure_ascii=False)


def split_tags(text: str) -> list[str]:
    """The tags in a|b, or in a list as JSON or Python writes it. Raises ValueError for any other list."""
    text = text.strip()
    parts: Any = text.split("|")
    if text[:1] in ("[", "{"):
        parts = parse_cell(text)
        if isinstance(parts, dict):
            parts = parts.get("choices")
        if not isinstance(parts, list | set) or not all(
            isinstance(part, str | int | float) for part in parts
        ):
            raise ValueError(text)
    return [tag for part in parts if (tag := (part if type(part) is str else as_text(part)).strip())]


def as_classes(tags: Sequence[str], sets: Iterable[tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """Each set's class and the classes' names. A set is the rising positions of its tags."""
    sets = list(sets)
    several = sorted({each for each in sets if len(each) > 1})
    place = {each: at for at, each in enumerate([*((tag,) for tag in range(len(tags))), (), *several])}
    names = [set_name([tags[tag] for tag in each]) for each in place]
    return np.array([place[each] for each in sets], dtype=np.int64), np.array(names, dtype=object)


def tags_of(classes: Any) -> np.ndarray:
    """(K,) the tags' names."""
    n_tags = next(at for at, name in enumerate(classes) if name == NO_TAGS)
    return np.array([split_tags(name)[0] for name in classes[:n_tags]], dtype=object)


@dataclass(frozen=True)
class TagSets:
    tags: np.ndarray
    sets: list[tuple[int, ...]]
    """For each class, the positions of its tags."""

    @staticmethod
    def of(classes: Any) -> "TagSets":
        return _parsed(tuple(classes))

    def members(self) -> sparse.csr_array:
        """(classes, K) 1 where the set has the tag."""
        columns = np.array([tag for each in self.sets for tag in each], dtype=np.int32)
        starts = np.cumsum([0, *map(len, self.sets)])
        return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(self.sets), len(self.tags)))


@lru_cache(maxsize=2)  # a large fit has tens of thousands of sets, and asks for them many times
def _parsed(classes: tuple[str, ...]) -> TagSets:
    tags = tags_of(classes)
    place = {tag: at for at, tag in enumerate(tags)}
    return TagSets(tags, [tuple(place[tag] for tag in split_tags(name)) for name in classes])


def ticks_of(labels: Any) -> sparse.csr_array:
    """(n_labels, K) 1 where the answer has the tag."""
    return TagSets.of(labels.classes).members()[labels.label]


def summed(
    values: sparse.csr_array, group: np.ndarray, n_groups: int, weight: np.ndarray | None = None
) -> Any:
    """(n_groups, K), sparse: the rows of `values` added up by group."""
    weight = np.ones(len(group)) if weight is None else weight
    return sparse.csr_array((weight, (group, np.arange(len(group)))), (n_groups, len(group))) @ values


def set_names(chosen: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """(N,) the name of each row's set, from (N, K) booleans."""
    packed = np.ascontiguousarray(np.packbits(chosen, axis=1))
    rows = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return np.array([set_name(tags[chosen[row]].tolist()) for row in first], dtype=object)[inverse]
