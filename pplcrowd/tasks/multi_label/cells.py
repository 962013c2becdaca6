"""From the cells of a label column to sets of tags: what is missing, merged or refused."""

import json
import re
from collections import Counter

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.ids import (
    SPREADSHEET_ERROR,
    TEXT,
    as_numbers,
    as_text,
    class_key,
    factorize,
    match_classes,
)
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.io.numerals import NULL_WORDS
from pplcrowd.data.label_values import NEVER_A_CLASS, Distinct, name_classes, report_merges
from pplcrowd.data.notes import warn
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.multi_label.tag_sets import as_classes, split_tags

_FORM = 'Write tags as a|b or as ["a", "b"], and [] for none of them.'
JOINTS = r"\s*[\n;,]\s*|(?<=\w)#(?=[^\W\d])"
"""What else people and tools put between tags."""

Sets = dict[int, list[str]]
"""The tags in each distinct cell that holds an answer, by its position in `Distinct.names`."""


def read_sets(column: Answers, rules: ReadOptions) -> tuple[Distinct, Sets]:
    values = column.values
    if values.dtype == object or isinstance(values.dtype, pd.ArrowDtype):
        values = values.astype(object).map(_as_cell)
    found = Distinct(*factorize(values), column)
    texts = [as_text(name).strip() for name in found.names]
    found.kept &= np.array([text != "" for text in texts], dtype=bool)
    if rules.missing_values:
        found.leave_out(match_classes(found.names, rules.missing_values, rules.exact) >= 0, "as asked")
    empty = np.array([text.lower() in NEVER_A_CLASS for text in texts], dtype=bool)
    found.leave_out(empty, "because programs write it for an empty cell")
    sets, failed = {}, re.compile(SPREADSHEET_ERROR)
    for at in np.flatnonzero(found.kept).tolist():
        if failed.fullmatch(texts[at]):
            raise InputError(f"{found.where(at)}: {texts[at]!r} is a failed calculation, not a label.")
        try:
            sets[at] = split_tags(texts[at])
        except ValueError:
            raise InputError(
                f"{found.where(at)}: {texts[at][:80]!r} is not a list of tags, which --task multi-label needs. {_FORM}"
            ) from None
    return found, sets if rules.exact else _split_joined(sets, texts, rules, column.notes)


def _split_joined(sets: Sets, texts: list[str], rules: ReadOptions, notes: list[str]) -> Sets:
    """Split cells such as "dog, cat", where the other cells or the tags given show that its parts are tags."""
    plain = [at for at in sets if texts[at][0] not in "[{"]
    parts = {tag: list(filter(None, re.split(JOINTS, tag))) for at in plain for tag in sets[at]}
    times = Counter(key for each in parts.values() for key in set(map(class_key, each)))
    listed = None if rules.classes is None else set(map(class_key, _listed_tags(rules)))
    has_own_form = len(plain) < len(sets) - ("[]" in texts) or any(len(each) > 1 for each in sets.values())

    def is_joined(tag: str) -> bool:
        if listed is not None:
            return class_key(tag) not in listed and listed.issuperset(map(class_key, parts[tag]))
        return "\n" in tag or (all if has_own_form else any)(
            times[class_key(part)] > 1 for part in parts[tag]
        )

    joined = [tag for tag, each in parts.items() if len(each) > 1 and is_joined(tag)]
    if not joined:
        return sets
    notes.append(f"Read cells such as {some(joined, 2)} as several tags. --exact-labels keeps them whole.")
    # A file that joins tags with line breaks or semicolons may have commas within them.
    joint = next(each for each in "\n;,#" if any(each in tag for tag in joined))
    split = (
        parts
        if has_own_form or listed
        else {tag: [*filter(None, map(str.strip, tag.split(joint)))] for tag in parts}
    )
    whole = set(parts) - set(joined) if has_own_form or listed else ()
    return sets | {
        at: [one for tag in sets[at] for one in ([tag] if tag in whole else split[tag])] for at in plain
    }


def one_row_each(answers: Answers, rules: ReadOptions) -> Answers:
    """In a table with a row for each ticked tag, one person's rows for an item become one answer."""
    keys, cells = answers.table.filter(["item", "annotator"]), answers.table["label"].astype(TEXT).fillna("")
    if cells.str.contains(r"\||^\s*[\[{(][^\]]").any() or not (again := keys.duplicated().to_numpy()).any():
        return answers
    is_tag = (
        (cells != "")
        & ~cells.str.lower().isin(NEVER_A_CLASS)
        & (match_classes(cells, rules.missing_values) < 0)
    )
    group = keys.groupby(list(keys), sort=False, dropna=False, observed=True).ngroup()
    joined = cells[is_tag & (cells != "[]")].groupby(group).agg(lambda tags: "|".join(sorted(set(tags))))
    first = np.flatnonzero(~again)
    answers.notes.append(
        f"Read {answers.source} as a row for each tag, so one annotator's rows for an item are one set."
    )
    return answers.take(first, label=joined.reindex(group[first]).fillna(pd.Series(cells[first].array)).array)


