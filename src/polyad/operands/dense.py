"""A complete array with equal weights."""

from collections.abc import Iterator, Sequence
from math import prod
from operator import is_

import numpy as np

from polyad.linalg import Array, khatri_rao
from polyad.operands.base import Operand
from polyad.operands.products import cross, multiply

BLOCK_CELLS = 2**19


class Dense(Operand):
    """A C-ordered array, viewed as a matrix with the leading modes down and the rest across.

    One product with that matrix removes all the modes of one side, and serves every mode of the
    other. A sweep therefore passes over the data twice, whatever the number of modes.
    """

    def __init__(self, values: Array, total: float | None = None) -> None:
        super().__init__()
        self.values = values
        self.shape = shape = values.shape
        self.total = float(np.vdot(values, values)) if total is None else total
        self.split = min(range(1, len(shape)), key=lambda n: prod(shape[:n]) + prod(shape[n:]))
        self.matrix = values.reshape(prod(shape[: self.split]), -1)
        self._partials: dict[bool, tuple[Sequence[Array], Array]] = {}

    def cost(self, rank: int) -> float:
        return self.values.size * rank

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        leading = mode < self.split
        if leading:
            removed, before, after = (
                factors[self.split :],
                factors[:mode],
                factors[mode + 1 : self.split],
            )
        else:
            removed, before, after = (
                factors[: self.split],
                factors[self.split : mode],
                factors[mode + 1 :],
            )
        result = self._partial(removed, leading)
        batch = result.shape[:2]
        for factor in after[::-1]:
            result = result.reshape(*batch, -1, factor.shape[2]) @ factor[..., None]
        for factor in before:
            result = factor[:, :, None] @ result.reshape(*batch, factor.shape[2], -1)
        return result.reshape(*batch, -1)

    def _partial(self, removed: Sequence[Array], leading: bool) -> Array:
        known = self._partials.get(leading)
        if known is not None and all(map(is_, known[0], removed)):
            return known[1]
        self._partials[leading] = known = removed, self._remove(removed, leading)
        return known[1]

    def _remove(self, removed: Sequence[Array], leading: bool) -> Array:
        joined = khatri_rao(removed)
        rows = joined.reshape(-1, joined.shape[2]) @ (self.matrix.mT if leading else self.matrix)
        return rows.reshape(*joined.shape[:2], -1)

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
        return result

    def cross(self, other: Array, mode: int) -> Array:
        """The (level, direction) products with an array that differs in length only on ``mode``."""
        return cross(self.values, other, mode)

    def misfit(
        self, partial: Array, matrix: Array, mode: int, weights: Array | None = None
    ) -> float:
        """Σ w e² of the model that a (direction, level) matrix expands along ``mode``."""
        error = multiply(matrix.mT, partial, mode)
        error -= self.values
        return float(np.vdot(error, error if weights is None else error * weights))

    def model_blocks(self, factors: Sequence[Array]) -> Iterator[tuple[slice, Array]]:
        """Rows of the matrix view with every start's model of them, a few at a time."""
        down, across = khatri_rao(factors[: self.split]), khatri_rao(factors[self.split :])
        height = max(1, BLOCK_CELLS // (len(across) * across.shape[2]))
        for top in range(0, down.shape[2], height):
            rows = slice(top, top + height)
            yield rows, down[:, :, rows].mT @ across

    def residual(self, factors: Sequence[Array], weights: Array | None = None) -> Array:
        loss = np.zeros(len(factors[0]))
        for rows, model in self.model_blocks(factors):
            model -= self.matrix[rows]
            scaled = model if weights is None else model * weights.reshape(self.matrix.shape)[rows]
            loss += np.vecdot(model.reshape(len(loss), -1), scaled.reshape(len(loss), -1))
        return loss
