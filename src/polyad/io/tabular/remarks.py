"""The rows of a table that are no data: comments, closing notes and totals."""

import re
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from math import sqrt

import numpy as np

from polyad.errors import InputError
from polyad.io.delimited import Table
from polyad.io.numerals import is_number

_TOTALS = re.compile("(?:(?:grand )?totals?|sum|(mean|average)):?", re.IGNORECASE)
_MOST_TESTED = 6
_NEAR = 5e-3
"""A total of values that were rounded afterwards can be this far, relatively, from their sum."""
_SURE = 3
"""A sample does not match by chance in so many columns, nor in all of them to so many figures."""


def without_remarks(table: Table, totals: str | None) -> Table:
    """The table without comment lines, and without the notes and totals at its end."""
    lines, stop = table.lines, len(table)

    def remark(row: int) -> bool:
        cells = table.cells(row)
        return bool(re.match(r'\s*"?#(?:\s|$)', lines[row])) and not any(map(is_number, cells[1:]))

    def note(row: int) -> bool:
        first, *others = table.cells(row) or [""]
        alone = table.separator not in lines[row] and table.separator in lines[row // 2]
        return not others and not is_number(first) and (alone or first.count(" ") > 1)

    def total(row: int) -> bool:
        if totals == "keep" or not (named := _TOTALS.fullmatch(table.first_cell(row))):
            return False
        return totals == "drop" or _adds_up(table, row, mean=bool(named[1]))

    while stop > 2 and (note(stop - 1) or total(stop - 1)):
        stop -= 1
    marked = enumerate(lines) if b"#" in table.encoded else ()
    remarks = {row for row, line in marked if "#" in line and remark(row)}
    if not remarks and stop == len(table):
        return table
    kept = [row for row in range(stop) if row not in remarks]
    return replace(
        table, lines=[lines[r] for r in kept], line_numbers=[table.line_numbers[r] for r in kept]
    )


def _adds_up(table: Table, row: int, mean: bool) -> bool:
    """Whether a row is the sum or the mean of those above. Raises if that could be chance."""
    own = table.cells(row)
    above = [table.cells(r) for r in range(row) if not _TOTALS.fullmatch(table.first_cell(r))]

    def numbers(column: int) -> list[float]:
        cells = [own[column], *(cells[column] for cells in above if len(cells) > column)]
        with suppress(InputError):
            values = np.array([table.number(cell) for cell in cells], float)
            return values[np.isfinite(values)].tolist()
        return []

    columns = ((own[c], numbers(c)) for c in reversed(range(len(own))) if is_number(own[c]))
    # A column that is the same throughout, such as one of zeros, shows nothing.
    telling = (pair for pair in columns if len(pair[1]) > 2 and len(set(pair[1])) > 1)
    tested = [_figures(cell, values, mean) for cell, values in islice(telling, _MOST_TESTED)]
    near = [figures for figures in tested if figures is not None]
    if not near or 2 * len(near) < len(tested):
        return False
    sure = np.count_nonzero(near) >= min(len(tested), _SURE) and sum(near) >= _SURE
    # In a long table the first labels repeat, and a sample could not do without its second.
    unlabelled = own[1:2] == [""] and len({cells[0] for cells in above if cells}) < len(above)
    if sure or unlabelled:
        return True
    raise table.error(
        row,
        f"{own[0]!r} could be a sample or the {'mean' if mean else 'sum'} of the rows above; "
        "say totals='keep' or totals='drop'",
    )


def _figures(cell: str, values: list[float], mean: bool) -> int | None:
    """To how many figures the first value is the total of the rest: 0 if only near, None if far."""
    stated, *parts = values
    _, digits, exponent = Decimal(repr(stated)).normalize().as_tuple()
    last = int(exponent) if "e" in cell.lower() else min(int(exponent), 0)
    near = None
    # The first number may be the column's label.
    for own in filter(lambda own: len(own) > 1, (parts, parts[1:])):
        share = 1 / len(own) if mean else 1
        gap = abs(share * sum(own) - stated)
        if gap <= 10.0**last / 2 * (1 + share * sqrt(len(own))) + 1e-12 * abs(stated):
            return len(digits) + int(exponent) - last
        near = 0 if gap <= _NEAR * abs(stated) else near
    return near
