"""An array with cell weights. A missing cell has weight zero."""

from collections.abc import Sequence
from functools import cache, cached_property
from math import prod

import numpy as np

from polyad.linalg import Array, Remembered, khatri_rao, times_rows, without
from polyad.operands.base import Operand
from polyad.operands.dense import Dense


@cache
def _pairs(rank: int) -> tuple[Array, Array, Array]:
    """The upper triangle's rows and columns, and each cell's place in it."""
    rows, columns = np.triu_indices(rank)
    place = np.empty((rank, rank), dtype=int)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return rows, columns, place


def _collapse(weights: Array) -> Array:
    """Cut to length one each mode along which the weights do not change."""
    for mode, size in enumerate(weights.shape):
        first, last = weights.take([0], mode), weights.take([size - 1], mode)
        if (first == last).all() and (weights == first).all():
            weights = first
    return np.ascontiguousarray(weights, dtype=float)


class Weighted(Operand):
    """Exact normal equations for each level, without imputing anything.

    ``values`` is zero wherever the weight is. A mask that all samples share is stored once,
    which makes its Gram matrices almost free.
    """

    weighted = True

    def __init__(self, values: Array, weights: Array) -> None:
        super().__init__()
        self.values, self.weights, self.shape = values, _collapse(weights), values.shape
        self._plain = Dense(values)
        binary = weights.dtype == bool
        self.scaled = self._plain if binary else Dense(values * self.weights)
        """The data times their weights."""
        self.mask = Dense(self.weights)
        """The weights, with length one along the modes in which they do not change."""
        self.total = float(np.vdot(values, self.scaled.values))
        self._squares = Remembered()

    @cached_property
    def _all_weights(self) -> Array:
        return np.ascontiguousarray(np.broadcast_to(self.weights, self.shape))

    def cost(self, rank: int) -> float:
        return self.values.size * rank + self.weights.size * rank * (rank + 1) / 2

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        return self.scaled.contract(factors, mode)

    def residual(self, factors: Sequence[Array]) -> Array:
        return self._plain.residual(factors, self._all_weights)

    def misfit(self, partial: Array, matrix: Array, mode: int) -> float:
        """Σ w e² of the model that a (direction, level) matrix expands along ``mode``."""
        return self._plain.misfit(partial, matrix, mode, self.weights)

    def gram(self, factors: Sequence[Array], mode: int) -> Array:
        squares = [
            f if m == mode else self._squares.of(m, f, self._square) for m, f in enumerate(factors)
        ]
        gram = self.mask.contract(squares, mode).mT[..., _pairs(factors[0].shape[1])[2]]
        return gram[:, 0] if gram.shape[1] == 1 else gram

    def _square(self, factor: Array, mode: int) -> Array:
        """The product of each pair of components, summed where the weights are constant."""
        rows, columns, _ = _pairs(factor.shape[1])
        square = factor[:, rows] * factor[:, columns]
        return square.sum(axis=2, keepdims=True) if self.weights.shape[mode] == 1 else square

    def level_weights(self) -> list[Array]:
        return self._level_weights

    @cached_property
    def _level_weights(self) -> list[Array]:
        modes = range(len(self.shape))
        share = self.weights.mean() ** (1 - 1 / len(modes))
        means = [self.weights.mean(axis=tuple(without(modes, mode))) / share for mode in modes]
        return [np.broadcast_to(mean, size) for mean, size in zip(means, self.shape)]

    def curvature(self, factors: Sequence[Array], steps: Sequence[Array]) -> list[Array]:
        if self.weights.size * factors[0].shape[1] * len(factors) < 3 * self.values.size:
            return self._curvature_from_weights(factors, steps)
        split = self._plain.split
        down, down_change = _with_change(factors[:split], steps[:split])
        across, across_change = _with_change(factors[split:], steps[split:])
        left = np.concatenate([down_change, down], axis=1).mT
        right = np.concatenate([across, across_change], axis=1)
        weights = self._all_weights.reshape(prod(self.shape[:split]), -1)
        result = [np.empty_like(factor) for factor in factors]
        change = np.empty(weights.shape)
        for start in range(len(left)):
            np.matmul(left[start], right[start], out=change)
            change *= weights
            operand = Dense(change.reshape(self.shape), total=0.0)
            own = [factor[start : start + 1] for factor in factors]
            for mode, out in enumerate(result):
                out[start] = operand.contract(own, mode)[0]
        return result

    def curvature_cost(self, rank: int) -> float:
        return 12 * rank * min(self.values.size, self.weights.size * rank * len(self.shape) / 3)

    def _curvature_from_weights(
        self, factors: Sequence[Array], steps: Sequence[Array]
    ) -> list[Array]:
        """The same without an array of the data's size, for weights that many cells share."""
        starts, rank, _ = factors[0].shape

        def products(first: Array, second: Array, mode: int) -> Array:
            if self.weights.shape[mode] == 1:
                return (first @ second.mT).reshape(starts, -1, 1)
            return (first[:, :, None] * second[:, None]).reshape(starts, rank**2, -1)

        squares = [products(factor, factor, mode) for mode, factor in enumerate(factors)]
        result = [times_rows(self.gram(factors, mode), step) for mode, step in enumerate(steps)]
        for moved, step in enumerate(steps):
            changed = [
                *squares[:moved],
                products(factors[moved], step, moved),
                *squares[moved + 1 :],
            ]
            for mode in without(range(len(factors)), moved):
                change = self.mask.contract(changed, mode).reshape(starts, rank, rank, -1)
                result[mode] += (change * factors[mode][:, None]).sum(axis=2)
        return result


def _with_change(factors: Sequence[Array], steps: Sequence[Array]) -> tuple[Array, Array]:
    """The Khatri-Rao product of the factors, and its derivative along the steps."""
    joined, change = factors[0], steps[0]
    for factor, step in zip(factors[1:], steps[1:]):
        change = khatri_rao([change, factor]) + khatri_rao([joined, step])
        joined = khatri_rao([joined, factor])
    return joined, change
