"""From any table to a long one: finding what its columns are, and reading those of a row per label."""

import re
from itertools import combinations
from typing import Any

import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.ids import TEXT, as_text
from pplcrowd.data.io.answers import Answers, anonymous, check_headers, counted, stacked, unlisted
from pplcrowd.data.io.cells import (
    are_ticks,
    as_list,
    first_cell,
    flattened,
    has_lists,
    parsed,
    sample_values,
    ticked,
)
from pplcrowd.data.io.columns import (
    CONTENT_HEADERS,
    PLURALS,
    PROMPT_HEADERS,
    REMARK_HEADERS,
    TIME_HEADERS,
    ReadOptions,
    find_column,
    find_columns,
    flag,
    header_key,
    is_nameless,
    is_truth,
    is_usual,
    joined_ids,
    unclear,
)
from pplcrowd.data.io.survey import from_survey
from pplcrowd.data.io.tallies import class_columns, is_count_header
from pplcrowd.data.io.wide import from_wide_table
from pplcrowd.data.notes import source_of, warn
from pplcrowd.errors import InputError, some
from pplcrowd.registry import TASKS, label_kind

Found = dict[str, list[Any]]
"""The columns of each role. A role that the table lacks has none."""
_DESCRIBES = CONTENT_HEADERS.union(REMARK_HEADERS, PROMPT_HEADERS, TIME_HEADERS, {"language", "lang", "turn"})
_OCCASION = re.compile(
    "round|trial|repe|repl|session|time|date|wave|pass|attempt|batch|run|seed|sample|order|day"
)


def from_table(table: pd.DataFrame, options: ReadOptions) -> Answers:
    """The answers in a table of any layout. Its headers tell which, unless the user did."""
    check_headers(table)
    limits.check_labels(len(table), source_of(table))
    layout = options.layout
    if layout not in (None, "long") and {"item", "annotator", "label"} <= set(map(header_key, table.columns)):
        raise InputError(
            f"{source_of(table)} has the columns item, annotator and label, so leave out --layout."
        )
    table = flattened(table, options)
    if layout == "survey":
        return from_survey(table, options)
    if layout == "wide" and not options.kind.further_columns:
        return from_wide_table(table, options)
    levels = [name for name in table.index.names if name is not None and name not in table.columns]
    long = table.reset_index(levels) if levels else table
    found = _find_roles(long, options)
    if layout != "long" and not (found["annotator"] or options.kind.further_columns):
        if (
            not found["label"]
            and _other_task(table, options)
            and any("winner" in header_key(n) for n in table)
        ):
            _check_found(table, found, [], options)
        if classes := class_columns(long, found, options):
            return from_wide_table(table, options, classes)
        if not found["label"] or (len(found["label"]) > 1 and not _is_one_answer(long, found, options)):
            return from_wide_table(table, options)
    if not (found["item"] or found["annotator"]):
        found["item"] = [name for name in long.columns[:1] if is_nameless(name)] or levels[:1]
    return _from_rows(long, found, options)


def _find_roles(table: pd.DataFrame, options: ReadOptions) -> Found:
    kind = options.kind
    named = {"item": None if kind.further_columns else options.item, "annotator": options.annotator}
    found = {role: find_columns(table, role, wanted) for role, wanted in named.items()}
    label = find_columns(table, "label", options.label)
    if "*" not in str(options.label) and not set(label).isdisjoint(found["item"] + found["annotator"]):
        raise InputError("The item, the annotator and the label must come from different columns.")
    if kind.further_columns:
        found |= _further_columns(table, options, label + found["annotator"])

    def usual(role: str, **more: Any) -> list[Any]:
        taken = [name for names in found.values() for name in names] + (
            [] if "*" in str(options.label) else label
        )
        name = find_column(table, role, taken=[*taken, *more.pop("taken", ())], **more)
        return [] if name is None else [name]

    found["item"] = found["item"] or usual("item")
    single = [name for name, cells in table.iloc[:, :200].items() if not has_lists(cells)] + list(
        table.columns[200:]
    )
    if not (found["annotator"] or options.no_annotator):
        found["annotator"] = usual("annotator")
    if not label and not (found["annotator"] and found["annotator"][0] in single):
        label = usual("label", taken=single, usual=[PLURALS["label"]] if not found["annotator"] else [])
        label = (
            label
            if found["annotator"] or usual("annotator", taken=single, usual=[PLURALS["annotator"]])
            else []
        )
    label = label or usual("label", usual=[{"score"} if options.scores else (), kind.label_headers])
    if not label:
        label = [
            n
            for n in table
            if header_key(n) in PLURALS["label"] and isinstance(first_cell(table[n]), list | dict)
        ][:1]
    if label and label[0] not in single and not (found["annotator"] or options.no_annotator):
        found["annotator"] = usual("annotator", taken=single, usual=[PLURALS["annotator"]])
    taken = {name for names in found.values() for name in names}
    return found | {"label": [name for name in label if name not in taken] or _spread_label(table, options)}


