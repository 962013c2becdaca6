"""The one step from a table of any layout to a long one."""

import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.ids import as_text
from pplcrowd.data.io.answers import Answers, anonymous, check_headers, counted, stacked, unlisted
from pplcrowd.data.io.cells import as_list, first_cell, flattened, has_lists, parsed, ticked
from pplcrowd.data.io.columns import (
    PLURALS,
    ReadOptions,
    flag,
    header_key,
    is_nameless,
    is_truth,
    joined_ids,
    pick,
)
from pplcrowd.data.io.roles import Roles
from pplcrowd.data.io.survey import from_survey
from pplcrowd.data.io.tallies import class_columns
from pplcrowd.data.io.wide import from_wide_table
from pplcrowd.data.notes import source_of, warn
from pplcrowd.errors import InputError, some


def from_table(table: pd.DataFrame, options: ReadOptions) -> Answers:
    """The answers in a table. Its headers tell its layout, unless the user did."""
    check_headers(table)
    source, layout = source_of(table), options.layout
    limits.check_labels(len(table), source)
    if layout not in (None, "long") and {"item", "annotator", "label"} <= set(map(header_key, table.columns)):
        raise InputError(f"{source} has the columns item, annotator and label, so leave out --layout.")
    table = flattened(table, options)
    if layout == "survey":
        return from_survey(table, options)
    if layout == "wide" and not options.kind.further_columns:
        return from_wide_table(table, options)
    levels = [name for name in table.index.names if name is not None and name not in table.columns]
    roles = Roles(table.reset_index(levels) if levels else table, options)
    compares = roles.sides or (roles.other_task and any("winner" in header_key(name) for name in table))
    if layout != "long" and not (roles.annotator or compares):
        classes = class_columns(roles.table, roles.item, roles.label, options)
        if classes or not roles.label or (len(roles.label) > 1 and not roles.is_one_answer):
            return from_wide_table(table, options, classes)
    if not (roles.item or roles.annotator):
        roles.item = [name for name in table.columns[:1] if is_nameless(name)] or levels[:1]
    roles.complete()
    if roles.other_task and options.label is None:
        warn(roles.notes, f"The columns of {source} look like those of --task {roles.other_task}.")
    if truths := [name for name in table if is_truth(name) and name not in roles.taken]:
        roles.notes.append(
            f"Left out the column {some(truths)} of {source}. To use it as gold, pass it with --gold."
        )
    return _from_rows(roles, roles.table, options)


def _from_rows(roles: Roles, table: pd.DataFrame, options: ReadOptions) -> Answers:
    """The answers in a table whose rows each have an item and a label, or several labels."""
    label, people, item = roles.label, roles.annotator, roles.item[:1] if roles.sides else roles.item
    names = roles.sides | {"answer_id": pick("annotation_id", roles.spare)}
    if len(label) == 1 and not (people or options.annotator_per_file or options.no_annotator):
        names["count"] = roles.count_column()
    columns = {role: table[name] for role, name in names.items() if name is not None}
    columns |= {"item": joined_ids(table, item), "annotator": joined_ids(table, people) if people else None}
    other = [name for name in roles.spare if name not in names.values()] + (item if len(item) > 1 else [])
    answers = Answers.of(table, columns | {"label": table[label[0]]}, other, label[0])
    answers.notes += roles.notes
    if len(label) == 1:
        answers = counted(answers) if "count" in columns else _from_lists(answers, roles)
    elif roles.is_one_answer and options.scores:
        answers.table["label"] = table[label].to_dict("records")
    elif roles.is_one_answer:
        answers.table["label"] = ticked(table[label], options.kind.several_answers)
    elif len(people) == len(label):  # annotator_1, label_1, annotator_2, label_2
        return unlisted(answers, {"annotator": table[people].to_numpy(), "label": table[label].to_numpy()})
    elif people and not options.kind.several_answers:
        ways = {f"To read {str(name)!r}": flag("label", [name]) for name in label[:2]}
        raise roles.refusal(f"The columns {some(label)} of {roles.source} are several questions.", ways)
    else:  # a column for each judge, or for each of one person's tags
        return stacked(answers, table[label], None if people else "annotator")
    if (
        people
        and options.item is None
        and not roles.sides
        and roles.spare
        and len(answers.item) == len(table)
    ):
        roles.check_item()
    return answers


def _from_lists(answers: Answers, roles: Roles) -> Answers:
    """Where a cell holds the labels of several people, a row for each."""
    options, cells, people = roles.options, answers.table["label"], answers.annotator
    first = first_cell(cells)
    if people is not None:
        is_list = (
            isinstance(first_cell(people), list) or header_key(roles.annotator[0]) in PLURALS["annotator"]
        )
        if not (is_list or (has_lists(people) and has_lists(cells))):
            return answers
        who, votes = ([as_list(cell, joined=True) for cell in column] for column in (people, cells))
        is_parallel = is_list or list(map(len, who)) == list(map(len, votes))
        return unlisted(answers, {"annotator": who, "label": votes}) if is_parallel else answers
    if options.annotator_per_file or "form" in roles.table.attrs:
        return answers
    if isinstance(first, dict) and "choices" not in first:
        records = [cell if isinstance(cell, dict) else {} for cell in map(parsed, cells)]
        keys, values = ("label", "count") if options.layout == "counts" else ("annotator", "label")
        answers.notes.append(f"Took the keys in {some(roles.label)} of {answers.source} for {keys}s.")
        answers = unlisted(answers, {keys: records, values: [record.values() for record in records]})
        return counted(answers) if options.layout == "counts" else answers
    if options.kind.several_answers:
        is_list = isinstance(first, list) and isinstance(parsed(first[0]), list)
    else:
        is_list = isinstance(first, list) or (
            options.no_annotator and has_lists(cells) and answers.mark() != ","
        )
    votes = [as_list(cell, joined=True) for cell in cells] if is_list else []
    if votes and options.no_annotator:
        return unlisted(answers, {"label": votes})
    if any(len(set(map(as_text, each))) < len(each) for each in votes):  # a set of tags has none twice
        return anonymous(unlisted(answers, {"label": votes}))
    if any(len(each) > 1 for each in votes):
        ways = {"If each is a list of votes by different annotators": "--no-annotator"}
        ways["If each is the tags that one person ticked"] = "--task multi-label"
        raise roles.refusal(f"The cells of {some(roles.label)} in {roles.source} hold several answers.", ways)
    return answers
