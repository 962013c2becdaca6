"""Prodigy's db-out: a record per decision, on a binary question or on a choice of options."""

import numpy as np

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.errors import InputError, some

NAME = "Prodigy"
_NOT_CLASSES = (
    "ner_manual",
    "spans_manual",
    "pos_manual",
    "image_manual",
    "audio_manual",
    "relations",
    "text_input",
)


def recognises(export: Export) -> bool:
    return export.has("answer") and bool(export.prefixed("_task_hash") or export.prefixed("_input_hash"))


def read(export: Export) -> Answers:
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
    views = sorted(set(export.cells("_view_id")) & set(_NOT_CLASSES))
    if views and not is_choice:
        raise InputError(
            f"{export.source} is a Prodigy export of the interface {some(views)}, whose answers are not classes. "
            "Only binary and choice tasks can be read."
        )
    question = "accept" if is_choice else "answer"
    if export.choices.label is not None and export.has(str(export.choices.label)):
        question = str(export.choices.label).casefold()  # also a field of a custom interface
    elif export.choices.label is not None:
        export.question([question])

    binary = question == "answer"  # there, reject is the negative class; elsewhere it discards the task
    rows = export.keep(
        answer, {"accept", "reject"} if binary else {"accept"}, {"ignore"} if binary else {"ignore", "reject"}
    )
    for word, reason in (("ignore", "skipped (ignore)"), ("reject", "discarded (reject)")):
        if word in export.left_out:
            export.left_out[reason] = export.left_out.pop(word)
    if question == "accept":
        options = export.lists("accept")
        label = [export.single(options[row], row, "accept") for row in rows]
    else:
        label = export.cells(question).iloc[rows].tolist()
    hashes = ("_task_hash", "_input_hash")
    item = export.either("item", *(hashes if binary else hashes[::-1]))
    asked = set(export.cells("label")) - {""}
    if binary and len(asked) > 1:
        if export.cells("label").groupby(item).nunique().max() > 1:
            raise InputError(
                f"{export.source} asks about several labels ({some(sorted(asked))}) for one item, and multi-label "
                "data is not supported. Leave out --item-column, so that each input and label is an item."
            )
        export.notes.append(
            f"Each item of {export.source} is an input with one of the labels {some(sorted(asked))}."
        )

    annotator = export.chosen("annotator")
    if annotator is None and export.column("_annotator_id", "_session_id") is not None:
        named = export.cells("_annotator_id")
        annotator = named.where(named != "", export.cells("_session_id"))
    time = export.cells("_timestamp")  # there is no annotation id, but merged data sets repeat whole records
    keys = (
        (export.cells("_session_id") + "/" + export.cells(*hashes) + "/" + time)
        .where(time != "", "")
        .iloc[rows]
    )
    shown = export.column("text", "path", "image", "html")
    return export.answers(
        question,
        rows,
        item.iloc[rows],
        None if annotator is None else annotator.iloc[rows],
        label,
        answer_id=[key and f"{key}/{given}" for key, given in zip(keys, label, strict=True)],
        content=None if shown is None else shown.where(~shown.str.startswith("data:"), "").iloc[rows],
    )