def _spread_label(table: pd.DataFrame, options: ReadOptions) -> list[Any]:
    """Columns whose headers say that they are one label together: winner_a and winner_b, or p_cat and p_dog."""
    stems = ["p", "prob"] if options.scores else options.kind.label_headers
    names = [name for name in table.columns if re.split("[_. ]", str(name).casefold())[0] in stems]
    return names if len(names) > 1 and (options.scores or are_ticks(table[names])) else []


def _further_columns(table: pd.DataFrame, options: ReadOptions, taken: list[Any]) -> Found:
    """The columns that the task asks for in place of the item's. The first of them also stands for the item."""
    wanted, names = options.kind.further_columns, find_columns(table, "item", options.item)
    needs = f"The task {options.task} takes a row per label, with the columns {', '.join(wanted)} and label"
    if len(names) not in (0, len(wanted)) or options.layout == "counts":
        raise InputError(f"{needs}. It has no use for --layout, and --item-column names them all: A,B.")
    for role, headers in () if names else wanted.items():
        ids = {
            key for key in headers if not key.startswith(("response", "text"))
        }  # go before what they stand for
        names.append(
            find_column(table, role, taken=taken, usual=[{role}, ids, headers], advice=f"Call it {role!r}.")
        )
    if None in names:
        cause = f"{needs}. The columns of {source_of(table)} are {some(table.columns, 20)}."
        raise unclear(
            table, f"{cause} Name the items' columns with --item-column A,B.{options.kind.other_forms}"
        )
    return {role: [name] for role, name in zip(wanted, names, strict=True)} | {"item": names[:1]}


def _is_one_answer(table: pd.DataFrame, found: Found, options: ReadOptions) -> bool:
    """Whether a row's several label columns are one answer with a column per option, and not several answers."""
    by_one = bool(found["annotator"]) or options.annotator_per_file or options.layout == "long"
    by_one |= (
        bool(found["item"]) and not options.kind.further_columns and table.duplicated(found["item"]).any()
    )
    if options.scores:
        return by_one and len(found["annotator"]) < 2
    by_one |= options.kind.several_answers or bool(options.kind.further_columns)
    return by_one and len(found["annotator"]) < 2 and are_ticks(table[found["label"]])


