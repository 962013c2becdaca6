"""Turning ids and class names into positions, and matching them between tables."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pplcrowd.data.io.writing import unescape_formulas
from pplcrowd.data.notes import Where
from pplcrowd.errors import InputError

TEXT = pd.StringDtype("pyarrow")
SPREADSHEET_ERROR = r"#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)"
_WHOLE = re.compile(r"([+-]?[0-9]+)\.0+")


def to_arrow(values: pd.Series | pd.Index) -> pa.Array | pa.ChunkedArray:
    """Text values as Arrow strings, with no copy where pandas already holds them so."""
    return pa.array(values.astype(TEXT).array)


def as_text(value: Any) -> str:
    """A value as a file would spell it: 7 and 7.0 are "7"."""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def plain_index(values: Any) -> pd.Index:
    """Values, none missing, as an index of one plain type. Whole floats become integers; a mix, text."""
    if not isinstance(values, pd.Index | pd.Series | np.ndarray):
        values = pd.Index(list(values), dtype=object, tupleize_cols=False)
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    index = values.to_flat_index() if isinstance(values, pd.Index) else pd.Index(values, tupleize_cols=False)
    if isinstance(index.dtype, pd.CategoricalDtype):
        index = index.astype(index.dtype.categories.dtype)
    index = index.rename(None)
    kind = index.inferred_type
    if kind in ("string", "empty"):
        return index if index.dtype != object else index.astype(str)
    if kind == "boolean":
        return index.astype(bool)
    if kind == "integer" and (not len(index) or (index.min() >= -(2**63) and index.max() < 2**63)):
        return pd.Index(index.to_numpy(np.int64))
    if kind in ("floating", "mixed-integer-float"):
        numbers = index.to_numpy(np.float64)
        whole = (numbers == np.round(numbers)) & (np.abs(numbers) < 2**63)
        return pd.Index(numbers.astype(np.int64) if whole.all() else numbers)
    if kind == "datetime64":
        return index
    return pd.Index([as_text(value) for value in index])


def is_text(index: pd.Index) -> bool:
    return index.inferred_type == "string"


def factorize(values: pd.Series | pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Each value's position among the distinct values (-1 where missing), and those values."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and len(values):
        numbers = values.to_numpy(np.int64)
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < 4 * len(numbers):  # a look-up table is several times faster than hashing
            return drop_unused(numbers - low, pd.Index(np.arange(high - low + 1) + low))
    codes, distinct = pd.factorize(values)
    distinct = plain_index(distinct)
    if values.dtype == object and not distinct.is_unique:  # 7 and "7"
        again, distinct = pd.factorize(distinct)
        codes = recode(codes, again)
    return codes, distinct


def recode(codes: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`new[codes]`, with -1 staying -1."""
    return np.append(new, -1).astype(np.int64)[codes]


def id_order(ids: pd.Index) -> np.ndarray:
    """The order that sorts ids. Text made of digits alone sorts as numbers do."""
    if not is_text(ids):
        return np.asarray(ids.argsort())
    text = to_arrow(ids)
    if pc.all(pc.ascii_is_decimal(text)).as_py():
        keys = pa.table({"length": pc.binary_length(text), "text": text})
        return pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy().astype(int)
    return pc.sort_indices(text).to_numpy().astype(int)


def encode_ids(values: pd.Series | pd.Index, role: str, where: Where) -> tuple[np.ndarray, pd.Index]:
    """Positions into the sorted distinct ids, -1 for an empty one, and those ids."""
    try:
        codes, ids = factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"{where(0)}: {role} ids must be single values, such as text or numbers.") from error
    if not is_text(ids) and ids.is_monotonic_increasing:
        return codes.astype(np.int64, copy=False), ids.rename(role)
    order = id_order(ids)
    ids = ids[order]
    if len(ids) and is_text(ids) and ids[0] == "":
        ids, order = ids[1:], order[1:]
    rank = np.full(len(order) + 1, -1)
    rank[order] = np.arange(len(order))
    return recode(codes, rank), ids.rename(role)


def drop_unused(codes: np.ndarray, ids: pd.Index) -> tuple[np.ndarray, pd.Index]:
    used = np.zeros(len(ids), dtype=bool)
    used[codes] = True
    return (codes, ids) if used.all() else ((np.cumsum(used) - 1)[codes], ids[used])


def _text_index(index: pd.Index) -> pd.Index:
    if is_text(index) or index.dtype.kind in "iu":
        return index.astype(str)
    return pd.Index([as_text(value) for value in index], dtype=str)


