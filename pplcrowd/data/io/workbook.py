"""Writing a table as an xlsx workbook for someone to fill in."""

import os
from collections.abc import Sequence

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

from pplcrowd.data.io.atomic import whole_file

_NARROWEST, _WIDEST = 16, 80  # characters


def write_workbook(
    frame: pd.DataFrame, path: str | os.PathLike[str], blank: str, choices: Sequence[str] = ()
) -> None:
    """Write every cell as text, so that a spreadsheet neither runs it nor takes it for a number or a date.

    The cells of the column `blank` offer the `choices` in a list, and accept other answers too.
    """
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.freeze_panes = "A2"
    for number, (name, values) in enumerate(frame.items(), 1):
        texts, letter = [str(name), *values.astype("string").fillna("")], get_column_letter(number)
        _fill(sheet, number, texts)
        sheet.cell(1, number).font = Font(bold=True)
        sheet.column_dimensions[letter].width = min(max(_NARROWEST, *map(len, texts)) + 2, _WIDEST)
        if name == blank and len(choices):
            listed = book.create_sheet("choices")
            listed.sheet_state = "hidden"
            _fill(listed, 1, choices)
            offer = DataValidation("list", formula1=f"choices!$A$1:$A${len(choices)}", allow_blank=True)
            offer.add(f"{letter}2:{letter}{len(texts)}")
            sheet.add_data_validation(offer)
    with whole_file(path) as file:
        book.save(file)


def _fill(sheet: Worksheet, column: int, texts: Sequence[str]) -> None:
    for row, text in enumerate(texts, 1):
        cell = sheet.cell(row, column, ILLEGAL_CHARACTERS_RE.sub(" ", text) or None)
        cell.data_type, cell.number_format = "s", "@"
        cell.alignment = Alignment(wrap_text=True, vertical="top")
