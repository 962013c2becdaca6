"""The errors and warnings that pplcrowd raises on purpose."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class CrowdError(Exception):
    """Base of pplcrowd's own errors. The command line prints these with no traceback."""


class InputError(CrowdError, ValueError):
    """The input or the call is at fault. The message names the cause."""


class TrainingError(CrowdError, RuntimeError):
    """A fit could not go on, for example because its loss stopped being finite."""


class CrowdWarning(UserWarning):
    """A result came out, but there is something that its reader should know."""


@contextmanager
def memory_explained() -> Iterator[None]:
    """Turn running out of memory into advice. On the CPU, torch reports that as a plain RuntimeError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if type(error).__name__ == "OutOfMemoryError":
            raise InputError(
                "The GPU ran out of memory. Train in 16 bits (--mixed-precision, or mixed_precision=True), fit on the "
                "CPU (--device cpu, or device='cpu'), or in Python lower batch_size. Features in a memory-mapped .npy "
                "file or a torch Dataset are read a batch at a time, and so take little of the GPU's memory."
            ) from error
        if isinstance(error, MemoryError) or any(
            words in str(error) for words in ("CPUAllocator", "bad_alloc")
        ):
            raise InputError(
                "The computer ran out of memory. A fit needs room for items × classes numbers, and most methods for "
                "annotators × classes × classes more. Merge rare classes, split the labels by item, use fewer "
                "features, or give it more memory."
            ) from error
        raise


def some(values: Iterable[object], most: int = 5) -> str:
    """The first few values, quoted, for a message."""
    head = [repr(str(value)[:60]) for value in islice(values, most + 1)]
    return ", ".join(head[:most]) + (", ..." if len(head) > most else "")
