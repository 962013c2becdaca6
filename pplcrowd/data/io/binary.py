"""Excel workbooks and Parquet files as tables of text."""

import datetime
import io
import re
import warnings
import zipfile
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pplcrowd.data import limits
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
from pplcrowd.data.io.json_records import cell_text, text_array
from pplcrowd.errors import InputError, some

_UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+[0-9]+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(data: bytes, source: str) -> pd.DataFrame:
    try:
        sheets = _sheets(data, source)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{source} is a damaged Excel workbook or zip archive ({error}).") from error
    headers = {name: at for name, rows in sheets.items() if (at := find_header(rows[:HEAD_ROWS])) is not None}
    if not headers:
        raise InputError(f"{source} is empty.")
    tables = [
        name for name, at in headers.items() if span(sheets[name][at]) > 1 and len(sheets[name]) > at + 1
    ]
    usual = [name for name in tables if count_known(sheets[name][headers[name]])]
    candidates = usual or tables or list(headers)
    if len(candidates) > 1:
        raise InputError(
            f"{source} has tables on several sheets: {some(candidates)}. Save each as a file of its own."
        )
    name = candidates[0]
    rows, at = sheets[name], headers[name]
    notes = note_titles(rows[:at], source)
    if len(headers) > 1:
        notes.append(
            f"Read the sheet {name!r} of {source}, and not {some(other for other in headers if other != name)}."
        )
    width = max(map(len, rows[at:]))
    header = rows[at] + [""] * (width - len(rows[at]))
    return make_table(
        header, columns_of(rows[at + 1 :], width), pd.RangeIndex(at + 2, len(rows) + 1), source, notes
    )


def _sheets(data: bytes, source: str) -> dict[str, list[list[str]]]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.check_bytes(sum(entry.file_size for entry in archive.infolist()), source)
        names = archive.namelist()
        if "xl/workbook.xml" not in names:
            raise InputError(
                f"{source} is a zip archive ({some(names, 3)}) but not an xlsx workbook. "
                "Unpack it, or save the table as xlsx or CSV."
            )
        for name in names:
            if name.startswith("xl/worksheets/") and (formula := _UNCALCULATED.search(archive.read(name))):
                raise InputError(
                    f"{source}, cell {formula[1].decode()} is a formula that has never been calculated. "
                    "Open the file in a spreadsheet program and save it again."
                )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions that hold no data
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # many programs state a wrong size
                rows = ([_excel_text(cell) for cell in row] for row in sheet.iter_rows())
                sheets[sheet.title] = [row[: span(row)] for row in rows]
        return sheets


def _excel_text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str | bool):
        return "" if value is None else str(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if not isinstance(value, int | float):
        return str(value)
    if (
        abs(value) >= 1e15
    ):  # Excel keeps 15 digits; this spelling tells the reader of ids that the rest is lost
        return f"{value:.14E}"
    shown = cell.number_format or ""
    if value == int(value):
        return str(int(value)).zfill(len(shown) if set(shown) == {"0"} else 0)
    return repr(value)


def read_parquet(data: bytes, source: str) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        limits.check_labels(file.metadata.num_rows, source, "rows")
        table = file.read(use_threads=False)
        table.validate(full=True)
        named = list(zip(table.column_names, table.columns, strict=True))
        for index in reversed((table.schema.pandas_metadata or {}).get("index_columns", [])):
            if isinstance(index, str):  # pandas stores its index last
                named.sort(key=lambda pair: pair[0] != index)
            elif index["name"] is not None or (index["start"], index["step"]) != (0, 1):
                steps = index["start"] + index["step"] * pd.RangeIndex(len(table))
                named.insert(0, (str(index["name"] or ""), pa.array(steps.to_numpy())))
        names = [re.sub(r"^__index_level_\d+__$", "", name) for name, _ in named]
        columns = [_parquet_text(column) for _, column in named]
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{source} is a damaged or incomplete Parquet file ({str(error).strip()})."
        ) from error
    return make_table(names, columns, pd.RangeIndex(1, len(table) + 1), source, [], spreadsheet=False)


def _parquet_text(column: Column) -> Column:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
        column = pc.if_else(pc.is_nan(column), None, column)
        if pc.all(pc.and_(pc.equal(column, pc.round(column)), pc.less(pc.abs(column), 1e15))).as_py():
            column = column.cast(pa.int64())
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:  # lists, structs and bytes
        return text_array([cell_text(value) for value in column.to_pylist()])
