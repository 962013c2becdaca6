"""From the values in a label column to classes or numbers: what is missing, merged or refused."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.ids import (
    SPREADSHEET_ERROR,
    as_numbers,
    as_text,
    class_array,
    class_key,
    class_order,
    factorize,
    is_text,
    match_classes,
    plain_index,
    recode,
    spell_class,
)
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.io.json_records import parse_cell
from pplcrowd.data.io.numerals import NULL_WORDS, parse_number, parse_numbers
from pplcrowd.data.notes import Faults, Where, count, warn
from pplcrowd.errors import InputError, some

NOT_CLASSES = "Name the right column with --label-column, or use --task regression for ratings."


class Distinct:
    """The distinct values of a label column. All the work is done on these, not on the rows."""

    def __init__(self, codes: np.ndarray, names: pd.Index, column: Answers) -> None:
        self.codes, self.names, self.column = codes, names, column
        self.counts = np.bincount(codes + 1, minlength=len(names) + 1)[1:]
        self.kept = np.ones(len(names), dtype=bool)

    def where(self, at: int | np.integer) -> str:
        return self.column.where(int(np.argmax(self.codes == at)))

    def amount(self, chosen: np.ndarray) -> str:
        return (
            f"{some(sorted(map(as_text, self.names[chosen])))} ({count(self.counts[chosen].sum(), 'cell')})"
        )

    def leave_out(self, chosen: np.ndarray, reason: str) -> None:
        chosen = chosen & self.kept
        if chosen.any():
            self.column.notes.append(f"Read {self.amount(chosen)} as missing, {reason}.")
            self.kept &= ~chosen


def multi_label_error(place: str, answer: Any) -> InputError:
    return InputError(
        f"{place}: {str(answer)[:80]!r} holds several answers. If annotators could tick several, pass "
        "--task multi-label; else keep one answer."
    )


def refuse_other_answers(found: Distinct, keys: list[str], n_classes: int) -> None:
    """Refuse ticked lists, measurements and free text. Listing the classes, or exact labels, overrides this."""
    kept = np.flatnonzero(found.kept)
    known = {keys[at] for at in kept}
    for at in kept:
        for separator in "|;,#\n":
            parts = [class_key(part) for part in as_text(found.names[at]).split(separator)]
            alone = [part in known for part in parts]
            # A comma may be part of a name, and so may the # of "C#" and "type #1".
            is_joint = separator not in ",#" or (
                separator == "#" and all(part[:1].isalpha() for part in parts)
            )
            if len(parts) > 1 and (all(alone) or (is_joint and any(alone))):
                raise multi_label_error(found.where(at), found.names[at])

    n_labels = found.counts[kept].sum()
    numbers = [parse_number(key, ".") for key in known]
    fractions = sum(number is not None and number % 1 != 0 for number in numbers)
    words = np.mean([len(key.split()) for key in known])
    scattered = n_classes > 0.6 * n_labels
    if fractions > n_classes / 2 and (n_classes > 20 or (scattered and n_classes > 6)):
        kind = "continuous numbers"
    elif (scattered and n_classes > (8 if words > 3 else 50)) or (
        words > 3 and n_classes > 50 and (found.counts[kept] == 1).mean() > 0.5
    ):
        kind = "free text or ids" if None in numbers else "measurements or ids"
    else:
        return
    raise InputError(
        f"{found.where(kept[0])}: {n_classes:,} different values in {n_labels:,} labels ({some(found.names[kept], 3)}) "
        f"look like {kind}, not classes. {NOT_CLASSES} If they are classes, pass --exact-labels."
    )


def warn_of_typos(found: Distinct, keys: list[str]) -> None:
    """Point out classes that are kept apart but may be slips: "cat." beside "cat", a rare word among numbers."""
    spellings: dict[str, set[str]] = defaultdict(set)
    for at in np.flatnonzero(found.kept):
        if not re.search("[0-9]", keys[at]) and (
            letters := re.sub(r"[\s_.,!'’]|(?<=\w)-(?=\w)", "", keys[at])
        ):
            spellings[letters].add(keys[at])
    alike = sorted(key for group in spellings.values() if len(group) > 1 for key in group)
    if alike:
        warn(
            found.column.notes,
            f"Kept apart classes that differ only in punctuation or spaces: {some(alike, 8)}.",
        )
    numbers = found.kept & np.array(
        [key[-1:].isdigit() and parse_number(key, ".") is not None for key in keys]
    )
    words = found.kept & ~numbers & ~np.isin(keys, list(NULL_WORDS))
    if 0 < found.counts[words].sum() < found.counts[numbers].sum() / 20:
        warn(
            found.column.notes,
            f"Kept {found.amount(words)} as a class, though the other labels are numbers. "
            "If it means no answer, pass it with --missing.",
        )


NEVER_A_CLASS = frozenset({"nan", "#n/a", "<na>", "\\n"})  # only programs write these, for no value
_CODES = [int(digit * n + last) for n in range(5) for digit, last in ("77", "88", "97", "98", "99")]
_OFTEN_A_CLASS = frozenset({"none", "-1", "-", "?", "."})


def encode_classes(column: Answers, rules: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """Class indices, -1 where missing, and the classes."""
    found = _distinct(column)
    if len(found.names):
        limits.check_classes(len(found.names), f"{column.where(0)}: this column", NOT_CLASSES)
    with Faults() as faults:
        return _classes(found, rules, faults)


def _distinct(column: Answers) -> Distinct:
    try:
        codes, names = factorize(column.values)
    except (TypeError, NotImplementedError):  # lists, as from tick boxes
        cells = [_from_list(cell, column.where, at) for at, cell in enumerate(column.values)]
        codes, names = factorize(pd.Series(cells, dtype=object))
    return Distinct(codes, names, column)


def _from_list(cell: Any, where: Where, at: int) -> Any:
    if isinstance(cell, dict) and set(cell) == {"choices"}:
        cell = cell["choices"]
    if isinstance(cell, dict):
        raise InputError(f"{where(at)}: {str(cell)[:80]!r} is not a single label. {NOT_CLASSES}")
    if not pd.api.types.is_list_like(cell):
        return cell
    answers = list(cell)
    if len(answers) > 1 and not isinstance(answers[0], dict):
        raise multi_label_error(where(at), answers)
    return _from_list(answers[0], where, at) if answers else None


def only_answer(text: str, where: Where, at: int) -> str:
    """The answer inside a cell such as ["cat"] or "cat" with its quotes."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}", '""') or len(text) > 10_000:
        return text
    try:
        cell = parse_cell(text)
    except ValueError:
        return text
    answer = _from_list(cell, where, at)
    return "" if answer is None else as_text(answer).strip()


