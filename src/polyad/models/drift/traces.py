"""The data as the profiles see them, once the modes without delays are summed out."""

from dataclasses import dataclass

import numpy as np

from polyad.linalg import Array, times_rows
from polyad.models.drift.timeline import Timeline, writable


@dataclass(frozen=True, eq=False)
class Traces:
    """The normal equations of every (group, time) cell in the components' heights."""

    line: Timeline
    gram: Array
    """(start, cell, component, component), with one cell if all share it."""
    target: Array
    """(start, component, group, time)."""

    def left_by(self, heights: Array) -> Array:
        """The target less what (start, component, group, time) heights explain."""
        gram = self.gram[:, 0] if self.gram.shape[1] == 1 else self.gram
        explained = times_rows(gram, heights.reshape(*heights.shape[:2], -1))
        return self.target - explained.reshape(heights.shape)

    def only(self, own: slice, heights: Array) -> "Traces":
        """The equations of some components, with the heights of the others held."""
        if own.stop - own.start == heights.shape[1]:
            return self
        coupling = self.gram[:, :, own].copy()
        coupling[..., own] = 0.0
        flat = heights.reshape(*heights.shape[:2], -1)
        explained = times_rows(coupling[:, 0] if coupling.shape[1] == 1 else coupling, flat)
        target = self.target[:, own] - explained.reshape(heights[:, own].shape)
        return Traces(self.line, writable(self.gram[:, :, own, own]), target)

    def weights(self) -> Array:
        """(start, component, group, time): the diagonal of the Gram matrices."""
        diagonal = self.gram.diagonal(0, 2, 3).mT
        flat = np.broadcast_to(diagonal, (*diagonal.shape[:2], self.target[0, 0].size))
        return flat.reshape(self.target.shape)

    def overlaps(self, curves: Array) -> tuple[Array, Array]:
        """The normal equations of each group's amplitudes: (start, group, component, …)."""
        from polyad.kernels.splines import overlaps

        starts, rank, groups, _ = curves.shape
        normal, pull = np.empty((starts, groups, rank, rank)), np.empty((starts, groups, rank))
        overlaps(writable(curves), self.gram, self.target, normal, pull)
        return normal, pull

    def spline_system(self, delays: Array, amplitudes: Array, width: int) -> tuple[Array, Array]:
        """The (start, unknown, diagonal) band of the coefficients' equations, and their target."""
        from polyad.kernels.splines import spline_system

        line, (starts, rank, _) = self.line, amplitudes.shape
        pull = np.zeros((starts, rank * len(line.centres)))
        band = np.zeros((*pull.shape, width))
        given = writable(delays), writable(amplitudes), self.gram, self.target
        # Where all times add the same block, each a knot further on, one stands for all.
        alike = line.even and len(line.nodes) == 1 and self.gram.shape[1] == 1
        counted = np.array([line.times.argmin()]) if alike else np.arange(len(line.times))
        spline_system(*line.grids, line.basis, *given, counted, band, pull)
        if alike:
            sums, count = (
                band.reshape(starts, len(line.centres), -1).cumsum(axis=1),
                len(line.times),
            )
            sums[:, count:] -= sums[:, :-count]
            band = sums.reshape(band.shape)
        return band, pull

    def delay_system(
        self, coefficients: Array, delays: Array, amplitudes: Array, with_amplitudes: bool = False
    ) -> tuple[Array, Array]:
        """Each group's Gauss-Newton matrix and target, in its (mover, node) delays."""
        from polyad.kernels.splines import delay_system

        starts, movers, groups, nodes = delays.shape
        size = movers * nodes + with_amplitudes * amplitudes.shape[1]
        normal, pull = np.zeros((starts, groups, size, size)), np.zeros((starts, groups, size))
        given = writable(delays), self.line.pieces(coefficients), writable(amplitudes)
        delay_system(*self.line.grids, *given, self.gram, self.target, normal, pull)
        return normal, pull


def gains(normal: Array, pull: Array, amplitudes: Array) -> Array:
    """(start, group): by how much the model lowers the loss, given the ``overlaps``."""
    own = amplitudes.mT
    return np.vecdot(own, 2 * pull - np.vecdot(normal, own[:, :, None]))


def by_group(delays: Array) -> Array:
    """(start, mover, group, node) values as (start, group, unknown)."""
    return delays.swapaxes(1, 2).reshape(len(delays), delays.shape[2], -1)


def by_mover(values: Array, movers: int) -> Array:
    """The reverse of ``by_group``."""
    return values.reshape(*values.shape[:2], movers, -1).swapaxes(1, 2)
