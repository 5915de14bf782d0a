"""Constraints on the shape of a column along its axis, solved exactly one column at a time."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from polyad.constraints.base import Axis, Constraint, Solver
from polyad.errors import InputError
from polyad.linalg import Array, per_level


@dataclass(frozen=True, eq=False, repr=False)
class Shape(Constraint):
    """A column that rises up to some level of its axis and falls from there on."""

    @abstractmethod
    def turning_points(self, size: int) -> Array:
        """The numbers of leading levels that may form the rising part."""

    def solver(self, axis: Axis, nonneg: bool) -> Solver:
        """The update of a single column."""
        order = np.argsort(axis.points, kind="stable")
        floor = 0.0 if nonneg else -np.inf

        def solve(gram: Array, target: Array, current: Array) -> Array:
            result = np.zeros(target.shape)
            for start, weights in enumerate(per_level(gram)[:, :, 0, 0]):
                if weights.max() > 0:
                    # A level without weight takes whatever its neighbours allow.
                    weights = np.maximum(weights, 1e-14 * weights.max())
                    weights = np.broadcast_to(weights, len(order))[order]
                    free = target[start, 0, order] / weights
                    result[start, 0, order] = self._regress(free, weights, floor)
            return result

        return solve

    def _regress(self, values: Array, weights: Array, floor: float) -> Array:
        from polyad.kernels.isotonic import rising

        _, up = rising(values, weights, floor)
        _, down = rising(values[::-1], weights[::-1], floor)
        allowed = self.turning_points(len(values))
        turn = allowed[np.argmax((up + down[::-1])[allowed])]
        left, _ = rising(values[:turn], weights[:turn], floor)
        right, _ = rising(values[turn:][::-1], weights[turn:][::-1], floor)
        return np.concatenate([left, right[::-1]])


@dataclass(frozen=True, eq=False, repr=False)
class Unimodal(Shape):
    """Each column has a single peak."""

    name = "unimodal"

    def turning_points(self, size: int) -> Array:
        return np.arange(size + 1)

    def fixes_sign(self) -> bool:
        return True


@dataclass(frozen=True, eq=False, repr=False)
class Monotone(Shape):
    """Each column only rises or only falls along its axis.

    Parameters
    ----------
    increasing
        True or False sets the direction. By default each column takes the one that fits better.
    """

    name = "monotone"

    increasing: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.increasing not in (True, False, None):
            raise InputError(f"increasing must be True, False or None, not {self.increasing!r}")

    def turning_points(self, size: int) -> Array:
        return np.array({True: [size], False: [0], None: [size, 0]}[self.increasing])

    def fixes_sign(self) -> bool:
        return self.increasing is not None
