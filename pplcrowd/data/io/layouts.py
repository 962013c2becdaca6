"""Telling a long table from a wide one, and reading the long: a row per label."""

from typing import Any

import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.io.answers import Answers, Choices, check_headers, content_of, label_column, sample_values
from pplcrowd.data.io.columns import (
    CONTENT_HEADERS,
    GOLD_HEADERS,
    REMARK_HEADERS,
    USUAL,
    find_column,
    header_key,
    is_nameless,
    is_truth,
    option,
)
from pplcrowd.data.io.survey import from_survey
from pplcrowd.data.io.tallies import as_votes, is_count_header
from pplcrowd.data.io.wide import from_wide_table
from pplcrowd.data.notes import source_of, warn, where_in
from pplcrowd.errors import InputError, some
from pplcrowd.registry import TASKS, label_kind


def _long_columns(table: pd.DataFrame, choices: Choices) -> dict[str, Any]:
    kind = label_kind(choices.task)
    named = {
        "item": None if kind.further_columns else choices.item,
        "annotator": choices.annotator,
        "label": choices.label,
    }
    found = {role: find_column(table, role, name) for role, name in named.items() if name is not None}
    if len(set(found.values())) < len(found):
        raise InputError("The item, the annotator and the label must come from different columns.")
    if kind.further_columns:
        found |= _further_columns(table, choices, list(found.values()))
    for role in named:
        if role not in found:
            usual = [kind.label_headers] if role == "label" else []
            found[role] = find_column(table, role, taken=found.values(), usual=usual)
    return found


def _further_columns(table: pd.DataFrame, choices: Choices, taken: list[Any]) -> dict[str, Any]:
    """The columns that the task asks for in place of the item's. The first of them also stands for the item."""
    wanted = label_kind(choices.task).further_columns
    needs = f"The task {choices.task} takes a row per label, with the columns {', '.join(wanted)} and label"
    if len(choices.items) not in (0, len(wanted)) or choices.layout not in (None, "long"):
        raise InputError(f"{needs}. It has no use for --layout, and --item-column names them all: A,B.")
    named = dict(zip(wanted, choices.items, strict=False))
    found = {
        role: find_column(table, "item", named[role])
        if named
        else find_column(table, role, taken=taken, usual=[{role}, headers], advice=f"Call it {role!r}.")
        for role, headers in wanted.items()
    }
    if None in found.values():
        raise InputError(
            f"{needs}. The columns of {source_of(table)} are {some(table.columns, 20)}. "
            "Name the items' columns with --item-column A,B."
        )
    return found | {"item": next(iter(found.values()))}


def _other_task(table: pd.DataFrame, choices: Choices) -> str:
    """A sentence that names the task whose further columns the table has, if it is not being read for that."""
    keys = {key for name in table.columns if len(key := header_key(name)) > 1}  # annotators may be A and B
    for task in TASKS:
        wanted = label_kind(task).further_columns.values()
        if task != choices.task and wanted and not any(map(keys.isdisjoint, wanted)):
            return f" Its columns look like those of --task {task}."
    return ""


def from_table(table: pd.DataFrame, choices: Choices) -> Answers:
    """The answers in a table of either layout. Its headers tell which, unless the user did."""
    check_headers(table)
    layout, keys = choices.layout, set(map(header_key, table.columns))
    if layout not in (None, "long") and {"item", "annotator", "label"} <= keys:
        raise InputError(
            f"{source_of(table)} has the columns item, annotator and label, so leave out --layout."
        )
    if label_kind(choices.task).further_columns or (
        layout == "counts"
        and (choices.label is not None or keys & set().union(*USUAL["label"][:2], {"class"}))
    ):
        layout = "long"
    elif layout is None:
        found = _long_columns(table, choices)
        indexed = any(header_key(name) in ("annotator", "worker", "rater") for name in table.index.names)
        long = found["annotator"] is not None or found["label"] is not None or indexed
        layout = "long" if long else "wide"
    if layout == "survey":
        return from_survey(table, choices)
    if layout == "long":
        return from_long_table(table, choices)
    if choices.annotator is not None or choices.label is not None or choices.annotator_per_file:
        raise InputError(
            f"{source_of(table)} reads as a wide table, with one column per annotator, so it takes no "
            "--annotator-column, --label-column or --annotator-per-file. For a long table, name its label column."
        )
    return from_wide_table(table, choices)


