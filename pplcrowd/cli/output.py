"""Messages to the person at the terminal. They go to stderr; results go to stdout."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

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