def encode_numbers(column: Answers, rules: ReadOptions, advice: str = "") -> np.ndarray:
    """The numbers given, NaN where missing. `advice` says what to do about a cell that is no number."""
    found = _distinct(column)
    names = found.names
    if rules.missing_values:
        found.leave_out(match_classes(names, rules.missing_values) >= 0, "as asked")
    if is_text(names):
        found.leave_out(
            np.asarray(names.str.strip().str.lower().isin(NULL_WORDS)), "because labels are numbers"
        )
        advice = advice or (
            f"The task {rules.task} needs numbers: pass --missing if it means no answer, or use another --task."
        )
        text = pd.Series(names).where(found.kept, "")
        numbers = np.asarray(parse_numbers(text, found.where, column.mark, advice=advice))
    elif names.dtype.kind in "biuf" or not len(names):
        numbers = np.where(found.kept, names.to_numpy(float), np.nan)
    else:
        raise InputError(f"{found.where(0)}: {names[0]} is not a number, which the task {rules.task} needs.")
    if np.isinf(numbers).any():
        raise InputError(f"{found.where(int(np.argmax(np.isinf(numbers))))}: a label cannot be infinite.")
    numbers = np.where(_leave_out_codes(found, numbers, rules), np.nan, numbers)
    negative = numbers < 0
    if not rules.settled and negative.any() and (numbers[negative] == -1).all() and (numbers > 0).any():
        _keep_doubtful(found, negative, "number")
    return np.append(numbers, np.nan)[found.codes]


