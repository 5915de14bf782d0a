"""An array in a file: what is known of it before its cells are read, and the limits on its size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from polyad.errors import InputError
from polyad.memory import require_memory

MOST_CELLS = 2**29
"""The largest array from a table, a folder or a MATLAB file: 4 GiB of doubles."""
POSITIONS = {"long_name": "position"}
"""The attributes of labels that only say where a level stood before a selection."""


@dataclass(frozen=True)
class Entry:
    """An array in a file, known without reading its cells."""

    sizes: dict[str, int]
    dtype: np.dtype[Any]
    load: Callable[[], xr.DataArray]
    defer: Callable[[], xr.DataArray] | None = None
    """The array backed by Dask, in the formats that can be read piece by piece."""
    aside: bool = False
    """Whether it is a part of another array, such as an axis, and so is read only by name."""
    fault: str = ""
    """Why it cannot be read."""

    @staticmethod
    def of(array: xr.DataArray) -> "Entry":
        """The entry of an array that has been read."""
        return Entry({str(m): n for m, n in array.sizes.items()}, array.dtype, lambda: array)

    @staticmethod
    def refused(fault: object) -> "Entry":
        """An entry that cannot be read, which need not keep the file's others from being read."""
        return Entry({}, np.dtype(float), xr.DataArray, fault=str(fault))

    def __str__(self) -> str:
        shape = " × ".join(f"{size} {mode}" for mode, size in self.sizes.items())
        return self.fault or shape or "one value"


def require_cells(shape: Sequence[int], what: str) -> None:
    """Raise if an array is past the limit, or does not fit in memory."""
    if (cells := prod(shape)) > MOST_CELLS:
        sizes = " × ".join(f"{size:,}" for size in shape)
        raise InputError(f"{what} is too large: {sizes} cells, and the limit is {MOST_CELLS:,}")
    require_memory(8.0 * cells, what, "save a part of it in a file of its own")


def optional(module: str, task: str, package: str = "'polyad[dask]'") -> Any:
    """A module that need not be installed."""
    try:
        return import_module(module)
    except ImportError:
        needed = module.partition(".")[0]
        raise InputError(f"{task} needs {needed}: pip install {package}") from None


def block_shape(shape: Sequence[int], itemsize: int, stored: Sequence[int] = ()) -> tuple[int, ...]:
    """Dask chunks of whole ``stored`` chunks, grown from the last mode, as the file is laid out."""
    optional("dask.array", "lazy=True")
    dask = import_module("dask")
    room = dask.utils.parse_bytes(dask.config.get("array.chunk-size")) // max(itemsize, 8)
    block = list(stored) or [1] * len(shape)
    for mode in reversed(range(len(shape))):
        block[mode] = max(1, min(shape[mode], block[mode] * max(1, room // prod(block))))
    return tuple(block)
