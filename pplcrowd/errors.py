"""The errors and warnings that pplcrowd raises on purpose."""

from collections.abc import Iterable
from itertools import islice


class CrowdError(Exception):
    """Base of pplcrowd's own errors. The command line prints these with no traceback."""


class InputError(CrowdError, ValueError):
    """The input or the call is at fault. The message names the cause."""


class TrainingError(CrowdError, RuntimeError):
    """A fit could not go on, for example because its loss stopped being finite."""


class CrowdWarning(UserWarning):
    """A result came out, but there is something that its reader should know."""


def some(values: Iterable[object], most: int = 5) -> str:
    """The first few values, quoted, for a message."""
    head = [repr(str(value)[:60]) for value in islice(values, most + 1)]
    return ", ".join(head[:most]) + (", ..." if len(head) > most else "")
