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
from polyad.io.matlab.axes import distinct_modes, matching_vectors, mode_name
from polyad.io.matlab.dataset import dataset_entry, is_dataset
from polyad.io.matlab.values import Numbers, Unsupported, stacked_cells, vector
from polyad.io.tabular.levels import names_a_mode
from polyad.linalg import Array

_LONGEST_AXIS = 10**7


def entries(variables: Mapping[str, Any], layout: Layout) -> dict[str, Entry]:
    """Each array by name. A field of a struct is called ``struct.field``."""
    vectors = {
        name: levels
        for name, value in variables.items()
        if np.prod(getattr(value, "shape", 1), dtype=float) <= _LONGEST_AXIS
        and (levels := vector(value)) is not None
    }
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
                found[name] = _labelled(name, _folded(name, value, vectors), vectors, layout)
            elif (cells := stacked_cells(value)) is not None:
                found[name] = _labelled(name, cells, vectors, layout)
        except InputError as error:
            found[name] = Entry.refused(f"{name}: {error}")
    return found


def _folded(name: str, array: Numbers, vectors: Mapping[str, Array]) -> Numbers:
    """An unfolded matrix in the shape that ``DimX`` gives to ``X``, and to others as wide."""
    shapes = {
        key.lower()[3:].lstrip("_"): tuple(map(int, own))
        for key, own in vectors.items()
        if key.lower().startswith("dim")
        and own.dtype.kind == "f"
        and 2 < len(own) < 33
        and ((own >= 1) & (own < 2**53) & (own == own.round())).all()
    }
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


def _labelled(name: str, array: Numbers, vectors: Mapping[str, Array], layout: Layout) -> Entry:
    shape = (prod(array.shape),) if name in vectors else array.shape
    others = {key: own for key, own in vectors.items() if key != name}
    axes = [""] if len(shape) == 1 else matching_vectors(shape, others)
    if layout.names and len(layout.names) == len(shape):
        for mode, given in enumerate(layout.names):
            if given in others and len(others[given]) != shape[mode]:
                raise InputError(
                    f"{given!r} has {len(others[given])} values, and mode {mode} has {shape[mode]}"
                )
            axes[mode] = given if given in others else axes[mode]
    names = [mode_name(axis) for axis in axes]
    if axes[0] and others[axes[0]].dtype.kind == "U" and not names_a_mode(names[0]):
        names[0] = ""
    modes = distinct_modes(names)
    coords = {mode: others[axis] for mode, axis in zip(modes, axes) if axis}
    return Entry(
        dict(zip(modes, shape)),
        np.dtype(float),
        lambda: xr.DataArray(array.load().reshape(shape), coords, modes),
        aside=len(shape) == 1,
    )
