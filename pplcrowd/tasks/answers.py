"""A figure in the words of its task: the answer to one of the questions that the report opens with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pplcrowd.results.figures import Figure
from pplcrowd.wording import short

WRONG, NEW_ITEMS = "How much is wrong", "On new items"
_SAID_ROWS = 6


def share_text(share: float) -> str:
    return f"{share:.1%}"


@dataclass(frozen=True)
class Row:
    """One of several figures of a kind, such as the share of one class."""

    name: str
    value: str
    interval: str
    bar: tuple[float, ...]
    """The value and the ends of its interval, as fractions of a full bar."""

    @classmethod
    def of(
        cls, name: object, ends: Sequence[float], text: Callable[[float], str], span: Sequence[float] = (0, 1)
    ) -> "Row":
        """`ends` are the value and its interval's two ends, and `span` the values of an empty and a full bar."""
        value, low, high = ends
        bar = tuple(min(1.0, max(0.0, (each - span[0]) / ((span[1] - span[0]) or 1))) for each in ends)
        return cls(str(name), text(value), f"{text(low)} to {text(high)}", bar)


@dataclass(frozen=True)
class Answer:
    """It has one figure, or `rows`, or only a `remark` on why there is none."""

    question: str
    value: str = ""
    meaning: str = ""
    """The rest of the sentence that `value` begins."""
    interval: str = ""
    basis: str = ""
    """`GOLD` or `MODEL`, or "" where there is no figure."""
    rows: Sequence[Row] = ()
    remark: str = ""

    @classmethod
    def of(
        cls, question: str, figure: Figure, text: Callable[[float], str], meaning: str, remark: str = ""
    ) -> "Answer":
        interval = f"{text(figure.low)} to {text(figure.high)}"
        return cls(question, text(figure.value), meaning, interval, figure.basis, remark=remark)

    def sentence(self) -> str:
        if self.value:
            return f"{self.value} [{self.interval}] {self.meaning}."
        if not self.rows:
            return self.remark
        parts = [f"“{short(row.name, 24)}” {row.value} [{row.interval}]" for row in self.rows[:_SAID_ROWS]]
        more = f", and {len(self.rows) - len(parts):,} more" if len(self.rows) > len(parts) else ""
        return f"{self.question}: {', '.join(parts)}{more}."


def complement(right: Figure) -> Figure:
    """The share that is wrong."""
    return Figure(right.name, 1 - right.value, 1 - right.high, 1 - right.low, right.basis)


def wrong_among(right: Figure, n: float) -> Figure:
    """How many of `n` things are wrong. The interval is rounded outwards, so that it never claims too much."""
    wrong = complement(right)
    low, high = math.floor(n * wrong.low + 1e-6), math.ceil(n * wrong.high - 1e-6)
    return Figure(wrong.name, n * wrong.value, low, high, wrong.basis)
