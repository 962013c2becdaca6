"""A figure in the words of its task: the answer to one of the questions that the report opens with."""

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


def complement(figure: Figure, times: float = 1) -> Figure:
    """What is wrong, from the share that is right: as a share, or as a count among `times` things."""
    value, low, high = (times * (1 - each) for each in (figure.value, figure.high, figure.low))
    return Figure(figure.name, value, low, high, figure.basis)
