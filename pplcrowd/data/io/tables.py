"""Any table file as a DataFrame of text cells. The format is told from the content, not the name."""

import datetime
import gzip
import io
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import chardet
import narwhals as nw
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pplcrowd.data import limits
from pplcrowd.data.ids import as_text
from pplcrowd.data.io.delimited import read_delimited
from pplcrowd.data.io.grid import Column, HeaderRule, columns_of, count_known, make_table, span, split_header
from pplcrowd.data.io.json_records import cell_text, is_json, read_json, text_array
from pplcrowd.data.io.writing import write_csv
from pplcrowd.data.notes import Faults
from pplcrowd.errors import InputError, some

__all__ = ["read_table", "write_csv"]

_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected Excel file",
    rb"%PDF-": "a PDF document",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"SQLite format 3": "a SQLite database",
    rb"ARROW1": "an Arrow file",
    rb"\{\\rtf": "a rich-text document",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "HTML or XML",
}


def read_table(
    path: str | os.PathLike[str],
    encoding: str | None = None,
    *,
    header_rule: HeaderRule | None = None,
    faults: Faults | None = None,
    strip: bool = True,
) -> pd.DataFrame:
    """Read CSV in any dialect, xlsx, Parquet, JSON or JSON Lines.

    Every cell is text with no spaces around it, and "" where empty; `numerals.to_numbers` converts a column.
    The index holds each row's number in the file, as a spreadsheet shows it. A column with no header
    is called "Unnamed: <position>". `attrs["source"]` is the path, and `attrs["notes"]` says what
    was skipped or assumed. Rows that cannot be read are an error, unless there are `faults` to add them to.
    With `strip=False`, the cells keep their spaces, which the offsets of spans count.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not {type(path).__name__}.")
    source, notes = str(path), list[str]()
    data = read_bytes(Path(path).expanduser(), source)
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, source, header_rule, strip)
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or b"\x00" in data[:1000]):
        return read_parquet(data, source, strip)
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{source} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    for start, kind in _OTHER_FORMATS.items():
        if re.match(start, data):
            raise InputError(f"{source} is {kind}. Save the table as CSV, xlsx, Parquet or JSON Lines.")
    text = decode(data, source, notes, encoding)
    del data  # a large file is never held more than twice
    if text.startswith("```"):  # copied from Markdown with its code fence
        text = re.sub(r"\A```[^\r\n]*|```\s*\Z", "", text)
    if is_json(text, source):
        return read_json(text, source, notes, strip)
    data = text.replace("\r\r\n", "\r\n").encode()  # such line ends come from a text file on Windows
    del text
    with Faults() as own:
        return read_delimited(data, source, notes, header_rule, own if faults is None else faults, strip)


def as_pandas(data: Any) -> Any:
    """A polars or Arrow table or column, a Hugging Face data set or a list of dicts as pandas. Else `data` itself."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return pd.DataFrame(list(data))
    found = nw.from_native(data, pass_through=True, allow_series=True)
    found = found.collect() if isinstance(found, nw.LazyFrame) else found
    is_table = isinstance(found, nw.DataFrame | nw.Series) or hasattr(found, "column_names")
    return found.to_pandas() if is_table and hasattr(found, "to_pandas") else data


_FORMATS = "Tables are read from CSV, TSV, xlsx, Parquet, JSON and JSON Lines."
_NAME_IT = "Name its encoding with --encoding (such as cp1251, cp1252 or shift_jis), or save it as UTF-8."


def read_bytes(path: Path, source: str) -> bytes:
    """A file's content, unpacked if it is gzip. Its size and line count are checked before it is loaded."""
    if path.is_dir():
        raise InputError(f"{source} is a folder. Name the file or files in it.")
    try:
        size = path.stat().st_size
        limits.check_bytes(size, source)
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            stream = gzip.GzipFile(fileobj=file) if packed else file
            if file.seekable() and (packed or size > 2 * limits.MAX_LABELS):
                size = n_lines = 0
                while block := stream.read(2**24):
                    size, n_lines = size + len(block), n_lines + block.count(b"\n")
                    limits.check_bytes(size, source)
                    limits.check_labels(n_lines - 1, source, "rows")
                stream.seek(0)
            return stream.read()
    except FileNotFoundError:
        raise InputError(f"There is no file {source}.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {source}: {getattr(error, 'strerror', None) or error}.") from error


def decode(data: bytes, source: str, notes: list[str], encoding: str | None = None) -> str:
    """A file's text. One flag covers all of a command's files, so `encoding` yields to those in Unicode."""
    # With the code pages of DOS and the old Macintosh in the running, Western files are taken for those.
    found = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1, prefer_superset=True
    )
    guess = found["encoding"] or "utf-8"
    is_unicode = guess.lower().startswith("utf")
    name = guess if is_unicode else encoding or guess
    try:
        text = data.decode(name)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot read {source} as {name} ({error}). {_NAME_IT} {_FORMATS}") from None
    if "\x00" in text:
        raise InputError(f"{source} holds zero bytes, so it is damaged or is not text. {_FORMATS}")
    if not (is_unicode or encoding or text.isascii()):
        words = dict.fromkeys(word for word in re.split(r'[\s,;|"]', text[: 10**6]) if not word.isascii())
        notes.append(f"Read {source} as {name}. If its words look wrong ({some(words, 3)}), pass --encoding.")
    # Files that were joined end to end have a byte-order mark at the start of each part.
    return text.replace("\ufeff", "").removesuffix("\x1a")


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
