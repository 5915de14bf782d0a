"""Where the numbers of a spectroscopic export are, between its header and its log."""

import re
from dataclasses import dataclass

import numpy as np

from polyad.errors import InputError
from polyad.io.delimited import Table
from polyad.io.numerals import is_number
from polyad.linalg import Array

SHORTEST, LONGEST = 100.0, 3000.0
"""The numbers that can be wavelengths in nanometres."""
HEADER_ROWS = 8

_LABEL = re.compile(r"(?:x|λ?e[xm][a-z]*)?[\s_=:.]*(\d[\d.,]*(?:e\+?\d+)?)\s*(?:nm)?", re.I)
_SCAN = re.compile(r".*?(?<![a-z])(ex|em|syn)[_ ](\d+(?:[.,]\d+)?)(?:_\d+)?", re.I)


class NoEemError(InputError):
    """A file that holds something else, as opposed to a damaged EEM."""


@dataclass(frozen=True)
class Block:
    """Rows of numbers that each begin with a wavelength."""

    table: Table
    start: int
    first: int
    """The row and the column of the table where the numbers begin."""
    values: Array
    header: int | None = None
    columns: Array | None = None
    """The row above that gives wavelengths, and those wavelengths."""
    scans: str = ""
    """What the header says they are: "ex", "em", "syn" or nothing."""

    def above(self) -> list[list[str]]:
        """The cells of the last rows before the numbers, from the wavelength's column on."""
        rows = range(max(self.start - HEADER_ROWS, 0), self.start)
        return [self.table.cells(row)[self.first :] for row in rows]

    def error(self, cause: str) -> InputError:
        """An error about the header, or about the first row if there is none."""
        return self.table.error(self.start if self.header is None else self.header, cause)


def find_block(table: Table) -> Block:
    """The numbers of a table. A row that is damaged among them is an error, and is not skipped."""
    mark = re.escape(table.separator)
    begins = re.compile(
        rf'[\s"{mark}]*+\+?(?:\d{{3,4}}(?:[.,]\d*)?|\d[.,]\d+[eE]\+?0*[23])[\s"]*(?:{mark}|$)'
    ).match
    numeric = [bool(begins(line)) for line in table.lines]
    run = next((row for row in range(len(table) - 1) if numeric[row] and numeric[row + 1]), None)
    if run is None:
        if not len(table):
            raise InputError("the file is empty")
        raise NoEemError(
            f"no rows from line {table.line_numbers[0]} on begin with a wavelength in nanometres"
        )
    stop = [*numeric, False].index(False, run)
    probes = [table.cells(row) for row in {min(run + 2, stop - 1), (run + stop) // 2, stop - 1}]
    first = min(next((i for i, cell in enumerate(cells) if cell), 0) for cells in probes)
    width = max(map(len, probes))
    header, columns, scans = _header(table, run, first, width)
    start = run
    if header is not None and columns is not None:
        start = header + 1
        while start < stop - 1 and not _is_data(table, start, first, numeric[start]):
            start += 1
        width = max(width, first + 1 + len(columns)) if not scans else width
    for row in range(stop, len(table)):
        if numeric[row] or (width - first > 2 and _is_data(table, row, first, False, width)):
            stop = row + 1
    values = table.numbers(start, stop, width, first)
    return Block(table, start, first, values, header, columns, scans)


def _is_data(table: Table, row: int, first: int, numeric: bool, width: int = 0) -> bool:
    """Whether a row holds intensities, even if its wavelength is unreadable."""
    if width and len(table.lines[row]) < 2 * (width - first) - 1:
        return False
    whole = table.cells(row)
    cells, filled = whole[first + 1 :], [cell for cell in whole if cell]
    if filled == [str(scan + 1) for scan in range(len(filled))]:
        return False
    return numeric or (2 * sum(map(is_number, cells)) > max(len(cells), width - first - 1, 1))


def _header(table: Table, run: int, first: int, width: int) -> tuple[int | None, Array | None, str]:
    """The row near the top of the numbers that names most wavelengths."""
    best: tuple[int | None, Array | None, str] = None, None, ""
    for row in range(max(run - HEADER_ROWS, 0), run + 1):
        cells = [cell for cell in table.cells(row) if cell]
        if len(cells) < 2 or 2 * len(cells) < width - first - 1:
            continue
        if all(named := [_SCAN.fullmatch(cell[-40:]) for cell in cells[1:]]):
            scans = [scan for scan in (_SCAN.fullmatch(cells[0][-40:]), *named) if scan]
            if len(scans) > 1:
                return row, np.array([_value(scan[2]) for scan in scans]), scans[0][1].lower()
        labels = np.array([_wavelength(cell) for cell in cells])
        labels = labels[1:] if np.isnan(labels[0]) else labels
        is_data_row = len(labels) == width - first and table.cells(row)[first:][:1] == cells[:1]
        if is_data_row and len(labels) > 3 and _in_equal_steps(labels[1:]):
            # Intensities never rise in equal steps, so the corner holds a sample's number.
            labels, is_data_row = labels[1:], False
        steps = np.diff(labels)
        in_order = len(labels) > 1 and ((steps >= 0).all() or (steps <= 0).all())
        if in_order and not is_data_row and (best[1] is None or len(labels) > len(best[1])):
            best = row, labels, ""
    return best


def _in_equal_steps(values: Array) -> bool:
    steps = np.diff(values)
    return bool(abs(steps[0]) >= 0.5 and np.ptp(steps) < 1e-6)


def _wavelength(cell: str) -> float:
    value = _value(found[1]) if len(cell) < 40 and (found := _LABEL.fullmatch(cell)) else np.nan
    return value if SHORTEST <= value <= LONGEST else np.nan


def _value(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan
