"""The axis along which profiles move, and the cubic splines on it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from polyad.linalg import Array

MOST_KNOTS_IN_GAP = 32
"""A gap in the axis may be of any length, and each knot in it is an unknown."""
SLOPE_SHARE = 0.1
"""The weight of a profile's slopes beside its bends. It levels the profile off where data end."""
CLOSEST = 0.2
"""In the roughness, knots count as at least so many steps apart, or twins would dominate it."""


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
        other = replace(self, times=np.array(times))
        vars(other)["basis"] = self.basis  # It is dear, and depends on the knots alone.
        return other

    @cached_property
    def even(self) -> bool:
        """Whether there are shifts, and the times and the knots rise in steps of one."""
        return len(self.nodes) == 1 and all(
            (np.diff(own) == 1).all() for own in (self.times, self.knots)
        )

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
        """(B-spline, power, interval): the four B-splines of each interval, as polynomials."""
        from scipy.interpolate import BSpline

        # Every fourth B-spline goes in one column, since those never overlap.
        combs = BSpline(self.padded_knots, np.eye(4)[np.arange(len(self.centres)) % 4], 3)
        powers = [combs(self.knots[:-1], order) / n for order, n in enumerate((1, 1, 2, 6))]
        interval = np.arange(len(self.knots) - 1)[:, None]
        pieces = np.stack(powers, axis=2)[interval, (interval + np.arange(4)) % 4]
        return writable(np.moveaxis(pieces, 0, 2))

    def design(self, places: Array) -> tuple[Array, Array]:
        """For each place, the first of the four B-splines that reach it, and their values."""
        first = np.clip(np.searchsorted(self.knots, places, "right") - 1, 0, len(self.knots) - 2)
        powers = (places - self.knots[first])[..., None, None] ** np.arange(4)
        return first, np.vecdot(np.moveaxis(self.basis, 2, 0)[first], powers)

    @cached_property
    def _gaps(self) -> tuple[Array, Array]:
        """Between coefficients, and between slopes. Crowded knots invite noise, so weigh more."""
        gaps = np.clip(np.diff(self.centres), CLOSEST, 1.0)
        return gaps, (gaps[1:] + gaps[:-1]) / 2

    def roughness(self, coefficients: Array) -> Array:
        """What keeps each spline calm where few data or none reach it."""
        slopes = (coefficients[..., 1:] - coefficients[..., :-1]) / self._gaps[0]
        bends = (slopes[..., 1:] - slopes[..., :-1]) / self._gaps[1]
        return SLOPE_SHARE * np.vecdot(slopes, slopes) + np.vecdot(bends, bends)

    @cached_property
    def roughness_band(self) -> Array:
        """The roughness as a quadratic form, whose entry (i, i + d) is ``band[i, d]``."""
        (gaps, spans), band = self._gaps, np.zeros((len(self.centres), 3))
        before, after = 1 / (gaps[:-1] * spans), 1 / (gaps[1:] * spans)
        slope = SLOPE_SHARE**0.5 / gaps
        for stencil in (-slope, slope), (before, -before - after, after):
            for i, j in combinations_with_replacement(range(len(stencil)), 2):
                band[i : i + len(stencil[0]), j - i] += stencil[i] * stencil[j]
        return band

    def curves(
        self, coefficients: Array, delays: Array | None = None, amplitudes: Array | None = None
    ) -> Array:
        """(start, component, group, time): the splines after (start, mover, group, node) delays.

        With (start, component, group) amplitudes, they are the components' heights.
        """
        if delays is None:
            delays = np.zeros((len(coefficients), 1, 1, len(self.nodes)))
        if amplitudes is None:
            amplitudes = np.ones((*coefficients.shape[:2], delays.shape[2]))
        return self._read(coefficients, delays, amplitudes, False)[0]

    def motion(self, coefficients: Array, delays: Array, amplitudes: Array) -> "Motion":
        """The heights, and how they depend on the delays."""
        return self._read(coefficients, delays, amplitudes, True)

    def _read(
        self, coefficients: Array, delays: Array, amplitudes: Array, moving: bool
    ) -> "Motion":
        from polyad.kernels.splines import read

        count, nodes = len(self.times), len(self.nodes)
        heights, falls = (np.empty((*amplitudes.shape, size)) for size in (count, count * moving))
        among = np.empty((*delays.shape[:3], count * moving * (nodes > 1)))
        given = map(writable, (delays, coefficients, amplitudes))
        read(*self.grids, self.even, *given, heights, falls, among)
        return Motion(heights, falls, among, nodes)

    def gathered(self, values: Array, delays: Array, amplitudes: Array) -> Array:
        """The transpose of ``curves``: each coefficient's share of a value for every height."""
        from polyad.kernels.splines import gather

        sums = np.zeros((*values.shape[:2], len(self.centres)))
        gather(*self.grids, self.even, *map(writable, (delays, values, amplitudes)), sums)
        return sums

    @cached_property
    def grids(self) -> tuple[Array, Array, Array, Array]:
        """The times, nodes, knots and basis, as kernels take them."""
        return writable(self.times), writable(self.nodes), writable(self.knots), self.basis

    def through(self, profiles: Array) -> Array:
        """The coefficients of splines that pass near (…, time) values."""
        order = np.argsort(self.times)
        return np.apply_along_axis(
            lambda own: np.interp(self.centres, self.times[order], own[order]), -1, profiles
        )

    def stretches(self, delays: Array) -> Array:
        """By what factor each segment is lengthened."""
        return 1 + (delays[..., 1:] - delays[..., :-1]) / (self.nodes[1:] - self.nodes[:-1])


