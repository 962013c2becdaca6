"""Limits on the size of the input. They are checked before the memory is allocated."""

import math

from pplcrowd.errors import InputError

MAX_CLASSES = 5_000
MAX_LABELS = 100_000_000
MAX_PARAMETER_BYTES = 2 * 2**30
MAX_FILE_BYTES = 8 * 2**30


def check_labels(n_labels: int, source: str, unit: str = "labels") -> None:
    if n_labels > MAX_LABELS:
        raise InputError(f"{source} has more {unit} than the limit of {MAX_LABELS:,}. Split it by item.")


def check_classes(n_classes: int, what: str, advice: str = "Merge rare classes into broader ones.") -> None:
    if n_classes > MAX_CLASSES:
        raise InputError(
            f"{what} has {n_classes:,} different values, and the limit is {MAX_CLASSES:,} classes. {advice}"
        )


def check_parameters(n_values: int, what: str, advice: str) -> None:
    """Refuse `n_values` four-byte numbers, described by `what`, if they pass the memory limit."""
    size = 4 * int(n_values)
    if size > MAX_PARAMETER_BYTES:
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB ({int(n_values):,} numbers), and the limit on "
            f"parameter memory is {MAX_PARAMETER_BYTES / 2**30:g} GiB. {advice}"
        )


def check_confusions(n_annotators: int, n_classes: int, what: str = "The confusion matrices") -> None:
    """Refuse a matrix of classes × classes for each annotator, if they pass the memory limit."""
    room = MAX_PARAMETER_BYTES // 4
    check_parameters(
        n_annotators * n_classes**2,
        f"{what} of {n_annotators:,} annotators and {n_classes:,} classes",
        f"Merge rare classes until at most {math.isqrt(room // n_annotators):,} are left, or keep only the "
        f"{room // n_classes**2:,} annotators who gave the most labels.",
    )


def check_bytes(size: int, source: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{source} holds more than {MAX_FILE_BYTES / 2**30:g} GiB, the limit for one table file. "
            "Split it into several files, or drop the columns that the fit does not need."
        )
