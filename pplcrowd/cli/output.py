"""What a command puts out: messages, which go to stderr, and files, which must not take the place of others."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pplcrowd.cli.options import flag
from pplcrowd.errors import InputError

Overwrite = Annotated[bool, flag("--overwrite", "Replace what is at --out, unless it is an input.")]
_said: set[str] = set()


def say(message: str, prefix: str = "") -> None:
    """Print a message unless it has been printed already: a note is often a warning too."""
    if message not in _said:
        _said.add(message)
        print(prefix + printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Ids come from other people's files, so their control characters must not reach the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


@contextmanager
def say_once() -> Iterator[None]:
    """The scope of one command, in which `say` repeats nothing."""
    try:
        yield
    finally:
        _said.clear()


def check_output(out: Path, overwrite: bool, run: Path | None = None, *inputs: Path | None) -> None:
    """Refuse, before any work is done, a file that would take the place of an input or, unasked, of anything.

    The inputs include the files of the `run` and those that it was fitted to. A pipe or a terminal is always taken.
    """
    from pplcrowd.results.folder import RUN_FILES, is_run, source_files

    out = out.expanduser()
    own = [] if run is None else [run / name for name in RUN_FILES]
    if run is not None and is_run(run):
        own += source_files(run)
    for path in filter(None, (*inputs, *own)):
        if path.resolve() == out.resolve() or (
            out.is_file() and path.exists() and any(map(path.samefile, (out, *out.resolve().parents)))
        ):
            raise InputError(
                f"--out {out} would replace one of the inputs, which include the run's files and those that it was "
                "fitted to. Choose another file."
            )
    if out.is_file() and not overwrite and out != Path("/dev/stdout"):  # the shell has just made that file
        raise InputError(f"{out} exists. Choose another file, or pass --overwrite to replace it.")
