"""Where a table's header is, below any title, and where its body starts."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from polyad.errors import InputError
from polyad.io.delimited import Table
from polyad.io.numerals import MISSING, is_number, number
from polyad.io.tabular.levels import is_date, is_monotonic, names_a_mode
from polyad.labels import names_samples
from polyad.linalg import Array

_LONGEST_PREAMBLE = 500


@dataclass(frozen=True)
class Header:
    """The names of a table's columns. They are blank in a table without a header."""

    names: list[str]
    row: int | None
    body: int
    """The first row below it."""
    tiers: tuple[tuple[str, int, list[str]], ...] = ()
    """For an unfolded table, each header row's name, its row and its labels of the last columns."""


def some_rows(table: Table, start: int) -> list[list[str]]:
    """The cells of rows from all over the body: fewer where they are long."""
    count, last = min(max(4000 // (1 + len(table.lines[-1])), 5), 40), len(table) - 1
    rows = {start + step * (last - start) // (count - 1) for step in range(count)}
    return [table.cells(row) for row in sorted(rows)]


def find_header(table: Table, line: int | None) -> Header:
    """The header: on the given line, absent if that is 0, or else the first row of full width."""
    if not len(table):
        raise InputError("the table is empty")
    below = some_rows(table, len(table) // 2)
    width = sorted(map(len, below))[3 * len(below) // 4]
    if line:
        if line not in table.line_numbers[:-1]:
            raise InputError(f"header={line} names no line with a table below it")
        row = table.line_numbers.index(line)
    else:
        row = _first_full_row(table, width)
        above = table.cells(row - 1) if row else []
        headed = line is None and _is_header(table, row, below)
        # R writes no name above its row names.
        if line is None and not headed and len(above) == width - 1 > 1:
            row, headed = row - 1, not any(map(is_number, above)) or all(map(is_number, above))
            row += not headed
        if not headed:
            return Header([""] * max(map(len, [table.cells(row), *below])), None, row)
    names = table.cells(row)
    if len(names) == width - 1 and not table.lines[row].rstrip(" ").endswith(table.separator):
        names = ["", *names]
    if names and (names[0].lower() == "nan" or _is_corner(names, table, row)):
        names[0] = ""
    if row + 1 == len(table):
        raise table.error(row, "there is no row of numbers below the header")
    if len(set(filter(None, names))) < len(list(filter(None, names))):
        return _unfolded(table, row, len(names))
    units = row + 2 < len(table) and _holds_units(table.cells(row + 1))
    return Header(names, row, row + 1 + units)


def _is_corner(names: list[str], table: Table, row: int) -> bool:
    """Whether the first of a row of numbers only fills the place above the row labels."""
    if len(names) < 3 or not all(map(is_number, names)):
        return False
    labels = _rough(names)
    firsts = _rough([table.first_cell(r) for r in range(row + 1, min(len(table), row + 200))])
    return not is_monotonic(labels) or (labels[0] == 0 and is_monotonic(firsts))


def _holds_units(cells: list[str]) -> bool:
    """Whether a row below the header has words, but no number or date."""
    words = [cell for cell in cells[1:] if cell.lower() not in MISSING]
    bracketed = all(word[0] in "([" for word in words)
    marked = bracketed or cells[0].lower() in (*MISSING, "unit", "units")
    worded = words or (not cells[0] and "-" in cells)
    return bool(worded) and marked and not any(is_number(c) or is_date(c) for c in cells)


def _first_full_row(table: Table, width: int) -> int:
    """The first row as wide as the body, unless it is a title that happens to be so."""
    widest = max(width, table.lines[-1].count(table.separator) + 1)
    rows = range(min(len(table), _LONGEST_PREAMBLE))
    for row in rows:
        cells = table.cells(row)
        following = table.cells(row + 1) if row + 2 < len(table) else []
        words = [cell for cell in following if cell.lower() not in MISSING]
        names_follow = (
            len(following) >= width
            and len(set(words)) == len(words) >= max(width - 1, 1)
            and not _holds_units(following)
            and not any(is_number(cell) or is_date(cell) for cell in words)
            and not (cells[2:] and all(map(is_number, cells[2:])))
            and len(set(cells)) == len(cells)
        )
        if width <= len(cells) <= widest and not names_follow:
            return row
    raise InputError("no header was found; give its line with header=")


def _is_header(table: Table, row: int, below: list[list[str]]) -> bool:
    cells = table.cells(row)
    if row + 1 == len(table):
        return not any(map(is_number, cells))
    columns = [[own[c] for own in below if c < len(own) and own[c]] for c in range(len(cells))]
    if names_a_mode(cells[0]) and not re.search(r"\d$", cells[0]) and cells[0] not in columns[0]:
        return True
    if names_samples(cells[-1]) or (not cells[0] and len(columns[0]) == len(below) > 0):
        return True
    for cell, column in zip(cells, columns):
        word = not (is_number(cell) or is_date(cell)) and cell.lower() not in MISSING
        if word and 2 * sum(is_number(c) or is_date(c) for c in column) > len(column):
            return True
    firsts = [table.first_cell(r) for r in range(row + 1, min(len(table), row + 200))]
    numeric = is_number(cells[0]) or (cells[0].lower() == "nan" and all(map(is_number, firsts)))
    if numeric and not _could_be_axis(cells, table.cells(row + 1), firsts):
        return False
    if not numeric:
        if re.sub(r"\d+", "", cells[0]) in {re.sub(r"\d+", "", cell) for cell in firsts}:
            return False
        labels, counts = _rough(cells[1:]), set(Counter(cells[1:]).values())
        numbers = labels[np.logical_or.accumulate(np.isfinite(labels))]
        if is_monotonic(numbers) or (len(counts) == 1 and counts != {1}):
            return True
    line = table.line_numbers[row]
    raise table.error(
        row, f"this row could hold labels or values; say header={line}, or header=0 for none"
    )


def _could_be_axis(cells: list[str], following: list[str], firsts: list[str]) -> bool:
    """Whether a first row of numbers is more regular than the next, or has an empty corner."""
    labels, values = _rough(cells[1:]), _rough(following[1:])
    if len(labels) < 2 or not is_monotonic(labels):
        return False
    if not abs(_rough(cells[:1])[0]) > 0 and len(firsts) > 1 and is_monotonic(_rough(firsts)):
        return len(labels) > 2
    whole = (labels % 1 == 0).all() and (values % 1 > 0).any()
    return bool(whole) or (is_even(labels) and not is_even(values))


def is_even(values: Array) -> bool:
    """Whether there are several numbers, in equal steps."""
    steps = np.diff(values)
    return len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.02, atol=0)


def _rough(cells: list[str]) -> Array:
    """Numbers for comparison only, so that a doubtful separator does no harm. Text is NaN."""
    values = [number(cell, ",") if "," in cell else number(cell, ".") for cell in cells]
    return np.clip(np.array(values, float), -1e300, 1e300)


def _filled_right(cells: list[str]) -> list[str]:
    return list(accumulate(cells, lambda before, cell: cell or before, initial=""))[1:]


def _unfolded(table: Table, row: int, width: int) -> Header:
    """A header whose labels repeat, so that further rows must tell the columns apart."""

    def padded(own: int) -> list[str]:
        return (table.cells(own) + [""] * width)[:width]

    rows = [row]
    while len(rows) < 4 and rows[-1] + 2 < len(table):
        # Merged cells leave the upper rows short, so they were taken for titles.
        upper = rows[0] > 0 and sum(map(bool, padded(rows[0] - 1)[1:])) > 1
        rows = [rows[0] - 1, *rows] if upper else [*rows, rows[-1] + 1]
        counts = Counter(lowest := padded(rows[-1]))
        first = next((c for c, cell in enumerate(lowest) if cell and counts[cell] > 1), 0)
        tiers = [_filled_right(padded(r)[first:]) for r in rows]
        grid = np.prod([len(set(tier)) for tier in tiers], dtype=float)
        if first and len(set(zip(*tiers))) == width - first > grid / 1.5 and all(map(all, tiers)):
            body = rows[-1] + 1
            apart = len(table.cells(body)) <= first and body + 1 < len(table)
            titles = [([""] + [cell for cell in padded(r)[:first] if cell])[-1] for r in rows]
            titles[-1] = titles[-1] if apart else ""
            names = padded(body if apart else rows[-1])[:first] + [""] * (width - first)
            return Header(names, rows[0], body + apart, tuple(zip(titles, rows, tiers)))
    names = table.cells(row)
    twice = next(name for name, count in Counter(names).items() if name and count > 1)
    places = [column + 1 for column, name in enumerate(names) if name == twice]
    raise table.error(
        row, f"columns {places[0]} and {places[1]} are duplicates: both are {twice!r}"
    )
