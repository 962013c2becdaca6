"""Writing CSV files that are safe to open in a spreadsheet and that read back exactly."""

import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pplcrowd.errors import InputError

# A cell that a spreadsheet would run gets one apostrophe. So does one that looks escaped already,
# which is what makes the escaping reversible.
_FORMULA = r"^'*([=@\t\r]|[+-](?s:.))"
_NUMBER = r"^'*[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_ROWS_AT_ONCE = 100_000


def _is_formula(cells: Any) -> Any:
    return pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER))


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, pa.large_string())


def escape_formulas(cells: Any) -> Any:
    return pc.if_else(_is_formula(cells), pc.binary_join_element_wise(_text("'"), cells, _text("")), cells)


def is_own_table(names: list[str]) -> bool:
    """Whether pplcrowd wrote a table, to judge by its header. In any other, an apostrophe is the user's own."""
    is_result = names[1:2] in (["label"], ["score"]) and re.match("confidence$|sd$|p_", "".join(names[2:3]))
    has_own_column = not {"n_labels", "gain", "selection"}.isdisjoint(
        names
    )  # the columns may have been moved
    return not {"item", "annotator"}.isdisjoint(names) and bool(is_result or has_own_column)


def unescape_formulas(cells: Any) -> Any:
    marked = pc.starts_with(cells, "'")
    if not pc.any(marked).as_py():
        return cells
    return pc.if_else(pc.and_(marked, _is_formula(cells)), pc.utf8_slice_codeunits(cells, 1), cells)


def _cells(values: pd.Series | pd.Index) -> pa.Array:
    """A column as CSV cells. Floats take the fewest digits that read back the same."""
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        return pa.array(values.array, from_pandas=True).cast(pa.large_string()).fill_null("")
    cells = pa.array(values.astype("string[pyarrow]").array).cast(pa.large_string()).fill_null("")
    cells = escape_formulas(cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells)
    awkward = pc.match_substring_regex(cells, r'[",;|\t\r\n]')
    if not pc.any(awkward).as_py():
        return cells
    quoted = pc.binary_join_element_wise(
        _text('"'), pc.replace_substring(cells, '"', '""'), _text('"'), _text("")
    )
    return pc.if_else(awkward, quoted, cells)


def _write_rows(columns: list[pa.Array], file: BinaryIO) -> None:
    lines = pc.binary_join_element_wise(*columns, _text(","))
    lines = pc.binary_join_element_wise(lines, _text(""), _text("\n"))
    _, offsets, text = lines.buffers()
    file.write(text[: int(np.frombuffer(offsets, np.int64)[len(lines)])])


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str], index: bool = True) -> None:
    """Write UTF-8 CSV, whole or not at all. Missing values are empty cells, and formulas are escaped."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)] if index else []
    names = ["" if level.name is None else str(level.name) for level in levels] + [
        str(name) for name in frame.columns
    ]
    with whole_file(path) as file:
        file.write((",".join(_cells(pd.Index(names, dtype=object)).to_pylist()) + "\n").encode())
        for start in range(0, len(frame), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            columns = [level[rows] for level in levels] + [cells for _, cells in frame.iloc[rows].items()]
            _write_rows([_cells(column) for column in columns], file)


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Gives a draft beside `path`, which takes its place if the block ends well."""
    target = Path(path).expanduser()
    try:
        if target.exists() and not target.is_file():  # a pipe or a terminal must not be replaced
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        draft = target.with_name(f"{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    with whole_file(path) as file:
        file.write(content)


_NARROWEST, _WIDEST = 16, 80  # characters


def write_workbook(
    frame: pd.DataFrame, path: str | os.PathLike[str], blank: str, choices: Sequence[str] = ()
) -> None:
    """Write every cell as text, so that a spreadsheet neither runs it nor takes it for a number or a date.

    The cells of the column `blank` offer the `choices` in a list, and accept other answers too.
    """
    import openpyxl  # slow to import, and seldom needed

    def fill(sheet: Any, column: int, texts: Sequence[str]) -> Any:
        for row, text in enumerate(texts, 1):
            cell = sheet.cell(row, column, openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub(" ", text) or None)
            cell.data_type, cell.number_format = "s", "@"
            cell.alignment = openpyxl.styles.Alignment(wrap_text=True, vertical="top")
        return sheet.cell(1, column)

    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    sheet.freeze_panes = "A2"
    for number, (name, values) in enumerate(frame.items(), 1):
        texts = [str(name), *values.astype("string").fillna("")]
        header = fill(sheet, number, texts)
        header.font, letter = openpyxl.styles.Font(bold=True), header.column_letter
        sheet.column_dimensions[letter].width = min(max(_NARROWEST, *map(len, texts)) + 2, _WIDEST)
        if name == blank and len(choices):
            fill(book.create_sheet("choices"), 1, choices).parent.sheet_state = "hidden"
            offer = openpyxl.worksheet.datavalidation.DataValidation("list", allow_blank=True)
            offer.formula1, offer.sqref = f"choices!$A$1:$A${len(choices)}", f"{letter}2:{letter}{len(texts)}"
            sheet.add_data_validation(offer)
    with whole_file(path) as file:
        book.save(file)
