"""The long table that every source of labels becomes, and the steps that make any table long."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.ids import TEXT, encode_ids, factorize
from pplcrowd.data.io.columns import (
    CONTENT_HEADERS,
    PROMPT_HEADERS,
    TIME_HEADERS,
    header_key,
    is_nameless,
    is_truth,
)
from pplcrowd.data.io.numerals import decimal_mark, parse_numbers
from pplcrowd.data.notes import Where, count, notes_of, source_of, where_in
from pplcrowd.errors import InputError, some

ROLES = ("item", "annotator", "label", "answer_id")
"""The columns with a role. `answer_id` is a platform's id of an answer: the same one twice counts once."""
_RESERVED = re.compile(f"^({'|'.join(ROLES)}|count|left|right|ranking|sided|score|p_.*)$")


@dataclass
class Answers:
    """A row for each answer as it was given, before ids and classes become positions."""

    table: pd.DataFrame
    """The columns `item` and `label`, those other `ROLES` that the source has, and whatever else it says."""
    where: Where
    source: str = "the labels"
    notes: list[str] = field(default_factory=list)
    mark: Callable[[], str | None] = lambda: None  # the file's decimal mark
    further: tuple[str, ...] = ()  # see `LabelKind.further_columns`
    gold: pd.Series | None = None
    content: pd.Series | None = None
    row_ids: pd.Index | None = None
    full_grid: bool = False  # from a wide table with no empty cell
    numbered_rows: bool = False  # from a wide file with no item column
    named_by_file: bool = False  # the platform writes one file per annotator
    from_file: bool = False
    # Makes ids agree among the files that share it, perhaps by the tasks' `inputs`, of which `named_by` is one.
    reconcile: "Callable[[list[Answers]], None] | None" = None
    inputs: dict[str, pd.Series] = field(default_factory=dict)
    named_by: Any = None

    @classmethod
    def of(cls, table: pd.DataFrame, roles: Mapping[str, Any], other: Sequence[Any], place: Any) -> "Answers":
        """A row for each of a table's. `roles` has columns by role, and messages name the column `place`."""
        further = tuple(role for role in roles if role not in (*ROLES, "count"))
        columns = {role: cells.array for role, cells in roles.items() if cells is not None}
        frame = pd.DataFrame(other_columns({name: table[name] for name in other}, bool(further)) | columns)
        head, notes = table.iloc[:200, :200].copy(), list(notes_of(table))
        answers = cls(frame, where_in(table, place), source_of(table), notes, further=further)
        answers.mark = lambda: decimal_mark(head)
        shown = min((n for n in other if header_key(n) in CONTENT_HEADERS), key=header_key, default=None)
        if shown is not None and "item" in frame and not further:
            answers.content = by_item(frame["item"], table[shown])
        return answers

    @classmethod
    def of_labels(cls, values: pd.Series, where: Where, mark: Any = lambda: None, **known: Any) -> "Answers":
        """Labels alone, such as gold, for a task's parser."""
        return cls(pd.DataFrame({"label": values.array}), where, mark=mark, **known)

    def with_labels(self, values: pd.Series) -> "Answers":
        return replace(self, table=self.table.assign(label=values.array))

    @property
    def values(self) -> pd.Series:
        return self.table["label"]

    @property
    def item(self) -> pd.Series:
        return self.table["item"]

    @property
    def annotator(self) -> pd.Series | None:
        return self.table.get("annotator")

    def take(self, rows: np.ndarray, **columns: Any) -> "Answers":
        """The rows at these positions, with any `columns` set anew."""
        table, where = self.table.iloc[rows].reset_index(drop=True).assign(**columns), self.where
        return replace(self, table=table, where=lambda at: where(rows[at]))

    def rename_items(self, new: pd.Series) -> None:
        """`new` has the new ids, indexed by the old."""
        new = new[~new.index.duplicated()]
        self.table["item"], self.named_by = self.item.map(new).astype(self.item.dtype), new.name
        self.gold = None if self.gold is None else self.gold.rename(new)
        self.content = None if self.content is None else self.content.rename(new)


def other_columns(columns: Mapping[Any, pd.Series], compares: bool) -> dict[str, Any]:
    """The columns that a run keeps beside the labels, with the `time` and, for comparisons, the `prompt` among them."""
    kept = {}
    for name, cells in columns.items():
        if not (is_truth(name) or is_nameless(name)):
            is_plain = cells.dtype != object and not isinstance(cells.dtype, pd.ArrowDtype)
            kept[_RESERVED.sub(r"column_\g<0>", str(name))] = (
                cells if is_plain else cells.astype(TEXT)
            ).array
    names = {header_key(name): name for name in kept}
    stamp = next((names[key] for key in TIME_HEADERS if key in names), None)
    if stamp and (times := _times(pd.Series(kept[stamp]))) is not None:
        del kept[stamp]
        kept["time"] = times.array
    if compares and (prompt := next((names[key] for key in PROMPT_HEADERS if key in names), None)):
        kept |= {"column_prompt": kept["prompt"]} if prompt != "prompt" and "prompt" in kept else {}
        kept["prompt"] = pd.Series(kept[prompt]).astype(TEXT).array
    return kept


def _times(cells: pd.Series) -> pd.Series | None:
    """Moments in UTC, if the cells are seconds since 1970 or dates in which day and month cannot be mistaken."""
    text = cells.astype(TEXT).replace("", None)
    try:
        if text.str.fullmatch(r"1[0-9]{9}(\.[0-9]*)?").all():
            return pd.to_datetime(text.astype(float), unit="s", utc=True)
        if text.str.contains(" P[SD]T ").all():  # MTurk's
            text = text.str.replace("PST", "-0800").str.replace("PDT", "-0700")
            return pd.to_datetime(text, format="%a %b %d %H:%M:%S %z %Y", utc=True)
        is_dated = text.str.match(r"[0-9]{4}-").all()
        return pd.to_datetime(text.str.removesuffix(" UTC"), format="ISO8601", utc=True) if is_dated else None
    except ValueError:
        return None