def from_long_table(table: pd.DataFrame, choices: Choices) -> Answers:
    check_headers(table)
    source, in_file = source_of(table), "source" in table.attrs
    limits.check_labels(len(table), source)
    named_levels = [name for name in table.index.names if name is not None and name not in table.columns]
    if named_levels and not in_file:
        table = table.reset_index(named_levels)
    found = _long_columns(table, choices)
    spare = [name for name in table.columns if name not in found.values() and not is_nameless(name)]
    unknown = [role for role in found if found[role] is None]
    assumed = []
    if len(unknown) == 1 and len(spare) == 1 and found["annotator"] is not None:
        found[unknown[0]] = spare.pop()
        if (
            unknown == ["label"]
            and len(sample_values(table[found["label"]]) & sample_values(table[found["annotator"]])) > 1
        ):
            found["label"] = None  # it may be a wide table, with an annotator called "judge" or the like
        assumed.append(f"Took column {str(found[unknown[0]])!r} of {source} for the {unknown[0]}.")
    if found["item"] is None and found["annotator"] is None:
        nameless = len(table.columns) and is_nameless(table.columns[0])
        found["item"] = table.columns[0] if nameless else named_levels[0] if len(named_levels) == 1 else None
    by_index = found["annotator"] is None and not in_file and not spare
    other_task = _other_task(table, choices)
    survey = " If it has a row per person and a column per item, pass --layout survey."
    hint = other_task or (survey if in_file and found["item"] is None else "")
    for role in ("label", "item"):
        if found[role] is None and not (role == "item" and by_index):
            raise InputError(
                f"{source} has no {role} column that is known by its header. Its columns are "
                f"{some(table.columns, 20)}. Name it with {option(table, role)}.{hint}"
            )
    item = table.index.to_series() if found["item"] is None else table[found["item"]]
    if choices.item is None and found["annotator"] is not None and header_key(found["item"]) == "id":
        _check_row_ids(table, found["item"], spare)
    label = label_column(table, table[found["label"]], where_in(table, found["label"]))
    label.notes.extend(assumed)
    label.further = {role: table[found[role]] for role in label_kind(choices.task).further_columns}
    if other_task and choices.label is None:
        warn(label.notes, f"Read {source} for the task {choices.task}.{other_task}")
    answers = Answers(item, None, label, source)
    counts = None
    if found["annotator"] is not None:
        answers.annotator = table[found["annotator"]]
    elif not choices.annotator_per_file:
        unknown = [
            name for name in spare if header_key(name) not in CONTENT_HEADERS | REMARK_HEADERS | GOLD_HEADERS
        ]
        counts = _count_column(table, item, unknown, choices, answers.notes)
        _check_single_labels(table, item, unknown if counts is None else [], found["label"], choices)
    keys = {header_key(name): name for name in spare}
    if truths := [name for name in spare if header_key(name) in GOLD_HEADERS]:
        answers.notes.append(
            f"Left out the column {some(truths)} of {source}. To use it as gold, pass it with --gold."
        )
    if "annotationid" in keys:
        answers.answer_id = table[keys["annotationid"]]
    answers.content = None if label.further else content_of(table, item, spare)
    other = table[[name for name in spare if not is_truth(name)]].rename(columns=str)
    other = other.astype({name: str for name in other if other[name].dtype == object})
    if label.further and (prompt := keys.get("questionid")) and "prompt" not in other:
        other["prompt"] = other[prompt]
    answers.other = other if counts is None and other.shape[1] else None
    return answers if counts is None else as_votes(answers, table[counts], where_in(table, counts))


def _count_column(
    table: pd.DataFrame, item: pd.Series, spare: list[Any], choices: Choices, notes: list[str]
) -> Any | None:
    """In a table with no annotators, the column that says how many votes each row stands for."""
    names = [name for name in spare if is_count_header(name)]
    if choices.layout == "counts":
        if len(names or spare) != 1:
            raise InputError(
                f"{source_of(table)} needs one column of counts beside the labels. Call it 'count'."
            )
        return (names or spare)[0]
    if len(names) == 1 and item.is_unique:  # it may as well say how many votes a final label was made from
        notes.append(
            f"Left out the column {some(names)} of {source_of(table)}. If it counts votes, pass --layout counts."
        )
    return names[0] if len(names) == 1 and not item.is_unique else None


def _check_row_ids(table: pd.DataFrame, name: Any, spare: list[Any]) -> None:
    """A column called "id" often numbers the rows, while another one says what was labelled."""
    shown = [other for other in spare if header_key(other) in CONTENT_HEADERS.union(*USUAL["item"])]
    if shown and table[name].is_unique:
        repeated = [other for other in shown if 1 < table[other].astype(str).nunique() <= 0.7 * len(table)]
        if repeated:
            raise InputError(
                f"{source_of(table)}: {name!r} differs on every row but {repeated[0]!r} repeats, so either could be "
                f"the item. Choose one with {option(table, 'item')}."
            )


def _check_single_labels(
    table: pd.DataFrame, item: pd.Series, spare: list[Any], label: Any, choices: Choices
) -> None:
    """With no annotator column, make sure that the annotators are not there under another name."""
    source = source_of(table)
    if spare and item.duplicated().any():
        raise InputError(
            f"{source} repeats its items but has no annotator column that is known by its header. "
            f"If it is one of {some(spare, 12)}, name it with {option(table, 'annotator')}. "
            "If that column holds counts of votes, pass --layout counts."
        )
    if choices.layout is None and choices.label is None:
        labels = sample_values(table[label])
        alike = [name for name in spare if len(labels & sample_values(table[name])) > max(1, len(labels) / 2)]
        if alike:
            raise InputError(
                f"{source}: the columns {some([label, *alike])} all seem to hold labels. If each is an annotator, "
                f"pass --layout wide (or use Annotations.from_wide); else choose one with {option(table, 'label')}."
            )
