"""Read one array from a file of any kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

import xarray as xr

from polyad.errors import InputError
from polyad.io.entry import Entry
from polyad.io.files import PathLike, reading
from polyad.io.netcdf import is_zarr, netcdf_entries, zarr_entries
from polyad.io.npy import numpy_entries
from polyad.memory import require_memory

NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")


def read(path: PathLike, variable: str | None = None, *, lazy: bool = False) -> xr.DataArray:
    """Read one array from a Zarr store or a netCDF, ``.npy`` or ``.npz`` file.

    Parameters
    ----------
    path
        The file.
    variable
        The array's name. It may be left out if the file holds only one.
    lazy
        Leave the cells on disk, behind a Dask array. For netCDF, Zarr and ``.npy``.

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
        if lazy:
            if entry.defer is None:
                raise InputError("lazy=True is for netCDF, Zarr and .npy")
            return entry.defer().rename(variable)
        size = float(entry.dtype.itemsize) * prod(entry.sizes.values())
        require_memory(
            size,
            f"variable {variable!r} ({entry})",
            "read it with lazy=True" if entry.defer else "save a part of it in a file of its own",
        )
        return entry.load().rename(variable)


@contextmanager
def contents(path: PathLike) -> Iterator[dict[str, Entry]]:
    """The arrays of a file by name, which can be loaded while the block lasts."""
    suffix = Path(path).suffix.lower()
    if is_zarr(Path(path).expanduser()):
        with reading(path, "Zarr", folder=True) as folder, zarr_entries(folder) as entries:
            yield entries
        return
    with reading(path, "netCDF" if suffix in NETCDF else "a NumPy file") as file:
        if suffix not in (*NETCDF, ".npy", ".npz"):
            raise InputError(
                f"unknown file type {suffix!r}; Polyad reads .nc (netCDF), .npy and .npz"
            )
        with (netcdf_entries if suffix in NETCDF else numpy_entries)(file) as entries:
            yield entries