def by_item(item: pd.Series, values: pd.Series, every: bool = False) -> pd.Series:
    """The first value that each item has, or every one."""
    series = pd.Series(values.array, index=pd.Index(item.array, name="item"))
    series = series[is_filled(series)]
    return series if every else series[~series.index.duplicated()]


def is_filled(cells: pd.Series) -> np.ndarray:
    filled = ~np.asarray(cells.array.isna())
    return (
        filled & np.asarray(cells.array.astype(TEXT).fillna("") != "", bool)
        if cells.dtype.kind == "O"
        else filled
    )


def stacked(rows: Answers, grid: pd.DataFrame, header: str | None, cell: str = "label") -> Answers:
    """An answer for each filled cell of `grid`, which has the same rows. `header` is the role of the columns' names."""
    check_headers(grid)
    source, places, names = rows.source, grid.index, grid.columns
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in grid.dtypes):
        matrix = grid.to_numpy()
        filled = matrix == matrix
        limits.check_labels(int(np.count_nonzero(filled)), source)
        row, column = np.nonzero(filled)
        values = pd.Series(matrix[filled])
    else:
        positions = [np.flatnonzero(is_filled(cells)) for _, cells in grid.items()]
        limits.check_labels(sum(map(len, positions)), source)
        row, column = np.concatenate(positions), np.repeat(np.arange(len(names)), list(map(len, positions)))
        columns = zip(grid.items(), positions, strict=True)
        parts = [cells.iloc[at] for (_, cells), at in columns if len(at) or not len(row)]
        mixed = len({str(part.dtype) for part in parts}) > 1
        values = pd.concat([part.astype(object) if mixed else part for part in parts], ignore_index=True)
    codes, ids = factorize(names.to_flat_index())
    texts = {name: "category" for name, dtype in rows.table.dtypes.items() if dtype == TEXT}  # held once
    new = {cell: values} | ({header: pd.Categorical.from_codes(codes[column], ids)} if header else {})
    return replace(
        replace(rows, table=rows.table.astype(texts)).take(row, **new),
        where=lambda at: f"{source}, row {places[row[at]]}, column {str(names[column[at]])!r}",
        full_grid=cell == "label" and len(values) == grid.size and grid.shape[1] > 1,
    )


def unlisted(answers: Answers, lists: Mapping[str, Any]) -> Answers:
    """An answer for each place in the rows' lists, which are given by role and run side by side."""
    lengths = np.array([list(map(len, cells)) for cells in lists.values()], dtype=int)
    if (uneven := (lengths != lengths[0]).any(axis=0)).any():
        at = int(uneven.argmax())
        sizes = ", ".join(count(n, role) for n, role in zip(lengths[:, at], lists, strict=True))
        raise InputError(f"{answers.where(at)}: the lists differ in length ({sizes}).")
    flat = {role: pd.Series(list(chain(*cells)), dtype=object) for role, cells in lists.items()}
    return answers.take(np.repeat(np.arange(lengths.shape[1]), lengths[0]), **flat)


def counted(answers: Answers) -> Answers:
    """Each answer as many times as its column `count` says, and each time by someone else."""
    cells = answers.table.pop("count")
    numbers: Any = parse_numbers(cells.astype(TEXT).fillna(""), answers.where, lambda: None)
    counts = np.nan_to_num(numbers, posinf=-1)
    if (wrong := (counts < 0) | (counts % 1 != 0)).any():
        at = int(wrong.argmax())
        raise InputError(f"{answers.where(at)}: {cells.iloc[at]!r} is not a count of votes.")
    limits.check_labels(int(counts.sum()), answers.source)
    answers.notes.append(f"Read {answers.source} as counts of {count(int(counts.sum()), 'vote')}.")
    return anonymous(answers.take(np.repeat(np.arange(len(cells)), counts.astype(int))))


def anonymous(answers: Answers) -> Answers:
    """The answers as given by made-up annotators, of whom none has an item twice.

    The models need to know that an item's votes come from different people. So each item's votes are dealt
    at random to "vote 1", "vote 2" and so on, which makes each of those a sample of the whole crowd.
    """
    given = answers.take(np.flatnonzero(is_filled(answers.table["label"])))
    asked = [name for name in ("item", *given.further, "prompt") if name in given.table]
    keys = [encode_ids(given.table[name].astype(TEXT), name, given.where)[0] for name in (*asked, "label")]
    item = pd.DataFrame(dict(enumerate(keys[:-1]))).groupby(list(range(len(asked)))).ngroup().to_numpy()
    rows = np.lexsort((keys[-1], item))  # so that the order of the rows changes nothing
    rows = rows[np.lexsort((np.random.default_rng(0).random(len(rows)), item[rows]))]
    turn = np.arange(len(rows)) - np.searchsorted(item[rows], item[rows])
    names = [f"vote {n + 1}" for n in range(turn.max(initial=0) + 1)]
    answers.notes.append(
        f"Who voted is not known in {answers.source}, so each item's votes were dealt at random to annotators "
        "called 'vote 1', 'vote 2' and so on, who are not real people."
    )
    return given.take(rows, annotator=pd.Categorical.from_codes(turn, names))


def check_headers(table: pd.DataFrame) -> None:
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise InputError(f"{source_of(table)} has the column {some(twice)} twice. Rename or remove one.")
