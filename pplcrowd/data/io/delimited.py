"""Delimited text in any dialect.

Python's csv module reads small and irregular files, because it can say where a file goes wrong.
Arrow reads the large regular ones, many times faster.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv

from pplcrowd.data.io.grid import (
    HEAD_ROWS,
    Column,
    columns_of,
    count_known,
    find_header,
    make_table,
    note_titles,
    span,
)
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError

ARROW_FROM_BYTES = 500_000
SHORT_ROWS = "had fewer cells than the header"
_HEAD_BYTES = 2**20
_SEPARATOR_LINE = re.compile(rb'"?sep=([^\r\n"])"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
_BATCH_CELLS = 1_000_000


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quote: str | None = '"'
    escape: str | None = None
    strict: bool = False

    def rows(self, data: bytes) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
        return csv.reader(
            io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", errors="ignore", newline=""),
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=self.strict,
        )

    def head(self, data: bytes) -> list[list[str]]:
        end = max(_HEAD_BYTES, data.find(b"\n", _HEAD_BYTES) + 1)
        return list(islice(self.rows(data[:end]), HEAD_ROWS))


def _fit(rows: list[list[str]]) -> tuple[int, int]:
    """How well a separator splits the rows: the headers it uncovers, then the rows of the commonest length."""
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    if not lengths or lengths.total() < sum(map(bool, rows)) / 4:
        return 0, 0
    return max(count_known(row) for row in rows[:30] if len(row) > 1 or row is rows[0]), max(lengths.values())


def _find_dialect(data: bytes) -> _Dialect:
    heads = {separator: _Dialect(separator).head(data[:200_000]) for separator in "\t;,|"}
    separator = max(heads, key=lambda candidate: _fit(heads[candidate]))
    if _fit(heads[separator]) == (0, 0):
        spaced = [row for row in _Dialect(" ").head(data) if span(row)]
        regular = spaced and len({span(row) for row in spaced}) == 1 and span(spaced[0]) > 1
        separator = " " if regular and count_known(spaced[0]) else ","
    dialect = _Dialect(separator)
    rows = dialect.head(data[:200_000]) if separator == " " else heads[separator]
    header = rows[find_header(rows) or 0] if rows else []
    if len(header) > 1 and all(re.fullmatch(r"'[^']*'", cell) for cell in header):
        return replace(dialect, quote="'")
    return dialect


def read_delimited(data: bytes, source: str, notes: list[str]) -> pd.DataFrame:
    if re.match(rb"\s*<(\?xml|!doctype|html|table)", data[:200], re.IGNORECASE):
        raise InputError(f"{source} is HTML or XML, not a table. Save it as CSV.")
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{source} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if b"\r" in data and b"\r\r\n" in data:  # written through a text file on Windows
        data = data.replace(b"\r\r\n", b"\r\n")
    stated = _SEPARATOR_LINE.match(data)
    if stated and stated[1].isascii():
        dialect, data = _Dialect(stated[1].decode()), b"\n" + data[stated.end() :]
    else:
        dialect = _find_dialect(data)
    head = dialect.head(data)
    at = find_header(head)
    if at is None:
        raise InputError(
            f"{source} is empty." if len(head) < HEAD_ROWS else f"{source} starts with empty rows only."
        )
    notes += note_titles(head[:at], source)
    header, body = head[at], [row for row in head[at + 1 :] if span(row)]
    if len(body) > 1 and header[-1] and all(span(row) > 0 and len(row) == len(header) + 1 for row in body):
        quoted_names = re.search(rb'(?m)^"[^"\n]*"' + re.escape(dialect.separator.encode()), data[:10_000])
        numbered = [row[0] for row in body] == [str(n + 1) for n in range(len(body))]
        if (
            any(row[-1] for row in body)
            and len({row[0] for row in body}) == len(body)
            and (quoted_names or numbered)
        ):
            header = ["", *header]  # R gives its row names no header
            notes.append(
                f"The rows of {source} have one cell more than its header, so the first was read as a row name."
            )

    columns = (
        _read_with_arrow(data, dialect, at, head, len(header)) if len(data) >= ARROW_FROM_BYTES else None
    )
    if columns is None:
        header, columns = _read_with_python(data, dialect, at, header, source, notes)
    del data
    rows = pd.RangeIndex(at + 2, at + 2 + len(columns[0]))
    table = make_table(header, columns, rows, source, notes)
    table.attrs["separator"] = dialect.separator
    return table


def _read_with_arrow(
    data: bytes, dialect: _Dialect, at: int, head: list[list[str]], width: int
) -> list[Column] | None:
    """The columns below row `at`, or None if the file is irregular."""
    quotes = data.count(b'"')
    if dialect.quote != '"' or dialect.separator == " " or quotes % 2:
        return None
    if any("\n" in cell or "\r" in cell for row in head[: at + 1] for cell in row):
        return None
    if quotes and not _quotes_are_regular(data, dialect.separator):
        return None
    names = [str(position) for position in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, skip_rows=at + 1, block_size=2**24, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator, newlines_in_values=bool(quotes), ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowException:
        return None
    return table.columns


def _quotes_are_regular(data: bytes, separator: str) -> bool:
    """Whether every quote opens a cell, closes one or is doubled. Arrow would read past a stray one."""
    edge = np.zeros(256, dtype=bool)
    edge[list(b'"\r\n' + separator.encode())] = True
    text, n_seen = np.frombuffer(data, np.uint8), 0
    for start in range(0, len(text), 2**24):
        quotes = start + np.flatnonzero(text[start : start + 2**24] == ord('"'))
        opening, closing = quotes[n_seen % 2 :: 2], quotes[1 - n_seen % 2 :: 2]
        if not edge[
            text[np.concatenate([opening[opening > 0] - 1, closing[closing < len(text) - 1] + 1])]
        ].all():
            return False
        n_seen += len(quotes)
    return True


class _Irregular(Exception):
    """A row that a dialect cannot read. The message completes "FILE, "."""


def _read_with_python(
    data: bytes, dialect: _Dialect, at: int, header: list[str], source: str, notes: list[str]
) -> tuple[list[str], list[Column]]:
    """Read strictly. Where quotes are in the way, try the other ways in which programs write them."""
    attempts = [replace(dialect, strict=True)]
    if b'\\"' in data:
        attempts.append(replace(dialect, escape="\\", strict=True))
    if b'"' in data:
        attempts.append(
            replace(dialect, quote=None) if dialect.separator == "\t" and b'"\t"' not in data else dialect
        )
    failures = []
    for attempt in attempts:
        try:
            columns, short = _parse(data, attempt, at, len(header))
        except _Irregular as failure:
            failures.append(failure)
            continue
        if short:
            notes.append(
                f"{count(len(short), 'row')} of {source}, from row {short[0]}, {SHORT_ROWS}. "
                "The missing cells count as empty."
            )
        return header, columns
    raise InputError(f"{source}, {failures[0]}")


def _parse(data: bytes, dialect: _Dialect, at: int, width: int) -> tuple[list[Column], list[int]]:
    """The columns below row `at`, and the numbers of the rows that are too short."""
    batches, batch, short, number = [], [], [], 0
    rows = dialect.rows(data)
    try:
        for number, row in enumerate(rows, 1):
            if number <= at + 1:
                continue
            if len(row) > width and span(row) > width:
                raise _Irregular(
                    f"row {number}: {span(row)} cells, but the header has {width}. Put quotes around a cell that "
                    f"holds {dialect.separator!r}, or give every column a header."
                )
            if not dialect.strict and any("\n" in cell or "\r" in cell for cell in row):
                raise csv.Error
            if len(row) < width and span(row):
                if len(row) == 1 and sum(row[0].count(other) for other in ",;\t") == width - 1:
                    raise _Irregular(
                        f"row {number} is not split by {dialect.separator!r} like the header: {row[0][:60]!r}."
                    )
                short.append(number)
            batch.append(row)
            if len(batch) * width >= _BATCH_CELLS:
                batches.append(columns_of(batch, width))
                batch = []
    except csv.Error:
        raise _Irregular(
            f'row {number + 1}: a quote (") is not closed where its cell ends. '
            'Remove it, or write it as "" inside a quoted cell.'
        ) from None
    batches.append(columns_of(batch, width))
    return [pa.chunked_array(chunks) for chunks in zip(*batches, strict=True)], short
