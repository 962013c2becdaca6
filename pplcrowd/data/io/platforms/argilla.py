"""Argilla's flattened records: for each question, parallel lists of responses, users and statuses."""

import pandas as pd

from pplcrowd.data.io.answers import Answers, unlisted
from pplcrowd.data.io.platforms.export import Export, text_series
from pplcrowd.errors import InputError

NAME = "Argilla"
_USERS = ".responses.users"


def recognises(export: Export) -> bool:
    flat = any(name.casefold().endswith(_USERS) for name in export.table.columns)
    return flat or export.has("fields", "responses", "suggestions")


def read(export: Export) -> Answers:
    names = [name[: -len(_USERS)] for name in export.table.columns if name.casefold().endswith(_USERS)]
    if not names:
        raise InputError(
            f"{export.source} holds nested Argilla records. Export them flat, with "
            "dataset.records.to_list(flatten=True) or dataset.records.to_datasets()."
        )
    question = export.question(
        sorted(name for name in names if export.column(f"{name}.responses") is not None)
    )
    name = f"{question}.responses"
    values, users = export.lists(name), export.lists(f"{name}.users")
    statuses = [
        each or [None] * len(given)
        for each, given in zip(export.lists(f"{name}.status"), values, strict=True)
    ]  # early versions wrote none
    records = Answers(
        pd.DataFrame({"row": range(len(values))}), lambda at: export.place(at, name), export.source
    )
    given = unlisted(records, {"response": values, "user": users, "status value": statuses}).table
    status = text_series(list(given["status value"])).rename(f"{name}.status")
    given = given.iloc[export.keep(status, {"submitted"}, {"draft", "discarded"}, given["row"].to_numpy())]
    rows, annotators = given["row"].tolist(), given["user"].tolist()
    labels = [export.label(value, row, name) for row, value in zip(rows, given["response"], strict=True)]
    item = export.either("item", "id", "_server_id")
    fields = {
        field: cells
        for field, cells in export.table.items()
        if "." not in field
        and field.casefold() not in ("id", "_server_id", "status")
        and not cells.str.startswith("[").any()
    }
    return export.answers(question, rows, item, annotators, labels, inputs=fields)
