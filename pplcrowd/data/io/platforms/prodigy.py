"""Prodigy's db-out: a record per decision, on a binary question or on a choice of options."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some

NAME = "Prodigy"
_TIME = r"\d{4}-\d\d-\d\d_\d\d-"  # a session with no name is called by its time
_NOT_CLASSES = r".*_manual|relations|text_input"  # interfaces


def recognises(export: Export) -> bool:
    return export.has("answer") and bool(export.prefixed("_task_hash") or export.prefixed("_input_hash"))


def read(export: Export, spans: Callable[[str, list[dict[str, Any]], str], str] | None = None) -> Answers:
    """`spans(text, its spans, place)` gives a record's label, for a task whose labels are spans."""
    is_review = export.column("versions") is not None
    export = _versions(export) if is_review else export
    answer = export.cells("answer")
    is_choice = export.has("accept")
    if (
        is_choice
        and (mixed := (export.cells("accept").eq("") & answer.str.lower().eq("accept")).to_numpy(bool)).any()
    ):
        raise InputError(
            f"{export.place(int(np.argmax(mixed)), 'accept')} is absent, so the file mixes choice tasks with other "
            "tasks. Export each as a data set of its own."
        )
    views = sorted(view for view in set(export.cells("_view_id")) if re.fullmatch(_NOT_CLASSES, view))
    if views and not (is_choice or spans):
        raise InputError(
            f"{export.source} is a Prodigy export of the interface {some(views)}, whose answers are not classes. "
            "If they are spans of text, pass --task tagging."
        )
    question = "spans" if spans else "accept" if is_choice else "answer"
    if export.choices.label is not None and export.has(str(export.choices.label)):
        question = str(export.choices.label).casefold()  # also a field of a custom interface
    elif export.choices.label is not None:
        export.question([question])

    binary = question == "answer"  # there, reject is the negative class; elsewhere it discards the task
    if binary and export.kind.several_answers:
        raise InputError(
            f"{export.source} holds yes or no decisions on one label at a time, not the set of options that each "
            "annotator ticked. Leave out --task, so that each input and label is an item."
        )
    rows = export.keep(
        answer, {"accept", "reject"} if binary else {"accept"}, {"ignore"} if binary else {"ignore", "reject"}
    )
    for word, reason in (("ignore", "skipped (ignore)"), ("reject", "discarded (reject)")):
        if word in export.left_out:
            export.left_out[reason] = export.left_out.pop(word)
    if spans:
        texts, marked = export.cells("text").tolist(), export.lists(question, dict)
        label = [spans(texts[row], marked[row], export.place(row, question)) for row in rows]
    elif question == "accept":
        options = export.lists("accept")
        label = [export.label(options[row], row, "accept") for row in rows]
    else:
        label = export.cells(question).iloc[rows].tolist()
    hashes = ("_task_hash", "_input_hash")
    item = export.either("item", *(hashes if binary else hashes[::-1]))
    asked = set(export.cells("label")) - {""}
    if binary and len(asked) > 1:
        if export.cells("label").groupby(item).nunique().max() > 1:
            raise InputError(
                f"{export.source} asks about several labels ({some(sorted(asked))}) for one item. "
                "Leave out --item-column, so that each input and label is an item."
            )
        export.notes.append(
            f"Each item of {export.source} is an input with one of the labels {some(sorted(asked))}."
        )

    annotator = export.chosen("annotator")
    if annotator is None and export.column("_annotator_id", "_session_id") is not None:
        named = export.cells("_annotator_id")
        annotator = named.where(named != "", export.cells("_session_id"))
    time = export.cells("_timestamp")  # there is no annotation id, but merged data sets repeat whole records
    keys = (export.cells("_session_id") + "/" + export.cells(*hashes) + "/" + time).where(time != "", "")
    shown = export.cells("text", "path", "image", "html")
    answers = export.answers(
        question,
        rows,
        item,
        annotator,
        label,
        answer_id=[key and f"{key}/{given}" for key, given in zip(keys.iloc[rows], label, strict=True)],
        inputs={"text": shown.where(~shown.str.startswith("data:"), "")},
    )
    if annotator is not None and export.choices.annotator is None:
        if is_review:
            name_people([answers], always=True)
        answers.reconcile = name_people
    return answers


def _versions(export: Export) -> Export:
    """The `review` recipe keeps each distinct answer in `versions`, with the sessions that gave it."""
    reviews, authors = export.lists("versions", dict), export.cells("_annotator_id", "_session_id")
    is_reviewed = np.array([bool(versions) for versions in reviews])
    is_reviewed |= authors.isin(set(authors[is_reviewed]) - {""}).to_numpy()
    decisions = []
    for row, (record, versions) in enumerate(zip(export.table.to_dict("records"), reviews, strict=True)):
        hashes = {name: record[name] for name in ("_input_hash", "_task_hash") if name in record}
        for version in versions:
            sessions = export.listed(version.get("sessions"), row, "sessions") or [version.get("_session_id")]
            decisions += [
                (row, version | hashes | {"_annotator_id": one, "_session_id": one}) for one in sessions
            ]
        if not is_reviewed[row]:
            decisions.append((row, record))
    export.notes.append(
        f"Read the annotators' answers from the 'versions' of {export.source}, and left out the reviewer's "
        f"{count(is_reviewed.sum(), 'decision')}."
    )
    return export.expanded(decisions)


def name_people(parts: list[Answers], always: bool = False) -> None:
    """Sessions are called DATASET-NAME, or after data sets such as NAME-BATCH.

    Keep only the names where that shows a person to have worked on two, and gives nobody another's item.
    """
    seen = pd.concat([part.table[["item", "annotator"]] for part in parts]).drop_duplicates()
    sessions = set(seen["annotator"])
    backwards = _without_data_sets({session[::-1] for session in sessions if not re.search(_TIME, session)})
    for names in (_without_data_sets(sessions), {old[::-1]: new[::-1] for old, new in backwards.items()}):
        people = seen["annotator"].replace(names)
        if not seen.assign(annotator=people).duplicated().any():
            if names and (always or people.nunique() < len(sessions)):
                for part in parts:
                    part.table["annotator"] = part.table["annotator"].replace(names)
                parts[-1].notes.append(
                    "Prodigy's sessions also name a data set. Each annotator is called by their name alone."
                )
            return


def _without_data_sets(sessions: set[str]) -> dict[str, str]:
    """Either part may have hyphens of its own, so a data set is known by several sessions that start with it."""
    cuts = {
        session: [hyphen.end() for hyphen in re.finditer("-(?=.)", session)]
        for session in sessions
        if not re.search(_TIME, session)
    }
    starts = Counter(session[:end] for session, ends in cuts.items() for end in ends)
    sets = {
        session: session[:end] for session, ends in cuts.items() for end in ends if starts[session[:end]] > 1
    }
    stems = {
        one for one in sets.values() for other in sets.values() if other != one and other.startswith(one)
    }
    names = {session: session.removeprefix(start) for session, start in sets.items() if start not in stems}
    known = set(names.values())
    for session in (
        cuts.keys() - names.keys()
    ):  # the only one in its data set, or beside names that start alike
        name = next((session[end:] for end in cuts[session] if session[end:] in known), None)
        if name or session in sets:
            names[session] = name or session.removeprefix(sets[session])
    return names
