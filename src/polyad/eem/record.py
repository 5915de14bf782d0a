"""The form that EEMs have, and the record of what has been done to each sample."""

from typing import Any

import numpy as np
import xarray as xr

from polyad.errors import InputError
from polyad.labels import listed
from polyad.linalg import Array

AXES = ("emission", "excitation")
NONE = "none"
STEPS = {
    "spectral": "spectral correction",
    "blank": "blank subtraction",
    "inner_filter": "inner-filter correction",
    "raman": "Raman normalisation",
    "scatter": "scatter removal",
    "interpolation": "interpolation",
    "dilution": "dilution correction",
}
TOO_LATE = {"spectral": ("raman",), "blank": ("inner_filter", "dilution")}
"""The steps after which another would give wrong numbers."""


def as_eems(data: Any, what: str = "the data") -> xr.DataArray:
    """A DataArray as (sample, emission, excitation) floats, with ascending axes."""
    if not isinstance(data, xr.DataArray) or not set(AXES) <= set(data.dims) or data.ndim > 3:
        found = f"modes {data.dims}" if isinstance(data, xr.DataArray) else type(data).__name__
        raise InputError(
            f"{what} must be a DataArray with modes 'emission' and 'excitation', and at most one "
            f"for samples, not {found}; see polyad.eem.read, or rename the modes"
        )
    if data.ndim == 2:
        own = [name for name in ("corrections", "folder") if name in data.coords]
        data = data.expand_dims("sample")
        data = data.assign_coords({name: ("sample", [data[name].item()]) for name in own})
    if data.dtype.kind not in "iuf" or not data.size:
        raise InputError(f"{what} must hold numbers, for at least one sample")
    for axis in AXES:
        levels = data[axis].values
        if axis not in data.coords or levels.dtype.kind not in "iuf" or not (levels > 0).all():
            raise InputError(f"{what} need wavelengths in nm as the labels of {axis!r}")
        if len(np.unique(levels)) < len(levels):
            raise InputError(f"{what} have one {axis} wavelength twice")
        if not (levels[1:] > levels[:-1]).all():
            data = data.sortby(axis)
    data = data.transpose(..., *AXES)
    # Reading a file lazily would otherwise be repeated for each sample.
    return (
        data
        if data.dtype == float and isinstance(data.data, np.ndarray)
        else data.compute().astype(float)
    )


def axes(data: xr.DataArray) -> tuple[Array, Array]:
    """The emission and the excitation wavelengths."""
    return data["emission"].values.astype(float), data["excitation"].values.astype(float)


def names(data: xr.DataArray) -> list[str]:
    """The names of the samples."""
    return [str(name) for name in data[data.dims[0]].values.tolist()]


def some(data: xr.DataArray, marked: Any) -> str:
    """The marked samples, for a message."""
    return listed([repr(name) for name, own in zip(names(data), marked) if own])


def sample_steps(data: xr.DataArray) -> list[tuple[str, ...]]:
    """The steps that each sample has been through, in order."""
    if "corrections" not in data.coords:
        return [()] * len(data)
    texts = np.broadcast_to(data["corrections"].values, len(data)).tolist()
    return [() if text == NONE else tuple(str(text).split(", ")) for text in texts]


def has(data: xr.DataArray, step: str) -> Array:
    """Which samples have been through a step."""
    return np.array([step in own for own in sample_steps(data)])


def ready_for(step: str, data: Any) -> xr.DataArray:
    """The data as EEMs, unless the step would be repeated or come too late."""
    data = as_eems(data)
    if (done := has(data, step)).any():
        raise InputError(
            f"{STEPS[step]} has already been applied to {some(data, done)}, here or by the "
            "instrument, and cannot be applied twice"
        )
    for other in TOO_LATE.get(step, ()):
        if (done := has(data, other)).any():
            raise InputError(
                f"{STEPS[step]} must come before {STEPS[other]}, which {some(data, done)} "
                "already had; start again from the uncorrected data"
            )
    return data


def reusable(data: xr.DataArray) -> xr.DataArray:
    """Mark an array that nobody else holds, so that the next step may write into it."""
    data.encoding["reusable"] = True
    return data


def room_for(data: xr.DataArray) -> Array:
    """Where a step puts its result. New memory costs more than the arithmetic."""
    return data.values if data.encoding.get("reusable") else np.empty(data.shape)


def recorded(data: xr.DataArray, values: Array, step: str, how: str, **coords: Any) -> xr.DataArray:
    """New values for the data, with the step in their record, and further facts by sample."""
    coords["corrections"] = [", ".join([*own, step]) for own in sample_steps(data)]
    earlier = [data.attrs["history"]] if "history" in data.attrs else []
    return (
        data.copy(deep=False, data=values)
        .drop_encoding()
        .assign_coords({name: (data.dims[0], np.asarray(own)) for name, own in coords.items()})
        .assign_attrs(history="\n".join([*map(str, earlier), f"{STEPS[step]}: {how}"]))
    )


def positive(value: Any, name: str) -> float:
    """A setting that must be a number above zero."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not value > 0:
        raise InputError(f"{name} must be a number above zero, not {value!r}")
    return float(value)
