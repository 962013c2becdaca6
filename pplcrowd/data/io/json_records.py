"""JSON and JSON Lines as a table."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from pplcrowd.data.io.columns import CONTENT_HEADERS, header_key, is_usual
from pplcrowd.data.io.grid import count_known, make_table
from pplcrowd.errors import InputError

# Numbers stay as they are written, so that a long id is not rounded and 1.10 is not 1.1.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
NESTED = ("outer key", "inner key", "inner value")
"""The columns of a table that was an object of objects, where nothing says what the two kinds of key are."""
FILE = "pooled from file"
"""The column that names each record's file, in a table that pools many."""
_VALUE = re.compile(r"[^\s,\x1e]")


def is_json(text: str, source: str) -> bool:
    named = Path(source).suffix.lower() in (".json", ".jsonl", ".ndjson")
    return re.match(r"\s*[{\[/]" if named else r'\s*(\{\s*["}]|\[\s*[{\[\]])', text) is not None


def read_json(text: str, source: str, notes: list[str], strip: bool = True) -> pd.DataFrame:
    """A row for each record, numbered by its line (in JSON Lines) or by its place (in a list)."""
    numbers, records = json_values(text, source)
    if len(records) == 1:
        records = _unwrap(records[0], source)
        numbers = list(range(1, len(records) + 1))
    if records and all(isinstance(row, list) and len(row) == len(records[0]) for row in records):
        header = [cell_text(name) for name in records[0]]
        if len(set(header)) == len(header):
            numbers, records = numbers[1:], [dict(zip(header, row, strict=True)) for row in records[1:]]
    return records_table(records, numbers, source, notes, strip)


def json_values(text: str, source: str) -> tuple[list[int], list[Any]]:
    """The lines on which the JSON values of a text start, and those values."""
    lines, values, line, start, end = [], [], 1, 0, 0
    while found := _VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, character {error.colno}"
            raise InputError(
                f"{source}, {place}: the JSON is broken or cut short ({error.msg}). "
                "JSON allows no comments, and no comma before a closing bracket."
            ) from None
        except RecursionError:
            raise InputError(f"{source}, line {line}: the JSON is nested too deeply.") from None
        lines.append(line)
        values.append(value)
    return lines, values


def _unwrap(value: Any, source: str) -> list[Any]:
    """The records in one JSON value: a list, an object around a list, or one of pandas's layouts."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if "_task_hash" in value or (
        "annotations" in value and {"id", "data", "images"} & set(value)
    ):  # one task or project
        return [value]
    kinds = set(map(type, value.values()))
    if kinds == {dict} and not _is_frame(value, source):
        if _are_records(list(value.values())):
            return _with_keys(value.items())
        return [list(NESTED), *([outer, *pair] for outer, inner in value.items() for pair in inner.items())]
    lists = [part for part in value.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if len(lists) == len(value) > 1:
        return _with_keys((key, one) for key, part in value.items() for one in part if isinstance(one, dict))
    try:
        if {"columns", "data"} <= set(value):
            frame = pd.DataFrame(value["data"], value.get("index"), value["columns"], dtype=object)
        elif kinds in ({list}, {dict}):
            frame = pd.DataFrame(value, dtype=object)
        else:
            return [value]
        frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index(names="")
    except (ValueError, TypeError):
        return [value]
    return [list(frame.columns), *frame.to_numpy(object, na_value=None).tolist()]


def _are_records(objects: list[dict[str, Any]]) -> bool:
    """Whether the objects' keys are fields, and not annotators or classes."""
    first = objects[0]
    if any(is_usual(key, "label", plural=True) or header_key(key) in CONTENT_HEADERS for key in first):
        return all(one.keys() & first.keys() for one in objects[:100])
    return list in map(type, first.values()) and all(one.keys() == first.keys() for one in objects[:100])


def _with_keys(keyed: Iterable[tuple[str, dict[str, Any]]]) -> list[dict[str, Any]]:
    """Records with the key that each stood under, which is its item's id unless it has one."""
    return [{"key" if any(is_usual(name, "item") for name in one) else "id": key} | one for key, one in keyed]


def _is_frame(columns: dict[str, dict[str, Any]], source: str) -> bool:
    """Whether an object of objects is a table as pandas writes it, to judge by the outer keys."""
    has_items = any(is_usual(name, "item") for name in columns)
    return has_items if is_peerannot_name(source) else count_known(list(columns)) > 0


def is_peerannot_name(source: str) -> bool:
    """peerannot keeps {item: {annotator: label}} in answers.json, and the reverse in answers_inversed.json."""
    return re.match(r"answers(?!_inv)", Path(source).name) is not None


def parse_cell(text: str) -> Any:
    """The list or object in a cell, as JSON, Python or NumPy writes it. Raises ValueError for other text."""
    with suppress(ValueError, RecursionError):
        return DECODER.decode(text)
    if re.fullmatch(r"\[\s*(?:(?:'[^'\\]*'|[\w.+-]+)(?:\s+|(?=\])))+\]", text):  # NumPy writes no commas
        text = "[" + ",".join(re.findall(r"'[^']*'|[\w.+-]+", text)) + "]"
    try:
        return ast.literal_eval(text)
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(text) from error


def cell_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def text_array(cells: list[str]) -> pa.Array:
    try:
        return pa.array(cells, pa.large_string())
    except UnicodeEncodeError:  # half of a surrogate pair, as in a text that was cut inside an emoji
        return pa.array([cell.encode(errors="replace").decode() for cell in cells], pa.large_string())


def records_table(
    records: list[Any], numbers: list[Any], source: str, notes: list[str], strip: bool = True
) -> pd.DataFrame:
    """One column for each key. A nested value becomes its JSON text."""
    example = '{"item": ..., "annotator": ..., "label": ...}'
    for number, record in zip(numbers, records, strict=True):
        if not isinstance(record, dict):
            raise InputError(f"{source}, record {number} is not an object such as {example}.")
    if not records:
        raise InputError(f"{source} has no records.")
    names = list(dict.fromkeys(name for record in records for name in record))
    if len(names) * len(records) > max(10**7, 100 * sum(map(len, records))):
        raise InputError(
            f"The records of {source} have {len(names):,} different keys. Save one for each label: {example}."
        )
    columns = [text_array([cell_text(record.get(name)) for record in records]) for name in names]
    header = text_array(names).to_pylist()
    return make_table(header, columns, pd.Index(numbers), source, notes, spreadsheet=False, strip=strip)
