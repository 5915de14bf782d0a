"""The update of a mode under linear conditions: by pivoting if they are simple enough."""

from functools import cached_property

import numpy as np

from polyad.constraints.base import Rows, Solver
from polyad.linalg import TINY, Array, per_level, solve_rows, times_rows

PIVOTING_FROM = 400
"""With fewer loadings on a mode, the time saved would not pay for compiling a second kernel."""


def linear_solver(rows: Rows) -> Solver:
    """The exact update of all the columns under any linear conditions."""
    if not len(rows):
        return lambda gram, target, _: solve_rows(gram, target)
    several = np.count_nonzero(rows.coefficients, axis=1) > 1
    overlap = np.count_nonzero(rows.coefficients[several], axis=0).max() > 1
    only_signs = (rows.coefficients[rows.equalities :] >= 0).all()
    only_signs &= not several[rows.equalities :].any()
    if overlap or not only_signs or np.isnan(rows.bounds[:, several]).any():
        return lambda gram, target, _: rows.solve(gram, target)[0]
    return _Pivoting(rows, several).solve


class _Pivoting:
    """Signs, known values, and sums that share no component. Most zeros stay where they were."""

    def __init__(self, rows: Rows, several: Array) -> None:
        self.rows, self.sums = rows, rows.coefficients[several]
        known = rows.known()
        self.known = None if np.isnan(known).all() else np.nan_to_num(known)
        self.totals = rows.bounds[:, several].T - self.sums @ np.nan_to_num(known)
        own = np.hstack([self.sums, np.eye(len(self.sums))])
        self.borders = own[:, :, None] * own[:, None]
        # The negative diagonal marks a multiplier, and is too small to loosen its sum.
        self.borders[:, len(known) :, len(known) :] *= -1e-30

    @cached_property
    def kinds(self) -> Array:
        """What each unknown may be, once the known values are taken off."""
        from polyad.kernels.nonneg import FREE, SIGNED, ZERO

        unknown = np.where(self.rows.signed(), SIGNED, FREE)[:, None]
        kinds = np.where(np.isnan(self.rows.known()), unknown, ZERO)
        return np.pad(kinds, ((0, len(self.sums)), (0, 0)), constant_values=FREE).astype("i1", "C")

    def solve(self, gram: Array, target: Array, current: Array) -> Array:
        if target[0].size < PIVOTING_FROM:
            return self.rows.solve(gram, target)[0]
        from polyad.kernels.nonneg import solve_nonneg

        # Under a dependency matrix, ``current`` can be the loadings and not the profiles.
        guess = current if current.shape == target.shape else target
        left = target if self.known is None else target - times_rows(gram, self.known[None])
        if len(self.sums):
            marks = np.concatenate([guess, guess[:, : len(self.sums)]], axis=1)
            found = solve_nonneg(*self._bordered(per_level(gram), left), self.kinds, marks)
            found = np.ascontiguousarray(found[:, : target.shape[1]])
        else:
            found = solve_nonneg(gram, left, self.kinds, guess)
        if self.known is not None:
            found += self.known
        if (failed := np.isnan(found[:, 0]).any(axis=1)).any():
            found[failed] = self.rows.solve(gram[failed], target[failed])[0]
        return found

    def _bordered(self, gram: Array, target: Array) -> tuple[Array, Array]:
        """The normal equations with one more unknown for each sum: its multiplier.

        A penalty on missing the sum changes no solution, and keeps the equations regular where
        only the sum settles the loadings.
        """
        sums, (starts, size, levels) = self.sums, target.shape
        weight = gram.diagonal(0, 2, 3) @ (sums != 0).T / np.vecdot(sums, sums)
        weight = np.where(weight > 0, weight, weight.max() + TINY**0.5)
        whole = np.tensordot(weight, self.borders, 1)
        whole[..., :size, :size] += gram
        totals = np.broadcast_to(weight.mT * self.totals, (starts, len(sums), levels))
        return whole, np.concatenate([target + sums.T @ totals, totals], axis=1)
