"""Constraints on the shape of a column along its axis, solved exactly one column at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from polyad.constraints.base import Axis, Constraint, Rows, Solver
from polyad.errors import InputError
from polyad.linalg import Array, identity, per_level


@dataclass(frozen=True, eq=False, repr=False)
class Shape(Constraint):
    """A column that rises up to some level of its axis and falls from there on."""

    @abstractmethod
    def turning_points(self, size: int) -> Array:
        """The numbers of leading levels that may form the rising part."""

    def margins(self, columns: Array, like: Array, axis: Axis) -> Array:
        order = axis.order
        rising = np.arange(len(order) - 1) < self._peaks(like[:, order])[:, None]
        return np.diff(columns[..., order]) * np.where(rising, 1.0, -1.0)

    def _peaks(self, ordered: Array) -> Array:
        return ordered.argmax(axis=1)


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


def shape_solver(axis: Axis, shapes: Sequence[Shape], rows: Rows) -> Solver:
    """The update of columns with one shape each, and the signs and known values of ``rows``."""
    order, width = axis.order, len(shapes)
    edges = np.r_[0, np.flatnonzero(np.diff(axis.run_of_level[order])) + 1, len(order)]
    turns = np.array([np.isin(range(3), shape.turning_points(2)) for shape in shapes])
    floors = np.where(rows.signed(), 0.0, -np.inf)
    known = np.broadcast_to(rows.known(), (width, len(order))).copy()

    def solve(gram: Array, target: Array, current: Array) -> Array:
        from polyad.kernels.isotonic import update_columns

        arrays = [np.require(own, float, ["C", "W"]) for own in (per_level(gram), target)]
        result = np.array(current, dtype=float, order="C")
        update_columns(*arrays, order, edges, turns, floors, known, result)
        return result

    zeros = np.zeros((1, *known.shape))
    if rows.equalities and np.isnan(solve(identity(width)[None], zeros, zeros)).any():
        raise no_shape_fits(axis, shapes)
    return solve


def no_shape_fits(axis: Axis, shapes: Sequence[Shape]) -> InputError:
    """The error for known values that the shapes cannot pass through."""
    names = " and ".join(sorted({type(shape).__name__ for shape in shapes}))
    return InputError(
        f"the constraints on mode {axis.name!r} contradict each other: no {names} "
        "loadings were found that pass through the Fixed values and obey the rest"
    )
