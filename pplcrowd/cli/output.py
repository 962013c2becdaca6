"""What a command puts out: messages, which go to stderr, and files, which must not take the place of others."""

import sys
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Annotated

from pplcrowd.cli.options import flag
from pplcrowd.errors import InputError

Overwrite = Annotated[bool, flag("--overwrite", "Replace what is at --out, unless it is an input.")]
said: set[str] = set()
"""The messages of this command so far."""


def say(*messages: str, prefix: str = "") -> None:
    """Print each message unless it has been printed already: a note is often a warning too."""
    for message in messages:
        if message not in said:
            said.add(message)
            print(prefix + printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Ids come from other people's files, so their control characters must not reach the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def check_output(out: Path, overwrite: bool, run: Path, *inputs: Path | None) -> None:
    """Refuse, before any work is done, a file that would take the place of an input or, unasked, of anything.

    The inputs include the files of the `run` and those that it was fitted to. A pipe or a terminal is always taken.
    """
    from pplcrowd.results.folder import RUN_FILES, is_run, source_files

    out, own = out.expanduser(), [run / name for name in RUN_FILES]
    check_inputs_spared([out], [*filter(None, inputs), *own, *(source_files(run) if is_run(run) else ())])
    if out.is_file() and not overwrite and out != Path("/dev/stdout"):  # the shell has just made that file
        raise InputError(f"{out} exists. Choose another file, or pass --overwrite to replace it.")


def check_inputs_spared(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is an input under any name, or a file in a folder that is an input."""
    for out, path in product(outputs, inputs):
        is_same = out.is_file() and path.exists() and any(map(path.samefile, (out, *out.resolve().parents)))
        if is_same or path.resolve() == out.resolve():
            raise InputError(
                f"Writing {out} would replace one of the inputs, which include a run's files and those that it was "
                "fitted to. Choose another --out."
            )
