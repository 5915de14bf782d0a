"""The arrays of NumPy's ``.npy`` and ``.npz`` files."""

import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import xarray as xr

from polyad.io.entry import Entry, block_shape, optional
from polyad.labels import default_modes
from polyad.linalg import Array


@contextmanager
def numpy_entries(file: Path) -> Iterator[dict[str, Entry]]:
    """The arrays of a NumPy file."""
    if file.suffix.lower() == ".npy":
        entry = _entry(lambda: file.open("rb"))
        yield {file.stem: replace(entry, defer=partial(_deferred, file.resolve()))}
        return
    with zipfile.ZipFile(file) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        yield {name[:-4]: _entry(partial(archive.open, name)) for name in members}


def _entry(opener: Callable[[], IO[bytes]]) -> Entry:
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


@dataclass(frozen=True)
class _OnDisk:
    """Slices of a file. Unlike a memory map, it reaches other processes without its cells."""

    path: Path
    shape: tuple[int, ...]
    ndim: int
    dtype: np.dtype[Any]

    def __getitem__(self, where: Any) -> Array:
        return np.array(np.load(self.path, mmap_mode="r")[where], self.dtype, order="C")


def _deferred(path: Path) -> xr.DataArray:
    cells = np.load(path, mmap_mode="r")
    step = 1 if cells.flags.c_contiguous else -1
    chunks = block_shape(cells.shape[::step], cells.itemsize)[::step]
    source = _OnDisk(path, cells.shape, cells.ndim, cells.dtype.newbyteorder("="))
    # A name of its own, so that a cluster does not take a rewritten file for the old one.
    array = optional("dask.array", "lazy=True").from_array(
        source, chunks, name=f"npy-{uuid.uuid4().hex}", meta=np.empty(0, source.dtype)
    )
    return xr.DataArray(array, dims=default_modes(cells.ndim))
