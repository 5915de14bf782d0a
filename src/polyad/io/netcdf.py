"""The arrays of netCDF files and Zarr stores."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from polyad.errors import InputError
from polyad.files import reading
from polyad.io.entry import Entry, block_shape, optional
from polyad.labels import default_modes
from polyad.linalg import Array

UNWRITTEN = 9.9692e36
"""netCDF's default fill value, which a file need not declare."""
# Times are decoded later, axis by axis: "minutes since injection" is no calendar.
_UNDECODED: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}


def open_netcdf(path: Path) -> xr.Dataset:
    """A netCDF file of either generation, opened lazily."""
    with path.open("rb") as stream:
        engine = "scipy" if stream.read(3) == b"CDF" else "h5netcdf"
    return xr.open_dataset(path, engine=engine, **_UNDECODED)


def global_attributes(path: Path) -> dict[Any, Any]:
    """What a netCDF file says of itself, such as the program that wrote it."""
    with reading(path, "netCDF") as file, open_netcdf(file) as dataset:
        return dataset.attrs


@contextmanager
def netcdf_entries(file: Path) -> Iterator[dict[str, Entry]]:
    """The arrays of a netCDF file."""
    with open_netcdf(file) as dataset:
        yield _entries(dataset)


@contextmanager
def zarr_entries(folder: Path) -> Iterator[dict[str, Entry]]:
    """The arrays of a Zarr store: one bare array, or a group with or without named modes."""
    zarr = optional("zarr", "reading Zarr")
    bare = zarr.open(folder.resolve(), mode="r")
    if isinstance(bare, zarr.Array):
        arrays = {folder.resolve().stem: bare}
    else:
        arrays = dict(zarr.open_group(folder.resolve(), mode="r", use_consolidated=False).arrays())
    for name, array in arrays.items():
        codecs = {k: v for k, v in array.metadata.to_dict().items() if k != "attributes"}
        if re.search("pickle", str({**codecs, "dimension_names": None}), re.IGNORECASE):
            raise InputError(f"{name!r} is pickled, and reading it could run code")
    if isinstance(bare, zarr.Array) or not all(_modes(a) or not a.ndim for a in arrays.values()):
        yield {name: _bare_entry(arrays[name]) for name in sorted(arrays)}
        return
    with xr.open_dataset(folder, engine="zarr", consolidated=False, **_UNDECODED) as dataset:
        yield _entries(dataset)


def _modes(array: Any) -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) else ()


def _bare_entry(array: Any) -> Entry:
    modes = _modes(array) or default_modes(array.ndim)

    def defer() -> xr.DataArray:
        chunks = block_shape(array.shape, array.dtype.itemsize, array.chunks)
        return xr.DataArray(
            optional("dask.array", "lazy=True").from_zarr(array, chunks=chunks), dims=modes
        )

    return Entry(
        dict(zip(modes, array.shape)),
        array.dtype,
        lambda: xr.DataArray(array[...], dims=modes),
        defer,
    )


def _entries(dataset: xr.Dataset) -> dict[str, Entry]:
    return {
        str(name): Entry(
            {str(mode): size for mode, size in array.sizes.items()},
            array.dtype,
            partial(_loaded, array),
            partial(_deferred, array),
        )
        for name, array in dataset.data_vars.items()
    }


def _loaded(array: xr.DataArray) -> xr.DataArray:
    array = array.load()
    return _readable_labels(array.copy(deep=False, data=_written(array.values)))


def _deferred(array: xr.DataArray) -> xr.DataArray:
    stored = array.encoding.get("chunksizes") or array.encoding.get("chunks") or ()
    block = block_shape(array.shape, array.dtype.itemsize, stored)
    cells: Any = array.chunk(dict(zip(array.dims, block))).data
    lazy = array.copy(deep=False, data=cells.map_blocks(_written, dtype=cells.dtype))
    for labels in lazy.coords.variables.values():
        labels.load()
    return _readable_labels(lazy)


def _written(values: Array) -> Array:
    """The values, with unwritten cells missing."""
    if values.dtype.kind == "f" and float(np.fmax.reduce(values, None, initial=0)) >= UNWRITTEN:
        return np.where((values < UNWRITTEN) | (values > 1.0001 * UNWRITTEN), values, np.nan)
    return values


def _readable_labels(array: xr.DataArray) -> xr.DataArray:
    """The array with its labels as text and dates."""
    for name, labels in list(array.coords.items()):
        variable = labels.variable
        if variable.dtype.kind == "S" or (
            variable.size and isinstance(variable.values.flat[0], bytes)
        ):
            text = np.char.decode(variable.values.astype(bytes), "utf-8", "replace")
            array = array.assign_coords({name: (variable.dims, text, variable.attrs)})
        elif variable.dtype.kind == "T":
            text = np.array(variable.values.tolist(), dtype=str)
            array = array.assign_coords({name: (variable.dims, text, variable.attrs)})
        elif " since " in str(variable.attrs.get("units")):
            with suppress(ValueError):
                array = array.assign_coords(
                    {name: xr.decode_cf(xr.Dataset({"t": variable}))["t"].variable}
                )
    return array
