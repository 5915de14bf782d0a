"""The arrays among MATLAB variables: plain, unfolded, in structs and in cells."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from polyad.errors import InputError
from polyad.io.entry import Entry
from polyad.io.layout import Layout
from polyad.io.matlab.axes import Vectors, distinct_modes, mode_name
from polyad.io.matlab.dataset import dataset_entry, is_dataset
from polyad.io.matlab.values import Numbers, Unsupported, stacked_cells, vector
from polyad.io.tabular.levels import names_a_mode

_LONGEST_AXIS = 10**7


def entries(variables: Mapping[str, Any], layout: Layout) -> dict[str, Entry]:
    """Each array by name. A field of a struct is called ``struct.field``."""
    vectors = Vectors(
        (name, levels)
        for name, value in variables.items()
        if prod(getattr(value, "shape", ())) <= _LONGEST_AXIS
        and (levels := vector(value)) is not None
    )
    found: dict[str, Entry] = {}
    for name, value in variables.items():
        try:
            if is_dataset(value):
                found[name] = dataset_entry(value, layout)
            elif isinstance(value, dict):
                found |= {f"{name}.{field}": own for field, own in entries(value, layout).items()}
            elif isinstance(value, Unsupported):
                found[name] = replace(Entry.refused(f"{name}: {value.reason}"), aside=True)
            elif isinstance(value, Numbers) and all(value.shape):
                found[name] = _labelled(name, _folded(name, value, vectors.shapes), vectors, layout)
            elif (cells := stacked_cells(value)) is not None:
                found[name] = _labelled(name, cells, vectors, layout)
        except InputError as error:
            found[name] = Entry.refused(f"{name}: {error}")
    return found


def _folded(name: str, array: Numbers, shapes: Mapping[str, tuple[int, ...]]) -> Numbers:
    """An unfolded matrix in the shape that ``DimX`` gives to ``X``, and to others as wide."""
    if len(array.shape) != 2:
        return array
    rows, columns = array.shape
    own = shapes.get(name.lower())
    tails = {s[1:] for s in ([own] if own else shapes.values()) if prod(s[1:]) == columns}
    if len(tails) == 1 and (own or rows > 1):
        shape = (rows, *tails.pop())
    elif own is None:
        return array
    elif prod(own) == rows * columns and any(prod(own[:n]) == rows for n in range(len(own) + 1)):
        shape = own
    else:
        raise InputError(f"it is {rows} × {columns}, which is no unfolding of Dim{name} = {own}")
    return Numbers(shape, lambda: array.stored().reshape(shape, order="F"))


def _labelled(name: str, array: Numbers, vectors: Vectors, layout: Layout) -> Entry:
    shape = (prod(array.shape),) if name in vectors else array.shape
    axes = [""] if len(shape) == 1 else vectors.axes(shape)
    if layout.names and len(layout.names) == len(shape):
        for mode, given in enumerate(layout.names):
            if given == name or given not in vectors:
                continue
            if (size := len(vectors[given])) != shape[mode]:
                raise InputError(f"{given!r} has {size} values, and mode {mode} has {shape[mode]}")
            axes[mode] = given
    names = [mode_name(axis) for axis in axes]
    if axes[0] and vectors[axes[0]].dtype.kind == "U" and not names_a_mode(names[0]):
        names[0] = ""
    modes = distinct_modes(names)
    coords = {mode: vectors[axis] for mode, axis in zip(modes, axes) if axis}
    return Entry(
        dict(zip(modes, shape)),
        np.dtype(float),
        lambda: xr.DataArray(array.load().reshape(shape), coords, modes),
        aside=len(shape) == 1,
    )
