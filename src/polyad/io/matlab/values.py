"""MATLAB values in Python.

A numeric array is ``Numbers``, a char array a list of its rows, a cell array a NumPy array of
objects, and a struct or an object a dictionary. Anything else is ``Unsupported``.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from polyad.errors import InputError
from polyad.io.entry import require_cells
from polyad.linalg import Array

MOST_BYTES = 2**32
MOST_PARTS = 200_000
DEEPEST = 20


@dataclass(frozen=True)
class Numbers:
    """A real array, in MATLAB's order of modes."""

    shape: tuple[int, ...]
    stored: Callable[[], Array]

    def load(self) -> Array:
        """The values as doubles, since MATLAB stores whole ones in the smallest type that fits."""
        require_cells(self.shape, "the array")
        with np.errstate(invalid="ignore"):
            return np.array(self.stored(), float, order="C").reshape(self.shape)


@dataclass(frozen=True)
class Unsupported:
    """A value that is no real array."""

    reason: str


SPARSE = Unsupported("it is sparse; save full(X) instead")
COMPLEX = Unsupported("it holds complex numbers, not real ones")
OPAQUE = Unsupported("only MATLAB can decode this object; save its numbers, or struct(X), instead")


class Budget:
    """Counts the values in a file, since cells can nest without end."""

    def __init__(self) -> None:
        self.parts = 0

    def spend(self, parts: int, depth: int) -> None:
        """Raise if these further parts are past a limit."""
        self.parts += parts
        if self.parts > MOST_PARTS or depth > DEEPEST:
            raise InputError(
                f"the limit for cells and fields is {MOST_PARTS:,}, nested {DEEPEST} deep"
            )


def cell_array(items: Sequence[Any], shape: Sequence[int]) -> Array:
    """A cell array from its items in column order."""
    return np.fromiter(items, object, len(items)).reshape(shape, order="F")


def char_rows(codes: Array) -> list[str] | Unsupported:
    """The rows of a char array, without the spaces that pad them."""
    if codes.ndim != 2 or len(codes) > MOST_PARTS * 10:
        return Unsupported("it holds text")
    rows = codes.astype("<u2")
    return [row.tobytes().decode("utf-16-le", "replace").rstrip(" \0") for row in rows]


def vector(value: Any) -> Array | None:
    """The numbers of a row or column, or the texts of a char array or of a cell array of them."""
    if isinstance(value, list):
        return np.array(value, dtype=str) if value else None
    if isinstance(value, Numbers | np.ndarray) and 0 < prod(value.shape) == max(value.shape):
        if isinstance(value, Numbers):
            return value.load().ravel()
        if all(isinstance(item, list) and len(item) < 2 for item in value.flat):
            return np.array(["".join(item) for item in value.flat], dtype=str)
    return None


def stacked_cells(value: Any) -> Numbers | None:
    """A cell array with one matrix a sample, padded with NaN along a mode that varies."""
    items = list(value.flat) if isinstance(value, np.ndarray) else []
    if (
        not items
        or len(items) != max(value.shape)
        or not all(isinstance(i, Numbers) for i in items)
    ):
        return None
    if len({len(item.shape) for item in items}) > 1:
        return None
    sizes = np.array([item.shape for item in items])
    if np.count_nonzero(np.ptp(sizes, axis=0)) > 1 or np.count_nonzero(sizes.max(axis=0) > 1) < 2:
        return None
    shape = (len(items), *sizes.max(axis=0).tolist())

    def stored() -> Array:
        whole = np.full(shape, np.nan)
        for slab, item in zip(whole, items):
            slab[tuple(map(slice, item.shape))] = item.load()
        return whole

    return Numbers(shape, stored)
