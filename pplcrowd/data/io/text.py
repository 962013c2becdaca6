"""From a file to its bytes, and from bytes to text."""

import gzip
import re
import zlib
from pathlib import Path

import charset_normalizer

from pplcrowd.data import limits
from pplcrowd.errors import InputError, some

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
    """A file's text. One flag covers all of a command's files, so `encoding` yields to those in Unicode."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = None
    if text is None or "\x00" in text:  # UTF-16 has zero bytes, and may pass for UTF-8
        applies = b"\x00" not in data or str(encoding).lower().startswith("utf")
        name = encoding if encoding and applies else _usual_encoding(data, source, notes)
        try:
            text = data.decode(name)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"Cannot read {source} as {name} ({error}). {_NAME_IT}") from None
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
        words = dict.fromkeys(
            word for word in re.split(r'[\s,;|"]', str(match)[: 10**6]) if not word.isascii()
        )
        notes.append(
            f"Read {source} as Windows-1252. If its words look wrong ({some(words, 3)}), pass --encoding."
        )
    return match.encoding
