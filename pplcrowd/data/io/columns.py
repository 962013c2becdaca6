"""Which columns hold the item, the annotator and the label: by what the user said, or by their usual headers."""

import csv
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from pplcrowd.data.ids import TEXT
from pplcrowd.data.notes import source_of
from pplcrowd.errors import InputError, some
from pplcrowd.registry import label_kind

LAYOUTS = ("long", "wide", "survey", "counts")


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about a table and its labels. `read_annotations` describes each."""

    task: str = "classification"
    classes: Iterable[Any] | None = None
    missing: Any = None
    exact: bool = False
    item: Any = None
    annotator: Any = None
    label: Any = None
    layout: str | None = None
    annotator_per_file: bool = False
    no_annotator: bool = False
    no_header: bool = False
    scores: bool = False
    encoding: str | None = None
    ignore_export_gold: bool = False

    def __post_init__(self) -> None:
        if self.layout not in (None, *LAYOUTS):
            raise InputError(f"layout must be one of {some(LAYOUTS)}, not {self.layout!r}.")
        if (self.annotator is not None) + self.annotator_per_file + self.no_annotator > 1:
            raise InputError("Give only one of --annotator-per-file, --annotator-column and --no-annotator.")
        if self.scores and self.task != "classification":
            raise InputError(f"--scores is for classes. Leave it out, or leave out --task {self.task}.")
        self.kind.check_rules(self)

    @classmethod
    def of(cls, task: str, arguments: Mapping[str, Any]) -> "ReadOptions":
        """From arguments of `read_annotations`."""
        names = {re.sub("_column$|_labels$", "", name): name for name in arguments if name != "task"}
        given = {each.name: arguments[names[each.name]] for each in fields(cls) if each.name in names}
        return cls(task, **{name: value for name, value in given.items() if value is not None})

    @property
    def kind(self) -> Any:
        return label_kind(self.task)

    @property
    def missing_values(self) -> list[Any]:
        values = self.missing if pd.api.types.is_list_like(self.missing) else [self.missing]
        return [value for value in values if not pd.isna(value)]

    @property
    def settled(self) -> bool:
        """Whether the user has said what is missing, so that nothing more is."""
        is_list = pd.api.types.is_list_like(self.missing)
        return len(self.missing) > 0 if is_list else self.missing is not None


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
PLURALS = {  # of columns whose cells are lists
    "annotator": {name + "s" for name in USUAL["annotator"][1] | {"user", "userid"}},
    "label": {f"{stem}s" for stem in USUAL["label"][2] | {"label", "answer", "rating", "annotatorlabel"}},
}
# These two are in order, best first.
PROMPT_HEADERS = ("promptid", "questionid", "queryid", "prompt", "question", "query", "instruction")
TIME_HEADERS = ("time", "timestamp", "submittedat", "submittime", "createdat", "datetime", "tstamp", "date")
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


def is_usual(name: Any, role: str, plural: bool = False) -> bool:
    return any(header_key(name) in group for group in (*USUAL[role], PLURALS[role] if plural else ()))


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


def listed(wanted: Any) -> list[Any]:
    """The names in a list, or in text such as A,B. There, a name with a comma goes in double quotes."""
    if isinstance(wanted, str):
        return [name.strip() for name in next(csv.reader([wanted], skipinitialspace=True), [])]
    return wanted if isinstance(wanted, list) else [] if wanted is None else [wanted]


def find_columns(table: pd.DataFrame, role: str, wanted: Any) -> list[Any]:
    """The columns that the user named for a role: by a name, a pattern such as Q*, or a list of either."""
    found, names = [], list(table.columns)
    for each in [wanted] if isinstance(wanted, str) and wanted in names else listed(wanted):
        if each not in names and isinstance(each, str) and "*" in each:
            pattern = each.casefold().replace("[", "[[]")
            matches = [name for name in names if fnmatchcase(str(name).casefold(), pattern)]
        else:
            spellings = (pick(each, names), pick(f"column {each}", names))
            matches = [name for name in spellings if name is not None][:1]
            inner = [name for name in names if str(name).startswith(f"{each}.")]  # of a nested record
            matches = matches or [name for name in inner if is_usual(name.rpartition(".")[2], role)] or inner
        if not matches:
            raise InputError(
                f"{source_of(table)} has no column {str(each)!r} ({flag(role, table=table)}). "
                f"Its columns are {some(names, 20)}."
            )
        found += matches
    return list(dict.fromkeys(found))


def joined_ids(table: pd.DataFrame, names: list[Any]) -> pd.Series:
    """Ids from one column, or from several as "a | b", or from the index. With a part missing there is no id."""
    if len(names) < 2:
        return table[names[0]] if names else table.index.to_series()
    first, *rest = (table[name].convert_dtypes().astype(TEXT).replace("", None) for name in names)
    return first.str.cat(rest, sep=" | ").fillna("")


def flag(role: str, names: Iterable[Any] = (), table: pd.DataFrame | None = None) -> str:
    """The flag that gives a role to these columns, as it is typed. For a `table` in memory, the argument."""
    if table is not None:
        return f"--{role}-column" if "source" in table.attrs else f"{role}="
    quoted = (f'"{name}"' if "," in name else name for name in map(str, names))
    return f"--{role}-column {shlex.quote(','.join(quoted))}"


def unclear(
    table: pd.DataFrame, cause: str, ways: Mapping[str, str] = {}, found: Mapping[str, list[Any]] = {}
) -> InputError:
    """The refusal of a table that could mean several things. `ways` has the flags that read it in each case."""
    roles = {
        name: f"{name} [{role}]"
        for role, names in reversed(dict(found).items())
        for name in names
        if name != role
    }
    rows = table.iloc[:3].rename(columns=roles).to_string(index=False, max_cols=12, max_colwidth=20)
    advice = [f"{case}, pass {flags}." for case, flags in ways.items()]
    if ways and "source" not in table.attrs:
        advice.append("In Python, give the table and such arguments to read_annotations.")
    shown = f"\nIts first rows were understood as:\n{rows}" if len(table) else ""
    return InputError(" ".join([table.attrs.get("form", ""), cause, *advice]).strip() + shown)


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

    `usual` has groups of headers that go before the role's own. The fields of nested records come last.
    """
    if wanted is not None:
        return find_columns(table, role, [wanted])[0]
    taken = set(taken)
    keys = {name: header_key(name) for name in table.columns if name not in taken}
    nested = [name for name in table.attrs.get("nested", ()) if name in keys and role != "item"]
    for names in (keys, {name: header_key(name.rpartition(".")[2]) for name in nested}):
        for group in (*usual, *USUAL.get(role, ())):
            matches = [name for name, key in names.items() if key in group]
            if len(matches) > 1:
                cause = f"{source_of(table)}: any of the columns {some(matches)} could hold the {role}. "
                ways = (
                    {} if advice else {f"If it is {str(name)!r}": flag(role, [name]) for name in matches[:3]}
                )
                if role == "item" and not advice:
                    ways["If an item is known by several columns"] = flag(role, matches)
                raise unclear(table, cause + (advice or f"Choose one with {flag(role, table=table)}."), ways)
            if matches:
                return matches[0]
    return None
