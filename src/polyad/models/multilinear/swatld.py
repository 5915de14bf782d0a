"""Self-weighted alternating trilinear decomposition, for any number of modes.

It does not minimise the loss, but it crosses swamps quickly and is little disturbed by surplus
components, which makes it a good start.
"""

from collections.abc import Sequence

import numpy as np

from polyad.engine import Point, Problem, State
from polyad.linalg import Array, solve_rows, unit_rows
from polyad.models.multilinear.problem import evaluate
from polyad.operands import Operand


class Swatld(Problem):
    """Each mode is read off the data by unmixing one other mode and weighting by the rest."""

    monotone = False

    def __init__(self, operand: Operand, rank: int, widths: Sequence[int]) -> None:
        self.operand, self.total, self.rank = operand, operand.total, rank
        self.unmixable = [m for m, size in enumerate(operand.shape) if min(size, widths[m]) >= rank]

    @property
    def applies(self) -> bool:
        """Whether every mode has another with enough levels to separate the components."""
        return len(self.unmixable) >= 2

    def sweep(self, state: State) -> Point:
        units = [unit_rows(factor) for factor in state]
        inverses = {mode: _inverse(units[mode]) for mode in self.unmixable if mode > 0}
        last = len(units) - 1
        for mode in range(last):
            units[mode] = unit_rows(self._read(units, inverses, mode))
            if mode in self.unmixable:
                inverses[mode] = _inverse(units[mode])
        units[last] = self._read(units, inverses, last)
        gram, target = self.operand.gram(units, last), self.operand.contract(units, last)
        return evaluate(self.operand, units, gram, target)

    def _read(self, units: list[Array], inverses: dict[int, Array], mode: int) -> Array:
        unmixed = [other for other in self.unmixable if other != mode]
        stacked = [
            unit
            if m == mode
            else np.concatenate([inverses[m] if m == u else unit for u in unmixed], 1)
            for m, unit in enumerate(units)
        ]
        readings = self.operand.contract(stacked, mode)
        return readings.reshape(len(readings), len(unmixed), self.rank, -1).sum(axis=1) / len(
            unmixed
        )


def _inverse(unit: Array) -> Array:
    """The pseudo-inverse of the loadings, laid out as a factor."""
    return solve_rows(unit @ unit.mT, unit)