def _as_cell(value: object) -> object:
    if isinstance(value, str) or not pd.api.types.is_list_like(value):
        return value
    return json.dumps(value if isinstance(value, dict) else list(value), default=_plain)  # type: ignore[call-overload]


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def encode_sets(column: Answers, rules: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, -1 where the annotator did not see the item, and the classes."""
    found, sets = read_sets(column, rules)
    times: Counter[str] = Counter()
    for at, n in zip(sets, found.counts[found.kept].tolist(), strict=True):
        for tag in sets[at]:
            times[tag] += n
    limits.check_classes(
        len(times), f"{column.where(0)}: this column", "Name the right one with --label-column."
    )

    def where(tag: str) -> str:
        return column.where(int(np.argmax(np.isin(found.codes, [at for at in sets if tag in sets[at]]))))

    spellings = list(times)
    tags = list(name_classes(times, rules.exact)) if rules.classes is None else _listed_tags(rules)
    place = dict(zip(spellings, match_classes(spellings, tags, rules.exact).tolist(), strict=True))
    if unlisted := [tag for tag in spellings if place[tag] < 0]:
        raise InputError(
            f"{where(unlisted[0])}: the tag {unlisted[0]!r} is not among those given ({some(tags, 12)}). Add it to "
            f"--classes, or pass --missing if it means no answer. {_FORM}"
        )
    if rules.classes is None and not rules.exact and (fault := _other_kind(times, sets)):
        raise InputError(f"{where(fault[0])}: {fault[1]} If these are the tags, pass --exact-labels.")
    report_merges(place, [tags[at] for at in place.values()], column.notes)
    doubtful = [tag for tag in tags if class_key(tag) in NULL_WORDS or class_key(tag).startswith("none of ")]
    if doubtful and rules.classes is None and not rules.settled:
        warn(
            column.notes,
            f"Kept {some(doubtful)} as a tag. If it means none of the tags, write [] in its place. If it means that "
            "the item was not seen, pass it with --missing.",
        )
    codes, classes = as_classes(tags, (tuple(sorted({place[tag] for tag in each})) for each in sets.values()))
    by_cell = np.full(len(found.names) + 1, -1)
    by_cell[list(sets)] = codes
    return by_cell[found.codes], classes


def _listed_tags(rules: ReadOptions) -> list[str]:
    if not pd.api.types.is_list_like(rules.classes):
        raise InputError(f"classes must be a list of the tags, not {rules.classes!r}.")
    tags = [as_text(tag).strip() for tag in rules.classes]  # type: ignore[union-attr]
    if "" in tags or len(set(tags)) < len(tags):
        raise InputError(f"--classes (classes=) must name each tag once, and it has {some(tags, 12)}.")
    return tags


def _other_kind(times: Counter[str], sets: Sets) -> tuple[str, str] | None:
    """A tag which shows that the column holds something else, and the sentences that say what."""
    tags = list(times)
    known = {class_key(tag) for tag in tags}
    several = any(len(each) > 1 for each in sets.values())
    if not several and (joined := [tag for tag in tags if re.search("[,;]", tag)]):
        return joined[0], f"{joined[0]!r} could be one tag or several. {_FORM}"
    numbers = as_numbers(tags)
    if not several and len(fractions := np.flatnonzero(numbers % 1 > 0)) > len(tags) / 2:
        tag = tags[fractions[0]]
        return (
            tag,
            f"{tag!r} is a number, not a set of tags. For ratings, use --task regression or --task ordinal.",
        )
    if not several and (known == {"0", "1"} or known == {"true", "false"}):
        return tags[0], (
            f"every label is {tags[0]!r} or {tags[1]!r}, but --task multi-label takes the names of the tags that one "
            f"annotator ticked, and not a column or a row for each tag. {_FORM}"
        )
    if len(tags) > 20 and len(tags) > 0.6 * times.total():
        return tags[0], (
            f"{len(tags):,} different tags in {times.total():,} ticks ({some(tags, 3)}) look like free text or ids. "
            "Name the right column with --label-column."
        )
    return None
