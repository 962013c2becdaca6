"""From a file's bytes to UTF-8."""

import codecs
import gzip
import re
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa

from pplcrowd.data import limits
from pplcrowd.errors import InputError

_MARKS = (  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BLOCK = 2**24


def read_bytes(path: Path, source: str) -> bytes:
    """A file's content, unpacked if it is gzip. Its size and line count are checked before it is loaded."""
    try:
        if path.is_dir():
            raise InputError(f"{source} is a folder. Name the file or files in it.")
        size = path.stat().st_size
        limits.check_bytes(size, source)
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            stream = gzip.GzipFile(fileobj=file) if packed else file
            if file.seekable() and (packed or size > 2 * limits.MAX_LABELS):
                size = n_lines = 0
                while block := stream.read(_BLOCK):
                    size, n_lines = size + len(block), n_lines + block.count(b"\n")
                    limits.check_bytes(size, source)
                    limits.check_labels(n_lines - 1, source, "rows")
                stream.seek(0)
            return stream.read()
    except FileNotFoundError:
        raise InputError(f"There is no file {source}.") from None
    except InputError:
        raise
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise InputError(f"Cannot read {source}: {getattr(error, 'strerror', None) or error}.") from error


def _is_utf8(data: bytes) -> bool:
    offsets = pa.py_buffer(np.array([0, len(data)], dtype=np.int64))
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:4000:2], data[1:4000:2]  # with no mark, UTF-16 shows in its zero bytes
    if odd.count(0) > len(odd) / 4 and even.count(0) < odd.count(0) / 8:
        return "utf-16-le"
    if even.count(0) > len(even) / 4 and odd.count(0) < even.count(0) / 8:
        return "utf-16-be"
    return None


def to_utf8(data: bytes, source: str) -> tuple[bytes, list[str]]:
    """Text in UTF-8, UTF-16, UTF-32 or Windows-1252 as UTF-8 with no byte-order mark, and notes."""
    notes = []
    encoding = _wide_encoding(data)
    if encoding is None and not _is_utf8(data):
        encoding = "cp1252"
        notes.append(f"{source} is not UTF-8, so it was read as Windows-1252.")
    if encoding is not None and (encoding != "cp1252" or b"\x00" not in data):
        try:
            if encoding == "cp1252" and _has_utf8_letters(data):
                data.decode()
            data = data.decode(encoding).encode()
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{source}, line {line}: the text is damaged, or is in a mixed or unknown encoding. Save it as UTF-8."
            ) from None
    if b"\x00" in data:
        raise InputError(
            f"{source} holds zero bytes, so it is damaged or is not text. "
            "Tables are read from CSV, TSV, xlsx, Parquet, JSON and JSON Lines."
        )
    if not data.isascii():
        # Files joined end to end have a mark at the start of each part.
        data = re.sub(rb"(?<![^\r\n])(?:\xef\xbb\xbf)+", b"", data) if codecs.BOM_UTF8 in data else data
    return data.removesuffix(b"\x1a"), notes


def _has_utf8_letters(data: bytes) -> bool:
    """Whether part of the text is UTF-8, which Windows-1252 would turn into other letters."""
    return re.search(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|\xef\xbb\xbf", data) is not None
