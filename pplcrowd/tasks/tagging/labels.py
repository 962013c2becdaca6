"""Tagged sentences, as they are read from CoNLL-style files."""

from collections.abc import Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from pplcrowd.data.io.conll import read_conll
from pplcrowd.data.label_values import LabelRules
from pplcrowd.data.sequences import TaggedSentences
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.classification.labels import Classes


class Tags(Classes):
    name = "tagging"

    def read(self, paths: Sequence[Path], **options: Any) -> TaggedSentences:
        taken = {name: options.pop(name) for name in signature(read_conll).parameters.keys() & options.keys()}
        classes = options.pop("classes", None)
        refuse_table_flags(options)
        tagged = read_conll(paths, **taken)
        if classes is None:
            return tagged
        if unlisted := [tag for tag in tagged.annotations.to_long()["label"].unique() if tag not in classes]:
            raise InputError(
                f"The tags {some(unlisted)} are not among --classes. Add them, or pass --missing."
            )
        return tagged.with_classes(classes)

    def read_gold(self, path: Path, **options: Any) -> TaggedSentences:
        return read_conll(
            path, last_column=True, missing=options.get("missing"), encoding=options.get("encoding")
        )

    def check_rules(self, rules: LabelRules) -> None:
        raise InputError(
            "The task tagging does not take a table of labels. Use read_conll or TaggedSentences."
        )


def refuse_table_flags(flags: Mapping[str, Any]) -> None:
    for name, value in flags.items():
        if value:
            raise InputError(
                f"--task tagging has no use for --{name.replace('_', '-')}. It reads the tokens from the first "
                "column of LABELS, and one annotator's tags from each other column."
            )


KIND = Tags()
