"""Products along modes for a batch of starts. An array here is (start, level, level, …)."""

from collections.abc import Mapping
from math import prod
from operator import is_

import numpy as np

from polyad.linalg import Array, Remembered
from polyad.operands import Compressed, Data, Dense

MOST_STAGED_CELLS = 2**22

Factors = Mapping[int, Array]
"""The (start, component, level) factor of each reduced mode."""


def along(matrices: Array, array: Array, mode: int) -> Array:
    """Apply each start's matrix to every fibre along ``mode``."""
    starts, *shape = array.shape
    if mode == len(shape) - 1:
        result = array.reshape(starts, -1, shape[mode]) @ matrices.mT
    else:
        result = matrices[:, None] @ array.reshape(starts, prod(shape[:mode]), shape[mode], -1)
    shape[mode] = matrices.shape[1]
    return result.reshape(-1, *shape)


def transformed(array: Array, matrices: Factors, skip: int | None = None) -> Array:
    """Apply the matrix of each mode but ``skip``."""
    for mode, matrix in matrices.items():
        if mode != skip:
            array = along(matrix, array, mode)
    return array


def expanded(core: Array, factors: Factors, skip: int | None = None) -> Array:
    """The core on the levels of each mode but ``skip``."""
    return transformed(core, {mode: factor.mT for mode, factor in factors.items()}, skip)


def unfolded(array: Array, mode: int) -> Array:
    """Each start's matrix with a row for each level of ``mode``."""
    return array.swapaxes(1, mode + 1).reshape(len(array), array.shape[mode + 1], -1)


def slab_products(first: Array, second: Array, mode: int) -> Array:
    """The inner products of two arrays' slabs along ``mode``."""
    return unfolded(first, mode) @ unfolded(second, mode).mT


def grams(factors: Factors) -> dict[int, Array]:
    """Each factor's inner products."""
    return {mode: factor @ factor.mT for mode, factor in factors.items()}


def triangle(factor: Array) -> Array:
    """The shortest factor with the same inner products."""
    return np.asarray(np.linalg.qr(factor.mT, "r")).mT


def reduced(data: Dense, matrices: Factors) -> Array:
    """The data with each start's matrices applied, in one pass for all starts."""
    modes = range(len(data.shape))
    first = min(matrices, key=lambda mode: matrices[mode].shape[1] / matrices[mode].shape[2])
    starts, _, levels = matrices[first].shape
    if starts == 1:
        return data.reduced([matrices[m][0] if m in matrices else None for m in modes])[None]
    stacked = matrices[first].reshape(-1, levels)
    result = data.reduced([stacked if mode == first else None for mode in modes])
    return transformed(_unstacked(result, first, starts), matrices, first)


def _unstacked(array: Array, mode: int, starts: int) -> Array:
    split = array.reshape(*array.shape[:mode], starts, -1, *array.shape[mode + 1 :])
    return split.transpose(mode, *range(mode), *range(mode + 1, split.ndim))


def crossed(data: Dense, array: Array, mode: int) -> Array:
    """The (start, direction, level) products of the data with arrays that differ on ``mode``."""
    stacked = np.moveaxis(array, 0, mode).reshape(*data.shape[:mode], -1, *data.shape[mode + 1 :])
    return data.cross(stacked, mode).T.reshape(len(array), -1, data.shape[mode])


class View:
    """The weighted data, or a compression of them, as factors see them.

    The modes in ``bases`` are compressed, yet their factors keep the real levels that a
    constraint needs.
    """

    def __init__(
        self, operand: Data, total: float | None = None, bases: Factors | None = None
    ) -> None:
        self.operand, self.bases = operand, bases or {}
        self.total = operand.total if total is None else total
        self.real = total is None
        self.mask: Dense | None = getattr(operand, "mask", None)
        self.shape = tuple(
            self.bases[mode].shape[1] if mode in self.bases else size
            for mode, size in enumerate(operand.shape)
        )
        self._known: tuple[int, list[Array], Array] | None = None
        self._staged = Remembered()
        self.stage: tuple[int, Array] | None = None
        """The mode and the factor of the pass that is being shared. It decides the rounding."""

    @staticmethod
    def of(rough: Compressed, whole: list[int]) -> "View":
        """A compression, with real levels on the ``whole`` modes."""
        bases = {mode: basis for mode in whole if (basis := rough.bases[mode]) is not None}
        return View(rough.core, rough.total, bases)

    def _lowered(self, factor: Array, mode: int) -> Array:
        return factor @ self.bases[mode].T if mode in self.bases else factor

    def _partial(self, factors: Factors, mode: int) -> Array:
        """The data, reduced on all other modes."""
        others = [factor for other, factor in factors.items() if other != mode]
        known = self._known
        if known is None or known[0] != mode or not all(map(is_, known[1], others)):
            matrices = {m: self._lowered(f, m) for m, f in factors.items() if m != mode}
            known = self._known = mode, others, self._through_one_mode(factors, matrices, mode)
        return known[2]

    def _through_one_mode(self, factors: Factors, matrices: Factors, mode: int) -> Array:
        """A pass along the mode that was updated last serves all others, until its turn is back."""
        if (
            self.stage is None
            or self.stage[0] == mode
            or factors[self.stage[0]] is not self.stage[1]
        ):
            first = max(matrices, key=lambda other: (other < mode, other))
            starts, rank, levels = matrices[first].shape
            if starts * rank * prod(self.operand.shape) > levels * MOST_STAGED_CELLS:
                return reduced(self.operand.scaled, matrices)
            self.stage = first, factors[first]
        first, factor = self.stage
        staged = self._staged.of(
            0, factor, lambda *_: reduced(self.operand.scaled, {first: matrices[first]})
        )
        return transformed(staged, matrices, first)

    def projected(self, factors: Factors, mode: int) -> Array:
        """The data, reduced on every mode. It shares its pass with the ``target`` of ``mode``."""
        own = self._lowered(factors[mode], mode)
        if len(factors) == 1:
            return reduced(self.operand.scaled, {mode: own})
        return along(own, self._partial(factors, mode), mode)

    def target(self, factors: Factors, core: Array, mode: int) -> Array:
        """The right side of the normal equations for ``mode``."""
        if len(factors) == 1:
            target = crossed(self.operand.scaled, core, mode)
        else:
            target = slab_products(core, self._partial(factors, mode), mode)
        return target @ self.bases[mode] if mode in self.bases else target

    def powered(self, factors: Factors, mode: int) -> Array:
        """The ``target`` for the ``projected`` data, in a mode without a basis."""
        if len(factors) == 1:
            return self.target(factors, self.projected(factors, mode), mode)
        rows = unfolded(self._partial(factors, mode), mode)
        return factors[mode] @ rows @ rows.mT

    def misfit(self, factors: Factors, core: Array) -> Array:
        """Each start's loss from its residuals."""
        mode = min(factors, key=lambda m: factors[m].shape[1] / factors[m].shape[2])
        losses = []
        for start in range(len(core)):
            own = {m: factor[start, None] for m, factor in factors.items()}
            partial = expanded(core[start, None], own, mode)[0]
            losses.append(self.operand.misfit(partial, own[mode][0], mode))
        return np.array(losses)
