"""Read arrays from netCDF and NumPy files."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
import xarray as xr

from polyad.errors import InputError
from polyad.io.files import PathLike, reading
from polyad.labels import default_modes
from polyad.memory import require_memory

NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")
UNWRITTEN = 9.9692e36
"""netCDF's default fill value, which a file need not declare."""


@dataclass(frozen=True)
class Entry:
    """An array in a file, known without reading its cells."""

    sizes: dict[str, int]
    dtype: np.dtype[Any]
    load: Callable[[], xr.DataArray]

    def __str__(self) -> str:
        return " × ".join(f"{size} {mode}" for mode, size in self.sizes.items()) or "one value"


def read(path: PathLike, variable: str | None = None) -> xr.DataArray:
    """Read one array from a netCDF, ``.npy`` or ``.npz`` file.

    Parameters
    ----------
    path
        The file.
    variable
        The array's name. It may be left out if the file holds only one.

    Returns
    -------
    xarray.DataArray
        In memory, with NaN for missing cells. NumPy files have no labels, so their modes are
        called ``mode_0``, ``mode_1`` and so on.
    """
    with contents(path) as entries:
        if variable is None and len(entries) == 1:
            (variable,) = entries
        if variable not in entries:
            held = "; ".join(f"{name!r} ({entry})" for name, entry in entries.items())
            cause = (
                "say which variable to read"
                if variable is None
                else f"there is no variable {variable!r}"
            )
            raise InputError(
                f"{cause}. The file holds {held}" if entries else "the file holds no array"
            )
        entry = entries[variable]
        if entry.dtype.kind not in "biuf":
            raise InputError(f"variable {variable!r} holds {entry.dtype}, not real numbers")
        size = float(entry.dtype.itemsize) * prod(entry.sizes.values())
        require_memory(
            size, f"variable {variable!r} ({entry})", "save a part of it in a file of its own"
        )
        return entry.load().rename(variable)


@contextmanager
def contents(path: PathLike) -> Iterator[dict[str, Entry]]:
    """The arrays of a file by name, which can be loaded while the block lasts."""
    suffix = Path(path).suffix.lower()
    with reading(path, "netCDF" if suffix in NETCDF else "a NumPy file") as file:
        if suffix in NETCDF:
            with open_netcdf(file) as dataset:
                yield {
                    str(name): Entry(
                        {str(d): n for d, n in array.sizes.items()},
                        array.dtype,
                        partial(_tidy, array),
                    )
                    for name, array in dataset.data_vars.items()
                }
        elif suffix == ".npy":
            yield {file.stem: _numpy_entry(lambda: file.open("rb"))}
        elif suffix == ".npz":
            with zipfile.ZipFile(file) as archive:
                members = [name for name in archive.namelist() if name.endswith(".npy")]
                yield {name[:-4]: _numpy_entry(partial(archive.open, name)) for name in members}
        else:
            raise InputError(
                f"unknown file type {suffix!r}; Polyad reads .nc (netCDF), .npy and .npz"
            )


def open_netcdf(path: Path) -> xr.Dataset:
    """A netCDF file of either generation, opened lazily."""
    with path.open("rb") as stream:
        engine = "scipy" if stream.read(3) == b"CDF" else "h5netcdf"
    # Times are decoded later, axis by axis: "minutes since injection" is no calendar.
    return xr.open_dataset(path, engine=engine, decode_times=False, decode_timedelta=False)


def _tidy(array: xr.DataArray) -> xr.DataArray:
    """The array in memory, with unwritten cells missing, and its labels as text and dates."""
    array = array.load()
    if array.dtype.kind == "f" and np.fmax.reduce(array.values, None, initial=0) >= UNWRITTEN:
        array = array.where((array < UNWRITTEN) | (array > 1.0001 * UNWRITTEN))
    for name, labels in list(array.coords.items()):
        variable = labels.variable
        if variable.dtype.kind == "S" or (
            variable.size and isinstance(variable.values.flat[0], bytes)
        ):
            text = np.char.decode(variable.values.astype(bytes), "utf-8", "replace")
            array = array.assign_coords({name: (variable.dims, text, variable.attrs)})
        elif " since " in str(variable.attrs.get("units")):
            with suppress(ValueError):
                array = array.assign_coords(
                    {name: xr.decode_cf(xr.Dataset({"t": variable}))["t"].variable}
                )
    return array


def _numpy_entry(opener: Callable[[], IO[bytes]]) -> Entry:
    formats = np.lib.format
    with opener() as stream:
        first = formats.read_magic(stream) == (1, 0)
        shape, _, dtype = (
            formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        )(stream)
    modes = default_modes(len(shape))

    def load() -> xr.DataArray:
        with opener() as stream:
            return xr.DataArray(formats.read_array(stream, allow_pickle=False), dims=modes)

    return Entry(dict(zip(modes, shape)), dtype, load)
