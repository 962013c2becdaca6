"""Delimited text in any dialect.

CleverCSV finds the separator. Arrow reads regular files, and Python's csv module, which is many times
slower, reads the others, because it can fill short rows and say where a file goes wrong.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from pplcrowd.data.io.grid import (
    HEAD_ROWS,
    Column,
    HeaderRule,
    columns_of,
    count_known,
    make_table,
    span,
    split_header,
)
from pplcrowd.data.notes import Faults, count

ARROW_FROM_BYTES = 500_000
SHORT_ROWS = "had fewer cells than the header"
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_BATCH_CELLS = 1_000_000

Dialect = dict[str, Any]
"""Arguments of `csv.reader`."""


def read_delimited(
    data: bytes, source: str, notes: list[str], header_rule: HeaderRule | None, faults: Faults, strip: bool
) -> pd.DataFrame:
    if stated := _SEPARATOR_LINE.match(data):
        data = data[stated.end() :]
    dialect: Dialect = {"delimiter": stated[1].decode() if stated else _separator(data)}
    head = list(islice(_rows(data, dialect), HEAD_ROWS))
    at, header = split_header(head, source, notes, header_rule)
    # Where spaces count, only a file whose header is typed as "a, b" has one to skip in each cell.
    dialect["skipinitialspace"] = strip or f"{dialect['delimiter']} {header[-1]}".encode() in data[:10_000]
    if len(header) > 1 and all(re.fullmatch(r"'[^']*'", cell) for cell in header):
        dialect, header = dialect | {"quotechar": "'"}, [cell[1:-1] for cell in header]
    if _has_row_names(data, header, [row for row in head[at + 1 :] if span(row)]):
        header = ["", *header]
        notes.append(f"The rows of {source} have one cell more than its header, so the first names the row.")
    plain_top = not any(re.search("[\r\n]", cell) for row in head[: at + 1] for cell in row)
    columns = _read_with_arrow(data, dialect, at + 1, len(header)) if plain_top else None
    broken: list[str] = []
    if columns is None:
        columns, broken = _read_with_python(data, dialect, at + 1, len(header), source, notes)
        faults += broken
    rows = pd.RangeIndex(at + 2, at + 2 + len(columns[0]))
    table = make_table(header, columns, rows, source, notes, strip=strip)
    table.attrs["separator"] = dialect["delimiter"]
    if broken:  # those rows were left empty, which is no fault of its own
        table.attrs.pop("first_gap", None)
    return table


def _rows(data: bytes, dialect: Dialect) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    options: dict[str, Any] = {"skipinitialspace": True} | dialect
    return csv.reader(lines, **options)


def _separator(data: bytes) -> str:
    """Spaces part the cells only where nothing else does, under a header that we know."""
    sample = data[:20_000].decode(errors="ignore")
    found = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
    if found and found.delimiter:
        return found.delimiter
    header = next(filter(None, map(str.split, sample.splitlines())), [])
    return " " if len(header) > 1 and count_known(header) else ","


def _has_row_names(data: bytes, header: list[str], body: list[list[str]]) -> bool:
    """Whether R wrote the table: it gives its row names, which are quoted or count from 1, no header."""
    if len(body) < 2 or not header[-1] or any(len(row) != len(header) + 1 for row in body):
        return False
    names = [row[0] for row in body]
    marked = names == [str(n + 1) for n in range(len(body))] or f'"{names[0]}"'.encode() in data[:10_000]
    return marked and len(set(names)) == len(names) and any(row[-1] for row in body)


def _read_with_arrow(data: bytes, dialect: Dialect, skip: int, width: int) -> list[Column] | None:
    """The columns below the first `skip` rows, or None if the file is irregular or too small to be worth it."""
    separator, quoted = dialect["delimiter"], b'"' in data
    if len(data) < ARROW_FROM_BYTES or "quotechar" in dialect or separator == " ":
        return None
    ends = re.escape(separator) + r"\r\n"
    cell = rf'("([^"]|"")*"|[^"{ends}]*)'
    if (
        quoted
        and not pc.match_substring_regex(
            pa.scalar(data, pa.large_binary()), rf"^{cell}([{ends}]{cell})*$"
        ).as_py()
    ):
        return None  # Arrow would read past a stray quote, and swallow the rows that follow it
    names = [str(position) for position in range(width)]
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, skip_rows=skip, block_size=2**24, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        ).columns
    except pa.ArrowException:
        return None


def _read_with_python(
    data: bytes, dialect: Dialect, skip: int, width: int, source: str, notes: list[str]
) -> tuple[list[Column], list[str]]:
    """The columns, and the rows' faults. Where quotes are in the way, other ways of writing them are tried."""
    ways: list[Dialect] = [{"strict": True}]
    if b'\\"' in data:
        ways.append({"strict": True, "escapechar": "\\"})
    if b'"' in data:
        unquoted = dialect["delimiter"] == "\t" and b'"\t"' not in data
        ways.append({"quoting": csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL})
    readings = (_parse(data, dialect | way, skip, width) for way in ways)
    first = next(readings)
    columns, faults, short = next((reading for reading in chain([first], readings) if not reading[1]), first)
    if short:
        notes.append(
            f"{count(len(short), 'row')} of {source}, from row {short[0]}, {SHORT_ROWS}. "
            "The missing cells count as empty."
        )
    return columns, [f"{source}, {fault}" for fault in faults]


def _parse(data: bytes, dialect: Dialect, skip: int, width: int) -> tuple[list[Column], list[str], list[int]]:
    """The columns, the faults, and the numbers of the short rows. A faulty row is left empty."""
    batches, batch, faults, short, number = [], [], [], [], skip
    try:
        for number, row in enumerate(islice(_rows(data, dialect), skip, None), skip + 1):
            if "strict" not in dialect and any("\n" in cell or "\r" in cell for cell in row):
                raise csv.Error
            fault = _row_fault(row, width, dialect["delimiter"]) if len(row) != width else None
            if fault:
                faults.append(f"row {number}{fault}")
            elif len(row) < width and span(row):
                short.append(number)
            batch.append([] if fault else row)
            if len(batch) * width >= _BATCH_CELLS:
                batches.append(columns_of(batch, width))
                batch = []
    except csv.Error:
        faults.append(
            f'row {number + 1}: a quote (") is not closed where its cell ends. '
            'Remove it, or write it as "" inside a quoted cell.'
        )
    return (
        [pa.chunked_array(chunks) for chunks in zip(*batches, columns_of(batch, width), strict=True)],
        faults,
        short,
    )


def _row_fault(row: list[str], width: int, separator: str) -> str | None:
    if span(row) > width:
        return (
            f": {span(row)} cells, but the header has {width}. Put quotes around a cell that holds "
            f"{separator!r}, or give every column a header."
        )
    if len(row) == 1 and sum(row[0].count(other) for other in ",;\t") == width - 1:
        return f" is not split by {separator!r} like the header: {row[0][:60]!r}."
    return None
