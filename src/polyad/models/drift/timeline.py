"""The axis along which profiles move, and the cubic splines on it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from polyad.linalg import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_KNOTS_IN_GAP = 32
SLOPE_SHARE = 0.1
"""The weight of a profile's slopes beside its bends. It levels the profile off where data end."""
CLOSEST = 0.2


@dataclass(frozen=True, eq=False)
class Timeline:
    """Everything is counted in typical steps from the lowest level, so units do not matter."""

    origin: float
    step: float
    reach: float
    """The largest delay."""
    knots: Array
    times: Array
    nodes: Array = field(default_factory=lambda: np.zeros(1))
    """The ends of the segments of a warp. A shift is a warp with a single node."""

    @staticmethod
    def of(positions: Array, max_shift: float | None, knots: Array | None = None) -> "Timeline":
        """With a knot on every level unless others are given, and knots past both ends."""
        levels = np.unique(positions)
        origin, step = float(levels[0]), float(np.median(np.diff(levels)))
        times = in_steps(positions, origin, step)
        span = float(times.max())
        reach = span / 2 if max_shift is None else min(max_shift / step, span)
        inside = _filled(np.unique(times)) if knots is None else in_steps(knots, origin, step)
        spacing = np.diff(inside)
        below, above = (_beyond(own, reach, len(levels)) for own in (spacing[:5], spacing[-5:]))
        return Timeline(origin, step, reach, np.r_[-below[::-1], inside, span + above], times)

    def at(self, times: Array) -> "Timeline":
        """The same splines, read at other times."""
        return replace(self, times=np.array(times))

    @cached_property
    def even(self) -> bool:
        """Whether the times, and the knots, follow each other at steps of one."""
        return all((np.diff(own) == 1).all() for own in (np.sort(self.times), self.knots))

    @cached_property
    def padded_knots(self) -> Array:
        """The knots, and the three more at each end that B-splines need."""
        knots, three = self.knots, np.arange(1, 4)
        first, last = knots[1] - knots[0], knots[-1] - knots[-2]
        return np.r_[knots[0] - first * three[::-1], knots, knots[-1] + last * three]

    @cached_property
    def centres(self) -> Array:
        """Where each coefficient acts."""
        return np.convolve(self.padded_knots[1:-1], np.ones(3) / 3, "valid")

    @cached_property
    def basis(self) -> Array:
        """(interval, B-spline, power): the four B-splines of each interval, as polynomials."""
        from scipy.interpolate import BSpline

        # Every fourth B-spline goes in one column, since those never overlap.
        combs = BSpline(self.padded_knots, np.eye(4)[np.arange(len(self.centres)) % 4], 3)
        powers = [combs(self.knots[:-1], order) / n for order, n in enumerate((1, 1, 2, 6))]
        interval = np.arange(len(self.knots) - 1)[:, None]
        return np.stack(powers, axis=2)[interval, (interval + np.arange(4)) % 4]

    def design(self, places: Array) -> tuple[Array, Array]:
        """For each place, the first of the four B-splines that reach it, and their values."""
        first = np.clip(np.searchsorted(self.knots, places, "right") - 1, 0, len(self.knots) - 2)
        powers = (places - self.knots[first])[..., None, None] ** np.arange(4)
        return first, np.vecdot(self.basis[first], powers)

    @cached_property
    def _differences(self) -> "csr_array":
        """Slopes and bends of coefficients. They weigh more where crowded knots invite noise."""
        from scipy.sparse import diags_array, vstack

        def differences(gaps: Array) -> "csr_array":
            shape = len(gaps), len(gaps) + 1
            return diags_array([-1 / gaps, 1 / gaps], offsets=[0, 1], shape=shape, format="csr")

        gaps = np.clip(np.diff(self.centres), CLOSEST, 1.0)
        slopes = differences(gaps)
        return vstack([SLOPE_SHARE**0.5 * slopes, differences((gaps[1:] + gaps[:-1]) / 2) @ slopes])

    def roughness(self, coefficients: Array) -> Array:
        """What keeps each spline calm where few data or none reach it."""
        terms = self._differences @ coefficients.reshape(-1, coefficients.shape[-1]).T
        return (terms**2).sum(axis=0).reshape(coefficients.shape[:-1])

    @cached_property
    def roughness_matrix(self) -> "csr_array":
        """The roughness as a quadratic form."""
        return self._differences.T @ self._differences

    @cached_property
    def roughness_band(self) -> Array:
        """Its three diagonals, as columns."""
        return np.stack([np.pad(self.roughness_matrix.diagonal(d), (0, d)) for d in range(3)], 1)

    def pieces(self, coefficients: Array) -> Array:
        """(start, component, interval, power): splines as polynomials."""
        count = len(self.basis)
        windows = np.lib.stride_tricks.sliding_window_view(coefficients, 4, axis=2)
        pieces = windows.reshape(-1, count, 4).swapaxes(0, 1) @ self.basis
        return writable(pieces.swapaxes(0, 1)).reshape(windows.shape)

    def curves(self, coefficients: Array, delays: Array | None = None) -> Array:
        """(start, component, group, time): the splines after (start, mover, group, node) delays."""
        from polyad.kernels.splines import curves

        if delays is None:
            delays = np.zeros((len(coefficients), 1, 1, len(self.nodes)))
        values = np.empty((*coefficients.shape[:2], delays.shape[2], len(self.times)))
        curves(*self.grids, writable(delays), self.pieces(coefficients), values)
        return values

    @cached_property
    def grids(self) -> tuple[Array, Array, Array]:
        """The times, nodes and knots, as kernels take them."""
        return writable(self.times), writable(self.nodes), writable(self.knots)

    def through(self, profiles: Array) -> Array:
        """The coefficients of splines that pass near (…, time) values."""
        order = np.argsort(self.times)
        return np.apply_along_axis(
            lambda own: np.interp(self.centres, self.times[order], own[order]), -1, profiles
        )

    def among_nodes(self, delays: Array) -> Array:
        """(start, mover, group, time): where each time lies among the moved nodes: 0, 1, …"""
        counted, moved = np.arange(len(self.nodes)), self.nodes + delays
        if len(counted) == 1:
            return np.zeros((*delays.shape[:3], len(self.times)))
        rows = [np.interp(self.times, own, counted) for own in moved.reshape(-1, len(counted))]
        return np.reshape(rows, (*delays.shape[:3], -1))

    def stretches(self, delays: Array) -> Array:
        """By what factor each segment is lengthened."""
        return 1 + np.diff(delays) / np.diff(self.nodes)


def in_steps(positions: Array, origin: float, step: float) -> Array:
    """Positions counted from the origin. Rounding errors do not make an even axis uneven."""
    times = (positions - origin) / step
    return np.where(abs(times - np.round(times)) < 1e-7, np.round(times), times)


def writable(array: Array) -> Array:
    """The array in the one layout that kernels are compiled for."""
    return np.require(array, float, ["C", "W"])


def _filled(levels: Array) -> Array:
    """The levels, and knots in the gaps between them, into which a delay can move a peak."""
    from scipy.ndimage import median_filter

    gaps = np.diff(levels)
    parts = np.clip(np.round(gaps / median_filter(gaps, 9, mode="mirror")), 1, MOST_KNOTS_IN_GAP)
    return np.interp(np.arange(parts.sum() + 1), np.r_[0, np.cumsum(parts)], levels)


def _beyond(gaps: Array, reach: float, most: int) -> Array:
    """The distances of the knots past one end. They spread out if ``most`` would not reach."""
    gap = float(np.median(gaps))
    counted = np.arange(1.0, min(np.ceil(reach / gap + 1e-6), most) + 1)
    return gap * counted + max(reach - gap * counted[-1], 0.0) * (counted / counted[-1]) ** 3
