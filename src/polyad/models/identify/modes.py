"""A fitted mode, as the analysis of uniqueness needs it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyad.constraints import Axis, Constraint
from polyad.linalg import Array, component_sizes, product, unit_rows, without

SAME_DIRECTION = 1e-7
"""A direction this weak among loadings of length one is what a fit leaves of rounding."""


@dataclass(frozen=True)
class FittedMode:
    """(component, level) loadings on the levels with data, and what restricts them."""

    loadings: Array
    axis: Axis
    constraints: Sequence[Constraint] = ()
    dependency: Array | None = None
    estimated: Array | None = None
    """Which entries of the dependency matrix were estimated, if any."""
    unlinked: bool = False
    """Whether gaps split its levels into sets whose relative scale no cell shows."""

    def bounded(self) -> Array:
        """The components that an inequality binds."""
        bound = np.zeros(len(self.loadings), dtype=bool)
        for constraint in self.constraints:
            if constraint.margins(self.loadings, self.loadings, self.axis) is not None:
                bound[constraint.columns(len(bound))] = True
        return bound


def cosines_of(modes: Sequence[FittedMode]) -> Array:
    """The (mode, component, component) cosines."""
    return np.array([unit @ unit.T for unit in (unit_rows(mode.loadings) for mode in modes)])


def sizes_of(modes: Sequence[FittedMode]) -> Array:
    """The norm of each component."""
    return component_sizes(mode.loadings for mode in modes)


def error_covariance(cosines: Array, mode: int) -> Array:
    """The covariance of one level's loadings under unit noise, if that mode carries the scale."""
    gram: Array = product(without(cosines, mode)) + 1e-12 * np.eye(cosines.shape[1])
    return np.linalg.inv(gram)


def span(rows: Array) -> Array:
    """Orthonormal rows with the span of some loadings, whatever their lengths."""
    return column_space(unit_rows(rows).T, SAME_DIRECTION).T


def column_space(matrix: Array, tolerance: float = 1e-9) -> Array:
    """An orthonormal basis of the columns."""
    basis, strength, _ = np.linalg.svd(matrix, full_matrices=False)
    return basis[:, strength > tolerance * strength.max(initial=0.0)]
