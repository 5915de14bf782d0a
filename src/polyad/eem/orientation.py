"""Which axis of a matrix is emission."""

import re

import numpy as np

from polyad.eem.block import Block
from polyad.linalg import Array

CLEAR_OF_SCATTER = 25.0
BRIGHTER = 5.0

_EXCITATION_DOWN = re.compile(
    r"ex\w* wavelength.*/.*em\w* wavelength|^(励起|激发|激發).*/|^ex\w*\s*\\+\s*em", re.I
)
_EMISSION_DOWN = re.compile(r"sample ?[-–—−] ?blank|^em\w*\s*\\+\s*ex", re.I)
_BEFORE_EMISSION_DOWN = re.compile(r"data points|xydata", re.I)


def emission_is_down(block: Block, rows: Array, columns: Array, values: Array) -> bool:
    """Whether the rows are emission, from the instrument's layout or else from physics."""
    declared = _by_layout(block, rows, columns)
    evidence = _by_ranges(rows, columns) + _by_brightness(rows, columns, values)
    if declared and declared * evidence > -2:
        return declared > 0
    if evidence and not declared:
        return evidence > 0
    raise block.error(
        f"cannot tell whether the rows ({rows.min():g} to {rows.max():g} nm) or the columns "
        f"({columns.min():g} to {columns.max():g} nm) are emission; say what the rows are with "
        "rows='emission' or rows='excitation' (--rows)"
    )


def _by_layout(block: Block, rows: Array, columns: Array) -> int:
    """1 for emission down, -1 for excitation down, 0 if the header is no instrument's."""
    if block.header is None:
        return 1
    table, header = block.table, block.header
    corner = table.cells(header)[block.first][:200]
    if _EXCITATION_DOWN.search(corner):
        return -1
    if "/" in corner and re.search("RF-?6000|LabSolutions", "".join(table.lines[:header]), re.I):
        return -1
    before = table.first_cell(header - 1) if header else ""
    # An Aqualog scans excitation downwards, and its emission is that of a detector's pixels.
    aqualog = columns[0] > columns[-1] and rows[0] < rows[-1] and not (columns % 1).any()
    aqualog = aqualog and (rows % 1).any()
    return int(
        bool(aqualog or _EMISSION_DOWN.search(corner) or _BEFORE_EMISSION_DOWN.match(before))
    )


def _by_ranges(rows: Array, columns: Array) -> int:
    """Emission is scanned at longer wavelengths: it starts no earlier, and ends clearly later."""
    start, end = rows.min() - columns.min(), rows.max() - columns.max()
    return int(np.sign(end)) if start * end >= 0 and abs(end) >= 20 else 0


def _by_brightness(rows: Array, columns: Array, values: Array) -> int:
    """A sample emits next to nothing at shorter wavelengths than it is excited at."""
    down, across = (slice(None, None, len(axis) // 40 + 1) for axis in (rows, columns))
    shift, size = rows[down, None] - columns[across], abs(values[down, across])
    sides = size[shift > CLEAR_OF_SCATTER], size[shift < -CLEAR_OF_SCATTER]
    if min(map(len, sides)) < 10:
        return 0
    longer, shorter = (np.nansum(side / len(side)) for side in sides)
    return int(longer / BRIGHTER > shorter) - int(shorter / BRIGHTER > longer)
