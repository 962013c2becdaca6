"""Where labels came from and how they were read. A run keeps this, for its report and for later batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pandas as pd

from pplcrowd.data.gold_marks import MARKS
from pplcrowd.data.ids import as_text

_P = ParamSpec("_P")
_Labels = TypeVar("_Labels")


@dataclass(frozen=True)
class LabelFile:
    path: str
    """As the user gave it; in `Origin.beside`, from the root."""
    read_at: str
    """In UTC, as in "2025-03-01T09:30:00+00:00"."""
    absolute: str = ""
    """The path from the root, where it is known."""


@dataclass(frozen=True)
class Origin:
    files: tuple[LabelFile, ...] = ()
    """Empty for labels that were given in memory."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The options of `read_annotations` that the user stated."""
    excluded: tuple[str, ...] = ()
    """The annotators whom the user left out."""
    spare_gold: tuple[tuple[Any, Any], ...] = ()
    """The item and the true label of gold whose item has no label yet."""
    beside: dict[str, LabelFile] = field(default_factory=dict)
    """The files that the command line read with the labels, by flag: gold, features, texts or images."""
    gold_marks: tuple[tuple[Any, ...], ...] = ()
    """How the gold was chosen, in rows with the columns `MARKS`. Gold that came inside an export has no row."""
    experts: tuple[str, ...] = ()
    """The annotators whose labels are the reference."""
    random_experts: bool = False
    """Whether the user said that the experts labelled a random draw."""

    @classmethod
    def of(cls, paths: Iterable[Any], options: Mapping[str, Any]) -> "Origin":
        """Of labels that have just been read from `paths`."""
        now = _now()
        files = tuple(LabelFile(os.fspath(path), now, os.path.abspath(path)) for path in paths)
        return cls(files, stated_options(options))

    def with_beside(self, **paths: Any) -> "Origin":
        """With these files, which have just been read. A path of None is left out."""
        found = {flag: LabelFile(os.path.abspath(path), _now()) for flag, path in paths.items() if path}
        return replace(self, beside=found)

    def excluding(self, ids: Iterable[Any]) -> "Origin":
        return replace(self, excluded=tuple(dict.fromkeys([*self.excluded, *map(as_text, ids)])))

    def keeping(self, gold: pd.Series) -> "Origin":
        """With this gold kept for a later batch that has its items."""
        rows = zip(gold.index.tolist(), gold.tolist(), strict=True)
        by_item = {as_text(row[0]): row[1] for row in (*self.spare_gold, *rows)}
        return replace(self, spare_gold=tuple(by_item.items()))

    @property
    def kept_gold(self) -> pd.Series | None:
        return pd.Series({row[0]: row[1] for row in self.spare_gold}) if self.spare_gold else None

    @property
    def marks(self) -> pd.DataFrame:
        """`gold_marks` as a table by item."""
        return pd.DataFrame(list(self.gold_marks), columns=list(MARKS)).astype(MARKS).set_index("item")

    def marking(self, marks: pd.DataFrame) -> "Origin":
        return replace(self, gold_marks=tuple(marks.itertuples(name=None)))

    def to_json(self) -> dict[str, Any]:
        return asdict(replace(self, gold_marks=())) | {"gold_marks": self.gold_marks}  # copying them is slow

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Origin":
        return cls(
            tuple(LabelFile(**file) for file in stored.get("files", ())),
            stored.get("reading", {}),
            tuple(stored.get("excluded", ())),
            tuple(map(tuple, stored.get("spare_gold", ()))),
            {flag: LabelFile(**file) for flag, file in stored.get("beside", {}).items()},
            tuple(map(tuple, stored.get("gold_marks", ()))),
            tuple(stored.get("experts", ())),
            stored.get("random_experts", False),
        )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def stated_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The reading options that are not at their defaults, as JSON values."""
    stated = {name: value for name, value in options.items() if value is not None and value is not False}
    return {name: _plain(value) for name, value in stated.items() if name != "task"}


def _plain(value: Any) -> Any:
    if pd.api.types.is_list_like(value):
        return [_plain(each) for each in value if pd.api.types.is_list_like(each) or not pd.isna(each)]
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value))
    return value if is_plain else as_text(value)


def annotations_of(labels: Any) -> Any:
    """The `Annotations` of labels that may wrap them, as `TaggedSentences` do."""
    return getattr(labels, "annotations", labels)


def changed(labels: _Labels, **fields: Any) -> _Labels:
    """The labels with these fields of their `Annotations` replaced."""
    inner = annotations_of(labels)
    new = replace(inner, **fields)
    return new if inner is labels else replace(labels, annotations=new)  # type: ignore[type-var]


def with_origin(labels: _Labels, **fields: Any) -> _Labels:
    """The labels with these fields of their `Origin` replaced."""
    return changed(labels, origin=replace(annotations_of(labels).origin, **fields))


def records_origin(read: Callable[_P, _Labels]) -> Callable[_P, _Labels]:
    """Make a reader, called as `read(paths, **options)`, note its arguments in the labels that it gives."""

    @wraps(read)
    def recording(paths: Any, **options: Any) -> _Labels:
        paths, options = _lasting(paths), {name: _lasting(value) for name, value in options.items()}
        labels = read(paths, **options)  # type: ignore[arg-type]
        origin = Origin.of(paths if pd.api.types.is_list_like(paths) else [paths], options)
        return changed(labels, origin=origin)

    return recording  # type: ignore[return-value]


def _lasting(value: Any) -> Any:
    """An iterator, such as that of `Path.glob`, as a list, since it is read twice."""
    return list(value) if isinstance(value, Iterator) and not hasattr(value, "read") else value