def _from_rows(table: pd.DataFrame, found: Found, options: ReadOptions) -> Answers:
    """The answers in a table whose rows each have an item and a label, or several labels."""
    source, notes = source_of(table), list[str]()
    taken = {name for names in found.values() for name in names}
    spare = [name for name in table.columns if name not in taken and not is_nameless(name)]
    unknown = [role for role in found if not found[role]]
    if len(unknown) == 1 and len(spare) == 1 and found["annotator"] and not is_truth(spare[0]):
        shared = sample_values(table[spare[0]]) & sample_values(table[found["annotator"][0]])
        # It may also be a wide table, with an annotator called "judge" or the like.
        if len(shared) < 2 or found["label"]:
            notes.append(f"Took column {str(spare[0])!r} of {source} for the {unknown[0]}.")
            found[unknown[0]], spare = spare, []
    _check_found(table, found, spare, options)
    if (other_task := _other_task(table, options)) and options.label is None:
        warn(
            notes,
            f"Read {source} for the task {options.task}. Its columns look like those of --task {other_task}.",
        )
    if truths := list(filter(is_truth, spare)):
        notes.append(
            f"Left out the column {some(truths)} of {source}. To use it as gold, pass it with --gold."
        )

    label, people = found["label"], found["annotator"]
    roles = {role: joined_ids(table, found[role]) for role in ("item", *options.kind.further_columns)}
    roles["answer_id"] = next((table[name] for name in spare if header_key(name) == "annotationid"), None)
    if len(people) == 1 or (people and len(people) != len(label)):
        roles["annotator"] = joined_ids(table, people)
    elif not (people or options.annotator_per_file or options.no_annotator) and len(label) == 1:
        roles["count"] = _count_column(table, found, spare, options, notes)
    other = [
        name for name in spare if header_key(name) != "annotationid" and roles.get("count") is not table[name]
    ]
    answers = Answers.of(table, roles, other + (found["item"] if len(found["item"]) > 1 else []), label[0])
    answers.notes += notes

    if len(label) == 1:
        answers.table["label"] = table[label[0]].array
        answers = (
            counted(answers) if "count" in answers.table else _from_lists(answers, table, found, options)
        )
    elif _is_one_answer(table, found, options):
        cells = pd.Series(table[label].to_dict("records")) if options.scores else None
        answers.table["label"] = (
            ticked(table[label], options.kind.several_answers) if cells is None else cells
        )
    elif len(people) == len(label):  # annotator_1, label_1, annotator_2, label_2
        lists = {"annotator": table[people].to_numpy().tolist(), "label": table[label].to_numpy().tolist()}
        answers = unlisted(answers, lists)
    elif people and not options.kind.several_answers:
        ways = {f"To read {str(name)!r}": flag("label", [name]) for name in label[:2]}
        raise unclear(table, f"The columns {some(label)} of {source} are several questions.", ways, found)
    else:
        answers = stacked(answers, table[label], "column" if people else "annotator")
        answers.table = answers.table.drop(columns="column", errors="ignore")
    if (
        people
        and options.item is None
        and not options.kind.further_columns
        and len(answers.item) == len(table)
    ):
        _check_item(table, found, spare, options)
    return answers


def _from_lists(answers: Answers, table: pd.DataFrame, found: Found, options: ReadOptions) -> Answers:
    """Where a cell holds the labels of several people, a row for each."""
    cells, people, first = answers.table["label"], answers.annotator, first_cell(answers.table["label"])
    if people is not None:
        joined = has_lists(people) and has_lists(cells) and not isinstance(first_cell(people), list)
        if not (joined or isinstance(first_cell(people), list)):
            return answers
        lists = {
            "annotator": [as_list(c, joined) for c in people],
            "label": [as_list(c, True) for c in cells],
        }
        is_parallel = all(len(one) == len(other) for one, other in zip(*lists.values(), strict=True))
        return (
            answers
            if joined and not is_parallel and found["annotator"][0] not in _plural(table)
            else unlisted(answers, lists)
        )
    if options.annotator_per_file:
        return answers
    if isinstance(first, dict) and "choices" not in first:  # keyed by annotator, or by class
        records = [cell if isinstance(cell, dict) else {} for cell in map(parsed, cells)]
        keys, values = ("label", "count") if options.layout == "counts" else ("annotator", "label")
        answers = unlisted(
            answers, {keys: list(map(list, records)), values: [[*r.values()] for r in records]}
        )
        if options.layout is None and options.label is None:
            answers.notes.append(
                f"Took the keys in {some(found['label'])} of {answers.source} for annotators."
            )
        return counted(answers) if options.layout == "counts" else answers
    if options.kind.several_answers and not (isinstance(first, list) and isinstance(parsed(first[0]), list)):
        return answers
    if not (isinstance(first, list) or (options.no_annotator and has_lists(cells) and answers.mark() != ",")):
        return answers
    votes = [as_list(cell, joined=True) for cell in cells]
    # A set of tags has none of them twice.
    if options.no_annotator or any(len(set(map(as_text, each))) < len(each) for each in votes):
        answers = unlisted(answers, {"label": votes})
        return answers if options.no_annotator else anonymous(answers)
    if max(map(len, votes)) < 2:
        return answers
    ways = {
        "If each is a list of votes by different annotators": "--no-annotator",
        "If each is the tags that one person ticked": "--task multi-label",
    }
    raise unclear(
        table, f"The cells of {some(found['label'])} in {answers.source} hold several answers.", ways, found
    )


