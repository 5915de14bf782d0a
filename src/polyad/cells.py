"""Check a user's data and weights, and turn them into plain arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from polyad.chunks import has_cluster, is_lazy
from polyad.constraints import Axis
from polyad.devices import HOST, Large, Space, detached, on_device, on_host, space_of
from polyad.errors import InputError
from polyad.labels import Labels
from polyad.linalg import Array, frozen, without
from polyad.memory import ALWAYS_AVAILABLE, could_hold, require_memory
from polyad.operands import Data, Dense, Weighted

# Masks, zero-filled values, weighted values and the filled-in copies for the starts.
COPIES_WITH_WEIGHTS = 7
SMALLER = "select fewer cells, or use a machine with more memory"


@dataclass(frozen=True, eq=False)
class Cells:
    """A checked array. ``values`` may be the caller's own memory, so it is never written to."""

    labels: Labels
    values: Array
    weights: Array | None
    """As given, with length one along the modes that they do not vary in."""
    squares: float
    """Σ x², or NaN if any cell is missing."""
    space: Space = HOST
    """Where the operand does its contractions."""

    @staticmethod
    def of(data: Any, weights: Any = None, what: str = "the data") -> "Cells":
        """Check the data and weights."""
        data = as_array(data, what)
        labels = Labels.of(data)
        if 0 in labels.shape:
            raise InputError(f"{what} have no cells: their shape is {labels.shape}")
        if is_chunked(data) and (8 * data.size > ALWAYS_AVAILABLE or has_cluster()):
            raise InputError(
                f"this cannot be done chunk by chunk, and {what} are a Dask array; load them "
                "first with .compute()"
            )
        values = as_floats(data)
        with np.errstate(all="ignore"):
            squares = float(np.vdot(values, values))
        if not np.isfinite(squares) or weights is not None:
            require_memory(8.0 * COPIES_WITH_WEIGHTS * values.size, _task(labels), SMALLER)
            refuse_infinite(np.isinf(values), labels, what)
        given = None if weights is None else checked_weights(weights, labels, values)
        return Cells(labels, values, given, squares)

    def holding(self, values: Array) -> "Cells":
        """The same labels and weights with other values, which may have other gaps."""
        values = np.ascontiguousarray(values)
        with np.errstate(all="ignore"):
            return replace(self, values=values, squares=float(np.vdot(values, values)))

    def has_infinite(self) -> bool:
        """Whether any cell is infinite."""
        return not np.isfinite(self.squares) and bool(np.isinf(self.values).any())

    @cached_property
    def observed(self) -> Array | None:
        """Which cells count, or None if they all do."""
        if self.weights is None:
            return ~np.isnan(self.values) if np.isnan(self.squares) else None
        observed = ~np.isnan(self.values) & (self.weights > 0)
        return None if observed.all() else observed

    @cached_property
    def counts(self) -> list[Array]:
        """For each mode, how many cells count on each level."""
        shape, observed = self.labels.shape, self.observed
        if observed is None:
            return [np.full(size, prod(shape) // size) for size in shape]
        modes = range(len(shape))
        return [np.count_nonzero(observed, axis=tuple(without(modes, mode))) for mode in modes]

    @property
    def count(self) -> int:
        """How many cells count."""
        return int(self.counts[0].sum())

    @property
    def sizes(self) -> list[int]:
        """For each mode, how many levels have a cell that counts."""
        return [int(np.count_nonzero(counts)) for counts in self.counts]

    def seen(self, *modes: int) -> Array:
        """For data with gaps: which combinations of levels of these modes have any cell."""
        assert self.observed is not None
        return np.asarray(self.observed.any(axis=tuple(without(range(self.values.ndim), *modes))))

    def unlinked(self) -> Array:
        """For each pair of modes, whether the cells form blocks that share no level of either."""
        modes = range(self.values.ndim)
        split = np.zeros((len(modes), len(modes)), dtype=bool)
        if self.observed is None:
            return split
        for first, second in combinations(modes, 2):
            links = self.seen(first, second)
            reached, count = links[links.sum(axis=1).argmax()], 0
            while count < (count := int(reached.sum())):
                reached = links[links @ reached].any(axis=0)
            split[first, second] = count < np.count_nonzero(self.counts[second])
        return split

    def axis(self, mode: int) -> Axis:
        """A mode as its constraints see it."""
        labels = self.labels
        return Axis(
            labels.modes[mode], labels.positions(mode), self.counts[mode] > 0, labels.levels(mode)
        )

    def operand(self) -> Data:
        """The data for the engine, without the slabs that have no observed cell."""
        if self.observed is None and self.weights is None:
            return Dense(self.space.put(self.values), self.squares)
        values, weights = self.values, self.weights
        if self.observed is not None:
            values = np.where(self.observed, values, 0.0)
            weights = self.observed if weights is None else self.observed * weights
            for mode, counts in enumerate(self.counts):
                if not counts.all():
                    values, weights = (a.compress(counts > 0, axis=mode) for a in (values, weights))
        assert weights is not None
        values = self.space.put(values)
        with np.errstate(over="ignore"):
            return Dense(values) if (weights == 1).all() else Weighted(values, weights)


def as_array(data: Any, what: str) -> Any:
    """A DataArray, or an array of NumPy, Dask or a device, of real numbers. None is copied yet."""
    if on_device(data := detached(data)):
        if space_of(data).xp.isdtype(data.dtype, "complex floating"):
            raise InputError(f"{what} must be an array of real numbers, not of type {data.dtype}")
        return data
    if isinstance(data, xr.Dataset):
        raise InputError(
            f"{what} must be one array, not a Dataset; pick one of "
            f"{', '.join(map(repr, data.data_vars))}"
        )
    if isinstance(data, list | tuple) and data and all(isinstance(d, xr.DataArray) for d in data):
        try:
            data = xr.concat(data, "sample", join="exact", coords="different", compat="equals")
        except ValueError:
            raise InputError(f"the arrays that make up {what} must have the same labels") from None
    if not isinstance(data, xr.DataArray | np.ndarray) and not is_lazy(data):
        try:
            if is_chunked(data):
                return as_array(np.stack(data), what)
            data = np.ma.asarray(data) if isinstance(data, list | tuple) else np.asarray(data)
        except ValueError:
            raise InputError(f"{what} must be a regular array; its parts differ in shape") from None
    if is_lazy(data) and np.isnan(data.size):
        raise InputError(f"{what} have chunks of unknown size; call .compute_chunk_sizes() first")
    if isinstance(data.dtype, np.dtype) and data.dtype.kind not in "biuf":
        raise InputError(f"{what} must be an array of real numbers, not of type {data.dtype}")
    return data


def _task(labels: Labels) -> str:
    return f"an array of {' × '.join(map(str, labels.shape))}"


def stored(data: Any) -> Large:
    """The array behind any labels. None if it is in a file, and too large to be read at once."""
    if not isinstance(data, xr.DataArray):
        return detached(data)
    size = data.size * getattr(data.dtype, "itemsize", 8)
    return data.data if could_hold(size) or is_chunked(data) else None


def is_chunked(data: Any) -> bool:
    """Whether the data are a Dask array, with labels or without, or a list that holds one."""
    if isinstance(data, list | tuple):
        return any(is_chunked(item) for item in data if hasattr(item, "shape"))
    return data.chunks is not None if isinstance(data, xr.DataArray) else is_lazy(data)


def as_floats(data: Any) -> Array:
    """The values in NumPy's memory, as C-ordered float64 with NaN where they are masked."""
    values = stored(data)
    if type(values) is np.ndarray and values.dtype == np.float64 and values.flags.c_contiguous:
        return values
    require_memory(8.0 * prod(data.shape), _task(Labels.of(data)), SMALLER)
    values = values.compute() if is_lazy(values) else on_host(data if values is None else values)
    if isinstance(values, np.ma.MaskedArray):
        return np.ascontiguousarray(np.ma.filled(values.astype(float), np.nan))
    return np.asarray(values, dtype=float, order="C")


def refuse_infinite(infinite: Array, labels: Labels, what: str) -> None:
    """Raise if any cell is marked."""
    if infinite.any():
        raise InputError(
            f"{what} hold infinite values: {labels.name_cells(infinite)}; "
            "set them to NaN to treat them as missing"
        )


def checked_weights(given: Any, labels: Labels, values: Large) -> Array:
    """The weights in NumPy's memory, with as many modes as the data."""
    given = as_array(given, "the weights")
    if is_chunked(given) and 8 * given.size > ALWAYS_AVAILABLE:
        raise InputError(
            "a fit keeps its weights, so they cannot stay in chunks; load them with .compute(), "
            "or give them only over the modes in which they vary"
        )
    if isinstance(given, xr.DataArray):
        own = Labels.of(given)
        for place, name in enumerate(own.modes):
            if name not in labels.modes:
                raise InputError(
                    f"the weights have mode {name!r}, which the data lack; their modes are "
                    f"{', '.join(map(repr, labels.modes))}"
                )
            labels.require_match(own, labels.position(name), "the weights", place)
        lacking = [mode for mode in labels.modes if mode not in own.modes]
        given = given.expand_dims(lacking).transpose(*labels.modes)
    if given.ndim != values.ndim or any(a not in (1, b) for a, b in zip(given.shape, labels.shape)):
        raise InputError(
            f"the weights have shape {given.shape} and the data {labels.shape}; they must be "
            "equal, or 1 along a mode in which the weights do not vary"
        )
    weights = as_floats(given).copy()
    stray = unknown = np.isnan(weights)
    if unknown.any():
        stray = unknown & ~on_host(space_of(values).xp.isnan(values))
    for fault, cells in (
        ("negative", weights < 0),
        ("infinite", np.isinf(weights)),
        ("NaN on observed cells", stray),
    ):
        if cells.any():
            raise InputError(f"weights must not be {fault}; some are: {labels.name_cells(cells)}")
    weights[unknown] = 0.0
    return frozen(weights)


def aligned(data: Any, labels: Labels, what: str, free: int | None = None) -> xr.DataArray:
    """Data with the modes of ``labels``, in their order and on the same levels.

    The mode at position ``free`` may have any levels or another name, or be absent for one level.
    """
    data, modes = as_array(data, what), list(labels.modes)
    held = modes if free is None else without(modes, free)
    if not isinstance(data, xr.DataArray):
        if data.ndim not in (len(modes), len(held)):
            raise InputError(f"{what} have {data.ndim} modes, but the fit has {len(modes)}")
        values = as_floats(data) if np.ma.isMaskedArray(data) or on_device(data) else data
        data = xr.DataArray(values, dims=modes if data.ndim == len(modes) else held)
    others = [dim for dim in data.dims if dim not in held]
    if len(others) > (free is not None) or not set(held) <= set(data.dims):
        raise InputError(
            f"the modes of {what} do not match: they are {data.dims}, and the fit's {labels.modes}"
        )
    if free is not None:
        if others:
            modes[free] = str(others[0])
        else:
            data = data.expand_dims(modes[free])
    data = data.transpose(*modes)
    own = Labels.of(data)
    for mode in range(len(modes)):
        if mode != free:
            labels.require_match(own, mode, what, mode)
    return data
