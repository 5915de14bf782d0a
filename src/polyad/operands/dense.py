"""A complete array with equal weights."""

from collections.abc import Sequence
from functools import cached_property, partial
from math import prod
from operator import is_
from typing import Any

import numpy as np

from polyad.chunks import Axes, Job, summed
from polyad.devices import HOST, Large, on_host, space_of
from polyad.linalg import Array, khatri_rao
from polyad.operands.base import Operand
from polyad.operands.products import cross, multiply


class Dense(Operand):
    """A C-ordered array, viewed as a matrix with the leading modes down and the rest across.

    One product with that matrix removes all the modes of one side, and serves every mode of the
    other. A sweep therefore passes over the data twice, whatever the number of modes.

    The array may be on a device. Whatever else goes in or comes out is NumPy's.
    """

    def __init__(self, values: Large, total: float | None = None) -> None:
        super().__init__()
        self.values, self.space = values, space_of(values)
        self.shape = shape = tuple(values.shape)
        self.size = prod(shape)
        if total is not None:
            self.total = total
        self.split = min(range(1, len(shape)), key=lambda n: prod(shape[:n]) + prod(shape[n:]))
        self._partials: dict[bool, tuple[Sequence[Array], Large]] = {}

    @cached_property
    def total(self) -> float:  # type: ignore[override]
        return self.space.dot(self.values, self.values)

    @cached_property
    def matrix(self) -> Large:
        """The view as a matrix."""
        return self.space.reshape(self.values, (prod(self.shape[: self.split]), -1))

    def cost(self, rank: int) -> float:
        return self.size * rank

    def placed(self, factors: Sequence[Array]) -> Sequence[Large]:
        """The factors, where the array is."""
        return factors if self.space is HOST else [self.space.put(own) for own in factors]

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        split, reshape = self.split, self.space.reshape
        if leading := mode < split:
            removed, before, after = factors[split:], factors[:mode], factors[mode + 1 : split]
        else:
            removed, before, after = factors[:split], factors[split:mode], factors[mode + 1 :]
        result = self._partial(removed, leading)
        batch = result.shape[:2]
        if placed := self.space is not HOST:
            before, after = self.placed(before), self.placed(after)
        for factor in after[::-1]:
            result = reshape(result, (*batch, -1, factor.shape[2])) @ factor[..., None]
        for factor in before:
            result = factor[..., None, :] @ reshape(result, (*batch, factor.shape[2], -1))
        result = reshape(result, (*batch, -1))
        return on_host(result) if placed else result

    def _partial(self, removed: Sequence[Array], leading: bool) -> Large:
        known = self._partials.get(leading)
        if known is not None and all(map(is_, known[0], removed)):
            return known[1]
        joined, reshape = self._joined(removed), self.space.reshape
        rows = reshape(joined, (-1, joined.shape[2])) @ (self.matrix.mT if leading else self.matrix)
        self._partials[leading] = known = removed, reshape(rows, (*joined.shape[:2], -1))
        return known[1]

    def _joined(self, factors: Sequence[Array]) -> Large:
        return khatri_rao(self.placed(factors), self.space.reshape)

    @property
    def scaled(self) -> "Dense":
        """The data times their weights, which here are one."""
        return self

    def reduced(self, matrices: Sequence[Array | None]) -> Array:
        """The array with a (direction, level) matrix applied to each mode that has one."""
        given = [(mode, matrix) for mode, matrix in enumerate(matrices) if matrix is not None]
        result = self.values
        for mode, matrix in sorted(given, key=lambda own: len(own[1]) / own[1].shape[1]):
            result = multiply(matrix, result, mode)
        return on_host(result)

    def cross(self, other: Array, mode: int) -> Array:
        """The (level, direction) products with an array that differs in length only on ``mode``."""
        return cross(self.values, other, mode)

    def misfit(self, partial: Array, matrix: Array, mode: int, weights: Large = None) -> float:
        """Σ w e² of the model that a (direction, level) matrix expands along ``mode``."""
        error = multiply(matrix.mT, self.space.put(partial), mode)
        error -= self.values
        return self.space.dot(error, error if weights is None else error * weights)

    def model(self, loadings: Sequence[Array]) -> Large:
        """The array that (component, level) loadings stand for, where this one is."""
        if not len(loadings[0]):
            return self.space.xp.zeros_like(self.values)
        down, across = self._joined(loadings[: self.split]), self._joined(loadings[self.split :])
        return self.space.reshape(down.mT @ across, self.shape)

    def residual(self, factors: Sequence[Array], weights: Large = None) -> Array:
        space, starts = self.space, len(factors[0])
        down, across = self._joined(factors[: self.split]), self._joined(factors[self.split :])
        loss, (length, width) = np.zeros(starts), self.matrix.shape
        height = max(1, space.block_cells // (starts * width))
        for top in range(0, length, height):
            rows = slice(top, min(top + height, length))
            error = scaled = down[..., rows].mT @ across
            error -= self.matrix[rows, :]
            if weights is not None:
                scaled = error * space.reshape(weights, (length, width))[rows, :]
            flat = (space.reshape(own, (starts, -1)) for own in (error, scaled))
            loss += on_host(space.xp.vecdot(*flat))
        return loss

    def summed(self, job: Job, axes: Sequence[Axes]) -> list[Array]:
        """One pass in which each task gets its chunk as an operand. See ``chunks.summed``."""
        return summed(self.values, lambda where: partial(_on_operand, job(where)), axes)


def _on_operand(task: Any, chunk: Large) -> Any:
    return task(Dense(chunk))
