"""What `fit`, `predict` and `score` do for tagging."""

from pathlib import Path
from typing import Any

from pplcrowd.cli.inputs import Inputs, comma_list
from pplcrowd.cli.output import say
from pplcrowd.data.gold_tags import gold_rows
from pplcrowd.data.io.conll import format_conll, read_columns, read_conll
from pplcrowd.data.notes import count
from pplcrowd.data.sequences import TaggedSentences
from pplcrowd.data.spans import tag_scores
from pplcrowd.errors import InputError, some
from pplcrowd.results.atomic import write_whole

_TABLE_FLAGS = ("features", "texts", "images", "item_column", "annotator_column", "label_column", "layout")


def read_tagging(
    inputs: Inputs, quiet: bool
) -> tuple[list[list[str]], TaggedSentences, TaggedSentences | None]:
    for name in _TABLE_FLAGS:
        if getattr(inputs, name) is not None:
            raise InputError(
                f"--task tagging has no use for --{name.replace('_', '-')}. It reads the tokens from the first "
                "column of LABELS, and one annotator's tags from each other column."
            )
    tagged = read_conll(
        inputs.labels,
        annotator_per_file=inputs.annotator_per_file,
        missing=inputs.missing,
        exact_labels=inputs.exact_labels,
    ).without_annotators(inputs.exclude_annotator or [])
    if (classes := comma_list(inputs.classes)) is not None:
        given = tagged.annotations.to_long()["label"].unique()
        if unlisted := [tag for tag in given if tag not in classes]:
            raise InputError(
                f"The tags {some(unlisted)} are not among --classes. Add them, or pass --missing."
            )
        tagged = tagged.with_classes(classes)
    if not quiet:
        for note in (f"Read {tagged.describe()}.", *tagged.annotations.notes):
            say(note)
    gold = None if inputs.gold is None else read_conll(inputs.gold, last_column=True, missing=inputs.missing)
    return tagged.tokens, tagged, gold


def predict_tags(tagger: Any, tokens: Path, out: Path, quiet: bool) -> None:
    table = read_columns(tokens)
    sentences = table.tokens
    text = format_conll(sentences, tagger.predict(sentences))
    try:
        if out.exists() and not out.is_file():  # a pipe or a terminal must not be replaced
            out.write_bytes(text.encode())
        else:
            write_whole(out.resolve(), text.encode())
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror or error}.") from error
    if not quiet:
        for note in (*table.notes, f"Wrote the tags of {count(len(sentences), 'sentence')} to {out}."):
            say(note)


def score_tags(result: Path, gold: Path) -> dict[str, float]:
    """On the sentences that both files have."""
    found, notes = read_conll(result, last_column=True), list[str]()
    truth = gold_rows(found.tokens, read_conll(gold, last_column=True), notes)
    pairs = [(row, tags.get(1, [None])) for row, tags in zip(truth, found.tags, strict=True) if row]
    if any(None in tags for _, tags in pairs):
        raise InputError(f"{result} has tokens with no tag, so it cannot be scored.")
    for note in notes:
        say(note)
    return {"n_sentences": len(pairs), **tag_scores(*zip(*pairs, strict=True))}
