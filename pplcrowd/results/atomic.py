"""Making a folder appear whole or not at all, whenever the process is killed."""

import contextlib
import ctypes
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Gives an empty folder beside `path`, which takes its place if the block ends well.

    Without `overwrite` it takes only the place of nothing or of an empty folder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    recover(path)
    abandoned = _staging_folders(path)
    staging = Path(tempfile.mkdtemp(prefix=_prefix(path), dir=path.parent))
    new = staging / "new"
    try:
        for other in abandoned:  # moved first, so that a save that is still running fails and loses no file
            with contextlib.suppress(OSError):
                shutil.rmtree(other.rename(staging / other.name))
        new.mkdir()
        yield new
        for written in (*new.iterdir(), new):
            _flush(written)
        if not (overwrite and path.exists()):
            if path.exists():
                path.rmdir()
            new.rename(path)
        elif not _exchange(new, path):
            path.rename(staging / "old")
            new.rename(path)
        _flush(path.parent)
    finally:
        recover(path)
        if path.exists() or not (staging / "old").exists():
            shutil.rmtree(staging, ignore_errors=True)


def recover(path: Path) -> None:
    """Put back the folder that a killed save had moved aside, on a file system that cannot swap two."""
    for staging in () if path.exists() else _staging_folders(path):
        if (staging / "new").exists():  # else the save was finished, and "old" may be half deleted
            with contextlib.suppress(OSError):
                (staging / "old").rename(path)


def _prefix(path: Path) -> str:
    return f".{path.name}.saving-"


def _staging_folders(path: Path) -> list[Path]:
    return list(path.parent.glob(glob.escape(_prefix(path)) + "?" * 8))


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can: on Linux and macOS, and on most local disks."""
    one, other = os.fsencode(first), os.fsencode(second)
    swap, here = 2, -100  # RENAME_EXCHANGE or RENAME_SWAP, and AT_FDCWD
    with contextlib.suppress(AttributeError, OSError):
        if sys.platform == "linux":
            return ctypes.CDLL(None).renameat2(here, one, here, other, swap) == 0
        if sys.platform == "darwin":
            return ctypes.CDLL(None).renamex_np(one, other, swap) == 0
    return False


def _flush(path: Path) -> None:
    """Wait until the disk has it. Not every system can do that for a folder."""
    is_folder = path.is_dir()
    with contextlib.suppress(OSError) if is_folder else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
