"""From a file to its bytes, and from bytes to text."""

import gzip
import re
import zlib
from pathlib import Path

import chardet

from pplcrowd.data import limits
from pplcrowd.errors import InputError, some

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