def loose_ids(ids: pd.Index) -> pd.Index:
    """Text ids without what saving a file may change: outer spaces, accents' form, 7 as 7.0, =a as '=a."""
    text = pc.utf8_trim_whitespace(to_arrow(ids))
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pa.array([unicodedata.normalize("NFC", name) for name in text.to_pylist()], pa.large_string())
    if pc.any(pc.ends_with(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, r"^(-?[0-9]+)\.0$", r"\1")
    return pd.Index(pd.array(unescape_formulas(text), dtype=TEXT))


def match_ids(ids: Iterable[Any], known: pd.Index) -> np.ndarray:
    """Each id's position in `known`, or -1. The number 7 matches the text "7", but not "007"."""
    if not isinstance(ids, pd.Series | pd.Index):
        ids = pd.Series(ids if isinstance(ids, np.ndarray) else list(ids))
    codes, distinct = factorize(ids)
    known = plain_index(known)
    if distinct.dtype != known.dtype:
        distinct, known = _text_index(distinct), _text_index(known)
    first = np.flatnonzero(~known.duplicated())
    found = recode(known[first].get_indexer(distinct), first)
    if (found < 0).any() and is_text(known) and is_text(distinct):
        bare = loose_ids(known)
        alone = np.flatnonzero(~bare.duplicated(keep=False))
        again = recode(bare[alone].get_indexer(loose_ids(distinct)), alone)
        found = np.where((found < 0) & ~np.isin(again, found), again, found)
    return recode(codes, found)


def spell_class(value: Any) -> str:
    """The one spelling of a class name: "1.0" is "1", but "1.10" and "01" stay as they are."""
    text = " ".join(unicodedata.normalize("NFC", as_text(value)).replace("\x00", "").split())
    if text[:1] in "−–" and text[1:2].isdigit():
        text = "-" + text[1:]
    if re.fullmatch(r"-?[0-9](\.[0-9]+)?[eE][+-]0[0-9]", text):  # as a spreadsheet or np.savetxt writes it
        text = as_text(float(text))
    whole = _WHOLE.fullmatch(text)
    text = whole[1] if whole else text
    return "0" if text == "-0" else text


def class_key(value: Any) -> str:
    """What two spellings of one class have in common."""
    key = spell_class(unicodedata.normalize("NFKC", as_text(value))).casefold()
    # A leading apostrophe only keeps a spreadsheet from running the cell.
    return re.sub(r"^\+(?=[0-9]+$)|^'(?=[=@+-].)", "", key)


def match_classes(values: Iterable[Any], classes: Iterable[Any], exact: bool = False) -> np.ndarray:
    """Each value's position in `classes`, or -1. Unless `exact`, letter case and a trailing ".0" don't count."""
    if not isinstance(values, pd.Series | pd.Index):
        values = pd.Series(values if isinstance(values, np.ndarray) else list(values))
    codes, distinct = factorize(values)
    classes = list(classes)
    found = np.full(len(distinct), -1)
    for spell in (
        as_text,
        lambda value: as_text(value).strip(),
        *(() if exact else (spell_class, class_key)),
    ):
        positions: dict[str, int] = {}
        for position, name in enumerate(classes):
            key = spell(name)
            positions[key] = -1 if key in positions else position
        for at in np.flatnonzero(found < 0):
            found[at] = positions.get(spell(distinct[at]), -1)
    return recode(codes, found)


def as_numbers(names: Any) -> np.ndarray:
    """Each name as a number, or NaN where it is none."""
    numbers = np.asarray(pd.to_numeric(np.asarray(names, dtype=object), errors="coerce"), dtype=float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def class_order(names: pd.Index) -> np.ndarray:
    """The order that sorts class names: by value when all of them are numbers."""
    order = np.asarray(names.argsort())
    if is_text(names) and not np.isnan(numbers := as_numbers(names[order])).any():
        return order[np.argsort(numbers, kind="stable")]
    return order


def class_array(names: pd.Index) -> np.ndarray:
    """Class names as scikit-learn holds them: numbers in their own type, text as objects."""
    return names.to_numpy(object if is_text(names) else None, copy=True)


def refuse_rounded_ids(codes: np.ndarray, ids: pd.Index, where: Where) -> None:
    """Refuse ids such as 1.23457E+17 and #NAME?: a spreadsheet has changed them, so different ones may look alike."""
    if is_text(ids):
        pattern = rf"^([0-9]([.,][0-9]+)?[eE]\+[0-9]{{2}}|{SPREADSHEET_ERROR})$"
        damaged = pc.index(pc.match_substring_regex(to_arrow(ids), pattern), True).as_py()
        if damaged >= 0:
            raise InputError(
                f"{where(int(np.argmax(codes == damaged)))}: this row's {ids.name} id, {ids[damaged]!r}, was "
                "rounded or lost by a spreadsheet. Export the file again with the ids formatted as text."
            )
