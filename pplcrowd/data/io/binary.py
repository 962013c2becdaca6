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
from pplcrowd.data.ids import as_text
from pplcrowd.data.io.grid import Column, HeaderRule, columns_of, count_known, make_table, span, split_header
from pplcrowd.data.io.json_records import cell_text, text_array
from pplcrowd.errors import InputError, some

_UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+[0-9]+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(data: bytes, source: str, header_rule: HeaderRule | None, strip: bool) -> pd.DataFrame:
    try:
        sheets = _sheets(data, source)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{source} is a damaged Excel workbook or zip archive ({error}).") from error
    headers = {name: split_header(rows, source, []) for name, rows in sheets.items() if any(rows)}
    tables = [
        name for name, (at, header) in headers.items() if len(header) > 1 and len(sheets[name]) > at + 1
    ]
    candidates = [name for name in tables if count_known(headers[name][1])] or tables or list(headers)
    if len(candidates) > 1:
        raise InputError(
            f"{source} has tables on several sheets: {some(candidates)}. Save each as a file of its own."
        )
    rows, notes = sheets[candidates[0]] if candidates else [], list[str]()
    at, header = split_header(rows, source, notes, header_rule)
    if others := [name for name in headers if name not in candidates]:
        notes.append(f"Read the sheet {some(candidates)} of {source}, and not {some(others)}.")
    width = max(map(len, rows[max(at, 0) :]))
    header, columns = header + [""] * (width - len(header)), columns_of(rows[at + 1 :], width)
    return make_table(header, columns, pd.RangeIndex(at + 2, len(rows) + 1), source, notes, strip=strip)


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
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) not in (int, float):
        return "" if value is None else str(value)
    if abs(value) >= 1e15:  # Excel keeps 15 digits, and by this spelling a rounded id is known
        return f"{value:.14E}"
    padded = value == int(value) and set(cell.number_format or "") == {"0"}  # the format 000 shows 7 as 007
    return as_text(value).zfill(len(cell.number_format) if padded else 0)


def read_parquet(data: bytes, source: str, strip: bool) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        limits.check_labels(file.metadata.num_rows, source, "rows")
        table = file.read(use_threads=False)
        table.validate(full=True)
        frame = table.to_pandas(types_mapper=pd.ArrowDtype)
        if frame.index.names != [None] or not frame.index.identical(pd.RangeIndex(len(frame))):
            frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
        names = [str(name) for name in frame.columns]
        columns = [_parquet_text(pa.array(cells)) for _, cells in frame.items()]
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{source} is a damaged or incomplete Parquet file ({str(error).strip()})."
        ) from error
    return make_table(
        names, columns, pd.RangeIndex(1, len(table) + 1), source, [], spreadsheet=False, strip=strip
    )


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
