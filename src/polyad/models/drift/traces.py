"""The data as the profiles see them, once the modes without delays are summed out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyad.linalg import Array, identity, solve_rows, times_rows
from polyad.models.drift.timeline import Motion, Timeline, writable

BLAS_RANK = 6
"""From this rank on, a call of BLAS for each group is worth its overhead."""


class Placed(NamedTuple):
    """Profiles at some delays, with the normal equations of each group's amplitudes."""

    delays: Array
    curves: Array
    normal: Array
    """(start, group, component, component)."""
    pull: Array
    """(start, component, group)."""

    def gains(self, amplitudes: Array) -> Array:
        """(start, group): by how much the model lowers the loss."""
        return gains(self.normal, self.pull, amplitudes)


@dataclass(frozen=True, eq=False)
class Traces:
    """The normal equations of every (group, time) cell in the components' heights."""

    line: Timeline
    gram: Array
    """(start, cell, component, component), with one cell if all share it."""
    target: Array
    """(start, component, group, time)."""

    def weighed(self, heights: Array) -> Array:
        """Each cell's Gram matrix times its (start, component, group, time) heights."""
        return times(self.gram, heights.reshape(*heights.shape[:2], -1)).reshape(heights.shape)

    def only(self, own: slice, heights: Array) -> "Traces":
        """The equations of some components, with the heights of the others held."""
        if own.stop - own.start == heights.shape[1]:
            return self
        coupling = self.gram[:, :, own].copy()
        coupling[..., own] = 0.0
        explained = times(coupling, heights.reshape(*heights.shape[:2], -1))
        target = self.target[:, own] - explained.reshape(heights[:, own].shape)
        return Traces(self.line, writable(self.gram[:, :, own, own]), target)

    def weights(self) -> Array:
        """(start, component, group, time): the diagonal of the Gram matrices."""
        diagonal = self.gram.diagonal(0, 2, 3).mT
        flat = np.broadcast_to(diagonal, (*diagonal.shape[:2], self.target[0, 0].size))
        return flat.reshape(self.target.shape)

    def unmixed(self) -> "Traces":
        """Each cell's free heights, as traces in which no component depends on another."""
        starts, rank = self.target.shape[:2]
        gram = self.gram + 1e-4 * self.gram.mean(axis=1, keepdims=True) * identity(rank)
        flat = self.target.reshape(starts, rank, -1)
        heights = solve_rows(gram[:, 0] if gram.shape[1] == 1 else gram, flat)
        apart = np.tile(identity(rank), (starts, 1, 1, 1))
        return Traces(self.line, apart, heights.reshape(self.target.shape))

    def placed(self, coefficients: Array, delays: Array) -> Placed:
        """The splines at these delays."""
        curves = self.line.curves(coefficients, delays)
        return Placed(delays, curves, _overlaps(curves, self.gram), np.vecdot(curves, self.target))

    def spline_band(self, delays: Array, amplitudes: Array, width: int) -> Array:
        """(start, unknown, diagonal): the normal matrix of the interleaved coefficients."""
        from polyad.kernels.splines import spline_band

        line, (starts, rank, groups) = self.line, amplitudes.shape
        (counted, *grids), size, shared = line.grids, len(line.centres), self.gram.shape[1] == 1
        # Where all times add the same block, each a knot further on, the first stands for all.
        counted, repeats = (counted[:1], len(counted)) if line.even and shared else (counted, 1)
        band, axis = np.zeros((starts, size * rank, width)), (counted, *grids, repeats)
        if not (shared and delays.shape[1] == 1 and len(counted) * rank**2 > size):
            spline_band(*axis, writable(delays), writable(amplitudes), self.gram, band)
            return band
        # All pairs of components share each group's band, so summing those is a matrix product.
        bands, ones = np.zeros((starts * groups, size, 4)), np.ones((starts * groups, 1, 1))
        spline_band(
            *axis, writable(delays).reshape(len(ones), 1, 1, -1), ones, ones[:, None], bands
        )
        first, *_, last = np.flatnonzero(bands[..., 0].any(axis=0))
        reached = bands[:, first : last + 1].reshape(starts, groups, -1).mT
        for r in range(rank):
            pairs = amplitudes * amplitudes[:, r, None] * self.gram[:, 0, r, :, None]
            rows = (reached @ pairs.mT).reshape(starts, -1, 4 * rank)
            band[:, first * rank + r : (last + 1) * rank : rank, : 4 * rank - r] = rows[..., r:]
        return band

    def delay_system(self, motion: Motion) -> tuple[Array, Array, Array]:
        """Each group's Gauss-Newton matrix and target in its (mover, node) delays, and its gain."""
        from polyad.kernels.splines import node_overlaps

        (heights, falls, among, nodes), gram = motion, self.gram
        left = self.weighed(heights)
        np.subtract(self.target, left, out=left)
        gain = (np.vecdot(heights, self.target) + np.vecdot(heights, left)).sum(axis=1)
        if among.shape[1] < falls.shape[1]:
            # Components that move as one act as a single one, with a weight for each cell.
            weights = np.einsum("srgt,srgt->sgt", falls, self.weighed(falls))
            left = np.einsum("srgt,srgt->sgt", falls, left)[:, None]
            falls, gram = np.ones(left.shape), weights.reshape(len(left), -1, 1, 1)
        else:
            left *= falls
        pull = motion.by_delay(left)
        if nodes == 1:
            return _overlaps(falls, gram), pull, gain
        normal = np.zeros((*pull.shape, pull.shape[2]))
        node_overlaps(falls, among, gram, normal)
        return np.tril(normal) + np.tril(normal, -1).mT, pull, gain


def _overlaps(values: Array, gram: Array) -> Array:
    from polyad.kernels.splines import overlaps

    starts, rank, groups, _ = values.shape
    if gram.shape[1] == 1 and rank >= BLAS_RANK:
        return (values.swapaxes(1, 2) @ values.transpose(0, 2, 3, 1)) * gram
    normal = np.empty((starts, groups, rank, rank))
    overlaps(values, gram, normal)
    return normal


def times(matrices: Array, factor: Array) -> Array:
    """Each level of a factor multiplied by its own matrix, or by the only one."""
    if matrices.shape[3] == 1:
        return matrices[..., 0].mT * factor
    return times_rows(matrices[:, 0] if matrices.shape[1] == 1 else matrices, factor)


def gains(normal: Array, pull: Array, amplitudes: Array) -> Array:
    """(start, group): by how much (start, component, group) amplitudes lower the loss."""
    return np.einsum("srg,srg->sg", amplitudes, 2 * pull - times(normal, amplitudes))
