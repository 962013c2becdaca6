"""What the platform readers share: finding columns, choosing the question, and counting what is left out."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import TEXT
from pplcrowd.data.io.answers import Answers, Choices, by_item
from pplcrowd.data.io.columns import REMARK_HEADERS, find_column, header_key, pick
from pplcrowd.data.io.json_records import DECODER, cell_text, text_array
from pplcrowd.data.io.numerals import decimal_mark
from pplcrowd.data.label_column import LabelColumn, multi_label_error
from pplcrowd.data.notes import count, source_of
from pplcrowd.errors import InputError, some
from pplcrowd.registry import label_kind


def is_true(value: Any) -> bool:
    return str(value).strip().lower() in ("true", "1", "1.0")


def text_series(values: Iterable[Any]) -> pd.Series:
    if isinstance(values, pd.Series):
        return values.reset_index(drop=True)
    return pd.Series(pd.array(text_array([cell_text(value).strip() for value in values]), dtype=TEXT))


class Export:
    """A table that a platform wrote. Its methods take rows by position, and headers in any letter case."""

    def __init__(self, table: pd.DataFrame, choices: Choices, platform: str) -> None:
        self.table, self.choices, self.platform = table, choices, platform
        self.source, self.kind = source_of(table), label_kind(choices.task)
        self.notes: list[str] = list(table.attrs.get("notes", ()))
        self.left_out: Counter[str] = Counter()  # reason -> answers
        self._names = {header_key(name): name for name in table.columns}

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
        if wanted is None:
            return None
        short = {re.sub(r"^\w+[.:]", "", name): name for name in self.table.columns}
        if pick(wanted, self.table.columns) is None and (bare := pick(wanted, short)) is not None:
            wanted = short[bare]
        return self.table[find_column(self.table, role, wanted)]

    def either(self, role: str, *names: str) -> pd.Series:
        """The user's column for a role, else the platform's."""
        cells = self.chosen(role)
        cells = self.column(*names) if cells is None else cells
        if cells is None:
            raise InputError(
                f"{self.source} is an export of {self.platform} with nothing under {names[0]!r}, so the {role} is "
                f"unknown. Export it again with that field, or name another with --{role}-column."
            )
        return cells

    def place(self, row: int, name: str) -> str:
        return f"{self.source}, row {self.table.index[row]}, {name!r}"

    def nested(self, text: str, row: int, name: str) -> Any:
        """The list or object in a cell, written as JSON, by Python or by NumPy. None for an empty cell."""
        if not text or text.lower() in ("nan", "null", "none"):
            return None
        try:
            return DECODER.decode(text)
        except (ValueError, RecursionError):
            pass
        if re.fullmatch(r"\[\s*(?:(?:'[^'\\]*'|[\w.+-]+)(?:\s+|(?=\])))+\]", text):  # no commas
            text = "[" + ",".join(re.findall(r"'[^']*'|[\w.+-]+", text)) + "]"
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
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

    def malformed(self, row: int, name: str, value: Any) -> InputError:
        return InputError(
            f"{self.place(row, name)}: {str(value)[:60]!r} is not what {self.platform} writes there."
        )

    def single(self, value: Any, row: int, name: str) -> str:
        """The one answer in a value that may be a list of them; or that list as JSON, if the task takes several."""
        if (
            self.kind.several_answers
            and isinstance(value, list)
            and not any(isinstance(part, list | dict) for part in value)
        ):
            return cell_text([cell_text(part) for part in value])
        if (
            isinstance(value, list)
            and len(value) > 1
            and not any(isinstance(part, list | dict) for part in value)
        ):
            raise multi_label_error(self.place(row, name), value)
        if isinstance(value, list) and len(value) <= 1:
            value = value[0] if value else None
        if isinstance(value, list | dict):
            raise InputError(
                f"{self.place(row, name)}: {cell_text(value)[:60]!r} marks spans or regions, or ranks options. "
                "Only one class or number for a whole item can be read."
            )
        return cell_text(value)

    def question(self, usable: Sequence[str], others: dict[str, str] | None = None) -> str:
        """The question to read: the user's, else the only usable one. `others` gives the rest and their kind."""
        others = others or {}
        listing = ", ".join(
            [*map(repr, usable), *(f"{name!r} ({kind})" for name, kind in others.items())][:40]
        )
        if not listing:
            raise InputError(f"{self.source} is an export of {self.platform} with no answers in it.")
        if self.choices.label is not None:
            wanted, names = str(self.choices.label), [*usable, *others]
            bare = re.sub(r"(?i)^(answer\.|output:)|\.responses$", "", wanted)
            for name in (wanted, bare, bare.removesuffix(".label")):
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

    def keep(self, status: pd.Series, good: set[str], bad: set[str]) -> np.ndarray:
        """The positions of the rows whose status is good or empty. The bad ones are counted."""
        words = status.str.lower()
        unknown = ~words.isin({"", *good, *bad}).to_numpy()
        if unknown.any():
            row = int(np.argmax(unknown))
            raise self.malformed(row, str(status.name), status.iloc[row])
        dropped = words.isin(bad).to_numpy()
        self.left_out.update(words[dropped].tolist())
        return np.flatnonzero(~dropped)

    def answers(
        self,
        question: str,
        rows: Sequence[int] | np.ndarray,
        item: Iterable[Any],
        annotator: Iterable[Any] | None,
        label: Iterable[Any],
        *,
        answer_id: Iterable[Any] | None = None,
        content: Iterable[Any] | None = None,
    ) -> Answers:
        """The result. Every argument but `question` has one entry for each answer."""
        self.notes.insert(
            0, f"Read {self.source} as an export of {self.platform}, with the answers to {question!r}."
        )
        if self.left_out:
            reasons = ", ".join(f"{n:,} {reason}" for reason, n in sorted(self.left_out.items()))
            self.notes.append(
                f"Left out {count(self.left_out.total(), 'answer')} in {self.source}: {reasons}."
            )
        column = LabelColumn(
            text_series(label),
            lambda at: self.place(rows[at], question),
            lambda: decimal_mark(self.table),
            notes=self.notes,
        )
        answers = Answers(
            text_series(item), None if annotator is None else text_series(annotator), column, self.source
        )
        answers.answer_id = None if answer_id is None else text_series(answer_id)
        answers.content = None if content is None else by_item(answers.item, text_series(content))
        return answers


def inputs_as_items(inputs: dict[str, pd.Series]) -> pd.Series:
    """Item ids from the columns that a task was made of: the shortest one that tells all tasks apart, else all."""
    columns = list(inputs.values())
    joined = columns[0].str.cat(columns[1:], sep=" | ") if len(columns) > 1 else columns[0]
    n_tasks = joined.nunique()
    telling = [name for name, cells in inputs.items() if cells.nunique() == n_tasks and cells.ne("").all()]
    if not telling:
        return joined.rename(" | ".join(inputs))

    def rank(name: str) -> tuple[bool, bool, float]:
        key = header_key(name)
        return key not in ("item", "itemid", "id"), not key.endswith("id"), inputs[name].str.len().mean()

    return inputs[min(telling, key=rank)]


def longest(inputs: dict[str, pd.Series]) -> pd.Series | None:
    """The input that is most likely the text or URL that annotators saw."""
    return max(inputs.values(), key=lambda cells: cells.str.len().sum(), default=None)
