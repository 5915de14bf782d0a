"""What a constraint tells the block that solves its mode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from polyad.description import Described
from polyad.errors import InputError, whole_number
from polyad.linalg import TINY, Array, norms

Solver = Callable[[Array, Array, Array], Array]
"""(Gram matrix, target, current factor) → the factor with the least loss."""


@dataclass(frozen=True)
class Axis:
    """The levels of a mode: their positions, and which of them hold any data."""

    name: str
    positions: Array
    used: Array
    labels: Array | None = None
    runs: Array | None = None
    """A number for each level, if the axis is several runs that each have their own shapes."""

    @staticmethod
    def plain(size: int) -> "Axis":
        """An unnamed, evenly spaced axis with data on every level."""
        return Axis("", np.arange(size, dtype=float), np.ones(size, dtype=bool))

    @property
    def points(self) -> Array:
        """The positions of the levels that are fitted."""
        return self.positions[self.used]

    @property
    def run_of_level(self) -> Array:
        """The run of each level that is fitted."""
        return np.zeros(len(self.points)) if self.runs is None else self.runs[self.used]

    @property
    def order(self) -> Array:
        """The levels that are fitted, by run and then by position."""
        return np.lexsort([self.points, self.run_of_level])


@dataclass(frozen=True)
class Rows:
    """Linear conditions on each level's loadings l: ``coefficients @ l >= bounds``.

    ``bounds`` is (level, row), or (1, row) if all levels share it; NaN switches a row off for a
    level. The first ``equalities`` rows hold with equality.
    """

    coefficients: Array
    bounds: Array
    equalities: int = 0

    @staticmethod
    def join(parts: Sequence["Rows"], rank: int) -> "Rows":
        """All the conditions together. Each part is all equalities or all inequalities."""
        parts = [
            *sorted(parts, key=lambda p: -p.equalities),
            Rows(np.empty((0, rank)), np.empty((1, 0))),
        ]
        levels = max(len(part.bounds) for part in parts)
        bounds = [np.broadcast_to(p.bounds, (levels, len(p.coefficients))) for p in parts]
        coefficients = np.vstack([part.coefficients for part in parts])
        return Rows(coefficients, np.hstack(bounds), sum(part.equalities for part in parts))

    def __len__(self) -> int:
        return self.coefficients.shape[-2]

    def through(self, dependency: Array) -> "Rows":
        """The same conditions, stated on the profiles of a dependency matrix."""
        return Rows(self.coefficients @ dependency.mT, self.bounds, self.equalities)

    def on(self, columns: Array) -> "Rows":
        """The conditions that involve the given columns, restricted to them."""
        kept = np.count_nonzero(self.coefficients[:, columns], axis=1) > 0
        equalities = int(kept[: self.equalities].sum())
        return Rows(self.coefficients[kept][:, columns], self.bounds[:, kept], equalities)

    def known(self) -> Array:
        """The (column, level) values that equalities on single columns set; NaN elsewhere."""
        known = np.full((self.coefficients.shape[1], len(self.bounds)), np.nan)
        for row, values in zip(self.coefficients[: self.equalities], self.bounds.T):
            if len(column := np.flatnonzero(row)) == 1:
                known[column] = np.fmax(known[column], values / row[column])
        return known

    def signed(self) -> Array:
        """Which columns an inequality binds."""
        return np.count_nonzero(self.coefficients[self.equalities :], axis=0) > 0

    def solve(self, gram: Array, target: Array) -> tuple[Array, bool]:
        """The exact constrained solution, and whether the conditions can be met at all."""
        from polyad.kernels.quadratic import solve_constrained

        rows = self.coefficients.reshape(-1, *self.coefficients.shape[-2:])
        return solve_constrained(gram, target, rows, self.bounds[None], self.equalities)


@dataclass(frozen=True, eq=False, repr=False)
class Constraint(Described):
    """A condition on the loadings of some components (all by default), counted from zero."""

    components: int | Sequence[int] | None = field(default=None, kw_only=True)

    by_level: ClassVar[bool] = False
    """Whether it concerns each level alone, so that it also binds new samples."""

    def __post_init__(self) -> None:
        if self.components is not None:
            listed = np.atleast_1d(np.array(self.components, dtype=object))
            chosen = tuple(whole_number(c, "each of components", 0) for c in listed)
            if not chosen or len(set(chosen)) < len(chosen):
                raise InputError(f"components must list each component once, not {list(chosen)}")
            self._set(components=chosen)

    def columns(self, rank: int) -> Array:
        """The components that are bound."""
        columns = np.arange(rank) if self.components is None else np.array(self.components)
        if columns.max() >= rank:
            raise InputError(
                f"{type(self).__name__} names component {columns.max()}, but the model's "
                f"components are 0 to {rank - 1}"
            )
        return columns

    def rows(self, axis: Axis, rank: int) -> Rows | None:
        """The linear conditions that it puts on each level, if it is of that kind."""
        return None

    def strain(self, moves: Array, loadings: Array, axis: Axis) -> Array | None:
        """How each of some (move, component, level) changes would break it, if it is an equality.

        The result is (move, condition), and linear in the moves.
        """
        rows = self.rows(axis, len(loadings))
        if rows is None or not rows.equalities:
            return None
        stated = np.broadcast_to(~np.isnan(rows.bounds.T), (len(rows), loadings.shape[1]))
        reach = abs(rows.coefficients) @ norms(loadings) + TINY
        return (rows.coefficients @ moves / reach[:, None])[:, stated]

    def margins(self, columns: Array, like: Array, axis: Axis) -> Array | None:
        """What must not be negative in (…, component, level) columns, if it is an inequality.

        The result is (…, component, condition), and linear in columns near the feasible ``like``.
        """
        return None

    def distinctions(self, rank: int) -> Array:
        """A number for each component; those with equal numbers may change places."""
        return np.isin(np.arange(rank), self.columns(rank)).astype(int)

    def fixes_sign(self) -> bool:
        """Whether a bound column may stop obeying it when negated."""
        return False

    def remove_rounding(self, loadings: Array, axis: Axis) -> None:
        """Make (component, level) loadings that obey it to rounding obey it exactly."""
