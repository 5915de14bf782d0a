"""Dependency matrices: the H in loadings = profiles × H."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyad.constraints.block import generic
from polyad.description import Described, build, numbers
from polyad.errors import InputError, whole_number
from polyad.linalg import Array, unit_rows
from polyad.models.checks import checked_rank


@dataclass(frozen=True, eq=False, repr=False)
class Pattern(Described):
    """An array in which numbers are fixed and NaNs are estimated.

    Parameters
    ----------
    H
        The (profile, component) matrix of ``Paralind``, or the core of ``Tucker``.
    nonneg
        Whether the estimates must not be negative.

    Examples
    --------
    >>> Pattern([[1, 0, float("nan")], [0, 1, float("nan")]], nonneg=True).H.shape
    (2, 3)
    """

    name = "pattern"

    H: Any
    nonneg: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._set(H=numbers(self.H, "the entries of H"))
        if self.nonneg not in (True, False):
            raise InputError(f"nonneg must be True or False, not {self.nonneg!r}")
        if self.H.ndim < 2 or not self.H.size:
            raise InputError(
                f"H must be a (profiles × components) matrix, not of shape {self.H.shape}"
            )

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.H, dtype=dtype)


def groups(sizes: Sequence[int]) -> Array:
    """The H for sets of components that each share one profile.

    Examples
    --------
    >>> groups([1, 2])
    array([[1., 0., 0.],
           [0., 1., 1.]])
    """
    if np.ndim(sizes) != 1 or not len(sizes):
        raise InputError(f"groups takes a list of sizes, such as [2, 2, 2], not {sizes!r}")
    counts = [whole_number(size, "each size of groups") for size in sizes]
    checked_rank(sum(counts))
    return np.repeat(np.eye(len(counts)), counts, axis=1)


def dependency_pattern(given: Any, mode: object) -> Pattern:
    """One mode's H, checked: from a matrix, a Pattern, or a table of a model file."""
    try:
        if isinstance(given, Mapping) and list(given) == ["groups"]:
            given = groups(given["groups"])
        elif isinstance(given, Mapping):
            given = build({"type": Pattern.name, **given}, {Pattern.name: Pattern}, "dependency")
        pattern = given if isinstance(given, Pattern) else Pattern(given)
        _require_sound(pattern.H)
    except InputError as error:
        raise InputError(f"the dependency matrix of mode {mode!r}: {error}") from None
    return pattern


def _require_sound(matrix: Array) -> None:
    if matrix.ndim > 2:
        raise InputError(f"H must be a (profiles × components) matrix, not of shape {matrix.shape}")
    profiles, components = matrix.shape
    checked_rank(components)
    if profiles > components:
        raise InputError(
            f"H has shape {matrix.shape}, with more profiles (rows) than components (columns); "
            "is it transposed?"
        )
    for component in np.flatnonzero((matrix == 0).all(axis=0)):
        raise InputError(f"column {component} of H is all zero, so that component would vanish")
    rank = np.linalg.matrix_rank(unit_rows(generic(matrix)), tol=1e-7)
    if rank < profiles:
        raise InputError(
            f"H has {profiles} rows but rank {rank}; its rows must be linearly independent, or "
            "the profiles cannot be told apart"
        )
