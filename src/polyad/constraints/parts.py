"""Split the profiles of a mode into parts that each have an exact solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from polyad.constraints.base import Axis, Constraint, Rows, Solver
from polyad.constraints.linked import LinkedShapes
from polyad.constraints.orthogonal import Orthogonal
from polyad.constraints.pivoting import linear_solver
from polyad.constraints.shape import Shape, shape_solver
from polyad.constraints.smooth import Smooth, spline_solver
from polyad.errors import InputError
from polyad.linalg import Array, identity, linked_sets

C = TypeVar("C", bound=Constraint)


@dataclass(frozen=True)
class Part:
    """Profiles that are updated together. No constraint links them to any others."""

    columns: Array
    solve: Solver


def plan_parts(
    axis: Axis, rank: int, constraints: Sequence[Constraint], rows: Rows, pattern: Array | None
) -> tuple[Array | None, list[Part]]:
    """The H to solve through (None if it is the identity or estimated), and the parts."""
    if any(isinstance(constraint, Orthogonal) for constraint in constraints):
        return None, _orthogonal_parts(axis, rank, constraints, pattern)
    shapes = [c for c in constraints if isinstance(c, Shape)]
    smooths = [c for c in constraints if isinstance(c, Smooth)]
    matrix = identity(rank) if pattern is None else pattern
    repeats = bool(((matrix != 0).sum(axis=0) == 1).all() and (matrix >= 0).all())
    if shapes and not repeats:
        raise InputError(
            f"{type(shapes[0]).__name__} cannot hold on mode {axis.name!r}, whose H "
            "mixes profiles; it needs one that only repeats them, such as groups([2, 2])"
        )
    if np.isnan(matrix).any():
        return None, [_estimated_part(axis, matrix, smooths, rows)]
    if smooths and not repeats:
        matrix = _smooth_profiles_first(matrix, smooths)
    parts = _parts(axis, matrix, shapes, smooths, rows.through(matrix))
    return None if pattern is None else matrix, parts


def _parts(
    axis: Axis, matrix: Array, shapes: Sequence[Shape], smooths: Sequence[Smooth], rows: Rows
) -> list[Part]:
    shape_of, smooth_of = _by_profile(axis, matrix, shapes), _by_profile(axis, matrix, smooths)
    bases = {id(smooth): smooth.basis(axis) for smooth in smooths}
    parts: list[Part] = []
    pooled: list[int] = []
    pooled_smooth: list[int] = []
    pooled_shaped: list[int] = []

    def spline_part(columns: Array) -> Part:
        own = [
            bases[id(smooth_of[c])] if c in smooth_of else np.eye(len(axis.points)) for c in columns
        ]
        return Part(columns, spline_solver(own, rows.on(columns), axis))

    for columns in linked_sets(rows.coefficients != 0):
        own = rows.on(columns)
        shaped = {place: shape_of[c] for place, c in enumerate(columns) if c in shape_of}
        if shaped and any(column in smooth_of for column in columns):
            raise InputError(
                f"on mode {axis.name!r}, Unimodal and Monotone cannot share a component with "
                "Smooth, nor a Closure with one that is; give them other components"
            )
        if shaped and len(columns) > 1:
            parts.append(Part(columns, LinkedShapes(axis, shaped, own).solve))
        elif shaped:
            pooled_shaped.extend(columns)
        elif not any(column in smooth_of for column in columns):
            pooled.extend(columns)
        elif len(own):
            parts.append(spline_part(columns))
        else:
            pooled_smooth.extend(columns)
    if pooled_shaped:
        columns = np.sort(pooled_shaped)
        solver = shape_solver(axis, [shape_of[c] for c in columns], rows.on(columns))
        parts.append(Part(columns, solver))
    if pooled_smooth:
        parts.append(spline_part(np.sort(pooled_smooth)))
    if pooled:
        parts.append(_linear_part(np.sort(pooled), rows))
    return parts


def _linear_part(columns: Array, rows: Rows) -> Part:
    return Part(columns, linear_solver(rows.on(columns)))


def _by_profile(axis: Axis, matrix: Array, constraints: Sequence[C]) -> dict[int, C]:
    """The one constraint of a kind that binds each profile."""
    found: dict[int, C] = {}
    for constraint in constraints:
        for profile in np.flatnonzero(matrix[:, constraint.columns(matrix.shape[1])].any(axis=1)):
            other = found.setdefault(int(profile), constraint)
            if {**other.to_dict(), "components": 0} != {**constraint.to_dict(), "components": 0}:
                raise InputError(
                    f"on mode {axis.name!r}, {other} and {constraint} bind the same profile; "
                    "keep one of them"
                )
    return found


def _smooth_profiles_first(matrix: Array, smooths: Sequence[Smooth]) -> Array:
    """An equivalent H whose first profiles span the smooth components, and no more than that."""
    columns = np.unique(np.concatenate([smooth.columns(matrix.shape[1]) for smooth in smooths]))
    needed = np.linalg.matrix_rank(matrix[:, columns])
    if needed == matrix[:, columns].any(axis=1).sum():
        return matrix
    turned = np.linalg.svd(matrix[:, columns])[0].T @ matrix
    turned[abs(turned) < 1e-12 * abs(turned).max()] = 0.0
    return turned


def _estimated_part(axis: Axis, pattern: Array, smooths: Sequence[Smooth], rows: Rows) -> Part:
    """All profiles as one part. The block adds the linear conditions, which depend on H."""
    width, rank = pattern.shape
    columns, none = np.arange(width), Rows.join([], width)
    if not smooths:
        return _linear_part(columns, none)
    if len(smooths) > 1 or len(smooths[0].columns(rank)) < rank or len(rows):
        raise InputError(
            f"mode {axis.name!r} has an estimated dependency matrix, so Smooth must bind all its "
            "components and be its only constraint"
        )
    return Part(columns, spline_solver([smooths[0].basis(axis)] * width, none, axis))


def _orthogonal_parts(
    axis: Axis, rank: int, constraints: Sequence[Constraint], pattern: Array | None
) -> list[Part]:
    if pattern is not None:
        raise InputError(
            f"mode {axis.name!r} cannot be Orthogonal: its dependency matrix makes its columns "
            "linearly dependent"
        )
    if len(constraints) > 1:
        raise InputError(f"Orthogonal must be the only constraint on mode {axis.name!r}")
    columns = np.sort(constraints[0].columns(rank))
    if len(columns) > len(axis.points):
        raise InputError(
            f"mode {axis.name!r} has {len(axis.points)} levels, too few for {len(columns)} "
            "Orthogonal components"
        )
    parts = [Part(columns, Orthogonal.solve)]
    if len(columns) < rank:
        parts.append(_linear_part(np.setdiff1d(np.arange(rank), columns), Rows.join([], rank)))
    return parts
