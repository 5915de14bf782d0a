"""A list of samples that differ in length becomes one array, padded with NaN.

Where the samples have labels of their own along the varying mode, say ``time``, that mode is left
without labels and the coordinate ``time_labels`` (sample, time) holds each sample's.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.cells import SMALLER, Cells, as_array, is_chunked
from polyad.devices import Large, on_host
from polyad.errors import InputError
from polyad.labels import Labels, Mode, default_modes, position, same_labels
from polyad.linalg import Array, without
from polyad.memory import require_memory


def own_positions(labels: Labels, sample: int, varying: int) -> Array:
    """Where each sample's varying levels lie, as (sample, level). Padding may be NaN."""
    modes = labels.modes[sample], labels.modes[varying]
    own = labels.coords.variables.get(f"{modes[1]}_labels")
    if own is None or set(own.dims) != set(modes) or own.dtype.kind not in "iufmM":
        return np.tile(labels.positions(varying), (labels.shape[sample], 1))
    levels = own.transpose(*modes).values
    if levels.dtype.kind in "mM":
        return (levels - levels[:, :1]) / np.timedelta64(1, "s")
    return levels.astype(float)


def padded(
    data: Any, weights: Any, sample: Mode, varying: Mode, what: str, modes: Sequence[str] = ()
) -> tuple[Any, Any]:
    """A list of samples as one DataArray, and a list of their weights as one array.

    Anything else is returned as it is. ``modes`` are those of a fit that the samples must suit.
    """
    if not is_sample_list(data):
        return data, weights
    parts, modes = _parts(data, sample, what, modes)
    first, second = distinct_roles(modes, sample, varying)
    along = second - (first < second)
    own = [Labels.of(part) for part in parts]
    for place, labels in enumerate(own):
        for mode in without(range(len(labels.modes)), along):
            own[0].require_match(labels, mode, f"item {place} of {what}", mode)
    if is_chunked(parts):
        values = _stacked_lazily(parts, along, first)
    else:
        values = _stacked([on_host(part.data) for part in parts], along, first)
    coords = _coordinates(parts, modes[first], modes[second])
    if isinstance(weights, list | tuple):
        if len(weights) != len(parts):
            raise InputError(f"there are {len(parts)} samples, but weights for {len(weights)}")
        each = [_weights(part, given, own) for part, given, own in zip(parts, data, weights)]
        weights = _stacked(each, along, first)
    return xr.DataArray(values, coords, modes, parts[0].name, parts[0].attrs), weights


def is_sample_list(data: Any) -> bool:
    """Whether these are samples of two or more modes each, and not the rows of one matrix."""
    if not isinstance(data, list | tuple) or not data:
        return False
    first = data[0]
    if isinstance(first, list | tuple):
        return bool(first) and isinstance(first[0], list | tuple | np.ndarray)
    return getattr(first, "ndim", 0) >= 2


def distinct_roles(modes: Sequence[str], sample: Mode, varying: Mode) -> tuple[int, int]:
    """The positions of the sample mode and of the varying mode, which must differ."""
    first, second = position(modes, sample), position(modes, varying)
    if first == second:
        raise InputError(
            f"mode {modes[first]!r} cannot both hold the samples and vary between them; "
            "set varying= or sample_mode= to another mode"
        )
    return first, second


def _parts(
    data: Sequence[Any], sample: Mode, what: str, modes: Sequence[str]
) -> tuple[list[xr.DataArray], list[str]]:
    """Each sample with its modes named and in one order, and the modes of them all together."""
    items = [as_array(item, f"item {place} of {what}") for place, item in enumerate(data)]
    named = next((Labels.of(i).modes for i in items if isinstance(i, xr.DataArray)), ())
    if not modes and named:
        by_name = isinstance(sample, str) and not sample.removeprefix("-").isdecimal()
        place = 0 if by_name else position(default_modes(len(named) + 1), sample)
        modes = [*named[:place], str(sample) if by_name else "sample", *named[place:]]
        if len(set(modes)) < len(modes):
            raise InputError(
                f"each item of {what} must be one sample, without a mode {modes[place]!r}"
            )
    modes = list(modes or default_modes(items[0].ndim + 1))
    inner = without(modes, position(modes, sample))
    parts = []
    for place, (item, given) in enumerate(zip(items, data)):
        has = getattr(item, "dims", inner)
        if item.ndim != len(inner) or set(has) != set(inner):
            raise InputError(
                f"item {place} of {what} must have the {len(inner)} modes {tuple(inner)}, not "
                f"{getattr(item, 'dims', item.ndim)}"
            )
        if not isinstance(item, xr.DataArray):
            axes = [given.index, given.columns] if isinstance(given, pd.DataFrame) else []
            item = xr.DataArray(on_host(item), dict(zip(inner, map(np.asarray, axes))), inner)
        parts.append(item if item.dims == tuple(inner) else item.transpose(*inner))
    return parts, modes


def _weights(part: xr.DataArray, given: Any, weights: Any) -> Array:
    """One sample's weights for every cell. Plain ones follow the layout of the sample as given."""
    if not part.size:
        return np.zeros(part.shape)
    source = given if isinstance(given, xr.DataArray) else part
    checked = np.broadcast_to(np.asarray(Cells.of(source, weights).weights), source.shape)
    return checked.transpose(source.get_axis_num(part.dims))


def _stacked(parts: Sequence[Array], along: int, at: int) -> Array:
    """The parts on a new axis ``at``, each padded at the end of its axis ``along``."""
    shape = list(parts[0].shape)
    shape[along] = max(part.shape[along] for part in parts)
    shape.insert(at, len(parts))
    require_memory(8.0 * prod(shape), "the samples, padded to one length,", SMALLER)
    kinds = {part.dtype.kind for part in parts}
    if kinds in ({"m"}, {"M"}):
        whole = np.full(shape, "NaT", dtype=np.result_type(*(part.dtype for part in parts)))
    else:
        whole = np.full(shape, np.nan, dtype=float if kinds <= set("biuf") else object)
    for slab, part in zip(np.moveaxis(whole, at, 0), parts):
        slab[tuple(map(slice, part.shape))] = part
    return whole


def _stacked_lazily(parts: Sequence[xr.DataArray], along: int, at: int) -> Large:
    """The same as a Dask array, in which each part has one chunk along that axis."""
    name, longest = parts[0].dims[along], max(part.shape[along] for part in parts)
    bare = [part.variable.chunk().astype(float) for part in parts]
    each = [own.pad({name: (0, longest - own.shape[along])}).chunk({name: -1}) for own in bare]
    return np.stack([own.data for own in each], axis=at)


def _coordinates(parts: Sequence[xr.DataArray], sample: str, varying: str) -> dict[str, Any]:
    """The coordinates that all samples have. Those that differ between them gain their mode."""
    longest = max(parts, key=lambda part: part.sizes[varying])
    coords: dict[str, Any] = {}
    for name, variable in longest.coords.variables.items():
        each = [part.coords.variables.get(name) for part in parts]
        own = [one.values for one in each if one is not None and one.dims == variable.dims]
        if len(own) < len(parts):
            continue
        if not variable.ndim:
            coords[str(name)] = sample, np.stack(own), variable.attrs
        elif all(
            same_labels(one.ravel(), variable.values[tuple(map(slice, one.shape))].ravel()).all()
            for one in own
        ):
            coords[str(name)] = longest.coords[name].variable
        else:
            along = variable.dims.index(varying) if varying in variable.dims else 0
            key = f"{name}_labels" if name == varying else str(name)
            coords[key] = (sample, *variable.dims), _stacked(own, along, 0), variable.attrs
    return coords
