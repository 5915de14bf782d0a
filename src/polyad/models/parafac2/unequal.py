"""The frames and the mixing where gaps or weights give each row of a slab its own Gram matrix.

Here arrays have one small matrix or vector for each (start, sample, row) on their last axes.
"""

from collections.abc import Callable

import numpy as np

from polyad.linalg import TINY, Array, identity, solve_rows

DAMPINGS = 1e-5, 1e-2
"""Shares of a sample's bound that are added to each row's Gram matrix, in turn."""


def best_frames(
    grams: Array, targets: Array, mixing: Array, frames: Array, nearest: Callable[[Array], Array]
) -> Array:
    """Frames with no more loss than these. Grams and targets are those of the profiles.

    No formula gives the best. Each sample takes the better of a step that is safe but short, and
    of Gauss-Newton steps along the orthonormal frames.
    """
    turn = mixing[:, None]
    own = _congruent(grams, turn.mT)
    pulls, rows = targets.transpose(0, 2, 3, 1) @ turn, frames.transpose(0, 2, 3, 1)

    def placed(rows: Array) -> Array:
        return nearest(rows.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)

    def loss(rows: Array) -> Array:
        return np.einsum("skip,skip->sk", _times(own, rows) - 2 * pulls, rows)

    bound = _bound(own)
    rows = placed(pulls - _times(own, rows) + rows @ bound)
    best, slopes, start = loss(rows), pulls - _times(own, rows), rows
    for damping in DAMPINGS:
        tried = placed(start + _along_frames(own + damping * bound[:, :, None], slopes, start))
        better = (lower := loss(tried)) <= best
        rows, best = np.where(better[..., None, None], tried, rows), np.where(better, lower, best)
        if better.all():
            break
    return np.ascontiguousarray(rows.transpose(0, 3, 1, 2))


def best_mixing(grams: Array, targets: Array, frames: Array) -> Array:
    """The exact least-squares mixing for these frames."""
    starts, rank = frames.shape[:2]
    normal = _kronecker(grams, frames.transpose(0, 2, 3, 1)).sum(axis=1)
    target = targets.reshape(starts, rank, -1) @ frames.reshape(starts, rank, -1).mT
    return solve_rows(normal, target.reshape(starts, -1, 1)).reshape(starts, rank, rank)


def _times(matrices: Array, rows: Array) -> Array:
    return np.einsum("skipq,skiq->skip", matrices, np.ascontiguousarray(rows))


def _congruent(matrices: Array, outer: Array) -> Array:
    """``outer @ matrix @ outer.T`` for each row, as one product a sample."""
    both = np.einsum("skpr,skqt->skrtpq", outer, outer).reshape(
        *outer.shape[:2], -1, outer[0, 0].size
    )
    return (matrices.reshape(*matrices.shape[:3], -1) @ both).reshape(matrices.shape)


def _kronecker(matrices: Array, rows: Array) -> Array:
    """For each sample, the sum of each row's matrix ⊗ its outer product with itself."""
    *batch, rank = rows.shape
    squares = (rows[..., None] * rows[..., None, :]).reshape(*batch, -1)
    sums = (matrices.reshape(*batch, -1).mT @ squares).reshape(*batch[:2], *[rank] * 4)
    return sums.swapaxes(3, 4).reshape(*batch[:2], rank**2, rank**2)


def _bound(grams: Array) -> Array:
    """For each sample, a matrix that exceeds all its rows' own.

    It gives a loss that lies above the real one, touches it, and has a polar factor as its minimum.
    """
    rank, mean = grams.shape[-1], grams.mean(axis=2)
    size = np.trace(mean, axis1=2, axis2=3)[..., None, None]
    mean += (1e-12 * size + TINY**0.5) * identity(rank)
    white = _congruent(grams, np.linalg.inv(np.linalg.cholesky(mean))).reshape(*grams.shape[:3], -1)
    # No eigenvalue lies further above their mean than √(R − 1) standard deviations.
    centre = white @ identity(rank).ravel() / rank
    variance = np.maximum(np.vecdot(white, white) / rank - centre**2, 0.0)
    largest = (centre + np.sqrt((rank - 1) * variance)).max(axis=2)
    return mean * np.maximum(largest, 1.0)[..., None, None]


def _along_frames(grams: Array, slopes: Array, rows: Array) -> Array:
    """The step that is best among those that keep the frames orthonormal to first order."""
    from polyad.kernels.inverse import inverted

    rank, inverses = rows.shape[-1], inverted(grams)
    first, second = np.triu_indices(rank)
    symmetric = identity(rank**2)[first * rank + second] + identity(rank**2)[second * rank + first]
    free = _times(inverses, slopes)
    bends = symmetric @ (free.mT @ rows).reshape(*rows.shape[:2], -1, 1)
    normal = symmetric @ _kronecker(inverses, rows) @ symmetric.T
    multipliers = solve_rows(
        normal.reshape(-1, *normal.shape[2:]), bends.reshape(-1, len(first), 1)
    )
    return free - _times(
        inverses, rows @ (multipliers[..., 0] @ symmetric).reshape(*rows.shape[:2], rank, rank)
    )
