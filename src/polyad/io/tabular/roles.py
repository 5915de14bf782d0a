"""Which columns label the modes, which hold values, and which only describe a mode's levels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np
import pandas as pd

from polyad.errors import InputError
from polyad.io.numerals import is_number
from polyad.io.tabular.columns import Columns, first_rows
from polyad.io.tabular.header import is_even
from polyad.io.tabular.levels import (
    is_date,
    is_monotonic,
    names_a_mode,
    names_values,
)
from polyad.labels import listed, names_samples
from polyad.linalg import Array

SETTLE = "name the columns of labels with modes=, or those of numbers with value="
_COUNTERS = ("", "unnamed: 0", "index", "row", "no", "no.", "#")
_MOST_MODES = 10


@dataclass
class Roles:
    """Positions of columns."""

    modes: list[int]
    values: list[int]
    notes: dict[int, int] = field(default_factory=dict)
    """The mode that each further column describes, as a treatment describes a sample."""


def find_roles(columns: Columns) -> Roles:
    """The roles as the options give them, and as the table shows where they do not."""
    names, layout = columns.names, columns.layout
    tiered = len(columns.header.tiers[0][2]) if columns.header.tiers else 0
    present = [c for c, name in enumerate(names) if name or tiered or not columns.is_empty(c)]
    if columns.header.row is None:
        present = list(range(len(names)))
    modes = None if layout.modes is None else _positions(layout.modes, columns, "modes")
    others = _other_than(present, modes or [])
    if layout.value:
        values = _positions(layout.value, columns, "value")
    elif tiered:
        values = present[-tiered:]
    else:
        values = [c for c in others if is_number(names[c]) or is_date(names[c])]
        values = values if len(values) > 1 else []
    if set(values) & set(modes or ()):
        raise InputError("a column cannot be in both modes= and value=")
    if modes is None:
        modes = _modes(columns, _other_than(others, values), values)
    rest = _other_than(others, modes + values)
    if rest[:1] == [0] and modes and layout.modes is None and _counts_rows(columns):
        rest = rest[1:]
    values = values or _values(columns, rest, modes)
    notes, first, last = {}, min(values), max(values)
    for column in _other_than(rest, values):
        described = _described(columns, column, modes)
        # Among numbered columns, one that is misnumbered must not pass for a description.
        if not layout.value and column not in columns.text and column > max(modes, default=-1):
            worded = len(re.sub(r"\W", "", names[column])) > 3 and names[column][0].isalpha()
            among = first < column < last or re.search(r"\d\d", names[column])
            if is_number(names[values[0]]) and (among or not worded):
                raise _doubt(columns, f"column {column + 1}, {names[column]!r}, is not numbered")
        if described and names[column]:
            notes[column] = described[0]
        elif column not in columns.text and not layout.value and not layout.modes:
            raise _doubt(columns, f"column {names[column]!r} is neither labels nor values")
    # Models take the first mode for the samples.
    modes.sort(key=lambda mode: layout.modes is None and not names_samples(names[mode]))
    return Roles(modes, values, notes)


def _other_than(columns: list[int], taken: list[int]) -> list[int]:
    left_out = set(taken)  # A spectrum has tens of thousands of columns.
    return [column for column in columns if column not in left_out]


def _positions(given: Sequence[str], columns: Columns, option: str) -> list[int]:
    names, found = columns.names, []
    for wanted in given:
        matches = [c for c, name in enumerate(names) if name == wanted]
        matches = matches or [c for c, n in enumerate(names) if n.casefold() == wanted.casefold()]
        if not matches and wanted.isdecimal() and int(wanted[:9]) < len(names):
            matches = [int(wanted[:9])]
        if len(matches) != 1 or matches[0] in found:
            raise columns.table.error(
                columns.header.row or 0,
                f"{option}= names {wanted!r}, which is not one further column. The columns are "
                f"{listed([repr(name) for name in names], 20)}, or 0 to {len(names) - 1}",
            )
        found += matches
    return found


def _doubt(columns: Columns, cause: str) -> InputError:
    return columns.table.error(columns.header.row or 0, f"{cause}; {SETTLE}")


def _described(columns: Columns, column: int, modes: list[int]) -> list[int]:
    """The modes on each of whose levels a column is constant."""
    return [mode for mode in modes if _determines(columns.codes(mode), columns.codes(column))]


def _values(columns: Columns, rest: list[int], modes: list[int]) -> list[int]:
    names = columns.names

    def holds_numbers(column: int) -> bool:
        # Among numbers, "n.d." is reported, however often it occurs.
        if column not in columns.text or names_values(names[column]):
            return True
        some = pd.unique(columns.annotation(column, np.arange(min(columns.rows, 10_000))))
        after = column > max(modes, default=-1) and not names_samples(names[column])
        return after and any(map(is_number, some))

    values = list(filter(holds_numbers, rest))
    named = [column for column in values if names_values(names[column])]
    if len(modes) > 1 and len(values) > 1:
        extra = [c for c in _other_than(values, named) if len(named) == 1 or c < max(modes)]
        values = _other_than(values, [c for c in extra if _described(columns, c, modes)])
    if not values:
        raise _doubt(columns, "no column holds the values")
    long = len(modes) > 1 or any(names_a_mode(names[column]) for column in values)
    if long and len(named) == 1 < len(values):
        others = listed([repr(names[column]) for column in values if column not in named])
        raise _doubt(columns, f"beside {names[named[0]]!r}, the values could be in {others}")
    return values


def _counts_rows(columns: Columns) -> bool:
    """Whether the first column is the row number that pandas and R write."""
    if columns.names[0].lower() not in (*_COUNTERS, "id") or columns.header.row is None:
        return False
    texts = columns.annotation(0, np.arange(columns.rows))
    whole = texts.dtype.kind == "i" or (texts.dtype.kind == "U" and np.char.isdigit(texts).all())
    return bool(whole) and columns.codes(0).max() + 1 == columns.rows


def _modes(columns: Columns, candidates: list[int], values: list[int]) -> list[int]:
    """The first columns that together tell the rows apart, and span a grid."""
    names = columns.names

    def labelling(column: int) -> bool:
        return columns.has_words(column) or names_a_mode(names[column])

    if not values:
        numeric = [column for column in candidates if column not in columns.text]
        reserved = [column for column in candidates if names_values(names[column])]
        unnamed = [column for column in numeric if not names_a_mode(names[column])]
        reserved = (
            [column for column in reserved if column not in columns.text]
            or _beside_a_grid(columns, candidates, unnamed)
            or (unnamed or reserved or numeric)[-1:]
        )
        candidates = _other_than(candidates, reserved)
    if candidates[:1] == [0] and _counts_rows(columns):
        modes, unique = _key(columns, candidates[1:])
        telling = len(modes) > 2 or any(map(labelling, modes))
        if (unique and telling and names[0].lower() != "id") or (len(modes) > 1 and telling):
            return modes
        if unique and len(modes) == 2 and _is_full(columns, modes):
            raise _doubt(columns, "the first column could number the samples or only the rows")
    if any(names_samples(names[column]) for column in candidates) and not labelling(candidates[0]):
        # The labels may stand to the right of the values.
        modes, unique = _key(columns, list(filter(labelling, candidates)))
        if unique:
            return modes
    modes, unique = _key(columns, candidates)
    if not modes or any(map(labelling, modes)):
        return modes
    long = modes == candidates and (unique or names[0])
    if values or (len(modes) > 1 and (long or _is_full(columns, modes))):
        return modes
    if unique and len(modes) > 1 and names[0]:
        raise _doubt(
            columns, f"{listed([repr(names[m]) for m in modes])} could be labels or values"
        )
    return [0] if candidates[0] == 0 and _first_is_axis(columns) else []


def _beside_a_grid(columns: Columns, candidates: list[int], numeric: list[int]) -> list[int]:
    """The last column of numbers without which the others span a nearly full grid, if any."""
    if len(numeric) < 2 or not 2 < len(candidates) <= _MOST_MODES:
        return []
    for column in reversed(numeric):
        others = [other for other in candidates if other != column]
        sizes = [int(columns.codes(other).max()) + 1 for other in others]
        if min(sizes) > 1 and 0.7 * prod(sizes) <= columns.rows <= prod(sizes):
            return [column]
    return []


def _is_full(columns: Columns, modes: list[int]) -> bool:
    """Whether there are as many rows as the columns' levels have combinations."""
    return prod(int(columns.codes(mode).max()) + 1 for mode in modes) == columns.rows


