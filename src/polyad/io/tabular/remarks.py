"""The rows of a table that are no data: comments, closing notes and totals."""

import re
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from math import prod, sqrt

import numpy as np

from polyad.errors import InputError
from polyad.io.delimited import Table
from polyad.io.numerals import is_number

_TOTALS = re.compile("(?:(?:grand )?totals?|sum|(mean|average)):?", re.IGNORECASE)
_MOST_TESTED = 6
_NEAR = 5e-3
"""A total of values that were rounded afterwards can be this far, relatively, from their sum."""
_SURE, _SURE_OF_THREE = 1e-4, 0.05
"""The chance that a sample matches as well, below which a row is a total; with three columns."""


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

    columns = (numbers(c) for c in reversed(range(len(own))) if is_number(own[c]))
    # A column that is the same throughout, such as one of zeros, shows nothing.
    telling = (column for column in columns if len(column) > 2 and len(set(column)) > 1)
    chances = [_chance(stated, parts, mean) for stated, *parts in islice(telling, _MOST_TESTED)]
    near = [chance for chance in chances if chance is not None]
    if not near or 2 * len(near) < len(chances):
        return False
    sure = prod(near) <= (_SURE_OF_THREE if len(near) > 2 else _SURE)
    # In a long table the first labels repeat, and a sample could not do without its second.
    unlabelled = own[1:2] == [""] and len({cells[0] for cells in above if cells}) < len(above)
    if (sure and len(near) >= min(len(chances), 3)) or unlabelled:
        return True
    raise table.error(
        row,
        f"{own[0]!r} could be a sample or the {'mean' if mean else 'sum'} of the rows above; "
        "say totals='keep' or totals='drop'",
    )


def _chance(stated: float, parts: list[float], mean: bool) -> float | None:
    """How often a sample would come as close to the total: 1 if only near, None if far."""
    last_digit = 10.0 ** min(int(Decimal(repr(stated)).normalize().as_tuple().exponent), 0)
    chances = []
    # The first number may be the column's label.
    for own in filter(lambda own: len(own) > 1, (parts, parts[1:])):
        share = 1 / len(own) if mean else 1
        gap = abs(share * sum(own) - stated)
        if gap <= last_digit / 2 * (1 + share * sqrt(len(own))) + 1e-12 * abs(stated):
            span = max(stated, *own) - min(stated, *own)
            chances.append(max(2 * gap, last_digit) / max(span, 2 * gap, last_digit))
        elif gap <= _NEAR * abs(stated):
            chances.append(1.0)
    return min(chances, default=None)
