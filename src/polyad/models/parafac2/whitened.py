"""Starts from slabs in which all directions, and all samples, are equally strong.

Such slabs fit a model of the same form, with fewer local optima and nearly orthonormal loadings.
"""

import numpy as np

from polyad.constraints import Axis, Block
from polyad.engine import Point, Problem, State
from polyad.linalg import TINY, Array, identity, norms
from polyad.models.multilinear.problem import ROUNDING
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.layout import Layout
from polyad.models.parafac2.slabs import Slabs
from polyad.models.parafac2.small import cells_of, triangles
from polyad.operands import Dense

EMPTY_SAMPLE = 1e-3
"""No sample is raised by more than one of this share of the mean size would be."""
NO_DIRECTION = 1e-10


class Whitened:
    """Square slabs made from a stand-in's, their ``problem``, and the way back."""

    def __init__(self, free: Direct) -> None:
        self._small, rank = free.slabs, free.rank
        values = cells_of(self._small)
        rows = values.reshape(values.shape[0] * values.shape[1], -1)
        left, strengths, right = np.linalg.svd(rows, full_matrices=False)
        self._back = strengths[:rank, None] * right[:rank]
        self.full = bool(strengths[rank - 1] > NO_DIRECTION * strengths[0])
        """Whether the slabs have a direction for each component."""
        squares = triangles(left[:, :rank].reshape(len(values), -1, rank))
        self._sizes = sizes = np.linalg.norm(squares, axis=(1, 2))
        self.squares = squares / np.maximum(sizes, EMPTY_SAMPLE * sizes.mean())[:, None, None]
        layout = Layout(1, (0, 2), np.ones(squares.shape[:2]), True)
        slabs = Slabs(Dense(self.squares), layout, [None])
        self.problem = Direct(slabs, [free.blocks[0], Block(Axis.plain(rank), rank)])

    def started(self, axes: Array) -> State:
        """States of ``problem`` with these orthonormal loadings, and profiles without overlap."""
        starts, rank, _ = axes.shape
        scores = norms(axes[:, None] @ self.squares.mT).mT
        mixing = np.tile(identity(rank), (starts, 1, 1))
        return np.zeros((*scores.shape, rank)), mixing, scores, axes

    def lifted(self, state: State) -> State:
        """States of ``problem`` as states on the stand-in."""
        _, mixing, scores, loadings = state
        small, rest, shared = self._small, loadings @ self._back, []
        for size in small.operand.shape[2:-1]:
            left, strengths, right = np.linalg.svd(
                rest.reshape(*rest.shape[:2], size, -1), full_matrices=False
            )
            shared.append(left[..., 0])
            rest = strengths[..., :1] * right[:, :, 0]
        frames = np.zeros((*scores.shape, small.operand.shape[1]))
        return frames, mixing, scores * self._sizes, *small.lifted([*shared, rest])


class Diagonalising(Problem):
    """Find the orthonormal axes in which the slabs' cross-products are most nearly diagonal.

    They are the loadings if the profiles don't overlap, and a good start if they do. A sweep is a
    few matrix products, where PARAFAC2 needs a polar factor for each sample.
    """

    def __init__(self, squares: Array) -> None:
        cross = squares.mT @ squares
        self.total = float(np.vdot(cross, cross)) + TINY
        # What all samples share tells no axis from another, and would only slow the sweeps.
        cross -= cross.mean(axis=0)
        self._varying = float(np.vdot(cross, cross))
        self._cross = np.hstack(list(cross))

    def _seen(self, axes: Array) -> tuple[Array, Array]:
        """Each cross-product times each axis, and the (start, axis, sample) diagonals."""
        starts, rank, _ = axes.shape
        images = (axes.reshape(-1, rank) @ self._cross).reshape(starts, rank, -1, rank)
        return images, (images @ axes[..., None])[..., 0]

    def sweep(self, state: State) -> Point:
        images, diagonals = self._seen(state[0])
        left, _, right = np.linalg.svd((diagonals[:, :, None] @ images)[:, :, 0])
        sizes = norms(self._seen(axes := left @ right)[1])
        loss = np.maximum(self._varying - np.vecdot(sizes, sizes), 0.0)
        rounding = np.full(len(loss), ROUNDING * self.total)
        return Point((axes,), loss, rounding, sizes / self.total**0.5)
