"""The DataSet Object of PLS_Toolbox."""

from typing import Any

import numpy as np
import xarray as xr

from polyad.errors import InputError
from polyad.io.entry import POSITIONS, Entry
from polyad.io.layout import Layout
from polyad.io.matlab.axes import could_label, distinct_modes, mode_name
from polyad.io.matlab.values import Numbers, stacked_cells, vector
from polyad.linalg import Array


def is_dataset(value: Any) -> bool:
    """Whether a struct or an object has the fields of a DataSet."""
    return isinstance(value, dict) and {"data", "axisscale"} <= value.keys()


def dataset_entry(fields: dict[str, Any], layout: Layout) -> Entry:
    """The data with their labels, on the included levels unless ``excluded="keep"``."""

    data = stacked_cells(fields["data"]) or fields["data"]
    if not isinstance(data, Numbers):
        raise InputError("the DataSet holds no real array")
    titles = [_text(fields, "title", mode) for mode in range(len(data.shape))]
    modes = distinct_modes([mode_name(title) for title in titles])
    coords: dict[str, Any] = {}
    chosen = {}
    for mode, (name, size) in enumerate(zip(modes, data.shape)):
        coords |= _coordinates(fields, mode, name, size)
        included = _included(fields, mode, size)
        if len(included) < size and layout.excluded == "keep":
            coords[f"include_{name}"] = name, np.isin(np.arange(size), included)
        elif len(included) < size:
            chosen[name] = included
            coords.setdefault(name, (name, np.arange(size), dict(POSITIONS)))
    notes = {key: fields.get(key) for key in ("author", "description")}
    attrs = {key: "\n".join(own) for key, own in notes.items() if isinstance(own, list) and own}
    return Entry(
        {name: len(chosen.get(name, range(size))) for name, size in zip(modes, data.shape)},
        np.dtype(float),
        lambda: xr.DataArray(data.load(), coords, modes, attrs=attrs).isel(chosen),
    )


def _item(fields: dict[str, Any], field: str, mode: int, column: int = 0) -> Array | None:
    """A mode's entry in the first set of a field, which has a row for each mode."""
    table = fields.get(field)
    if not isinstance(table, np.ndarray) or mode >= len(table) or not table.size:
        return None
    sets = table.reshape(*table.shape[:2], -1, order="F")
    return vector(sets[mode, column, 0]) if column < sets.shape[1] else None


def _text(fields: dict[str, Any], field: str, mode: int, column: int = 0) -> str:
    found = _item(fields, field, mode, column)
    return str(found[0]) if found is not None and found.dtype.kind == "U" else ""


def _coordinates(fields: dict[str, Any], mode: int, name: str, size: int) -> dict[str, Any]:
    """The labels or the axis scale as the mode's own coordinate, and the rest beside it."""
    found = {field: _item(fields, field, mode) for field in ("label", "axisscale", "class")}
    levels = {field: own for field, own in found.items() if own is not None and len(own) == size}
    usable = [field for field in ("label", "axisscale") if field in levels]
    usable = [f for f in usable if could_label(levels[f]) or len(np.unique(levels[f])) == size]
    # A real axis says more about a variable than its label does; a count says less.
    if mode and len(usable) == 2 and (levels["axisscale"] != np.arange(size) + 1).any():
        usable.reverse()
    coords = {}
    for field, own in levels.items():
        title = _text(fields, f"{field}name", mode) or _text(fields, field, mode, 1)
        key = name if field in usable[:1] else f"{name}_{field}"
        coords[key] = name, own, {"long_name": title} if title and field == "axisscale" else {}
    return coords


def _included(fields: dict[str, Any], mode: int, size: int) -> Array:
    """The positions, from 0, of the levels to keep."""
    for field in ("include", "includ"):
        if (indices := _item(fields, field, mode)) is not None:
            if indices.dtype.kind != "f" or not np.isin(indices, np.arange(size) + 1).all():
                raise InputError(f"the included indices of mode {mode} are not from 1 to {size}")
            return np.unique(indices.astype(int)) - 1
    return np.arange(size)
