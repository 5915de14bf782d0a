"""The arrays of an Excel workbook: a table on each sheet, or one sample on each."""

import re
import warnings
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from polyad.errors import InputError
from polyad.io.delimited import MAX_BYTES, Table
from polyad.io.entry import Entry
from polyad.io.layout import Layout
from polyad.io.numerals import is_number
from polyad.io.stack import stacked, wanted
from polyad.io.tabular.array import table_array
from polyad.io.tabular.header import some_rows

MOST_SHEET_CELLS = 2**25
_MOST_ROWS = 2**20
_DENSEST = 100
"""Sheets of numbers shrink to a tenth or so in their archive, and never to a hundredth."""
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)


def workbook_entries(file: Path, layout: Layout) -> dict[str, Entry]:
    """Each sheet that holds numbers and, under the file's name, all of them as samples."""
    entries: dict[str, Entry] = {}
    for name, table in sheet_tables(file, layout).items():
        try:
            entries[name] = Entry.of(table_array(table, layout))
        except InputError as error:
            entries[name] = Entry.refused(f"sheet {name!r}, {error}")
    if len(entries) < 2:
        return entries
    whole = file.name if file.stem in entries else file.stem
    if any(entry.fault or len(entry.sizes) < 2 for entry in entries.values()):
        reason = "not every sheet is a matrix; leave some out with skip="
        return entries | {whole: Entry.refused(f"all sheets as samples: {reason}")}
    try:
        parts: dict[str, xr.DataArray] = {name: entry.load() for name, entry in entries.items()}
        together = Entry.of(stacked(parts, list(parts), layout))
    except InputError as error:
        return {whole: Entry.refused(f"all sheets as samples: {error}")} | entries
    return {whole: together} | {name: replace(own, aside=True) for name, own in entries.items()}


def sheet_tables(file: Path, layout: Layout) -> dict[str, Table]:
    """The sheets that hold numbers, by name."""
    from openpyxl import load_workbook

    _require_readable(file)
    tables = {}
    # Its warnings are about styles and extensions, which do not touch the values.
    with (
        warnings.catch_warnings(action="ignore"),
        closing(load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book,
    ):
        for name in wanted([sheet.title for sheet in book.worksheets], layout):
            rows = _rows(book[name])
            table = Table.of_cells(rows, layout.decimal)
            if len(table) and any(is_number(c) for cells in some_rows(table, 0) for c in cells):
                if any("," in line for line in table.lines) and table.decimal == ",":
                    # Among decimal commas, the number 1.234 must not be taken for thousands.
                    rows = [[f"{c:.16e}" if isinstance(c, float) else c for c in r] for r in rows]
                    table = Table.of_cells(rows, ",")
                tables[name] = table
    return tables


def _rows(sheet: Any) -> list[Any]:
    """The values of a sheet's cells, in rows of one length that start where its table does."""
    sheet.reset_dimensions()  # The size that a sheet declares is often wrong.
    rows, width, filled = [], 0, 0
    for row in sheet.iter_rows(values_only=True):
        rows.append(row if row.count(None) < len(row) else ())
        width, filled = max(width, len(row)), filled + bool(len(row))
        if filled * width > MOST_SHEET_CELLS or len(rows) > _MOST_ROWS:
            raise InputError(
                f"sheet {sheet.title!r} is too large: the limit is {MOST_SHEET_CELLS:,} cells"
            )
    used = [row for row in rows if row]
    margin = min((next(c for c, v in enumerate(row) if v is not None) for row in used), default=0)
    return [(*row[margin:], *[None] * (width - len(row))) if row else () for row in rows]


def _require_readable(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > min(MAX_BYTES, max(_DENSEST * file.stat().st_size, 2**24)):
            raise InputError(
                f"the workbook is too large: it unpacks to {size / 2**20:,.0f} MiB, and the limit "
                f"is {MAX_BYTES // 2**20:,} MiB or {_DENSEST} times the file"
            )
        for name in archive.namelist():
            content = archive.read(name) if name.startswith("xl/worksheets/") else b""
            if b"</f>" in content and (found := _UNCALCULATED.search(content)):
                raise InputError(
                    f"the formula in cell {found[1].decode()} of {Path(name).stem} has never been "
                    "calculated; open the workbook in a spreadsheet program and save it"
                )
