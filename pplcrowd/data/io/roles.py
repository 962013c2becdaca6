"""What the columns of a table with a row per label are. What is not certain is refused, with the flags to settle it."""

import re
from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from pplcrowd.data.io.cells import are_ticks, as_list, first_cell, has_lists, sample_values
from pplcrowd.data.io.columns import (
    CONTENT_HEADERS,
    PLURALS,
    PROMPT_HEADERS,
    REMARK_HEADERS,
    TIME_HEADERS,
    ReadOptions,
    find_column,
    find_columns,
    flag,
    header_key,
    is_nameless,
    is_truth,
    is_usual,
    unclear,
)
from pplcrowd.data.io.tallies import is_count_header
from pplcrowd.data.notes import source_of
from pplcrowd.errors import InputError, some
from pplcrowd.registry import TASKS, label_kind

_DESCRIBES = CONTENT_HEADERS.union(REMARK_HEADERS, PROMPT_HEADERS, TIME_HEADERS, {"language", "lang", "turn"})
_OCCASION = "round|trial|repe|repl|session|time|date|wave|pass|attempt|batch|run|seed|sample|order|day"


class Roles:
    """The columns of the item, the annotator and the label. A role that the table lacks has none.

    `sides` are those that the task asks for in place of the item's. The first also stands for the item.
    """

    def __init__(self, table: pd.DataFrame, options: ReadOptions) -> None:
        self.table, self.options, self.source = table, options, source_of(table)
        self.head, self.notes = table.iloc[:20_000], list[str]()
        self.item = find_columns(table, "item", options.item)
        self.annotator = find_columns(table, "annotator", options.annotator)
        named = find_columns(table, "label", options.label)
        self.label = [] if "*" in str(options.label) else named  # a pattern yields to the other roles
        if not options.kind.further_columns and len(set(self.taken)) < len(self.taken):
            raise InputError("The item, the annotator and the label must come from different columns.")
        self.sides = self._sides()
        self.item = list(self.sides.values()) or self.item or self._usual("item")
        if not (self.annotator or options.no_annotator):
            self.annotator = [name for name in self._usual("annotator") if not self._describes_item(name)]
        self.label = self.label or [name for name in named if name not in self.taken]
        self._find_lists()
        preferred = {"score"} if options.scores else options.kind.label_headers
        self.label = self.label or self._usual("label", preferred) or self._spread_label()

    @property
    def taken(self) -> list[Any]:
        return self.item + self.annotator + self.label

    @property
    def spare(self) -> list[Any]:
        """The columns that could have a role and have none."""
        return [n for n in self.table if n not in self.taken and not is_nameless(n) and not is_truth(n)]

    def refusal(self, cause: str, ways: Mapping[str, str]) -> InputError:
        found = {"item": self.item, "annotator": self.annotator, "label": self.label}
        return unclear(self.table, cause, ways, found)

    def _usual(self, role: str, first: Collection[str] = (), besides: Collection[Any] = ()) -> list[Any]:
        name = find_column(self.table, role, taken=[*self.taken, *besides], usual=[first])
        return [] if name is None else [name]

    def _find_lists(self) -> None:
        """Lists of annotators and of their labels go before a single label, which is then one made from them."""
        head = self.head.iloc[:20]
        if self.annotator and not isinstance(first_cell(head[self.annotator[0]]), list):
            return
        ends = {name: str(name).rpartition(".")[2] for name in head}
        usual = [name for name, end in ends.items() if any(is_usual(end, role, True) for role in PLURALS)]
        single = [name for name in usual if not has_lists(head[name])]
        people = self.annotator or self._usual("annotator", PLURALS["annotator"], single)
        label = self.label or self._usual("label", PLURALS["label"], single)
        sizes = [
            head[name].map(lambda cell: len(as_list(cell, joined=True))) for name in people[:1] + label[:1]
        ]
        if len(sizes) == 2 and sizes[0].eq(sizes[1]).mean() >= 0.5 and not self.options.no_annotator:
            self.annotator, self.label = people, label
        elif not any(is_usual(name, "label") for name in self.table):
            self.label = label

    def _describes_item(self, name: Any) -> bool:
        """Whether a nested field such as meta.user stays the same within each item, as its author would."""
        if name not in self.table.attrs.get("nested", ()) or has_lists(self.head[name]) or not self.item:
            return False
        return self.head.duplicated(self.item).equals(self.head.duplicated([*self.item, name]))

    def _spread_label(self) -> list[Any]:
        """Columns whose headers say that they are one label together: winner_a and winner_b, or p_cat and p_dog."""
        stems = ["p", "prob"] if self.options.scores else self.options.kind.label_headers
        names = [name for name in self.table if re.split("[_. ]", str(name).casefold())[0] in stems]
        return names if len(names) > 1 and (self.options.scores or are_ticks(self.head[names])) else []

    def _sides(self) -> dict[str, Any]:
        kind, names = self.options.kind, list(self.item)
        for role, headers in () if names else kind.further_columns.items():
            ids = {key for key in headers if not key.startswith(("response", "text"))}
            search = {"taken": self.taken, "usual": [{role}, ids, headers], "advice": f"Call it {role!r}."}
            names.append(find_column(self.table, role, **search))  # type: ignore[arg-type]
        if kind.further_columns and (None in names or len(names) != len(kind.further_columns)):
            cause = (
                f"The task {kind.name} takes a row per label, with the columns {', '.join(kind.further_columns)} "
                f"and label. The columns of {self.source} are {some(self.table.columns, 20)}. "
                f"Name the items' columns with --item-column A,B.{kind.other_forms}"
            )
            raise self.refusal(cause, {})
        return dict(zip(kind.further_columns, names, strict=False))

    @property
    def other_task(self) -> str | None:
        """The task whose columns the table has, if it is not being read for that."""
        keys = {key for name in self.table if len(key := header_key(name)) > 1}  # annotators may be A and B
        others = (task for task in TASKS if task != self.options.task)
        return next((task for task in others if label_kind(task).suits_columns(keys)), None)

    @property
    def items_repeat(self) -> bool:
        return bool(self.item) and self.table.duplicated(self.item).any()

    @property
    def is_one_answer(self) -> bool:
        """Whether a row's several label columns are one answer with a column per option, and not several answers."""
        options = self.options
        by_one = self.annotator or options.annotator_per_file or options.layout == "long" or self.items_repeat
        if options.scores or len(self.annotator) > 1:
            return bool(by_one) and len(self.annotator) < 2
        return bool(by_one or self.sides or options.kind.several_answers) and are_ticks(
            self.table[self.label]
        )

    def complete(self) -> None:
        """Give the last column the last role, or refuse with the columns that could have a role that is open."""
        unknown, spare = [role for role in ("label", "item") if not getattr(self, role)], self.spare
        if len(unknown) == len(spare) == 1 and self.annotator:
            # It may also be a wide table, with an annotator called "judge" or the like.
            shared = sample_values(self.head[spare[0]]) & sample_values(self.head[self.annotator[0]])
            if len(shared) < 2 or self.label:
                self.notes.append(f"Took column {str(spare[0])!r} of {self.source} for the {unknown[0]}.")
                return setattr(self, unknown[0], spare)
        by_index = not (self.annotator or "source" in self.table.attrs or spare)
        if not unknown or (unknown == ["item"] and by_index):
            return None
        if self.other_task:
            ways = {"If its rows compare items, as it seems": f"--task {self.other_task}"}
        elif len(unknown) == 2:
            ways = {"If it has a row per person and a column per item": "--layout survey"}
        elif self.label:
            keys = self._telling(self.annotator, spare)
            ways = {f"If an item is known by {some(keys)}": flag("item", keys)} if keys else {}
        else:
            ways = self._label_ways()
        cause = (
            f"{self.source} has no {unknown[0]} column that is known by its header. Its columns are "
            f"{some(self.table.columns, 20)}. Name it with {flag(unknown[0], table=self.table)}."
        )
        raise self.refusal(cause, ways)

    def _label_ways(self) -> dict[str, str]:
        values = {
            name: sample_values(self.head[name]) for name in self.spare if header_key(name) not in _DESCRIBES
        }
        for marks in ({"0", "1"}, {"true", "false"}):
            if len(boxes := [name for name in values if values[name] and marks >= values[name]]) > 1:
                return {"If there is a 0/1 column for each tag or class": flag("label", boxes)}
        few = [name for name in values if 1 < len(values[name]) <= min(20, max(2, len(self.head) / 2))]
        return {f"If it is {str(name)!r}": flag("label", [name]) for name in few[:3]}

    def _telling(self, given: list[Any], spare: list[Any]) -> list[Any]:
        """The shortest columns, at most three, that together with those `given` tell nearly all rows apart."""
        head = self.head.astype(str)
        varied = [name for name in spare if 1 < head[name].nunique() <= len(head) - bool(given)]
        width = {n: head[n].str.len().mean() + 1 for n in varied if not re.search(_OCCASION, header_key(n))}
        short = [name for name in width if name in sorted(width, key=width.__getitem__)[:8]]
        sets = [list(names) for size in (1, 2, 3) for names in combinations(short, size)]
        sets.sort(key=lambda names: sum(width[name] for name in names))
        return next((names for names in sets if head.duplicated(given + names).mean() < 0.02), [])

    def check_item(self) -> None:
        """A column with a usual header may number the rows, or be only a part of what was labelled."""
        head, (item,), who = self.head.astype(str), self.item, self.annotator[0]
        shown = [name for name in self.spare if header_key(name) in CONTENT_HEADERS or is_usual(name, "item")]
        for name in shown if header_key(item) == "id" and self.table[item].is_unique else ():
            if 1 < self.table[name].astype(str).nunique() <= 0.7 * len(self.table):
                cause = (
                    f"{self.source}: {item!r} differs on every row but {name!r} repeats. Which is the item?"
                )
                raise self.refusal(cause, {f"If it is {n!r}": flag("item", [n]) for n in (name, item)})
        given = [item, who, *(self.label if self.options.kind.several_answers else [])]
        if not head.duplicated(given).mean() > 0.3:
            return

        def n_people(keys: list[Any]) -> float:
            return float(head.groupby(keys)[who].transform("nunique").mean())

        # What describes an item is the same for all of its annotators, unlike a confidence or a duration.
        shared = [name for name in self.spare if n_people([item, name]) > 0.8 * n_people([item])]
        if keys := self._telling(given, shared):
            names = keys if head.duplicated(keys).equals(head.duplicated([item, *keys])) else [item, *keys]
            cause = (
                f"In {self.source}, annotators label the same {str(item)!r} again under another {some(keys)}."
            )
            ways = {"If an item is known by several columns": names, "If these are repeats": [item]}
            raise self.refusal(cause, {case: flag("item", names) for case, names in ways.items()})

    def count_column(self) -> Any:
        """With no annotator column, the one that says how many votes each row stands for, if there is one."""
        spare = [name for name in self.spare if header_key(name) not in _DESCRIBES]
        names, label = list(filter(is_count_header, spare)), self.head[self.label[0]]
        if self.options.layout == "counts" and not isinstance(first_cell(label), dict):
            if len(names or spare) != 1:
                raise self.refusal(
                    f"{self.source} needs a column of counts beside the labels. Call it 'count'.", {}
                )
            return (names or spare)[0]
        if len(names) == 1 and self.items_repeat:
            return names[0]
        if len(names) == 1 and not has_lists(label):  # it may say how many votes a final label was made from
            self.notes.append(f"Left out the column {some(names)}. If it counts votes, pass --layout counts.")
        return self._check_no_annotator(spare, sample_values(label))

    def _check_no_annotator(self, spare: list[Any], labels: set[str]) -> None:
        """Make sure that the annotators are not there under another name."""
        alike = [n for n in spare if len(labels & sample_values(self.head[n])) > max(1, len(labels) / 2)]
        if not self.items_repeat:
            if alike and self.options.layout is None and self.options.label is None:
                ways = {"If each is an annotator": "--layout wide", "If not": flag("label", self.label)}
                cause = f"{self.source}: the columns {some([*self.label, *alike])} all seem to hold labels."
                raise self.refusal(cause, ways)
        elif people := [name for name in spare if self._may_be_people(name, name in alike)]:
            ways = {f"If it is {str(name)!r}": flag("annotator", [name]) for name in people[:3]}
            ways["If it is not known who gave which label"] = "--no-annotator"
            if len(spare) == 1 and all(map(str.isdigit, sample_values(self.head[spare[0]]))):
                ways[f"If {str(spare[0])!r} holds counts of votes"] = "--layout counts"
            cause = (
                f"{self.source} repeats its items but has no annotator column that is known by its header."
            )
            raise self.refusal(f"{cause} Name it with {flag('annotator', table=self.table)}.", ways)

    def _may_be_people(self, name: Any, is_like_label: bool) -> bool:
        """People come again from item to item, and seldom within one, though a pair may be compared many times."""
        head = self.head[[*self.item, name]].astype(str)
        if not (head[name].str.len().mean() < 60 and 1 < head[name].nunique() < max(len(head), 20)):
            return False
        if self.sides:
            return not head[name].is_unique and not are_ticks(head[[name]])
        return bool(head.duplicated().sum() <= (0 if is_like_label else head.duplicated(self.item).sum() / 2))
