"""Finding the item, annotator and label columns of a table by their usual headers."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from pplcrowd.data.notes import source_of
from pplcrowd.errors import InputError, some


def with_suffixes(stems: str, *suffixes: str) -> frozenset[str]:
    return frozenset(stem + suffix for stem in stems.split() for suffix in ("", *suffixes))


# Each role has groups of headers, best first. Two headers from the best group present are ambiguous.
USUAL: dict[str, tuple[frozenset[str], ...]] = {
    "item": (
        frozenset({"item"}),
        frozenset({"itemid"}),
        with_suffixes("task", "id"),
        with_suffixes("instance example sample unit object subject patient", "id")
        | frozenset({"imageid", "docid", "documentid", "questionid", "textid", "sentenceid"}),
        frozenset({"id"}),
        with_suffixes("image file document doc question", "name"),
    ),
    "annotator": (
        frozenset({"annotator"}),
        with_suffixes("annotator worker rater coder labeler labeller judge performer", "id"),
        with_suffixes("annotator worker rater reviewer observer assessor grader user", "id", "name"),
    ),
    "label": (
        frozenset({"label"}),
        with_suffixes("label answer rating", "s"),
        frozenset({"response", "annotation", "class", "category", "choice", "judgment", "judgement"})
        | frozenset({"vote", "score", "grade", "value"}),
    ),
}
GOLD_HEADERS = frozenset(
    {"gold", "goldlabel", "golden", "truth", "groundtruth", "truelabel", "trueclass", "gt", "correctanswer"}
)
CONTENT_HEADERS = frozenset({"text", "sentence", "content", "url", "imageurl", "image", "title", "tweet"})
REMARK_HEADERS = with_suffixes("comment note remark feedback", "s") | {"split", "date", "timestamp"}
PERSON_HEADERS = (  # of a table with a row per person, best first. Each may also name an item, such as a patient.
    with_suffixes("respondent participant person", "id") | {"prolificpid", "prolificid"},
    frozenset({"responseid"}),
    frozenset({"email", "emailaddress"}),
    frozenset({"name"}),
    frozenset({"id"}),
)
KNOWN_HEADERS = frozenset().union(*(group for groups in USUAL.values() for group in groups), GOLD_HEADERS)
KNOWN_HEADERS |= {"respondentid", "responseid"}


def header_key(name: Any) -> str:
    """A header without its letter case, spaces and punctuation: "Worker ID" is "workerid"."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def is_truth(name: Any) -> bool:
    """Whether a header names true labels, which must reach a fit only as its gold."""
    words = re.split(r"[\W_]+", str(name).casefold())
    return header_key(name) in GOLD_HEADERS or not GOLD_HEADERS.isdisjoint(words)


def is_nameless(name: Any) -> bool:
    """Whether a header is empty, or is the name that pandas and `read_table` give to an empty one."""
    return isinstance(name, str) and re.fullmatch(r"|Unnamed: \d+(\.\d+)?", name) is not None


def pick(wanted: Any, names: Iterable[Any]) -> Any | None:
    """The name that the user means: the exact one, else the only one that is spelt alike."""
    names = list(names)
    if wanted in names:
        return names[names.index(wanted)]
    alike = [name for name in names if header_key(name) == header_key(wanted)]
    return alike[0] if len(alike) == 1 else None


def option(table: pd.DataFrame, role: str) -> str:
    """The option that names a role's column: a flag for a file, an argument for a DataFrame."""
    return f"--{role}-column" if "source" in table.attrs else f"{role}="


def find_column(
    table: pd.DataFrame,
    role: str,
    wanted: Any = None,
    *,
    taken: Iterable[Any] = (),
    advice: str = "",
    usual: Iterable[Collection[str]] = (),
) -> Any | None:
    """The column for "item", "annotator" or "label": the one `wanted`, else the usual one, else None.

    `usual` has groups of headers that go before the role's own.
    """
    if wanted is not None:
        found = pick(wanted, table.columns)
        if found is None:
            raise InputError(
                f"{source_of(table)} has no column {str(wanted)!r} ({option(table, role)}). "
                f"Its columns are {some(table.columns, 20)}."
            )
        return found
    taken = list(taken)
    keys = {name: header_key(name) for name in table.columns if name not in taken}
    for group in (*usual, *USUAL.get(role, ())):
        matches = [name for name, key in keys.items() if key in group]
        if len(matches) > 1:
            raise InputError(
                f"{source_of(table)}: any of the columns {some(matches)} could hold the {role}. "
                + (advice or f"Choose one with {option(table, role)}.")
            )
        if matches:
            return matches[0]
    return None
