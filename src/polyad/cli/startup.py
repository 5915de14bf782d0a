"""What makes a command's process start and end quickly. It runs before xarray is loaded."""

import atexit
import gc
import sys
from contextlib import suppress
from pathlib import Path

from polyad.io.suffixes import NETCDF, is_zarr
from polyad.memory import ALWAYS_AVAILABLE


def prepare() -> None:
    """Set up a new process for one command. A program that calls ``main`` is left as it is."""
    if "xarray" in sys.modules:
        return
    # The libraries leave very many objects that stay. Full collections, and those at exit, would
    # go through them all.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    # Where Dask is installed, xarray loads it, its scheduler and much of SciPy, only to ask whether
    # an array is Dask's. Python takes a module that is None for one that is not installed.
    sys.modules.setdefault("dask", None)  # type: ignore[arg-type]


def allow_dask(data: Path, stream: bool | None = None) -> None:
    """Let a command use Dask if it may stream. xarray looks only once, so call this before it."""
    if sys.modules.get("dask") is None and (may_be_large(data) if stream is None else stream):
        sys.modules.pop("dask", None)


def may_be_large(path: Path) -> bool:
    """Whether a file could hold an array that is worth streaming, whatever its type and packing."""
    path = path.expanduser()
    if not path.is_file():
        return is_zarr(path)
    cells = path.stat().st_size
    if path.suffix.lower() in NETCDF:
        import h5py

        # Classic netCDF is no HDF5, and is never compressed. The reader names any other fault.
        with suppress(Exception), h5py.File(path) as file:
            cells = max(getattr(file.get(name), "size", 0) or 0 for name in file)
    return 8 * cells > ALWAYS_AVAILABLE
