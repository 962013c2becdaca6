"""Any table file as a DataFrame of text cells. The format is told from the content, not the name."""

import os
import re
from pathlib import Path

import pandas as pd

from pplcrowd.data.io.binary import read_parquet, read_workbook
from pplcrowd.data.io.delimited import read_delimited
from pplcrowd.data.io.json_records import json_records, records_table
from pplcrowd.data.io.numerals import to_numbers
from pplcrowd.data.io.text import read_bytes, to_utf8
from pplcrowd.data.io.writing import write_csv
from pplcrowd.errors import InputError

__all__ = ["read_table", "to_numbers", "write_csv"]

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected Excel file",
    b"%PDF-": "a PDF document",
    b"\x93NUMPY": "a NumPy array",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"SQLite format 3": "a SQLite database",
    b"ARROW1": "an Arrow file",
    b"{\\rtf": "a rich-text document",
}


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read CSV in any dialect and encoding, xlsx, Parquet, JSON or JSON Lines.

    Every cell is text with no spaces around it, and "" where empty; `to_numbers` converts a column.
    The index holds each row's number in the file, as a spreadsheet shows it. A column with no header
    is called "Unnamed: <position>". `attrs["source"]` is the path, and `attrs["notes"]` says what
    was skipped or assumed.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not {type(path).__name__}.")
    source = str(path)
    data = read_bytes(Path(path).expanduser(), source)
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, source)
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or b"\x00" in data[:1000]):
        return read_parquet(data, source)
    for magic, kind in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise InputError(f"{source} is {kind}. Save the table as CSV, xlsx, Parquet or JSON Lines.")
    data, notes = to_utf8(data, source)
    if data.startswith(b"```"):  # copied from Markdown with its code fence
        data = re.sub(rb"\A```[^\r\n]*|```\s*\Z", b"", data)
    records = json_records(data, source)
    return read_delimited(data, source, notes) if records is None else records_table(records, source)
