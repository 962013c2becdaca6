"""Reporting all of a file's faults at once, so that it need not be mended one run at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from pplcrowd.errors import InputError

MOST_LISTED = 10


class SeveralFaults(InputError):
    faults: list[str]


class Faults(list[str]):
    """The messages of the faults found so far. Leaving `with Faults() as faults` raises them as one error."""

    @contextmanager
    def noted(self) -> Iterator[None]:
        """An InputError in this block joins the list, and the work goes on after the block."""
        try:
            yield
        except InputError as error:
            self._add(error)

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not self or not (error is None or isinstance(error, InputError)):
            return
        if error is not None:
            self._add(error)
        if len(self) == 1:
            raise InputError(self[0]) from None
        more = [f"And {len(self) - MOST_LISTED:,} more."] if len(self) > MOST_LISTED else []
        several = SeveralFaults(
            "\n- ".join([f"The input has {len(self):,} faults:", *self[:MOST_LISTED], *more])
        )
        several.faults = list(self)
        raise several from None

    def _add(self, error: InputError) -> None:
        self.extend(error.faults if isinstance(error, SeveralFaults) else [str(error)])
