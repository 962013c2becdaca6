"""peerannot's answers.json, {item: {annotator: label}}, and other objects nested in the same way."""

from pplcrowd.data.io.answers import Answers, counted
from pplcrowd.data.io.json_records import NESTED, is_peerannot_name
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.io.tallies import check_not_counts
from pplcrowd.errors import InputError

NAME = "peerannot"
LAYOUTS = ("wide", "survey", "counts")


def recognises(export: Export) -> bool:
    return tuple(export.table.columns) == NESTED


def read(export: Export) -> Answers:
    outer, inner, label = (export.table[name] for name in NESTED)
    # pandas nests the other way round, but writes null for a gap and rarely has more annotators than items.
    is_usual = is_peerannot_name(export.source) or (label.ne("").all() and outer.nunique() > inner.nunique())
    if export.choices.layout is None and not is_usual:
        raise InputError(
            f"{export.source} nests objects in an object, which does not say what is an item and what an annotator. "
            "Pass --layout wide if the outer keys are items, or --layout survey if they are annotators."
        )
    if export.choices.layout is None:
        if not is_peerannot_name(export.source):  # the inner keys may be classes
            head = export.table.iloc[:1000].drop_duplicates(list(NESTED[:2]))
            grid = head.set_index(list(NESTED[:2]))[NESTED[2]].unstack(fill_value="")
            grid.attrs = export.table.attrs
            check_not_counts(grid, export.notes)
        export.notes.append(
            f"Took the outer keys of {export.source} for items. If they are annotators, pass --layout survey."
        )
    item, annotator = (inner, outer) if export.choices.layout == "survey" else (outer, inner)
    answers = export.answers(export.question(["label"]), range(len(label)), item, annotator, label)
    if export.choices.layout == "counts":
        answers.table = answers.table.rename(columns={"label": "count", "annotator": "label"})
        return counted(answers)
    return answers
