"""Tables as an Excel workbook: the parts of ECMA-376 that numbers, dates and text need.

openpyxl, which reads workbooks, takes seven times as long to write one, and a fit can have a row
for each cell of its data.
"""

import io
import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from html import escape
from itertools import chain, product
from math import isfinite, isnan
from string import ascii_uppercase
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd

from polyad.files import PathLike, replacing
from polyad.io.tables import safe_names

_SHEET_ROWS, _LONGEST_NAME, _LONGEST_TEXT = 2**20 - 1, 31, 2**15 - 1
_ZIP64_CELLS = 2**24
"""A sheet with more cells may pass 2 GiB, and an archive must know that in advance."""
# What XML cannot hold, and text that a spreadsheet would take for an escape.
_ESCAPED = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_LINKS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-"
# The second style is that of dates. Excel expects the two fills.
_STYLES = (
    f'<styleSheet {_MAIN}><numFmts count="1">'
    '<numFmt numFmtId="164" formatCode="yyyy-mm-dd h:mm:ss"/></numFmts>'
    '<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts><fills count="2">'
    '<fill><patternFill patternType="none"/></fill>'
    '<fill><patternFill patternType="gray125"/></fill></fills>'
    '<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
    '<cellStyleXfs count="1"><xf numFmtId="0"/></cellStyleXfs><cellXfs count="2">'
    '<xf numFmtId="0" xfId="0"/><xf numFmtId="164" xfId="0" applyNumberFormat="1"/></cellXfs>'
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
    "</styleSheet>"
)


def write_workbook(tables: Mapping[str, pd.DataFrame], path: PathLike) -> None:
    """Write each table with its index on a sheet, or on several if it is too long for one."""
    pieces = [
        (name, table.iloc[start : start + _SHEET_ROWS].reset_index(allow_duplicates=True))
        for name, table in tables.items()
        for start in range(0, max(len(table), 1), _SHEET_ROWS)
    ]
    titles = list(safe_names([name for name, _ in pieces], _LONGEST_NAME))
    with replacing(path) as temporary, ZipFile(temporary, "w", ZIP_DEFLATED, True, 1) as archive:
        for name, text in _index(titles).items():
            archive.writestr(name, _XML + text)
        for number, (_, table) in enumerate(pieces, 1):
            name, large = f"xl/worksheets/sheet{number}.xml", table.size > _ZIP64_CELLS
            stream = archive.open(name, "w", force_zip64=large)
            with io.TextIOWrapper(stream, "utf-8", newline="") as part:
                part.writelines(_sheet(table))


def _index(titles: list[str]) -> dict[str, str]:
    """The parts that list the sheets, by their names in the archive."""
    parts = {f"worksheets/sheet{n}.xml": "worksheet" for n in range(1, len(titles) + 1)}
    parts["styles.xml"] = "styles"
    types = "".join(
        f'<Override PartName="/xl/{part}" '
        f'ContentType="{_TYPE}officedocument.spreadsheetml.{kind}+xml"/>'
        for part, kind in {"workbook.xml": "sheet.main", **parts}.items()
    )
    sheets = "".join(
        f'<sheet name="{title}" sheetId="{n}" r:id="rId{n}"/>' for n, title in enumerate(titles, 1)
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_TYPE}package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{types}</Types>',
        "_rels/.rels": _links({"xl/workbook.xml": "officeDocument"}),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}">'
        f"<bookViews><workbookView/></bookViews><sheets>{sheets}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": _links(parts),
        "xl/styles.xml": _STYLES,
    }


def _links(parts: Mapping[str, str]) -> str:
    links = "".join(
        f'<Relationship Id="rId{n}" Type="{_LINKS}/{kind}" Target="{part}"/>'
        for n, (part, kind) in enumerate(parts.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{links}</Relationships>'


def _sheet(table: pd.DataFrame) -> Iterator[str]:
    """A sheet row by row, with its header frozen."""
    yield (
        f'{_XML}<worksheet {_MAIN}><sheetViews><sheetView workbookViewId="0"><pane ySplit="1" '
        'topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
        "<sheetData>"
    )
    names = chain.from_iterable(product(ascii_uppercase, repeat=size) for size in (1, 2, 3))
    letters = ["".join(name) for name, _ in zip(names, table.columns)]
    rows = chain([tuple(table.columns)], table.itertuples(index=False, name=None))
    for number, row in enumerate(rows, 1):
        cells = [_cell(f"{letter}{number}", value) for letter, value in zip(letters, row)]
        yield f'<row r="{number}">{"".join(cells)}</row>'
    yield "</sheetData></worksheet>"


def _cell(place: str, value: Any) -> str:
    """A number or a date as it is, and all else as text that is never taken for a formula."""
    if isinstance(value, float) and isfinite(value):
        return f'<c r="{place}"><v>{float(value)}</v></c>'
    if value is None or value is pd.NaT or (isinstance(value, float) and isnan(value)):
        return ""
    if isinstance(value, int) and abs(value) < 10**15:
        return f'<c r="{place}" t="{"b" if isinstance(value, bool) else "n"}"><v>{value:d}</v></c>'
    # Excel has no earlier dates, and it takes 1900 for a leap year.
    if isinstance(value, datetime) and value.tzinfo is None and value.year > 1900:
        days = (value - datetime(1899, 12, 30)) / timedelta(days=1)
        return f'<c r="{place}" s="1"><v>{days}</v></c>'
    text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value)[:_LONGEST_TEXT])
    text = f'<t xml:space="preserve">{escape(text, quote=False)}</t>'
    return f'<c r="{place}" t="inlineStr"><is>{text}</is></c>'