def _plural(table: pd.DataFrame) -> list[Any]:
    return [name for name in table.columns if header_key(name) in PLURALS["annotator"]]


def _other_task(table: pd.DataFrame, options: ReadOptions) -> str | None:
    """The task whose columns the table has, if it is not being read for that."""
    keys = {key for name in table.columns if len(key := header_key(name)) > 1}  # annotators may be A and B
    return next(
        (task for task in TASKS if task != options.task and label_kind(task).suits_columns(keys)), None
    )


def _check_found(table: pd.DataFrame, found: Found, spare: list[Any], options: ReadOptions) -> None:
    """Refuse a table whose label or item is not known, with the columns that could be it."""
    by_index = not (found["annotator"] or "source" in table.attrs or spare)
    role = "label" if not found["label"] else "item" if not (found["item"] or by_index) else None
    if role is None:
        return
    ways, names = {}, [name for name in spare if not is_truth(name)]
    if role == "label":
        for marks in ({"0", "1"}, {"true", "false"}):
            if not ways and len(boxes := [name for name in names if marks >= sample_values(table[name])]) > 1:
                ways["If there is a 0/1 column for each tag or class"] = flag("label", boxes)
        few = [
            name
            for name in names
            if 1 < len(sample_values(table[name])) <= min(20, max(2, len(table) / 2))
            and header_key(name) not in _DESCRIBES
        ]
        ways |= {f"If it is {str(name)!r}": flag("label", [name]) for name in ([] if ways else few[:3])}
    elif keys := _telling_columns(table, found["annotator"], names):
        ways[f"If an item is known by {some(keys)}"] = flag("item", keys)
    if not found["item"] and not found["label"] and "source" in table.attrs:
        ways = {"If it has a row per person and a column per item": "--layout survey"}
    if other_task := _other_task(table, options):
        ways = {"If its rows compare items, as it seems": f"--task {other_task}"}
    cause = f"{source_of(table)} has no {role} column that is known by its header."
    cause += f" Its columns are {some(table.columns, 20)}."
    raise unclear(table, f"{cause} Name it with {flag(role, table=table)}.", ways, found)


def _telling_columns(table: pd.DataFrame, given: list[Any], spare: list[Any]) -> list[Any]:
    """The shortest columns, at most three, that together with those `given` tell nearly all rows apart."""
    head = table.iloc[:20_000].astype(str)
    names = [
        n
        for n in spare
        if 1 < head[n].nunique() <= len(head) - bool(given) and not _OCCASION.search(header_key(n))
    ]
    widths = {name: head[name].str.len().mean() for name in names}
    sets = [
        list(each)
        for size in (1, 2, 3)
        for each in combinations(sorted(names, key=widths.__getitem__)[:8], size)
    ]
    sets.sort(key=lambda each: sum(widths[name] + 1 for name in each))
    keys = next((each for each in sets if head.duplicated(given + each).mean() < 0.02), [])
    return [name for name in spare if name in keys]


