"""Check a user's data and weights, and turn them into plain arrays."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from polyad.constraints import Axis
from polyad.errors import InputError
from polyad.labels import Labels
from polyad.linalg import Array, frozen, without
from polyad.memory import could_hold, require_memory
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

    @staticmethod
    def of(data: Any, weights: Any = None, what: str = "the data") -> "Cells":
        """Check the data and weights."""
        data = as_array(data, what)
        labels = Labels.of(data)
        if 0 in labels.shape:
            raise InputError(f"{what} have no cells: their shape is {labels.shape}")
        values = _as_floats(data)
        with np.errstate(all="ignore"):
            squares = float(np.vdot(values, values))
        if not np.isfinite(squares) or weights is not None:
            require_memory(8.0 * COPIES_WITH_WEIGHTS * values.size, _task(labels), SMALLER)
            infinite = np.isinf(values)
            if infinite.any():
                raise InputError(
                    f"{what} hold infinite values: {labels.name_cells(infinite)}; "
                    "set them to NaN to treat them as missing"
                )
        return Cells(
            labels, values, None if weights is None else _weights(weights, labels, values), squares
        )

    def holding(self, values: Array) -> "Cells":
        """The same labels and weights with other values, which may have other gaps."""
        values = np.ascontiguousarray(values)
        with np.errstate(all="ignore"):
            return Cells(self.labels, values, self.weights, float(np.vdot(values, values)))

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

    def unlinked(self) -> Array:
        """For each pair of modes, whether the cells form blocks that share no level of either."""
        modes = range(self.values.ndim)
        split = np.zeros((len(modes), len(modes)), dtype=bool)
        if self.observed is None:
            return split
        for first, second in combinations(modes, 2):
            links = np.asarray(self.observed.any(axis=tuple(without(modes, first, second))))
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
            return Dense(self.values, self.squares)
        values, weights = self.values, self.weights
        if self.observed is not None:
            values = np.where(self.observed, values, 0.0)
            weights = self.observed if weights is None else self.observed * weights
            for mode, counts in enumerate(self.counts):
                if not counts.all():
                    values, weights = (a.compress(counts > 0, axis=mode) for a in (values, weights))
        assert weights is not None
        with np.errstate(over="ignore"):
            return Dense(values) if (weights == 1).all() else Weighted(values, weights)


def as_array(data: Any, what: str) -> Any:
    """A DataArray or a NumPy array of real numbers. Nothing is copied yet."""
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
    if not isinstance(data, xr.DataArray | np.ndarray):
        try:
            data = np.ma.asarray(data) if isinstance(data, list | tuple) else np.asarray(data)
        except ValueError:
            raise InputError(f"{what} must be a regular array; its parts differ in shape") from None
    if data.dtype.kind not in "biuf":
        raise InputError(f"{what} must be an array of real numbers, not of type {data.dtype}")
    return data


def _task(labels: Labels) -> str:
    return f"an array of {' × '.join(map(str, labels.shape))}"


def _as_floats(data: Any) -> Array:
    stored = data if isinstance(data, np.ndarray) else None
    if isinstance(data, xr.DataArray) and data.chunks is None and could_hold(data.nbytes):
        stored = data.data
    if type(stored) is np.ndarray and stored.dtype == np.float64 and stored.flags.c_contiguous:
        return stored
    require_memory(8.0 * prod(data.shape), _task(Labels.of(data)), SMALLER)
    if isinstance(data, np.ma.MaskedArray):
        return np.ascontiguousarray(np.ma.filled(data.astype(float), np.nan))
    return np.asarray(data, dtype=float, order="C")


def _weights(given: Any, labels: Labels, values: Array) -> Array:
    given = as_array(given, "the weights")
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
        given = given.expand_dims(lacking).transpose(*labels.modes).values
    if given.ndim != values.ndim or any(a not in (1, b) for a, b in zip(given.shape, labels.shape)):
        raise InputError(
            f"the weights have shape {given.shape} and the data {labels.shape}; they must be "
            "equal, or 1 along a mode in which the weights do not vary"
        )
    weights = _as_floats(given).copy()
    unknown = np.isnan(weights)
    for fault, cells in (
        ("negative", weights < 0),
        ("infinite", np.isinf(weights)),
        ("NaN on observed cells", unknown & ~np.isnan(values) if unknown.any() else unknown),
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
        values = _as_floats(data) if isinstance(data, np.ma.MaskedArray) else data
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
