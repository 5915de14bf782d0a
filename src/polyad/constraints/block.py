"""The least-squares update of one mode: its dependency matrix and constraints, solved together."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from polyad.constraints.base import Axis, Constraint, Rows, Solver
from polyad.constraints.parts import Part, plan_parts
from polyad.errors import InputError
from polyad.linalg import TINY, Array, averaging, congruent, identity, solve_rows, times_rows


class Block:
    """Loadings = profiles × H, with every constraint holding for that product.

    ``pattern`` is H with NaN where it is estimated, or None for the identity. Methods that take a
    ``dependency`` need each start's current H if any of it is estimated, and None otherwise.
    """

    def __init__(
        self,
        axis: Axis,
        rank: int,
        constraints: Sequence[Constraint] = (),
        pattern: Array | None = None,
        nonneg_pattern: bool = False,
    ) -> None:
        self.axis, self.rank, self.constraints = axis, rank, constraints
        self.pattern, self.nonneg_pattern = pattern, nonneg_pattern
        self.width = rank if pattern is None else len(pattern)
        self.estimated = pattern is not None and bool(np.isnan(pattern).any())
        self.free = pattern is None and not constraints
        stated = [constraint.rows(axis, rank) for constraint in constraints]
        self.linear = None not in stated
        self.rows = Rows.join([rows for rows in stated if rows is not None], rank)
        self.pinned = self._pinned()
        """The components whose scale a constraint sets."""
        self.signed = self.pinned.copy()
        """The components whose sign a constraint sets."""
        self._matrix = None if self.estimated else pattern
        self._parts: list[Part] = []
        if constraints:
            for constraint in constraints:
                self.signed[constraint.columns(rank)] |= constraint.fixes_sign()
            self._require_feasible()
            self._matrix, self._parts = plan_parts(axis, rank, constraints, self.rows, pattern)

    @cached_property
    def sharing(self) -> Array:
        """The matrix that averages over each set of components with profiles in common."""
        return identity(self.rank) if self.pattern is None else averaging(self.pattern != 0)

    @property
    def interchangeable(self) -> bool:
        """Whether all components are treated alike, and any of them may be zero."""
        alike = all(constraint.components is None for constraint in self.constraints)
        return alike and self.pattern is None and not self.rows.equalities

    def _pinned(self) -> Array:
        rows = self.rows
        if not rows.equalities:
            return np.zeros(self.rank, dtype=bool)
        return rows.coefficients[(np.nan_to_num(rows.bounds) != 0).any(axis=0)].any(axis=0)

    def _require_feasible(self) -> None:
        if not self.rows.equalities:
            return
        rows = self.rows if self.pattern is None else self.rows.through(generic(self.pattern))
        _, feasible = rows.solve(
            identity(self.width)[None], np.zeros((1, self.width, len(rows.bounds)))
        )
        if not feasible:
            partner = (
                "each other" if self.pattern is None else "each other or its dependency matrix"
            )
            raise InputError(f"the constraints on mode {self.axis.name!r} contradict {partner}")

    def update(
        self,
        gram: Array,
        target: Array,
        current: Array,
        dependency: Array | None = None,
        hold: bool = False,
    ) -> tuple[Array, Array | None]:
        """The loadings after one round of exact updates, and the estimated H unless on ``hold``."""
        if self.free:
            return solve_rows(gram, target), None
        matrix = self._matrix if dependency is None else dependency
        if matrix is None:
            return self._solve(gram, target, current, None), None
        start = current if self.linear else profiles_of(current, matrix)
        profiles = self._solve(congruent(matrix, gram), matrix @ target, start, dependency)
        if dependency is not None and not hold:
            matrix = dependency = self._estimate(gram, target, profiles, dependency)
        loadings = matrix.mT @ profiles
        if len(self.rows):
            # A loading that a constraint holds at zero is left as the rounding of a difference.
            loadings[abs(loadings) < 1e-13 * (abs(matrix).mT @ abs(profiles))] = 0.0
        return loadings, dependency

    def _solve(self, gram: Array, target: Array, current: Array, dependency: Array | None) -> Array:
        if not self.constraints:
            return solve_rows(gram, target)
        if len(self._parts) == 1:
            return self._solver(self._parts[0], dependency)(gram, target, current)
        result = current.copy()
        for part in self._parts:
            own = part.columns
            before, result[:, own] = result[:, own], 0.0
            left = target[:, own] - times_rows(gram[..., own, :], result)
            result[:, own] = part.solve(gram[..., own[:, None], own], left, before)
        return result

    def _solver(self, part: Part, dependency: Array | None) -> Solver:
        if dependency is None or not len(self.rows):
            return part.solve
        rows = self.rows.through(dependency)
        return lambda gram, target, _: rows.solve(gram, target)[0]

    def _estimate(self, gram: Array, target: Array, profiles: Array, dependency: Array) -> Array:
        """The best free entries of H for the given profiles, found as a step from the current."""
        assert self.pattern is not None
        own, component = np.nonzero(np.isnan(self.pattern))
        loadings = dependency.mT @ profiles
        slope = (profiles @ (target - times_rows(gram, loadings)).mT)[:, own, component, None]
        if gram.ndim == 3:
            normal = (profiles @ profiles.mT)[:, own[:, None], own] * gram[
                :, component[:, None], component
            ]
        else:
            normal = np.einsum("sai,sbi,sirt->sabrt", profiles, profiles, gram, optimize=True)
            normal = normal[:, own[:, None], own, component[:, None], component]
        if len(self.rows) or self.nonneg_pattern:
            steps = [
                self._step_rows(p[own], component, before, h[own, component]).solve(
                    n[None], s[None]
                )[0][0]
                for p, before, h, n, s in zip(profiles, loadings, dependency, normal, slope)
            ]
            step = np.array(steps)
        else:
            step = solve_rows(normal, slope)
        entries = dependency[:, own, component] + step[..., 0]
        result = dependency.copy()
        result[:, own, component] = np.maximum(entries, 0.0) if self.nonneg_pattern else entries
        return result

    def _step_rows(
        self, profiles: Array, component: Array, loadings: Array, entries: Array
    ) -> Rows:
        """The conditions on a step in one start's free entries of H, for all levels at once."""
        rows = self.rows
        slack = rows.bounds.T - rows.coefficients @ loadings
        stated = ~np.isnan(slack)
        effect = (rows.coefficients[:, None, component] * profiles.T)[stated]
        equalities = int(stated[: rows.equalities].sum())
        slack = np.minimum(slack[stated], 0.0)
        slack[:equalities] = 0.0
        if self.nonneg_pattern:
            effect, slack = np.vstack([effect, np.eye(len(entries))]), np.r_[slack, -entries]
        return Rows(effect, slack[None], equalities)

    def project(
        self, factor: Array, dependency: Array | None = None, hold: bool = False
    ) -> tuple[Array, Array | None]:
        """Feasible loadings near the given ones."""
        gram = np.broadcast_to(identity(self.rank), (len(factor), self.rank, self.rank))
        return self.update(gram, factor, factor, dependency, hold)

    def finished(self, loadings: Array) -> Array:
        """(component, level) loadings on every level, NaN without data, and exactly feasible."""
        full = np.full((self.rank, len(self.axis.used)), np.nan)
        full[:, self.axis.used] = loadings
        for constraint in self.constraints:
            constraint.remove_rounding(full, self.axis)
        return full

    def held_rows(self, factor: Array) -> Array:
        """Which linear conditions hold with equality, as (start, level, row)."""
        rows = self.rows
        slack = (rows.coefficients @ factor).mT - rows.bounds
        reach = (abs(rows.coefficients) @ abs(factor).max(axis=2, keepdims=True)).mT
        return abs(slack) <= 1e-9 * reach + TINY


def profiles_of(factor: Array, dependency: Array) -> Array:
    """The profiles whose product with H is nearest to the loadings."""
    gram = dependency @ dependency.mT
    return solve_rows(gram.reshape(-1, *gram.shape[-2:]), dependency @ factor)


def generic(pattern: Array) -> Array:
    """A dependency matrix of the pattern, with unrelated positive numbers in its free entries."""
    return np.where(
        np.isnan(pattern), np.random.default_rng(0).uniform(0.5, 1.5, pattern.shape), pattern
    )