def _check_item(table: pd.DataFrame, found: Found, spare: list[Any], options: ReadOptions) -> None:
    """A column with a usual header may number the rows, or be only a part of what was labelled."""
    if not (item := found["item"]):
        return
    source, name = source_of(table), item[0]
    if header_key(name) == "id" and table[name].is_unique:
        for other in (n for n in spare if header_key(n) in CONTENT_HEADERS or is_usual(n, "item")):
            if 1 < table[other].astype(str).nunique() <= 0.7 * len(table):
                cause = f"{source}: {name!r} differs on every row but {other!r} repeats, so either could be the item."
                raise unclear(
                    table, cause, {f"If it is {n!r}": flag("item", [n]) for n in (other, name)}, found
                )
    given = item + found["annotator"] + (found["label"] if options.kind.several_answers else [])
    head = table.iloc[:20_000].astype(str) if spare else None
    if head is not None and head.duplicated(given).mean() > 0.3:
        # What describes the item is the same for all of its annotators, unlike a confidence or a duration.
        shared = [n for n in spare if not is_truth(n) and _is_shared(head, item, n, found["annotator"])]
        if keys := _telling_columns(table, given, shared):
            is_implied = head.duplicated(keys).sum() == head.duplicated(item + keys).sum()
            ways = {
                "If an item is known by several columns": flag("item", keys if is_implied else item + keys),
                "If these are repeats": flag("item", item),
            }
            cause = f"In {source}, annotators label the same {str(name)!r} again under another {some(keys)}."
            raise unclear(table, cause, ways, found)


def _is_shared(head: pd.DataFrame, item: list[Any], name: Any, annotator: list[Any]) -> bool:
    """Whether the annotators of an item have the same values in a column."""
    n_people = head.groupby([*item, name])[annotator[0]].transform("nunique")
    return bool(n_people.mean() > 0.8 * head.groupby(item)[annotator[0]].transform("nunique").mean())


def _count_column(
    table: pd.DataFrame, found: Found, spare: list[Any], options: ReadOptions, notes: list[str]
) -> pd.Series | None:
    """With no annotator column, the cells that say how many votes each row stands for, if there are any."""
    source, label = source_of(table), table[found["label"][0]]
    spare = [name for name in spare if header_key(name) not in _DESCRIBES and not is_truth(name)]
    names = [name for name in spare if is_count_header(name)]
    if options.layout == "counts" and not isinstance(first_cell(label), dict):
        if len(names or spare) != 1:
            raise InputError(f"{source} needs one column of counts beside the labels. Call it 'count'.")
        return table[(names or spare)[0]]
    repeats = bool(found["item"]) and table.duplicated(found["item"]).any()
    if len(names) == 1 and repeats:
        return table[names[0]]
    if len(names) == 1 and not has_lists(
        label
    ):  # it may as well say how many votes a final label was made from
        notes.append(
            f"Left out the column {some(names)} of {source}. If it counts votes, pass --layout counts."
        )
    values = sample_values(label)
    alike = [name for name in spare if len(values & sample_values(table[name])) > max(1, len(values) / 2)]
    if repeats and (people := [name for name in spare if _may_be_people(table, found, name, name in alike)]):
        ways = {f"If it is {str(name)!r}": flag("annotator", [name]) for name in people[:3]}
        ways["If it is not known who gave which label"] = "--no-annotator"
        if len(spare) == 1 and all(map(str.isdigit, sample_values(table[spare[0]]))):
            ways[f"If {str(spare[0])!r} holds counts of votes"] = "--layout counts"
        cause = f"{source} repeats its items but has no annotator column that is known by its header."
        raise unclear(table, f"{cause} Name it with {flag('annotator', table=table)}.", ways, found)
    if alike and not repeats and options.layout is None and options.label is None:
        ways = {
            "If each is an annotator": "--layout wide",
            "If only the first is wanted": flag("label", found["label"]),
        }
        raise unclear(
            table, f"{source}: the columns {some([label.name, *alike])} all seem to hold labels.", ways, found
        )
    return None


def _may_be_people(table: pd.DataFrame, found: Found, name: Any, is_like_label: bool) -> bool:
    """People come again from item to item, and seldom within one."""
    head = table.iloc[:20_000][[*found["item"], name]].astype(TEXT)
    again = head.duplicated().sum() / max(1, head.duplicated(found["item"]).sum())
    is_short = head[name].str.len().mean() < 60 and 1 < head[name].nunique() < max(len(head), 20)
    if len(found) > 3:  # the same items may be compared many times
        return bool(is_short and not head[name].is_unique and not are_ticks(head[[name]]))
    return bool(is_short and again <= (0 if is_like_label else 0.5))
