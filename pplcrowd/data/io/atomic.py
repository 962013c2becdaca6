"""Writing a file so that it appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pplcrowd.errors import InputError


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Gives a draft beside `path`, which takes its place if the block ends well."""
    target = Path(path).expanduser()
    try:
        if target.exists() and not target.is_file():  # a pipe or a terminal must not be replaced
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        draft = target.with_name(f"{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    with whole_file(path) as file:
        file.write(content)
