"""Spans in tag sequences: reading them, the rules of BIO, and precision, recall and F1."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from pplcrowd.errors import InputError

OUTSIDE = "O"
# BIO, BIOES and BILOU.
PREFIXES = "BIESLU"
OPENING, CLOSING = "BSU", "ESLU"


@lru_cache(maxsize=4096)
def split_tag(tag: str) -> tuple[str, str] | None:
    """("B", "PER") for B-PER, ("B", "") for B, ("O", "") for O, and None for a tag of no span scheme."""
    if tag == OUTSIDE or (len(tag) == 1 and tag in "BI"):
        return tag, ""
    if len(tag) > 2 and tag[0] in PREFIXES and tag[1] == "-":
        return tag[0], tag[2:]
    return None


def marks_spans(tags: Iterable[str]) -> bool:
    """Whether these tags mark spans, unlike parts of speech for example."""
    return all(split_tag(tag) is not None for tag in tags)


def join_tag(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}" if kind else prefix


def bio_tags(tags: Iterable[str]) -> list[str]:
    """The whole BIO tag set for the kinds of span that these tags mention: O, then B and I of each."""
    kinds = {parts[1] for tag in tags if tag != OUTSIDE and (parts := split_tag(tag))}
    return [OUTSIDE] + [join_tag(prefix, kind) for kind in sorted(kinds) for prefix in "BI"]


def allowed_steps(tags: Sequence[str]) -> np.ndarray:
    """Boolean (C + 1, C): whether a tag may follow another. The last row is the start of a sentence.

    Under BIO, I-X follows only B-X or I-X. Tags that do not mark spans may follow anything.
    """
    allowed = np.ones((len(tags) + 1, len(tags)), dtype=bool)
    if marks_spans(tags):
        for column, tag in enumerate(tags):
            if tag[0] == "I":
                allowed[:, column] = [before in (tag, "B" + tag[1:]) for before in tags] + [False]
    return allowed


def to_bio(tags: Sequence[str | None]) -> list[str | None]:
    """The same spans in valid BIO. None is a token with no tag, so an I after it may continue a span."""
    rewritten, open_kind = list(tags), None
    for position, tag in enumerate(tags):
        prefix, kind = split_tag(tag or OUTSIDE) or (OUTSIDE, "")
        if prefix != OUTSIDE:
            is_open = kind == open_kind or (position > 0 and tags[position - 1] is None)
            rewritten[position] = join_tag("I" if is_open and prefix not in OPENING else "B", kind)
        open_kind = None if prefix in OUTSIDE + CLOSING else kind
    return rewritten


def spans(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(kind, start, stop) of each span of a sentence. As in the CoNLL script, an I that continues nothing opens one."""
    found: list[tuple[str, int, int]] = []
    for position, tag in enumerate(to_bio(tags)):
        if (parts := split_tag(str(tag))) is None:
            raise InputError(f"{tag!r} is not a span tag such as B-PER, I-PER or O.")
        if parts[0] != OUTSIDE:
            found.append((parts[1], found.pop()[1] if parts[0] == "I" else position, position + 1))
    return found


def span_scores(true: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> pd.DataFrame:
    """Score tagged spans. A span is right when its kind and both its ends are.

    The figures equal those of seqeval's default mode.

    Args:
        true, predicted: one list of tags for each sentence.

    Returns:
        `precision`, `recall`, `f1` and `support`, the number of true spans, for each kind of span and then for "all",
        their micro average.
    """
    if len(true) != len(predicted):
        raise InputError(f"There are {len(true)} true sentences but {len(predicted)} predicted ones.")
    wanted, found, right = Counter[str](), Counter[str](), Counter[str]()
    for number, (truth, guess) in enumerate(zip(true, predicted, strict=True), start=1):
        if isinstance(truth, str) or isinstance(guess, str):
            raise InputError("Give one list of tags per sentence, not one flat list of tags.")
        if len(truth) != len(guess):
            raise InputError(f"Sentence {number} has {len(truth)} true tags but {len(guess)} predicted ones.")
        real, claimed = set(spans(truth)), set(spans(guess))
        for counter, group in ((wanted, real), (found, claimed), (right, real & claimed)):
            counter.update(kind for kind, _, _ in group)
    kinds = pd.Index([*sorted(wanted | found), "all"], name="kind")
    hits, claims, support = (
        pd.Series([*(counter[kind] for kind in kinds[:-1]), counter.total()], kinds)
        for counter in (right, found, wanted)
    )
    rates = {"precision": hits / claims, "recall": hits / support, "f1": 2 * hits / (claims + support)}
    return pd.DataFrame(rates).fillna(0.0).assign(support=support)


def tag_scores(true: Sequence[Sequence[str | None]], predicted: Sequence[Sequence[str]]) -> dict[str, float]:
    """Token accuracy and, for span tags, precision, recall, F1 and F1 by kind. None is a tag that is not known."""
    pairs = [list(zip(*sentence, strict=True)) for sentence in zip(true, predicted, strict=True)]
    known = [(truth, guess) for sentence in pairs for truth, guess in sentence if truth is not None]
    scores = {"n_tokens": len(known), "accuracy": sum(truth == guess for truth, guess in known) / len(known)}
    if not marks_spans({tag for pair in known for tag in pair}):
        return scores
    table = span_scores(
        [[truth or OUTSIDE for truth, _ in sentence] for sentence in pairs],
        [[guess if truth else OUTSIDE for truth, guess in sentence] for sentence in pairs],
    )
    scores |= {name: float(table[name].iloc[-1]) for name in ("precision", "recall", "f1")}
    return scores | {f"f1_{kind}": float(f1) for kind, f1 in table["f1"].iloc[:-1].items() if kind}