def _leave_out_codes(found: Distinct, numbers: np.ndarray, rules: ReadOptions) -> np.ndarray:
    """Which numbers are such as -99 or 99, far from a scale, by which survey tools and statisticians mean no answer."""
    is_code = found.kept & np.isin(np.abs(numbers), _CODES)
    rest = numbers[found.kept & ~is_code & ~np.isnan(numbers)]
    if len(rest) < 2 or rules.classes is not None or "" in rules.missing_values:
        return np.zeros_like(is_code)
    low, high = rest.min(), rest.max()
    is_above = (
        (numbers > 7 * max(high, -low)) & (numbers > 9) & rules.kind.numeric
    )  # as a class, 99 may be "other"
    is_below = (numbers < -7 * max(high, -low)) | ((low >= 0) & (numbers < -min(high, 9)))
    is_code &= is_above | is_below
    if is_code.any():
        warn(
            found.column.notes,
            f"Read {found.amount(is_code)} as missing, because it is a usual code for no answer and the other labels "
            f"run from {low:g} to {high:g}. To keep it, pass --missing=''.",
        )
        found.kept &= ~is_code
    return is_code


def _keep_doubtful(found: Distinct, doubtful: np.ndarray, kind: str, filler: bool = False) -> None:
    """Keep values such as NA, and say so; or stop, where they may well be what fills a wide table."""
    at = int(np.argmax(np.where(doubtful, found.counts, 0)))
    name = as_text(found.names[at])
    if found.column.full_grid and (filler or found.counts[doubtful].sum() > found.counts.sum() / 2):
        raise InputError(
            f"{found.where(at)}: the table has no empty cell, so {found.amount(doubtful)} could be a {kind} or "
            f"could mean no answer. Pass --missing={name} (missing={name!r}) if it means no answer, "
            f"or --missing='' if it is a {kind}."
        )
    warn(
        found.column.notes,
        f"Kept {found.amount(doubtful)} as a {kind}. If it means no answer, pass --missing={name}.",
    )


def _settle_missing(found: Distinct, keys: list[str], rules: ReadOptions) -> None:
    """Decide whether NA, None, -1 and the like are classes."""
    doubtful = found.kept & np.array([key in NULL_WORDS or key == "-1" for key in keys], dtype=bool)
    if rules.settled or not doubtful.any():
        return
    if rules.classes is not None:
        unlisted = match_classes(found.names, rules.classes, rules.exact) < 0
        found.leave_out(doubtful & unlisted, "because it is not among the classes given")
        return
    others = [parse_number(key, ".") for key, use in zip(keys, found.kept & ~doubtful, strict=True) if use]
    numbers = {number for number in others if number is not None}
    minus_one = np.array([key == "-1" for key in keys])
    found.leave_out(np.isin(keys, list(NEVER_A_CLASS)), "because programs write it for an empty cell")
    if others and None not in others:
        found.leave_out(doubtful & ~minus_one, "because the other labels are numbers")
        if min(numbers) < 0 or numbers == {1}:  # a scale such as -2..2, or -1 and +1
            doubtful &= ~minus_one
        elif found.column.full_grid and max(numbers) > 1 and minus_one[doubtful].all():
            reason = (
                "as it fills a table of class numbers with no empty cell (--missing='' keeps it as a class)"
            )
            found.leave_out(minus_one, reason)
            if found.counts[minus_one].sum() < found.counts.sum() / 2:
                warn(found.column.notes, found.column.notes.pop())
        elif numbers == {0, 1} and not found.column.full_grid and minus_one[doubtful & found.kept].any():
            found.column.notes.append(f"Kept {found.amount(minus_one)} as a class, beside 0 and 1.")
            doubtful &= ~minus_one
    if "+" in keys:
        doubtful &= np.array(keys) != "-"
    doubtful &= found.kept
    if doubtful.any():
        _keep_doubtful(found, doubtful, "class", not np.isin(keys, list(_OFTEN_A_CLASS))[doubtful].all())


