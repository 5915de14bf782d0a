"""Each slab's D and E, with A, B and H held. The slabs run along the last axis throughout."""

from collections.abc import Sequence

import numpy as np

from polyad.constraints import Block, NonNeg
from polyad.linalg import RIDGE, TINY, Array, per_level

FRESH_ROUNDS = 2
"""A random E needs so many rounds before its loss says anything."""


def slabs_are_free(sides: Sequence[Block]) -> bool:
    """Whether each slab's D and E can exchange a positive factor, whatever other slabs do."""
    return all(isinstance(own, NonNeg) for own in sides[0].constraints)


class Slabs:
    """The loss in D and E, from H and the normal equations of the cells of the core."""

    def __init__(
        self,
        sides: Sequence[Block],
        shared: Array,
        matrix: Array,
        target: Array,
        penalty: float = 0.0,
    ) -> None:
        starts, rows, columns = shared.shape
        cells = shared.reshape(starts, 1, -1, 1)
        pairs = (per_level(matrix) * (cells * cells.mT)).reshape(starts, -1, *shared.shape[1:] * 2)
        pairs = pairs.transpose(0, 2, 4, 3, 5, 1).reshape(starts, rows**2, columns**2, -1)
        target = target.reshape(starts, rows, columns, -1) * shared[..., None]
        self._sides, self._penalty = sides, penalty
        self._pairs, self._targets = (pairs, pairs.swapaxes(1, 2)), (target, target.swapaxes(1, 2))

    def _equations(self, side: int, other: Array) -> tuple[Array, Array]:
        """The (start, component, component, slab) matrix of D or E given the other, and target."""
        (starts, _, slabs), rank = other.shape, self._sides[side].rank
        pairs, squares = self._pairs[side], other[:, :, None] * other[:, None]
        squares = squares.reshape(starts, -1, slabs)
        gram = pairs[..., 0] @ squares if pairs.shape[3] == 1 else _by_slab(pairs, squares)
        return gram.reshape(starts, rank, rank, slabs), _by_slab(self._targets[side], other)

    def gains(self, left: Array, right: Array) -> Array:
        """By how much each start lowers the loss of each slab."""
        return _gains(*self._equations(1, left), right)

    def _alternated(self, left: Array, right: Array, rounds: int) -> tuple[Array, Array, Array]:
        """The best D for E, and then the best E for that D; and their ``gains``."""
        weights = [left, right]
        for side in [0, 1] * rounds:
            block, (gram, target) = self._sides[side], self._equations(side, weights[1 - side])
            if block.free:
                weights[side] = _eliminated(gram, target, RIDGE + self._penalty)
            else:
                stiff = np.moveaxis(gram, 3, 1) * (1 + self._penalty * np.eye(block.rank))
                weights[side] = block.update(stiff, target, weights[side])[0]
        return weights[0], weights[1], _gains(gram, target, weights[1])

    def improved(self, left: Array, right: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Better D and E.

        Each slab has local minima of its own, between which signs would have to change. So each
        also tries a fresh start, and keeps the better end.
        """
        left, right, before = self._alternated(left, right, 1)
        if not slabs_are_free(self._sides):
            return left, right
        drawn = rng.standard_normal(right.shape) * abs(right).mean(axis=2, keepdims=True)
        drawn = np.where(self._sides[1].signed[:, None], abs(drawn), drawn)
        new_left, new_right, after = self._alternated(left, drawn, FRESH_ROUNDS)
        starts, slabs = np.nonzero(after > before + 1e-12 * abs(before))
        old, new = right[starts, :, slabs], new_right[starts, :, slabs]
        # The factor that D and E can exchange stays as it was, as mixing needs.
        ratio = np.sqrt((np.vecdot(old, old) + TINY) / (np.vecdot(new, new) + TINY))
        ratio = np.copysign(np.where(old.any(axis=1), ratio, 1.0), np.vecdot(old, new))[:, None]
        left[starts, :, slabs] = new_left[starts, :, slabs] / ratio
        right[starts, :, slabs] = new * ratio
        return left, right


def _by_slab(matrices: Array, vectors: Array) -> Array:
    return np.einsum("sabk,sbk->sak", matrices, vectors)


def _gains(gram: Array, target: Array, weights: Array) -> Array:
    return np.einsum("sak,sak->sk", weights, 2 * target - _by_slab(gram, weights))


def _eliminated(gram: Array, target: Array, ridge: float) -> Array:
    """As ``solve_rows``, on all slabs at once. A call of LAPACK for each costs far more."""
    starts, rank, slabs = target.shape
    work = np.empty((rank, rank + 1, starts, slabs))
    work[:, :rank], work[:, rank] = gram.transpose(1, 2, 0, 3), target.swapaxes(0, 1)
    diagonal = work.reshape(-1, starts, slabs)[:: rank + 2]
    floor = ridge * diagonal + TINY
    for row in range(rank):
        work[row, row + 1 :] /= abs(diagonal[row]) + floor[row]
        work[row + 1 :, row + 1 :] -= work[row + 1 :, row, None] * work[row, row + 1 :]
    for row in range(rank - 1, 0, -1):
        work[:row, rank] -= work[:row, row] * work[row, rank]
    return work[:, rank].swapaxes(0, 1).copy()
