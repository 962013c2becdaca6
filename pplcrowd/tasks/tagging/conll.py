"""CoNLL-style files: a token a line, then one column of tags per annotator, and a blank line after each sentence."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from pplcrowd.data.io.tables import decode, read_bytes
from pplcrowd.data.notes import count
from pplcrowd.data.origin import records_origin
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.tagging.bio import split_tag
from pplcrowd.tasks.tagging.sentences import NO_TAG, Answer, TaggedSentences, assemble

Paths = str | os.PathLike | Iterable[str | os.PathLike]
_COMMENT = re.compile(r"# ([A-Za-z][\w.]*) = (.*)")
_TAGGED_LINE = re.compile(r"\S+([ \t]+(O|\?|[BI](-\S+)?))+\s*")


@dataclass
class Columns:
    """One file, cut into sentences, lines and cells."""

    source: str
    sentences: list[list[list[str]]] = field(default_factory=list)
    lines: list[list[int]] = field(default_factory=list)
    header: list[str] | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def tokens(self) -> list[list[str]]:
        return [[cells[0] for cells in sentence] for sentence in self.sentences]

    def place(self, sentence: int, position: int) -> str:
        return f"{self.source}, line {self.lines[sentence][position]}"


@records_origin
def read_conll(
    paths: Paths,
    *,
    last_column: bool = False,
    annotator_per_file: bool = False,
    missing: Any = None,
    exact_labels: bool = False,
    encoding: str | None = None,
) -> TaggedSentences:
    """Read tokens and tags from CoNLL-style files, which have a line for each token and a column for each annotator.

    Annotators are numbered from 1 by column, unless a header names them.

    Args:
        paths: one file, or several that follow one another.
        last_column: read only that column, as for a gold file that also has parts of speech.
        annotator_per_file: the files hold the same sentences, each with one person's tags in its last column.
        missing: the value, or list of values, that means no tag. "?" always does.
        exact_labels: keep apart tags that differ only in letter case.
        encoding: that of files which are not in Unicode or Windows-1252, such as "cp1251".

    Returns:
        The sentences with each annotator's tags.
    """
    files = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not files:
        raise InputError("Name at least one file.")
    if len({path.resolve() for path in files}) < len(files):
        raise InputError(f"A file is named twice among {some(files)}.")
    tables = [read_columns(path, encoding) for path in files]
    stated = [] if missing is None else missing if pd.api.types.is_list_like(missing) else [missing]
    absent = {"", NO_TAG, *map(str, stated)}
    stems = [path.stem for path in files]
    people = stems if len(set(stems)) == len(stems) else [str(path) for path in files]

    sentences: list[list[str]] = []
    origins: list[tuple[Columns, int]] = []
    answers: list[Answer] = []
    for table, person in zip(tables, people, strict=True):
        names = _annotators(table, tables[0], last_column or annotator_per_file)
        first = 0 if annotator_per_file else len(sentences)
        if annotator_per_file and sentences:
            check_same_tokens(table, tables[0])
        else:
            sentences += table.tokens
            origins += [(table, number) for number in range(len(table.sentences))]
        for number, rows in enumerate(table.sentences, start=first):
            for name, tags in zip(names, list(zip(*rows, strict=True))[-len(names) :], strict=True):
                if not absent.issuperset(tags):
                    who = person if annotator_per_file else name
                    answers.append((number, who, [None if tag in absent else tag for tag in tags]))
    notes = [note for table in tables for note in table.notes]
    if len(tables) > 1 and not annotator_per_file and tables[0].tokens == tables[1].tokens:
        raise InputError(
            f"{files[0]} and {files[1]} hold the same sentences. If each file is one person's work, "
            "pass --annotator-per-file."
        )
    return assemble(
        sentences, answers, lambda s, i: origins[s][0].place(origins[s][1], i), notes, exact_labels
    )


def read_columns(path: Path, encoding: str | None = None) -> Columns:
    """Cells are parted by spaces or, in a line that has one, by tabs. Every line must have as many as most do."""
    table = Columns(str(path))
    text = decode(read_bytes(path, table.source), table.source, table.notes, encoding)
    opens, documents = True, 0
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        if not line.strip():
            opens = True
        elif line.startswith("-DOCSTART-"):
            opens, documents = True, documents + 1
        elif opens and (comment := _COMMENT.fullmatch(line)):
            if comment[1] == "global.columns":
                table.header = _cells(comment[2])
        else:
            if opens:
                table.sentences.append([])
                table.lines.append([])
            table.sentences[-1].append(_cells(line))
            table.lines[-1].append(number)
            opens = False
    if not table.sentences:
        raise InputError(f"There are no tokens in {path}.")
    if documents:
        table.notes.append(f"Left out {count(documents, '-DOCSTART- line')} of {path}.")
    _check_widths(table)
    _take_header(table)
    return table


def looks_like_conll(path: Path) -> bool:
    """Whether most of the file's first lines are a token and BIO tags."""
    text = read_bytes(path, str(path))[:10_000].decode(errors="replace")
    lines = [line for line in text.splitlines() if line.strip()]
    return sum(bool(_TAGGED_LINE.fullmatch(line)) for line in lines) > len(lines) / 2


