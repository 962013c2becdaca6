"""Numbers as people and spreadsheets spell them: 0,5 and 1 234.5 and 50% and (3)."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from babel.numbers import parse_decimal

from pplcrowd.data.ids import to_arrow
from pplcrowd.data.notes import Faults, Where, where_in
from pplcrowd.errors import InputError

NULL_WORDS = frozenset(
    {"na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "<na>", "\\n", "?", "-", "–", "—", "."}
)

_SIGNS = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": " ", "'": " "})
_FULL_WIDTH = {code + 0xFEE0: code for code in b"0123456789.,+-%"}
_DRESSED = re.compile(
    r"(\(?)([+-]?) ?[$€£¥]? ?([+-]?)([0-9.,][0-9., ]*?)([eE][+-]?[0-9]+)? ?([%$€£¥]?)(\)?)(-?)"
)
_LOCALES = {".": ("en_US", "en_IN"), ",": ("de_DE",)}  # between them, each way of grouping digits
_EITHER = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # a decimal mark, or a thousands mark


def parse_number(text: str, mark: str) -> float | None:
    """The number that `text` spells when `mark` is the decimal mark, or None."""
    text = text.translate(_SIGNS).translate(_FULL_WIDTH).strip()
    match = _DRESSED.fullmatch(text) if len(text) < 400 else None
    if match is None:
        return float(text) if re.fullmatch(r"[+-]?inf(inity)?", text, re.IGNORECASE | re.ASCII) else None
    opened, sign, late_sign, digits, exponent, unit, closed, last_sign = match.groups()
    signs = opened + sign + late_sign + last_sign
    if bool(opened) != bool(closed) or len(signs) > 1:
        return None
    for locale in _LOCALES[mark]:
        with suppress(ValueError):
            number = parse_decimal(digits.replace(" ", "," if mark == "." else "."), locale, strict=True)
            value = float(f"{number:f}{exponent or ''}")
            value = float(f"{value / 100:.15g}") if unit == "%" else value
            return -value if signs in ("-", "(") else value
    return None


def as_number(text: str) -> float | None:
    """The number that `text` spells with either decimal mark, to tell numbers from words."""
    number = parse_number(text, ".")
    return parse_number(text, ",") if number is None else number


def decimal_mark(table: pd.DataFrame) -> str | None:
    """The decimal mark that a table's first rows prove, else the one that its dialect implies, else None."""
    cells = dict.fromkeys(map(str, table.iloc[:200, :200].to_numpy(object).ravel()))
    texts = [text for text in cells if "." in text or "," in text][:2000]
    fitting = [[mark for mark in ".," if parse_number(text, mark) is not None] for text in texts]
    marks = {fits[0] for fits in fitting if len(fits) == 1}
    if len(marks) == 1:
        return marks.pop()
    return "," if table.attrs.get("separator") == ";" and not marks else None


def _plain_numbers(text: pd.Series, mark: Callable[[], str | None]) -> np.ndarray | None:
    """The usual case, which Arrow reads a hundred times faster: digits with one decimal mark and no grouping."""
    cells = to_arrow(text)
    cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(["", *NULL_WORDS], cells.type)), None, cells)
    point, comma = (pc.match_substring(cells, sign) for sign in ".,")
    has_point, has_comma = pc.any(point).as_py(), pc.any(comma).as_py()
    marked = cells.filter(comma if has_comma else point)[:2000]
    doubtful = len(marked) and pc.all(pc.match_substring_regex(marked, _EITHER)).as_py()
    if (has_point and has_comma) or (doubtful and (has_comma or mark() == ",")):
        return None
    with suppress(pa.ArrowInvalid):
        return np.array(pc.replace_substring(cells, ",", ".").cast(pa.float64()))
    return None


def parse_numbers(
    text: pd.Series, where: Where, mark: Callable[[], str | None], required: bool = True, advice: str = ""
) -> np.ndarray | None:
    """Text as numbers, NaN where empty or a word such as NA. `mark` is asked only if the text leaves it open."""
    if (plain := _plain_numbers(text, mark)) is not None:
        return plain
    codes, distinct = pd.factorize(text.fillna(""))
    words = [word.strip() for word in distinct]
    blank = np.array([not word or word.casefold() in NULL_WORDS for word in words], dtype=bool)
    readings = {m: np.array([parse_number(word, m) for word in words], dtype=float) for m in ".,"}
    fits = {m: ~np.isnan(reading) for m, reading in readings.items()}

    def cell(at: Any) -> str:
        return f"{where(int(np.argmax(codes == at)))}: {words[at][:60]!r}"

    wrong = ~(blank | fits["."] | fits[","])
    if wrong.any():
        n_numbers = (~blank & ~wrong).sum()
        if not required and (n_numbers < 5 or n_numbers < 4 * wrong.sum()):
            return None
        advice = advice or "Correct it, or leave the cell empty."
        with Faults() as faults:
            faults += [f"{cell(at)} is not a number. {advice}" for at in np.flatnonzero(wrong)[:3]]
    only = {".": fits["."] & ~fits[","], ",": fits[","] & ~fits["."]}
    if only["."].any() and only[","].any():
        raise InputError(
            f"{cell(only[','].argmax())} has a decimal comma, but {cell(only['.'].argmax())} has a decimal point. "
            "Use one of them."
        )
    chosen = "." if only["."].any() else "," if only[","].any() else None
    either = fits["."] & fits[","] & (readings["."] != readings[","])
    if chosen is None and either.any():
        chosen = mark()
        commas = any("," in words[at] for at in np.flatnonzero(either))
        if (chosen is None and commas) or (chosen == "," and not commas):
            at = int(np.argmax(either))
            raise InputError(
                f"{cell(at)} could be {readings['.'][at]:g} or {readings[','][at]:g}. "
                "Save the numbers with a decimal point and no thousands separator."
            )
    return readings[chosen or "."][codes]


def to_numbers(column: Any, table: pd.DataFrame, *, required: bool = True) -> Any:
    """A column of `read_table` (its name, or the Series) as a float64 array, NaN where empty or NA.

    A cell that is no number is an error that names its row. With `required=False`, a column of
    words gives None; a column of numbers with a few words among them is still an error.
    """
    text = column if isinstance(column, pd.Series) else table[column]
    text.attrs = table.attrs
    return parse_numbers(text, where_in(text, text.name), lambda: decimal_mark(table), required)
