"""Columns that are cubic splines."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from polyad.constraints.base import Axis, Constraint, Rows, Solver
from polyad.description import numbers
from polyad.errors import InputError, whole_number
from polyad.linalg import TINY, Array, norms, per_level, solve_rows

MOST_DEFAULT_KNOTS = 35
"""Beyond this, more knots add cost and hardly change a fit."""
MOST_JOINT_CELLS = 5 * 10**7
"""The largest matrix of a joint update: 400 MB for each start."""


@dataclass(frozen=True, eq=False, repr=False)
class Smooth(Constraint):
    """Each column is a cubic spline on the mode's axis.

    Parameters
    ----------
    knots
        The number of interior knots, placed at equal quantiles of the axis, or their positions in
        the axis's units. The default is one for every four levels, and at most 35.
    """

    name = "smooth"

    knots: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.ndim(self.knots) > 0:
            self._set(knots=tuple(sorted(numbers(self.knots, "knots").ravel().tolist())))
        elif self.knots is not None:
            self._set(knots=whole_number(self.knots, "knots", 0))

    def strain(self, moves: Array, loadings: Array, axis: Axis) -> Array | None:
        columns = self.columns(len(loadings))
        if len(columns) == len(loadings):
            return None  # Any mix of splines is a spline.
        basis, own = (
            self.basis(axis),
            moves[:, columns] / (norms(loadings[columns])[:, None] + TINY),
        )
        return (own - own @ basis.T @ basis).reshape(len(moves), -1)

    def basis(self, axis: Axis) -> Array:
        """An orthonormal (function, level) basis of the splines."""
        from scipy.interpolate import BSpline

        points = axis.points
        distinct = np.unique(points)
        knots = self.knots
        if knots is None:
            knots = max(0, min(len(distinct) // 4, len(distinct) - 4, MOST_DEFAULT_KNOTS))
        count = knots if isinstance(knots, int) else len(knots)
        if count + 4 > len(distinct):
            raise InputError(
                f"Smooth with {count} knots needs at least {count + 4} levels, and mode "
                f"{axis.name!r} has {len(distinct)}"
            )
        if isinstance(knots, int):
            knots = np.quantile(distinct, np.linspace(0, 1, knots + 2)[1:-1])
        low, high = distinct[[0, -1]]
        if not all(low < knot < high for knot in knots):
            raise InputError(f"knots must lie inside mode {axis.name!r}: {low:g} to {high:g}")
        design = BSpline.design_matrix(points, np.r_[[low] * 4, knots, [high] * 4], 3).toarray()
        _, strength, basis = np.linalg.svd(design.T, full_matrices=False)
        return basis[strength > 1e-12 * strength[0]]


def spline_solver(bases: Sequence[Array], rows: Rows, axis: Axis) -> Solver:
    """The joint update of columns that each lie in their own basis and obey linear conditions."""
    edges = np.cumsum([0, *map(len, bases)])
    parts = [slice(*ends) for ends in pairwise(edges)]
    levels = bases[0].shape[1]
    if edges[-1] * max(edges[-1], levels * len(rows)) > MOST_JOINT_CELLS:
        raise InputError(
            f"Smooth on mode {axis.name!r} has {edges[-1]} coefficients to solve together, which "
            "is too many; use fewer knots, or make every component smooth"
        )
    bounds = np.broadcast_to(rows.bounds, (levels, len(rows))).T
    stated = ~np.isnan(bounds)
    spread = [(rows.coefficients[:, c, None, None] * b.T)[stated] for c, b in enumerate(bases)]
    joint_rows = Rows(np.hstack(spread), bounds[stated][None], int(stated[: rows.equalities].sum()))
    separable = not len(rows) and all(basis is bases[0] for basis in bases)

    def solve_joint(gram: Array, target: Array) -> tuple[Array, bool]:
        gram = per_level(gram)
        joint = np.empty((len(gram), edges[-1], edges[-1]))
        for a, first in enumerate(bases):
            for b, second in enumerate(bases[: a + 1]):
                joint[:, parts[a], parts[b]] = cross = (first * gram[:, None, :, a, b]) @ second.T
                joint[:, parts[b], parts[a]] = cross.mT
        reduced = np.hstack([target[:, c] @ basis.T for c, basis in enumerate(bases)])[..., None]
        found, feasible = (
            joint_rows.solve(joint, reduced) if len(rows) else (solve_rows(joint, reduced), True)
        )
        return np.stack([found[:, p, 0] @ basis for p, basis in zip(parts, bases)], 1), feasible

    def solve(gram: Array, target: Array, current: Array) -> Array:
        if separable and gram.ndim == 3:
            return solve_rows(gram, target @ bases[0].T) @ bases[0]
        return solve_joint(gram, target)[0]

    unit, zeros = np.eye(len(bases))[None], np.zeros((1, len(bases), levels))
    if rows.equalities and not solve_joint(unit, zeros)[1]:
        raise InputError(f"no spline on mode {axis.name!r} can obey its other constraints")
    return solve