def check_same_tokens(table: Columns, model: Columns) -> None:
    for number, (ours, theirs) in enumerate(zip(table.tokens, model.tokens, strict=False)):
        if ours != theirs:
            raise InputError(
                f"{table.place(number, 0)}: the sentence {' '.join(ours)[:60]!r} is not the one at "
                f"{model.place(number, 0)}, {' '.join(theirs)[:60]!r}. The files must hold the same sentences."
            )
    if len(table.sentences) != len(model.sentences):
        raise InputError(
            f"{table.source} has {count(len(table.sentences), 'sentence')}, and {model.source} has "
            f"{len(model.sentences):,}. The files must hold the same sentences."
        )


def format_conll(tokens: Sequence[Sequence[str]], tags: Sequence[Sequence[str]]) -> str:
    """`token tag` lines. A tab parts them if any token has a space in it."""
    gap = "\t" if any(" " in token for sentence in tokens for token in sentence) else " "
    blank = str.maketrans("\t\r\n", "___")
    return "".join(
        "".join(f"{token.translate(blank)}{gap}{tag}\n" for token, tag in zip(*pair, strict=True)) + "\n"
        for pair in zip(tokens, tags, strict=True)
    )


def _cells(line: str) -> list[str]:
    """Only spaces and tabs part cells: a no-break space may be inside a token."""
    if "\t" not in line:
        return [cell for cell in line.split(" ") if cell]
    token, *rest = line.split("\t")
    return [token.strip(" "), *(tag for cell in rest for tag in cell.split() or [""])]


def _check_widths(table: Columns) -> None:
    widths = Counter(len(cells) for sentence in table.sentences for cells in sentence)
    width = len(table.header) if table.header else widths.most_common(1)[0][0]
    for number, sentence in enumerate(table.sentences):
        for position, cells in enumerate(sentence):
            while len(cells) > width and not cells[-1]:  # a stray tab at the end
                cells.pop()
            if len(cells) != width:
                raise InputError(
                    f"{table.place(number, position)}: {count(len(cells), 'column')} where the file has "
                    f"{width}. Give each annotator a tag on every line, or {NO_TAG} for none, and part the "
                    "columns with tabs if a token has a space in it."
                )
            if not cells[0].strip():
                raise InputError(f"{table.place(number, position)}: there are tags but no token.")


def _take_header(table: Columns) -> None:
    """A first line such as `token ann bob` names the columns."""
    first = table.sentences[0][0]
    if table.header or first[0].lower() not in ("token", "tokens", "word", "words", "form") or len(first) < 2:
        return
    others = {
        tag for sentence in table.sentences for cells in sentence if cells is not first for tag in cells[1:]
    }
    if others and not any(name in others or name == NO_TAG or split_tag(name) for name in first[1:]):
        table.header = table.sentences[0].pop(0)
        table.notes.append(f"Read line {table.lines[0].pop(0)} of {table.source} as the columns' names.")
        if not table.sentences[0]:
            del table.sentences[0], table.lines[0]


def _annotators(table: Columns, model: Columns, last_only: bool) -> list[Any]:
    width = len(table.sentences[0][0])
    if width < 2:
        raise InputError(
            f"{table.place(0, 0)}: there is no tag after {table.sentences[0][0][0][:60]!r}. For tagging, a file "
            "has a token a line and then one tag per annotator, parted by spaces or tabs."
        )
    if last_only:
        return [1]
    if (table.header is None) != (model.header is None) or (
        table.header is None and width != len(model.sentences[0][0])
    ):
        raise InputError(
            f"The columns of {table.source} cannot be matched to those of {model.source}. Name the annotators "
            "in each file, in a first line such as `token ann bob`."
        )
    if table.header and len(set(table.header[1:]) - {""}) < width - 1:
        raise InputError(
            f"{table.source} names an annotator twice, or not at all: {some(table.header[1:], 10)}."
        )
    return list(table.header[1:] if table.header else range(1, width))
