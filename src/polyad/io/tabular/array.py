"""A table as a labelled array."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.io.delimited import Table
from polyad.io.entry import require_cells
from polyad.io.layout import Layout
from polyad.io.tabular.columns import Columns, first_rows
from polyad.io.tabular.header import find_header
from polyad.io.tabular.levels import is_monotonic, typed
from polyad.io.tabular.remarks import without_remarks
from polyad.io.tabular.roles import SETTLE, find_roles
from polyad.labels import RESERVED, listed, show
from polyad.linalg import Array

Axis = tuple[str, Array, Array | None]
"""A mode's name, the level of each row or column, and its labels."""
SPARSEST = 1000
"""A table may span this many cells for each that it holds, or ``ALWAYS_SPANNED``."""
ALWAYS_SPANNED = 10**7


def table_array(table: Table, layout: Layout) -> xr.DataArray:
    """The modes that run down the rows, then those across. Unnamed ones are ``mode_N``."""
    table = without_remarks(table, layout.totals)
    columns = Columns(table, find_header(table, layout.header), layout)
    roles = find_roles(columns)
    values = columns.numbers(roles.values)
    down: list[Axis] = [(columns.names[c], *columns.levels(c)) for c in roles.modes]
    down = [_in_order(axis) for axis in down] if len(down) > 1 else down
    down = down or [("", np.arange(columns.rows), None)]
    across = _across(columns, roles.values)
    axes = [*down, *across]
    shape = [int(codes.max()) + 1 for _, codes, _ in axes]
    _require_dense(columns, shape, values.size)
    rows = np.ravel_multi_index([codes for _, codes, _ in down], shape[: len(down)])
    _require_distinct(columns, rows, down)
    places = np.ravel_multi_index([a[1] for a in across], shape[len(down) :]) if across else 0
    if values.size == prod(shape) and all(
        (np.diff(np.ravel(own)) > 0).all() for own in (rows, places)
    ):
        cells = np.array(values, order="C")
    else:
        cells = np.full((prod(shape[: len(down)]), prod(shape[len(down) :])), np.nan)
        cells[rows[:, None], places] = values
    modes = _distinct_names([name for name, _, _ in axes])
    coords: dict[str, Any] = {m: own for m, (_, _, own) in zip(modes, axes) if own is not None}
    for column, described in roles.notes.items():
        mode = roles.modes.index(described)
        if columns.names[column] not in (*modes, *RESERVED):
            firsts = np.unique(down[mode][1], return_index=True)[1]
            coords[columns.names[column]] = modes[mode], columns.annotation(column, firsts)
    name = None if across else columns.names[roles.values[0]] or None
    return xr.DataArray(cells.reshape(shape), coords, modes, name)


def _in_order(axis: Axis) -> Axis:
    """Numbers and dates ascending, unless they descend. Text stays in the order of the file."""
    name, codes, labels = axis
    if labels is None or labels.dtype.kind == "U" or is_monotonic(labels):
        return axis
    ordered, ranks = np.unique(labels, return_inverse=True)
    return name, ranks[codes], ordered


def _across(columns: Columns, values: list[int]) -> list[Axis]:
    header = columns.header
    if len(values) == 1:
        return []
    if header.row is None:
        return [("", np.arange(len(values)), None)]
    axes: list[Axis] = []
    for name, row, tier in header.tiers or [("", header.row, header.names)]:
        texts = [tier[column - len(header.names)] for column in values]
        for place in (place for place, text in enumerate(texts) if not text):
            raise columns.table.error(row, "the column has no name", values[place])

        def fault(place: int, cause: str, row: int = row) -> Any:
            return columns.table.error(row, cause, values[place])

        labels = typed(texts, columns.number, columns.layout.dates, fault)
        codes = pd.factorize(labels)[0]
        name = name or ("variable" if labels.dtype.kind == "U" and not header.tiers else "")
        axes.append((name, codes, labels[first_rows(codes)]))
    for first, second in _repeats(
        np.ravel_multi_index([a[1] for a in axes], [len(values)] * len(axes))
    ):
        cause = f"columns {values[first] + 1} and {values[second] + 1} are duplicates"
        raise columns.table.error(header.row, f"{cause}: they have the same label")
    return axes


def _repeats(places: Array) -> list[tuple[int, int]]:
    """The first two positions with the same value, if there are any."""
    if is_monotonic(places):
        return []
    again = np.flatnonzero(pd.Index(places).duplicated())[:1]
    return [(int(np.argmax(places == places[second])), int(second)) for second in again]


def _require_distinct(columns: Columns, rows: Array, down: list[Axis]) -> None:
    for first, second in _repeats(rows):
        cell = [
            f"{n or 'label'} {show(own[codes[first]])}" for n, codes, own in down if own is not None
        ]
        raise columns.error(
            second,
            f"a duplicate of line {columns.line(first)}: both are {listed(cell)}. Remove one, or "
            "if another column tells them apart, name all columns of labels with modes=",
        )


def _require_dense(columns: Columns, shape: list[int], held: int) -> None:
    """Raise if the labels span far more than the table fills, as a misread column would."""
    guessed = columns.layout.modes is None
    if prod(shape) > (20 * held if guessed else max(SPARSEST * held, ALWAYS_SPANNED)):
        spans = " × ".join(f"{size:,}" for size in shape)
        cause = f"the labels span {spans} cells, which is too large for {held:,} values"
        limit = f"the limit is {SPARSEST:,} cells for each value"
        raise columns.table.error(
            columns.header.row or 0, f"{cause}; {SETTLE if guessed else limit}"
        )
    require_cells(shape, "the array that the labels span")


def _distinct_names(names: Sequence[str]) -> list[str]:
    taken = set(RESERVED)
    modes = []
    for mode, name in enumerate(names):
        while name in taken:
            name += "_"
        modes.append(name or f"mode_{mode}")
        taken.add(modes[-1])
    return modes
