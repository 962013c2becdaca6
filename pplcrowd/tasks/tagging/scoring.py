"""Scores of inferred or predicted tags against gold."""

import warnings
from pathlib import Path

from pplcrowd.data.gold_tags import gold_rows
from pplcrowd.data.io.conll import read_conll
from pplcrowd.data.spans import tag_scores
from pplcrowd.errors import CrowdWarning, InputError
from pplcrowd.tasks.tagging.span_files import SPANS, holds_spans


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    """On the sentences that both files have. A character span is right if its label and both its ends are."""
    if holds_spans(gold):
        path = path.with_name("labels.csv") if path.name == "labels.conll" else path
        return SPANS.score(
            path, gold, encoding, lambda ours, true: {"": (ours[:, None] == true).all(2).sum()}
        )
    found, notes = read_conll(path, last_column=True, encoding=encoding), list[str]()
    truth = gold_rows(found.tokens, read_conll(gold, last_column=True, encoding=encoding), notes)
    pairs = [(row, tags.get(1, [None])) for row, tags in zip(truth, found.tags, strict=True) if row]
    if any(None in tags for _, tags in pairs):
        raise InputError(f"{path} has tokens with no tag, so it cannot be scored.")
    for note in notes:
        warnings.warn(note, CrowdWarning, stacklevel=2)
    return {"n_sentences": len(pairs), **tag_scores(*zip(*pairs, strict=True))}
