"""Any table file as a DataFrame of text cells. The format is told from the content, not the name."""

import os
import re
from pathlib import Path

import pandas as pd

from pplcrowd.data.faults import Faults
from pplcrowd.data.io.binary import read_parquet, read_workbook
from pplcrowd.data.io.delimited import read_delimited
from pplcrowd.data.io.grid import HeaderRule
from pplcrowd.data.io.json_records import is_json, read_json
from pplcrowd.data.io.text import decode, read_bytes
from pplcrowd.data.io.writing import write_csv
from pplcrowd.errors import InputError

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
