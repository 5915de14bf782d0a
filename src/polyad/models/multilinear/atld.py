"""Alternating trilinear decomposition and its self-weighted form, for any number of modes.

Both read each mode off the data with pseudo-inverses of the others. They do not minimise the
loss, but they cross swamps at once and surplus components disturb them little.
"""

from collections.abc import Sequence

import numpy as np

from polyad.engine import Point, Problem, State
from polyad.linalg import TINY, Array, Remembered, solve_rows, unit_rows
from polyad.models.multilinear.problem import evaluate
from polyad.operands import Operand


def separating_modes(shape: Sequence[int], widths: Sequence[int], rank: int) -> list[int]:
    """The modes whose loadings can be linearly independent. These methods need two."""
    return [mode for mode, size in enumerate(shape) if min(size, widths[mode]) >= rank]


class Atld(Problem):
    """Each mode is the data contracted with the pseudo-inverses of the other modes.

    A mode that is not among the ``separating`` ones has no inverse, and only weights the data.
    A sweep reads every mode ``rounds`` times before it takes the loss.
    """

    monotone = False

    def __init__(self, operand: Operand, separating: Sequence[int], rounds: int = 1) -> None:
        self.operand, self.total, self.separating = operand, operand.total, separating
        self._rounds, self._inverses = rounds, Remembered()

    def sweep(self, state: State) -> Point:
        factors = list(state)
        for mode in [*range(len(factors))] * self._rounds:
            factors[mode] = self._read(factors, mode)
        gram, target = self.operand.gram(factors, mode), self.operand.contract(factors, mode)
        return evaluate(self.operand, factors, gram, target)

    def _read(self, factors: list[Array], mode: int) -> Array:
        readers = [
            f if m == mode else self._inverses.of(m, f, self._inverse)
            for m, f in enumerate(factors)
        ]
        return self.operand.contract(readers, mode)

    def _inverse(self, factor: Array, mode: int) -> Array:
        separates = mode in self.separating
        return solve_rows(factor @ factor.mT, factor) if separates else _weighting(factor)


class Swatld(Atld):
    """The mean of the readings that invert one other mode in turn, and weight by the rest."""

    def _read(self, factors: list[Array], mode: int) -> Array:
        inverted = [other for other in self.separating if other != mode]
        stacked = list(factors)
        for other, factor in enumerate(factors):
            if other != mode:
                readers = [
                    self._inverses.of(m, factor, self._inverse)
                    if m == other
                    else _weighting(factor)
                    for m in inverted
                ]
                stacked[other] = np.concatenate(readers, axis=1)
        readings = self.operand.contract(stacked, mode)
        return readings.reshape(len(readings), len(inverted), -1, readings.shape[2]).mean(axis=1)


class Normalised(Problem):
    """Either method with unit loadings before each sweep, so that no scale drifts in a long run."""

    monotone = False

    def __init__(self, method: Atld) -> None:
        self.method, self.total = method, method.total

    def sweep(self, state: State) -> Point:
        return self.method.sweep(tuple(unit_rows(factor) for factor in state))


def _weighting(factor: Array) -> Array:
    return factor / (np.vecdot(factor, factor)[..., None] + TINY)