def _classes(found: Distinct, rules: ReadOptions, faults: Faults) -> tuple[np.ndarray, np.ndarray]:
    column = found.column
    if is_text(found.names):
        texts = [
            name.strip() if rules.exact else only_answer(name, found.where, at)
            for at, name in enumerate(found.names)
        ]
        decimal = [re.fullmatch(r"[+-]?[0-9]+,[0-9]+", text) is not None for text in texts]
        if not rules.exact and any(decimal) and _has_decimal_commas(texts, decimal, column):
            texts = [
                text.replace(",", ".") if comma else text for text, comma in zip(texts, decimal, strict=True)
            ]
        if rules.kind.numeric and not rules.exact:
            texts = list(map(_by_value, texts))
        found.names = pd.Index(texts, dtype=str)
        found.kept &= np.asarray(found.names != "")
    if rules.missing_values:
        found.leave_out(match_classes(found.names, rules.missing_values, rules.exact) >= 0, "as asked")
    keys = [class_key(name) for name in found.names]
    for at in np.flatnonzero(found.kept):
        if re.fullmatch(SPREADSHEET_ERROR, as_text(found.names[at])) or found.names[at] in (np.inf, -np.inf):
            faults.append(f"{found.where(at)}: {found.names[at]!r} is a failed calculation, not a label.")
            found.kept[at] = False
    _settle_missing(found, keys, rules)
    if not np.isnan((numbers := as_numbers(found.names))[found.kept]).any() and not rules.exact:
        _leave_out_codes(found, numbers, rules)
    kept = np.flatnonzero(found.kept)

    times: Counter[Any] = Counter()
    for at in kept:
        times[found.names[at]] += found.counts[at]
    classes = name_classes(times, rules.exact) if rules.classes is None else given_classes(rules)
    position = np.where(found.kept, match_classes(found.names, classes, rules.exact), -1)
    if (unknown := found.kept & (position < 0)).any():
        raise InputError(
            f"{found.where(int(np.argmax(unknown)))}: {found.amount(unknown)} is not among the classes "
            f"given ({some(classes, 12)}). Add it to --classes, or pass --missing if it means no answer."
        )
    if rules.classes is None and not rules.exact and len(kept):
        refuse_other_answers(found, keys, len(classes))
        warn_of_typos(found, keys)
    report_merges(found.names[kept], classes[position[kept]], column.notes)
    return recode(found.codes, position), class_array(classes)


def name_classes(times: Counter[Any], exact: bool) -> pd.Index:
    """The classes in order. The commonest spelling names each; of equally common ones, the last (lower case)."""
    groups: dict[Any, Counter[Any]] = defaultdict(Counter)
    for name, n in times.items():
        spelt = spell_class(name) if isinstance(name, str) and not exact else name
        groups[spelt if exact else class_key(name)][spelt] += n
    classes = plain_index(max(group, key=lambda name: (group[name], name)) for group in groups.values())
    return classes[class_order(classes)]


def _by_value(name: Any) -> Any:
    """A level's one spelling. On a scale, 1.50 is 1.5 and 01 is 1."""
    is_number = isinstance(name, str) and re.fullmatch(r"[+-]?[0-9]{0,12}\.?[0-9]{1,15}", name)
    return as_text(float(name)) if is_number else name


def _has_decimal_commas(texts: list[str], decimal: list[bool], column: Answers) -> bool:
    """Whether "1,5" is one and a half, and not two ticked answers."""
    parts = {
        part for text, comma in zip(texts, decimal, strict=True) if comma for part in text.split(",")[1:]
    }
    return column.mark() == "," and (parts <= {"0", "00", "5", "50"} or not parts <= set(texts))


def given_classes(rules: ReadOptions) -> pd.Index:
    if not pd.api.types.is_list_like(rules.classes):
        raise InputError(f"classes must be a list of class names, not {rules.classes!r}.")
    listed: Any = rules.classes
    classes = plain_index(map(_by_value, listed) if rules.kind.numeric and not rules.exact else listed)
    limits.check_classes(len(classes), "The list of classes")
    if classes.has_duplicates:
        raise InputError(f"The classes given name {some(classes[classes.duplicated()])} twice.")
    return classes


def report_merges(spellings: Iterable[Any], classes: Iterable[Any], notes: list[str]) -> None:
    """Warn of the spellings that were read as a class of another name."""
    pairs = {(as_text(one), as_text(other)) for one, other in zip(spellings, classes, strict=True)}
    if merged := sorted(
        f"{one!r} as {other!r}" for one, other in pairs if spell_class(one) != spell_class(other)
    ):
        listed = ", ".join(merged[:8]) + (", ..." if len(merged) > 8 else "")
        advice = "--exact-labels keeps them apart."
        warn(notes, f"Merged labels that differ only in letter case or sign: read {listed}. {advice}")
