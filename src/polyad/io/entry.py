"""An array in a file: what is known of it before its cells are read, and the limits on its size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from polyad.errors import InputError


@dataclass(frozen=True)
class Entry:
    """An array in a file, known without reading its cells."""

    sizes: dict[str, int]
    dtype: np.dtype[Any]
    load: Callable[[], xr.DataArray]
    defer: Callable[[], xr.DataArray] | None = None
    """The array backed by Dask, in the formats that can be read piece by piece."""

    def __str__(self) -> str:
        return " × ".join(f"{size} {mode}" for mode, size in self.sizes.items()) or "one value"


def optional(module: str, task: str) -> Any:
    """A module of the ``dask`` extra."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"{task} needs {package}: pip install 'polyad[dask]'") from None


def block_shape(shape: Sequence[int], itemsize: int, stored: Sequence[int] = ()) -> tuple[int, ...]:
    """Dask chunks of whole ``stored`` chunks, grown from the last mode, as the file is laid out."""
    optional("dask.array", "lazy=True")
    dask = import_module("dask")
    room = dask.utils.parse_bytes(dask.config.get("array.chunk-size")) // max(itemsize, 8)
    block = list(stored) or [1] * len(shape)
    for mode in reversed(range(len(shape))):
        block[mode] = max(1, min(shape[mode], block[mode] * max(1, room // prod(block))))
    return tuple(block)
