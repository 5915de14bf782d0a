"""Where a large array lives: in NumPy's memory, or on a device behind the array API."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

from polyad.errors import InputError
from polyad.linalg import Array

Large = Any
"""An array of any space."""
LIBRARIES = ("torch", "cupy", "array_api_strict")
LONGEST_DOT = 2**30
"""cuBLAS counts cells in 32 bits."""


@dataclass(frozen=True)
class Space:
    """An array namespace and one of its devices."""

    xp: Any
    device: Any
    reshape: Callable[[Large, tuple[int, ...]], Large]
    block_cells: int
    """The size of a temporary array that is worked on at full speed."""

    def put(self, array: Large) -> Large:
        """The array in this space. It is not copied if it is here already."""
        if self.xp is np:
            return on_host(array)
        if not on_device(array):
            # PyTorch takes no other byte order, and no negative stride even on a single level.
            array = np.asarray(array, array.dtype.newbyteorder("=")).ravel().reshape(array.shape)
        return self.xp.asarray(array, device=self.device)

    def floats(self, array: Large) -> Large:
        """The array in this space as float64. It is converted after it has travelled."""
        return self.xp.astype(self.put(array), self.xp.float64, copy=False)

    def dot(self, first: Large, second: Large) -> float:
        """The sum of the products of all cells."""
        if self is HOST:
            return float(np.vdot(first, second))
        left, right = self.reshape(first, (-1,)), self.reshape(second, (-1,))
        spans = pairwise([*range(0, left.shape[0], LONGEST_DOT), left.shape[0]])
        if first is second:  # CuPy takes a third of the time for this.
            lengths = [float(self.xp.linalg.vector_norm(left[a:b])) for a, b in spans]
            return sum(length * length for length in lengths)
        return sum(float(left[a:b] @ right[a:b]) for a, b in spans)


# The method is faster than the function, which counts in small fits.
HOST = Space(np, "cpu", np.ndarray.reshape, 2**19)


def on_device(array: Any) -> bool:
    """Whether this is an array of one of the libraries that run on devices."""
    return type(array) is not np.ndarray and _library(array) in LIBRARIES


def _library(array: Any) -> str:
    roots = (kind.__module__.partition(".")[0] for kind in type(array).__mro__)
    return next((root for root in roots if root in LIBRARIES), "")


def space_of(array: Large) -> Space:
    """The space that holds an array."""
    if not on_device(array):
        return HOST
    from array_api_compat import array_namespace, device

    xp = array_namespace(array)
    return Space(xp, device(array), xp.reshape, 2**26)


def on_host(array: Large) -> Array:
    """The array as one of NumPy."""
    if not on_device(array):
        return array
    if _library(array) == "array_api_strict":
        return np.from_dlpack(array)
    from array_api_compat import to_device

    return np.asarray(to_device(array, "cpu"))


def detached(array: Large) -> Large:
    """A user's array without its gradients. One that NumPy can view in place becomes NumPy's."""
    if _library(array) != "torch":
        return array
    array = array.detach()
    return array if array.is_cuda else on_host(array)


def space_named(device: Any, data: Large = None) -> Space:
    """The space of a ``device`` argument. With None, or where they suit it, the data stay."""
    if device is None:
        return space_of(data)
    if str(device) == "cpu":
        return HOST
    if not (named := re.fullmatch(r"cuda(?::(\d+))?", str(device))):
        raise InputError(f"device must be 'cpu', 'cuda' or one such as 'cuda:1', not {device!r}")
    library, number = _library(data), int(named[1] or 0)
    if library not in _GPUS:
        library = next((name for name in _GPUS if find_spec(name)), "")
    elif named[1] is None:
        return space_of(data)
    if not library:
        raise InputError(f"device {device!r} needs PyTorch or CuPy, and neither is installed")
    try:
        return space_of(_GPUS[library](number))
    except (RuntimeError, AssertionError, ImportError) as error:
        # PyTorch raises the second if it was built without CUDA.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{library} finds no GPU for device {device!r}: {cause}") from None


def _with_torch(number: int) -> Large:
    import torch

    return torch.zeros(1, device=f"cuda:{number}")


def _with_cupy(number: int) -> Large:
    import cupy

    with cupy.cuda.Device(number):
        return cupy.zeros(1)


_GPUS = {"torch": _with_torch, "cupy": _with_cupy}
