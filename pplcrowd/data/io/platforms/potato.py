"""Potato's exports: a column for each `schema:::label` or `schema.label`, or the same nested in one column."""

import re
from collections import defaultdict

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import header_key, is_usual
from pplcrowd.data.io.json_records import cell_text
from pplcrowd.data.io.numerals import as_number
from pplcrowd.data.io.platforms.export import Export

NAME = "Potato"
_TYPED = ("slider", "select-one", "text_box")  # for these, the cell holds the answer and not a tick


def recognises(export: Export) -> bool:
    has_answers = export.has("label_annotations") or any(":::" in name for name in export.table.columns)
    if has_answers:
        return export.has("instance_id") or export.has("id", "displayed_text")
    has_label = any(is_usual(name, "label") for name in export.table.columns)
    is_dotted = any("." in name for name in export.table.columns) and not has_label
    return export.has("instance_id", "user_id") and (is_dotted or export.has("labels", "spans"))


def read(export: Export) -> Answers:
    forms = export.objects("labels" if export.has("labels", "spans") else "label_annotations")
    joint = ":::" if any(":::" in name for name in export.table.columns) else "."
    for name, cells in export.table.items():
        if joint in name and not name.startswith("span_annotation") and not name.endswith("._spans"):
            schema, option = name.split(joint, 1)
            for form, cell in zip(forms, cells, strict=True):
                form.setdefault(schema, {})[option] = cell
    cells_of: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for row, form in enumerate(forms):
        for schema, options in form.items():
            if not isinstance(options, dict):
                raise export.malformed(row, schema, options)
            for option, value in options.items():
                if (text := cell_text(value)) and (text.lower() != "false" or option.lower() == "false"):
                    cells_of[schema, option][row] = text
    given: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    texts = {}
    for (schema, option), filled in cells_of.items():
        # A ticked option always holds the same word. One whose cells differ is a row in a grid of ratings.
        words = set(map(header_key, filled.values())) - {"true", "on", header_key(option)}
        is_rated = option not in _TYPED and len(words) > 1
        name = f"{schema}:::{option}" if is_rated else schema
        for row, text in filled.items():
            given[name][row].append(
                text if is_rated or option in _TYPED else re.sub(r"^scale_(?=\d+$)", "", option)
            )
        if option == "text_box" and None in map(as_number, filled.values()):
            texts[schema] = "text"
    question = export.question([schema for schema in given if schema not in texts], texts)
    rows, people = range(len(forms)), ("user", "user_id", "username")
    is_pooled = export.choices.annotator is not None or export.column(*people) is not None
    answers = export.answers(
        question,
        rows,
        export.either("item", "instance_id", "id"),
        export.either("annotator", *people) if is_pooled else None,
        [export.label(given[question][row], row, question) for row in rows],
        inputs={"text": export.cells("displayed_text")},
    )
    answers.named_by_file = not is_pooled  # each person's folder has a copy with their work alone
    return answers
