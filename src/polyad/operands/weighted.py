"""An array with cell weights. A missing cell has weight zero."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from math import prod
from typing import Any

import numpy as np

from polyad.chunks import Axes, Job, cut, summed
from polyad.devices import HOST, Large, Space, on_host, space_of
from polyad.linalg import Array, Remembered, khatri_rao, times_rows, without
from polyad.operands.base import Operand
from polyad.operands.dense import Dense
from polyad.operands.products import expanded

Filler = Callable[[Array, Sequence[Array | None]], Dense]
MEDIAN_FROM_CELLS = 10**6


@cache
def pair_places(rank: int) -> tuple[Array, Array, Array]:
    """The upper triangle's rows and columns, and each cell's place in it."""
    rows, columns = np.triu_indices(rank)
    place = np.empty((rank, rank), dtype=int)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return rows, columns, place


def _collapse(weights: Large, space: Space) -> Large:
    """Cut to length one each mode along which the weights do not change."""
    for mode, size in enumerate(weights.shape):
        before = [slice(None)] * mode
        first, last = weights[*before, :1, ...], weights[*before, size - 1 :, ...]
        if space.xp.all(first == last) and space.xp.all(weights == first):
            weights = first
    return np.ascontiguousarray(weights, dtype=float) if space is HOST else space.floats(weights)


class Weighted(Operand):
    """Exact normal equations for each level, without imputing anything.

    ``values`` is zero wherever the weight is. A mask that all samples share is stored once,
    which makes its Gram matrices almost free.
    """

    weighted = True

    def __init__(self, values: Large, weights: Large) -> None:
        super().__init__()
        self._plain = Dense(values)
        self.values, self.shape, self.space = values, self._plain.shape, self._plain.space
        weights = self.space.put(weights)
        self.weights = _collapse(weights, self.space)
        binary = weights.dtype == self.space.xp.bool
        self.scaled = self._plain if binary else Dense(values * self.weights)
        """The data times their weights."""
        self.mask = Dense(self.weights)
        """The weights, with length one along the modes in which they do not change."""
        self._squares = Remembered()

    @staticmethod
    def with_gaps(values: Large, weights: Array) -> "Weighted":
        """The operand of an array with NaN in its gaps."""
        space = space_of(values)
        xp, own = space.xp, space.put(weights)
        observed = ~xp.isnan(values)
        if not weights.all():
            observed &= space.put(weights > 0)
        if xp.all(observed):
            return Weighted(values, own)
        values = xp.where(observed, values, 0.0)
        return Weighted(values, observed if weights.dtype == bool else xp.where(observed, own, 0.0))

    @cached_property
    def total(self) -> float:  # type: ignore[override]
        return self.space.dot(self.values, self.scaled.values)

    @cached_property
    def _all_weights(self) -> Large:
        whole = self.space.xp.broadcast_to(self.weights, self.shape)
        return self.space.reshape(whole, (prod(self.shape[: self._plain.split]), -1))

    def cost(self, rank: int) -> float:
        return self.scaled.size * rank + self.mask.size * rank * (rank + 1) / 2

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
        gram = self.mask.contract(squares, mode).mT[..., pair_places(factors[0].shape[1])[2]]
        return gram[:, 0] if gram.shape[1] == 1 else gram

    def _square(self, factor: Array, mode: int) -> Array:
        """The product of each pair of components, summed where the weights are constant."""
        rows, columns, _ = pair_places(factor.shape[1])
        square = factor[:, rows] * factor[:, columns]
        return square.sum(axis=2, keepdims=True) if self.mask.shape[mode] == 1 else square

    def level_weights(self) -> list[Array]:
        return self._level_weights

    @cached_property
    def _level_weights(self) -> list[Array]:
        means = self.mean_weights()
        share = means[0].mean() ** (1 - 1 / len(means))
        return [np.broadcast_to(mean / share, size) for mean, size in zip(means, self.shape)]

    def mean_weights(self) -> list[Array]:
        """For each mode, the mean weight on each level of the ``mask``."""
        modes, mean = range(len(self.shape)), self.space.xp.mean
        return [on_host(mean(self.weights, axis=tuple(without(modes, mode)))) for mode in modes]

    def summed(self, job: Job, axes: Sequence[Axes]) -> list[Array]:
        """One pass in which each task gets its chunk as an operand. See ``chunks.summed``."""
        return summed(
            self.values, lambda at: partial(_on_operand, job(at), cut(self.weights, at)), axes
        )

    def filler(self) -> tuple[Dense, Filler]:
        """The data with their mean in cells of little weight, and a way to put a model there."""
        space = self.space
        step = 1 if space is HOST else self.mask.size // MEDIAN_FROM_CELLS | 1
        usual = usual_weight(on_host(space.reshape(self.weights, (-1,))[::step]))
        doubt = doubts(self.weights, usual)
        trusted = self.values * (1 - doubt)

        def filled(core: Array, bases: Sequence[Array | None]) -> Dense:
            guess = expanded(space.put(core), bases)
            guess *= doubt
            guess += trusted
            return Dense(guess)

        mean = space.xp.mean(trusted) / (1 - space.xp.mean(doubt))
        return Dense(trusted + doubt * mean), filled

    def curvature(self, factors: Sequence[Array], steps: Sequence[Array]) -> list[Array]:
        if self.mask.size * factors[0].shape[1] * len(factors) < 3 * self.scaled.size:
            return self._curvature_from_weights(factors, steps)
        split, space = self._plain.split, self.space
        placed, moves = self._plain.placed(factors), self._plain.placed(steps)
        down, down_change = _with_change(placed[:split], moves[:split], space)
        across, across_change = _with_change(placed[split:], moves[split:], space)
        left = space.xp.concat([down_change, down], axis=1).mT
        right = space.xp.concat([across, across_change], axis=1)
        result = [np.empty_like(factor) for factor in factors]
        for start in range(len(factors[0])):
            change = left[start, ...] @ right[start, ...]
            change *= self._all_weights
            operand = Dense(space.reshape(change, self.shape))
            own = [factor[start : start + 1] for factor in factors]
            for mode, out in enumerate(result):
                out[start] = operand.contract(own, mode)[0]
            # Freed now, this memory serves the next start.
            del change, operand
        return result

    def curvature_cost(self, rank: int) -> float:
        return 12 * rank * min(self.scaled.size, self.mask.size * rank * len(self.shape) / 3)

    def _curvature_from_weights(
        self, factors: Sequence[Array], steps: Sequence[Array]
    ) -> list[Array]:
        """The same without an array of the data's size, for weights that many cells share."""
        starts, rank, _ = factors[0].shape

        def products(first: Array, second: Array, mode: int) -> Array:
            if self.mask.shape[mode] == 1:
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


def usual_weight(weights: Array) -> float:
    """The median of the weights that are not zero."""
    return float(np.median(weights[weights > 0])) if weights.any() else 1.0


def doubts(weights: Large, usual: float) -> Large:
    """How far each weight falls short of the usual one, as a share."""
    return 1 - space_of(weights).xp.clip(weights / usual, None, 1.0)


def _on_operand(task: Any, weights: Large, chunk: Large) -> Any:
    return task(Weighted(chunk, weights))


def _with_change(
    factors: Sequence[Large], steps: Sequence[Large], space: Space
) -> tuple[Large, Large]:
    """The Khatri-Rao product of the factors, and its derivative along the steps."""
    joined, change, join = factors[0], steps[0], partial(khatri_rao, reshape=space.reshape)
    for factor, step in zip(factors[1:], steps[1:]):
        change = join([change, factor]) + join([joined, step])
        joined = join([joined, factor])
    return joined, change
