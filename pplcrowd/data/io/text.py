"""From a file to its bytes, and from bytes to text."""

import gzip
import re
import zlib
from pathlib import Path

import charset_normalizer

from pplcrowd.data import limits
from pplcrowd.errors import InputError

# Given all the code pages that it knows, charset_normalizer takes short Western files for other ones.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_UTF8_LETTER = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")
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
    """A file's text. `encoding` applies only where it is not UTF-8, as one flag covers all of a command's files."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = None
    if text is None or "\x00" in text:  # UTF-16 may pass for UTF-8 with zero bytes in it
        try:
            text = data.decode(encoding or _usual_encoding(data, source, notes))
        except (LookupError, UnicodeError) as error:
            raise InputError(f"Cannot read {source} as {encoding or 'text'} ({error}). {_NAME_IT}") from None
    if "\x00" in text:
        raise InputError(
            f"{source} holds zero bytes, so it is damaged or is not text. "
            "Tables are read from CSV, TSV, xlsx, Parquet, JSON and JSON Lines."
        )
    # Files that were joined end to end have a byte-order mark at the start of each part.
    return text.replace("\ufeff", "").removesuffix("\x1a")


def _usual_encoding(data: bytes, source: str, notes: list[str]) -> str:
    match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise InputError(f"{source} does not look like text in UTF-8, UTF-16 or Windows-1252. {_NAME_IT}")
    if match.encoding == "cp1252":
        if _UTF8_LETTER.search(data):  # it would become other letters, and one class would become two
            line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
            raise InputError(f"{source}, line {line}: the text is in a mixed or unknown encoding. {_NAME_IT}")
        notes.append(f"Read {source} as Windows-1252. If its letters look wrong, pass --encoding.")
    return match.encoding