class Motion(NamedTuple):
    """Delayed splines, and how they depend on the delays."""

    heights: Array
    """(start, component, group, time)."""
    falls: Array
    """The change of each height for a unit delay of its time."""
    among: Array
    """(start, mover, group, time): where each time lies among the nodes of a warp: 0, 1, …"""
    nodes: int

    def by_node(self, values: Array, squared: bool = False) -> Array:
        """(start, component, group, node): sums over time, by each node's share or its square."""
        from polyad.kernels.splines import node_sums

        if self.nodes == 1:
            return np.einsum("...t->...", values)[..., None]
        sums = np.zeros((*values.shape[:3], self.nodes))
        node_sums(writable(values), self.among, squared, sums)
        return sums

    def by_delay(self, values: Array) -> Array:
        """(start, group, unknown): the same sums, for each (mover, node) delay."""
        sums = self.by_node(values)
        return by_group(sums.sum(axis=1, keepdims=True) if self.among.shape[1] == 1 else sums)

    def share(self, node: int) -> Array | float:
        """The part of a node's delay that each time takes on. The outer segments go on."""
        if self.nodes == 1:
            return 1.0
        before = np.clip(np.floor(self.among), 0, self.nodes - 2)
        passed = self.among - before
        return (before == node) * (1 - passed) + (before == node - 1) * passed


def by_group(delays: Array) -> Array:
    """(start, mover, group, node) values as (start, group, unknown)."""
    return delays.swapaxes(1, 2).reshape(len(delays), delays.shape[2], -1)


def by_mover(values: Array, movers: int) -> Array:
    """The reverse of ``by_group``."""
    return np.ascontiguousarray(values.reshape(*values.shape[:2], movers, -1).swapaxes(1, 2))


def in_steps(positions: Array, origin: float, step: float) -> Array:
    """Positions counted from the origin. Rounding errors do not make an even axis uneven."""
    times = (positions - origin) / step
    return np.where(abs(times - np.round(times)) < 1e-7, np.round(times), times)


def writable(array: Array) -> Array:
    """The array in the one layout that kernels are compiled for."""
    array = np.ascontiguousarray(array, float)
    return array if array.flags.writeable else array.copy()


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
