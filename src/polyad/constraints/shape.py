"""Constraints on the shape of a column along its axis, solved exactly one column at a time."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from polyad.constraints.base import Axis, Constraint, Solver
from polyad.errors import InputError
from polyad.linalg import TINY, Array, per_level


@dataclass(frozen=True, eq=False, repr=False)
class Shape(Constraint):
    """A column that rises up to some level of its axis and falls from there on."""

    @abstractmethod
    def turning_points(self, size: int) -> Array:
        """The numbers of leading levels that may form the rising part."""

    def margins(self, columns: Array, like: Array, axis: Axis) -> Array:
        order = np.argsort(axis.points, kind="stable")
        rising = np.arange(len(order) - 1) < self._peaks(like[:, order])[:, None]
        return np.diff(columns[..., order]) * np.where(rising, 1.0, -1.0)

    def _peaks(self, ordered: Array) -> Array:
        return ordered.argmax(axis=1)

    def solver(self, axis: Axis, nonneg: bool) -> Solver:
        """The update of a single column."""
        order = np.argsort(axis.points, kind="stable")
        floor = 0.0 if nonneg else -np.inf

        turning_points = self.turning_points(len(order))

        def solve(gram: Array, target: Array, current: Array) -> Array:
            from polyad.kernels.isotonic import peaked

            weights = np.broadcast_to(per_level(gram)[:, :, 0, 0], (len(gram), len(order)))
            most = weights.max(axis=1, keepdims=True) + TINY
            # A level without weight takes whatever its neighbours allow.
            weights = np.maximum(weights / most, 1e-14)
            free = target[:, 0] / (weights * most)
            result = np.empty(target.shape)
            result[:, 0, order] = peaked(free[:, order], weights[:, order], floor, turning_points)
            return result

        return solve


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

    def _peaks(self, ordered: Array) -> Array:
        return (ordered[:, -1] > ordered[:, 0]) * ordered.shape[1]

    def fixes_sign(self) -> bool:
        return self.increasing is not None