def _first_is_axis(columns: Columns) -> bool:
    """Whether a first column of numbers, whose name says nothing, labels the rows."""
    first = columns.numbers([0])[:, 0]
    if columns.header.row is None:
        if columns.layout.header is None and is_even(first):
            raise columns.error(
                0, "the first column could be labels or values; say modes=0, or modes='' for none"
            )
        return False
    distinct = pd.unique(first)
    if not columns.names[0] or (is_monotonic(distinct) and len(distinct) > 0.7 * len(first)):
        return True
    if len(distinct) == len(first) and (first == first.round()).all():
        raise _doubt(columns, f"{columns.names[0]!r} could be labels or values (modes='')")
    return False


def _key(columns: Columns, candidates: list[int]) -> tuple[list[int], bool]:
    """Columns that span a grid, and whether they tell all rows apart."""
    modes: list[int] = []
    key, count = np.zeros(columns.rows, int), 1
    for column in candidates[: 4 * _MOST_MODES]:
        name, text = columns.names[column], column in columns.text
        if modes and count == columns.rows and not names_samples(name):
            continue
        codes = columns.codes(column)
        levels = int(codes.max()) + 1
        joint = _renumbered(key * levels + codes, count * levels)
        joined = int(joint.max()) + 1
        if names_samples(name) or (
            text and not is_date(columns.annotation(column, np.array([0]))[0])
        ):
            # Samples nest in their groups, which are then no mode.
            groups = [m for m in modes if not names_samples(columns.names[m])]
            groups = [m for m in groups if _determines(codes, columns.codes(m))]
            if groups and (names_samples(name) or 1 < levels < columns.rows):
                modes = [mode for mode in modes if mode not in groups] + [column]
                key, count = joint, joined
                continue
        # Labels recur under those of the earlier modes, where values only tie now and then.
        recurs = joined >= 1.5 * levels if count > 1 else levels < columns.rows
        dense = joined >= 0.3 * count * levels and (recurs or column == candidates[0])
        grows = joined >= 1.25 * count or not modes or (levels == 1 and names_a_mode(name))
        if grows and len(modes) < _MOST_MODES and (dense or text or names_a_mode(name)):
            modes, key, count = [*modes, column], joint, joined
    return modes, count == columns.rows


def _renumbered(codes: Array, limit: int) -> Array:
    """Codes below a limit, numbered without gaps."""
    if limit > 2 * len(codes):
        return pd.factorize(codes)[0]
    present = np.zeros(limit, bool)
    present[codes] = True
    return codes if present.all() else (np.cumsum(present) - 1)[codes]


def _determines(first: Array, second: Array) -> bool:
    """Whether rows with the same code in one column have the same in another."""
    return bool((second[first_rows(first)][first] == second).all())
