"""Tables as an Excel workbook in which no text is a formula."""

import re
from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from math import isfinite, isnan
from typing import Any

import pandas as pd

from polyad.files import PathLike, replacing
from polyad.io.tables import safe_names

_SHEET_ROWS = 2**20 - 1
# What XML cannot hold, and text that a spreadsheet would take for an escape.
_ESCAPED = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_workbook(tables: Mapping[str, pd.DataFrame], path: PathLike) -> None:
    """Write each table with its index on a sheet, or on several if it is too long for one."""
    from openpyxl import Workbook

    pieces = [
        (name, table.iloc[start : start + _SHEET_ROWS].reset_index(allow_duplicates=True))
        for name, table in tables.items()
        for start in range(0, max(len(table), 1), _SHEET_ROWS)
    ]
    with replacing(path) as temporary:
        book = Workbook(write_only=True)
        for title, (_, table) in zip(safe_names([name for name, _ in pieces], 31), pieces):
            sheet = book.create_sheet(title)
            sheet.freeze_panes = "A2"
            for row in chain([tuple(table.columns)], table.itertuples(index=False, name=None)):
                sheet.append([_cell(value, sheet) for value in row])
        book.save(temporary)


def _cell(value: Any, sheet: Any) -> Any:
    """A number or a date as it is, and all else as text that is never taken for a formula."""
    if isinstance(value, float) and (isfinite(value) or isnan(value)):
        return None if isnan(value) else value
    if isinstance(value, int) and abs(value) < 10**15:
        return value
    if value is None or value is pd.NaT:
        return None
    if isinstance(value, datetime) and value.tzinfo is None and value.year >= 1900:
        return value
    from openpyxl.cell import WriteOnlyCell

    cell = WriteOnlyCell(sheet, _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value)))
    cell.data_type = "s"
    return cell
