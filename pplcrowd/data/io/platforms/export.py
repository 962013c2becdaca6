"""What the platform readers share: finding columns, choosing the question, and counting what is left out."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import TEXT
from pplcrowd.data.io.answers import Answers, by_item, other_columns
from pplcrowd.data.io.columns import (
    REMARK_HEADERS,
    ReadOptions,
    find_columns,
    header_key,
    joined_ids,
    listed,
    pick,
)
from pplcrowd.data.io.json_records import cell_text, parse_cell, records_table, text_array
from pplcrowd.data.io.numerals import decimal_mark
from pplcrowd.data.io.platforms.inputs import Inputs, inputs_as_items, longest, matching_inputs, name_items
from pplcrowd.data.label_values import multi_label_error
from pplcrowd.data.notes import count, source_of, warn
from pplcrowd.errors import InputError, some

_TIMES = ("SubmitTime", "ASSIGNMENT:submitted", "_timestamp", "submissionTime", "created_at")


def is_true(value: Any) -> bool:
    return str(value).strip().lower() in ("true", "1", "1.0")


def text_series(values: Iterable[Any]) -> pd.Series:
    if isinstance(values, pd.Series):
        return values.reset_index(drop=True)
    return pd.Series(pd.array(text_array([cell_text(value).strip() for value in values]), dtype=TEXT))


def fields_of(objects: Sequence[Any]) -> Inputs:
    """A column for each key of these objects."""
    objects = [one if isinstance(one, dict) else {} for one in objects]
    return {
        name: text_series(one.get(name) for one in objects) for name in sorted(set().union(*objects), key=str)
    }


class Export:
    """A table that a platform wrote. Its methods take rows by position, and headers in any letter case."""

    def __init__(self, table: pd.DataFrame, choices: ReadOptions, platform: str) -> None:
        self.table, self.choices, self.platform = table, choices, platform
        self.source, self.kind = source_of(table), choices.kind
        self.notes: list[str] = list(table.attrs.get("notes", ()))
        self.left_out: Counter[str] = Counter()  # reason -> answers
        self._names = {header_key(name): name for name in table.columns}

    @property
    def takes_gold(self) -> bool:
        """Whether what the platform calls a true answer is one. Between several items, gold is of another kind."""
        return not (self.choices.ignore_export_gold or self.kind.further_columns)

    def expanded(self, records: list[tuple[int, dict[str, Any]]]) -> "Export":
        """An export of the records that were nested in this one, each given with the row that it came from."""
        numbers = [self.table.index[row] for row, _ in records]
        table = records_table([record for _, record in records], numbers, self.source, self.notes)
        return Export(table, self.choices, self.platform)

    def has(self, *names: str) -> bool:
        return all(header_key(name) in self._names for name in names)

    def column(self, *names: str) -> pd.Series | None:
        """The first of these columns that is there and not empty."""
        for name in names:
            if self.has(name) and (cells := self.table[self._names[header_key(name)]]).ne("").any():
                return cells
        return None

    def cells(self, *names: str) -> pd.Series:
        """The same, with empty cells where there is no such column."""
        found = self.column(*names)
        return pd.Series("", index=self.table.index, dtype=TEXT) if found is None else found

    def prefixed(self, prefix: str) -> dict[str, pd.Series]:
        """The columns whose names start so, by the rest of their name."""
        names = sorted(name for name in self.table.columns if name.casefold().startswith(prefix.casefold()))
        return {name[len(prefix) :]: self.table[name] for name in names}

    def chosen(self, role: str) -> pd.Series | None:
        """The column that the user named for the item or the annotator, with or without its prefix."""
        wanted = getattr(self.choices, role)
        if wanted is None or (role == "item" and self.kind.further_columns):
            return None
        short = {re.sub(r"^\w+[.:]", "", name): name for name in self.table.columns}
        names = (
            [wanted] if pick(wanted, [*self.table.columns, *short]) and "," not in wanted else listed(wanted)
        )
        names = [
            name if pick(name, self.table.columns) else short.get(pick(name, short) or "", name)
            for name in names
        ]
        return joined_ids(self.table, find_columns(self.table, role, names))

    def field(self, inputs: Inputs) -> pd.Series | None:
        """The one of a task's inputs that the user named for the item, if any."""
        names = [pick(str(name).removeprefix("data."), inputs) for name in listed(self.choices.item)]
        is_named = names and None not in names and not self.kind.further_columns
        return joined_ids(pd.DataFrame(inputs), names) if is_named else None

    def either(self, role: str, *names: str) -> pd.Series:
        """The user's column for a role, else the platform's."""
        cells = self.chosen(role)
        cells = self.column(*names) if cells is None else cells
        if (
            cells is None
            and role == "annotator"
            and (self.choices.no_annotator or self.choices.annotator_per_file)
        ):
            return self.cells()
        if cells is None:
            raise InputError(
                f"{self.source} is an export of {self.platform} with nothing under {names[0]!r}, so the {role} is "
                f"unknown. Export it again with that field, or name another with --{role}-column."
            )
        return cells

    def place(self, row: int, name: str) -> str:
        number = self.table.index[row]  # or the file's path, in a table that pools many
        return f"{number if isinstance(number, str) else f'{self.source}, row {number}'}, {name!r}"

    def nested(self, text: str, row: int, name: str) -> Any:
        """The list or object in a cell, written as JSON, by Python or by NumPy. None for an empty cell."""
        if not text or text.lower() in ("nan", "null", "none"):
            return None
        try:
            return parse_cell(text)
        except ValueError:
            raise self.malformed(row, name, text) from None

    def listed(self, value: Any, row: int, name: str, of: type = object) -> list[Any]:
        """A value that the format says is a list, or absent."""
        if value is not None and not (
            isinstance(value, list) and all(isinstance(entry, of) for entry in value)
        ):
            raise self.malformed(row, name, value)
        return value or []

    def lists(self, name: str, of: type = object) -> list[list[Any]]:
        """A column whose cells are lists."""
        cells = enumerate(self.cells(name).tolist())
        return [self.listed(self.nested(text, row, name), row, name, of) for row, text in cells]

    def objects(self, name: str) -> list[dict[str, Any]]:
        """A column whose cells are objects. Any other cell gives an empty one."""
        values = (self.nested(text, row, name) for row, text in enumerate(self.cells(name).tolist()))
        return [value if isinstance(value, dict) else {} for value in values]

    def malformed(self, row: int, name: str, value: Any) -> InputError:
        return InputError(
            f"{self.place(row, name)}: {str(value)[:60]!r} is not what {self.platform} writes there. Export the file "
            "again or, to read it as a plain table, pass --layout long and name its columns."
        )

    def label(self, value: Any, row: int, name: str) -> str:
        """The label for an answer or a list of them: a JSON list if the task takes several, else the only one."""
        ticked = value if isinstance(value, list) else [value]
        if self.kind.further_columns and len(ticked) > 1:  # a ranking
            return cell_text(ticked)
        if any(isinstance(part, list | dict) for part in ticked):
            raise InputError(
                f"{self.place(row, name)}: {cell_text(ticked)[:60]!r} marks spans or regions, or ranks options. "
                "Pass --task tagging for spans, --task boxes for rectangles, or --task pairwise for a ranking."
            )
        if self.kind.several_answers and value not in (None, ""):
            return cell_text([cell_text(part) for part in ticked])
        if len(ticked) > 1:
            raise multi_label_error(self.place(row, name), ticked)
        return cell_text(ticked[0]) if ticked else ""

    def question(
        self, usable: Sequence[str], others: dict[str, str] | None = None, also: Collection[str] = ()
    ) -> str:
        """The question to read: the user's, else the only usable one.

        `others` gives the rest and their kind. The user may also name one in `also`, which is not listed.
        """
        others = others or {}
        listing = ", ".join(
            [*map(repr, usable), *(f"{name!r} ({kind})" for name, kind in others.items())][:40]
        )
        if not listing:
            raise InputError(f"{self.source} is an export of {self.platform} with no answers in it.")
        if self.choices.label is not None:
            wanted, names = str(self.choices.label), [*usable, *others, *also]
            bare = re.sub(r"(?i)^(answer\.|output:)|\.responses$", "", wanted)
            for name in (wanted, bare, bare.removesuffix(".label").removesuffix(".labels")):
                if (found := pick(name, names)) is not None:
                    return found
            raise InputError(
                f"{self.source} has no question {wanted!r} (--label-column). Its questions are {listing}."
            )
        candidates = [name for name in usable if header_key(name) not in REMARK_HEADERS] or usable
        if not candidates:
            raise InputError(
                f"{self.source} is an export of {self.platform} with no question whose answer is one class or "
                f"number for the whole item. Its questions are {listing}."
            )
        if len(candidates) > 1:
            raise InputError(
                f"{self.source} is an export of {self.platform} with several questions: {listing}. "
                "Choose one with --label-column."
            )
        rest = [name for name in (*usable, *others) if name != candidates[0]]
        if rest:
            self.notes.append(f"Left out the questions {some(rest)} of {self.source}.")
        return candidates[0]

    def keep(
        self, status: pd.Series, good: set[str], bad: set[str], rows: np.ndarray | None = None
    ) -> np.ndarray:
        """The positions of the rows whose status is good or empty. The bad ones are counted.

        `rows` has the row of each status, if a row may have several.
        """
        words = status.str.lower()
        unknown = ~words.isin({"", *good, *bad}).to_numpy()
        if unknown.any():
            row = int(np.argmax(unknown))
            raise self.malformed(row if rows is None else rows[row], str(status.name), status.iloc[row])
        dropped = words.isin(bad).to_numpy()
        self.left_out.update(words[dropped].tolist())
        return np.flatnonzero(~dropped)

    def answers(
        self,
        question: str,
        rows: Sequence[int] | np.ndarray,
        item: Iterable[Any] | None,
        annotator: Iterable[Any] | None,
        label: Iterable[Any],
        *,
        answer_id: Iterable[Any] | None = None,
        inputs: Mapping[str, Iterable[Any]] | None = None,
        marked: tuple[str, Iterable[bool]] | None = None,
        time: Iterable[Any] | None = None,
    ) -> Answers:
        """The result. `rows` has each answer's row. A Series is a column of the table, and a list is by answer.

        `inputs` are the fields of the task, which name the item if `item` is None. `marked` is the name of a
        field that marks an answer as the true one, and its values.
        """
        rows = np.asarray(rows, dtype=int)

        def by_answer(values: Any) -> pd.Series:
            return text_series(values.iloc[rows] if isinstance(values, pd.Series) else values)

        fields = {name: by_answer(cells) for name, cells in (inputs or {}).items()}
        items, labels = inputs_as_items(fields) if item is None else by_answer(item), by_answer(label)
        is_gold = np.zeros(len(rows), dtype=bool) if marked is None else self._gold(*marked, items, labels)
        notes, source, compares = self.notes, self.source, bool(self.kind.further_columns)
        notes.insert(0, f"Read {source} as an export of {self.platform}, with the answers to {question!r}.")
        if reasons := ", ".join(f"{n:,} {reason}" for reason, n in sorted(self.left_out.items())):
            notes.append(f"Left out {count(self.left_out.total(), 'answer')} in {source}: {reasons}.")
        is_ranking = compares and labels.str.match(r"\[.*,").any()
        sides = self._sides(fields) if compares and not is_ranking else {}
        other = {name: cells for name, cells in fields.items() if name not in sides.values()}
        other |= {"time": by_answer(self.cells(*_TIMES) if time is None else time)}
        other |= {"prompt_id": items} if is_ranking else {}
        table = pd.DataFrame(other_columns(other, compares) | {role: fields[n] for role, n in sides.items()})
        for role, cells in (("annotator", annotator), ("answer_id", answer_id)):
            if cells is not None:
                table[role] = by_answer(cells)
        answers = Answers(
            table.assign(item=items, label=labels), lambda at: self.place(rows[at], question), source, notes
        )
        answers.mark, answers.further = lambda: decimal_mark(self.table), tuple(sides)
        if not compares:
            shown = longest(fields)
            answers.content = None if shown is None or shown.eq("").all() else by_item(items, shown)
            if item is None:
                answers.inputs, answers.reconcile, answers.named_by = fields, name_items, items.name
        if is_gold.any():
            answers.gold = by_item(items[is_gold], labels[is_gold], every=True)
        return answers.take(np.flatnonzero(~is_gold))

    def _gold(self, mark: str, flags: Iterable[bool], item: pd.Series, label: pd.Series) -> np.ndarray:
        """Which answers are true labels and not the crowd's. Label Studio marks all that it imports."""
        answered = label.ne("").to_numpy(bool)
        is_gold = answered & np.fromiter(flags, dtype=bool) & self.takes_gold
        advice = f"If {mark} does not mean a true label there, pass --ignore-export-gold."
        if is_gold.any() and is_gold.sum() == answered.sum():
            self.notes.append(f"Every answer in {self.source} is marked as {mark}, so none counts as gold.")
            return np.zeros_like(is_gold)
        marks = label[is_gold].groupby(item[is_gold])
        if (disputed := marks.nunique() > 1).any():
            raise InputError(
                f"{self.source}: the item {disputed.idxmax()!r} has different answers that are marked as {mark}, "
                f"but gold has one label per item. {advice}"
            )
        if is_gold.any():
            note = (
                f"Took {count(is_gold.sum(), 'answer')} marked as {mark} in {self.source} for gold. {advice}"
            )
            if marks.size().max() > 1 or not item[is_gold].isin(item[answered & ~is_gold]).all():
                warn(self.notes, note)
            else:
                self.notes.append(note)
        return is_gold

    def _sides(self, inputs: Inputs) -> dict[str, Any]:
        """The names of the inputs that stand for the further columns of the task."""
        roles = self.kind.further_columns
        named = [
            pick(re.sub(r"^(Input\.|INPUT:|data\.)", "", name), inputs) for name in listed(self.choices.item)
        ]
        names = named or matching_inputs(inputs, roles)
        if len(names) != len(roles) or None in names:
            raise InputError(
                f"{self.source} does not say which of its fields ({some(inputs, 12)}) are {' and '.join(roles)}. "
                "Name them in that order: --item-column A,B."
            )
        self.notes.append(f"Took the fields {some(names)} of {self.source} for {' and '.join(roles)}.")
        return dict(zip(roles, names, strict=True))
