"""Argilla's flattened records: for each question, parallel lists of responses, users and statuses."""

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.platforms.export import Export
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
    columns = export.lists(name), export.lists(f"{name}.users"), export.lists(f"{name}.status")
    rows, annotators, labels = [], [], []
    for row, (values, users, statuses) in enumerate(zip(*columns, strict=True)):
        statuses = statuses or [None] * len(values)  # early versions wrote none
        if not len(values) == len(users) == len(statuses):
            raise InputError(
                f"{export.place(row, name)}: the lists of responses, users and statuses differ in length "
                f"({len(values)}, {len(users)} and {len(statuses)})."
            )
        for value, user, status in zip(values, users, statuses, strict=True):
            state = "submitted" if status is None else str(status).strip().lower()
            if state not in ("submitted", "draft", "discarded"):
                raise export.malformed(row, f"{name}.status", status)
            if state != "submitted":
                export.left_out[state] += 1
                continue
            rows.append(row)
            annotators.append(user)
            labels.append(export.label(value, row, name))
    item = export.either("item", "id", "_server_id")
    fields = {
        field: cells
        for field, cells in export.table.items()
        if "." not in field
        and field.casefold() not in ("id", "_server_id", "status")
        and not cells.str.startswith("[").any()
    }
    return export.answers(question, rows, item, annotators, labels, inputs=fields)
