"""Shaped columns that a closure links to each other, or to other columns.

Once it is settled where each column turns, its shape is a set of linear inequalities, and all the
conditions together make one convex problem. That is solved for the turns that the data suggest and,
unless they gain, for those of the current loadings. So the loss never rises.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product

import numpy as np

from polyad.constraints.base import Axis, Rows
from polyad.constraints.shape import Shape, Unimodal, no_shape_fits, shape_solver
from polyad.linalg import TINY, Array, per_level, times_rows

FIRST_PENALTY = 1e4
"""The conditions outweigh the data from the first step on, or what the guess knows is lost."""
MOST_GUESSES, MOST_SECONDS = 32, 20.0
"""The limits of the search for turns with which all conditions can be met."""


class LinkedShapes:
    """The joint update of some columns. ``shapes`` holds those that have one, by their place."""

    def __init__(self, axis: Axis, shapes: Mapping[int, Shape], rows: Rows) -> None:
        self.order = axis.order
        self.levels, self.width = len(self.order), rows.coefficients.shape[1]
        bounds = np.broadcast_to(rows.bounds, (self.levels, len(rows)))[self.order]
        self.rows = Rows(rows.coefficients, bounds, rows.equalities)
        self.shaped = np.array(list(shapes))
        self.known = self.rows.known()
        self.floor = np.where(rows.signed(), 0.0, -np.inf)[:, None]
        ordered = replace(Axis.plain(self.levels), name=axis.name)
        alone = np.count_nonzero(rows.coefficients, axis=1) == 1
        unlinked = Rows(rows.coefficients[alone], bounds[:, alone], alone[: rows.equalities].sum())
        self.regress = shape_solver(ordered, list(shapes.values()), unlinked.on(self.shaped))
        self.allowed = [_passing(shape, self.known[column]) for column, shape in shapes.items()]
        self.peaked = [isinstance(shape, Unimodal) for shape in shapes.values()]
        self._lay_out_windows()
        if (possible := self._possible_turns()) is None:
            raise no_shape_fits(axis, list(shapes.values()))
        self.possible = possible

    def _lay_out_windows(self) -> None:
        """Every condition as a window on the unknowns, which run level by level."""
        rows = self.rows
        needed, on_shaped = ~np.isnan(rows.bounds.T), rows.coefficients[:, self.shaped].any(axis=1)
        # A shaped column is lowest at one of its ends, so only those need its sign.
        needed[on_shaped & (np.arange(len(rows)) >= rows.equalities), 1:-1] = False
        stated, level = np.nonzero(needed)
        steps = np.arange(self.levels - 1) * self.width + self.shaped[:, None]
        self.first = np.r_[level * self.width, steps.ravel()]
        self.windows = np.pad(rows.coefficients[stated], ((0, steps.size), (0, 1)))
        self.windows[len(stated) :, [0, -1]] = -1.0, 1.0
        self.bounds = np.r_[rows.bounds[level, stated], np.zeros(steps.size)]
        self.equalities = int((stated < rows.equalities).sum())

    def solve(self, gram: Array, target: Array, current: Array) -> Array:
        """Feasible columns with no more loss than ``current``, if that is feasible too."""
        gram = per_level(gram)
        gram = gram if gram.shape[1] == 1 else gram[:, self.order]
        target, current = target[..., self.order], current[..., self.order]
        guesses = self.rows.solve(gram, target)[0]
        gram = np.broadcast_to(gram, (len(gram), self.levels, self.width, self.width))
        weights = gram[..., self.shaped, self.shaped] + TINY**0.5
        own = guesses[:, self.shaped]
        separate = weights[..., None] * np.eye(len(self.shaped))
        guesses[:, self.shaped] = self.regress(separate, weights.mT * own, own)
        result = np.empty(target.shape)
        for start, parts in enumerate(zip(gram, target, current, guesses)):
            result[start][:, self.order] = self._best(*parts)
        return result

    def _best(self, gram: Array, target: Array, current: Array, guess: Array) -> Array:
        def loss(columns: Array) -> float:
            return float(np.vdot(times_rows(gram[None], columns[None]) - 2 * target, columns))

        held = self._turns(current, guess.argmax(axis=1)[self.shaped])
        suggested = self._turns(guess, held)
        tried = [suggested] if (suggested == held).all() else [suggested, held]
        found = [current] if self._obeys(current, held) else []
        before = loss(current) if found else -np.inf
        for turns in tried:
            columns, feasible = self._given(turns, gram, target, guess)
            found += [columns] * feasible
            if feasible and loss(columns) < before:
                break
        return min(found, key=loss) if found else self._given(self.possible, gram, target, guess)[0]

    def _turns(self, columns: Array, near: Array) -> Array:
        """For each column the turn that its steps contradict least; of equals, the nearest."""
        turns, steps = np.empty(len(near), dtype=int), np.diff(columns[self.shaped])
        against = np.zeros((len(near), self.levels + 1))
        against[:, 2:] = np.cumsum(np.maximum(-steps, 0), axis=1)
        against[:, :-2] += np.cumsum(np.maximum(steps, 0)[:, ::-1], axis=1)[:, ::-1]
        for place, allowed in enumerate(self.allowed):
            wrong = against[place, allowed]
            best = allowed[wrong == wrong.min()]
            turns[place] = best[abs(best - near[place]).argmin()]
        return turns

    def _signs(self, turns: Array) -> Array:
        """Whether each step must rise or fall. The one at the turn is free."""
        return np.sign(turns[:, None] - np.arange(1, self.levels))

    def _obeys(self, columns: Array, turns: Array) -> bool:
        rows = self.rows
        short = rows.bounds - (rows.coefficients @ columns).T
        short[:, : rows.equalities] = abs(short[:, : rows.equalities])
        exact = np.array_equal(self._without_rounding(columns, turns), columns)
        return exact and not (short > 1e-12 * abs(columns).max()).any()

    def _given(self, turns: Array, gram: Array, target: Array, guess: Array) -> tuple[Array, bool]:
        """The best columns with these turns, and whether there are any."""
        from polyad.kernels.banded import solve_banded

        scale = FIRST_PENALTY * gram.max() + TINY
        # The solver begins by holding the conditions that are broken. So break, by a hair, those
        # that the guess only just meets.
        hair = np.ones(guess.shape)
        hair[self.shaped] += self.levels - abs(np.arange(self.levels) + 0.5 - turns[:, None])
        guess = guess - 1e-13 * abs(guess).max() * hair
        band = np.zeros((self.levels, self.width, self.width + 1))
        for column in range(self.width):
            band[:, column, : self.width - column] = gram[:, column, column:] / scale
        signs = self._signs(turns).ravel()
        windows = self.windows.copy()
        windows[len(windows) - len(signs) :] *= signs[:, None]
        found, feasible = solve_banded(
            band.reshape(-1, self.width + 1),
            target.T.ravel() / scale,
            self.first,
            windows,
            self.bounds,
            self.equalities,
            guess.T.ravel(),
        )
        return self._without_rounding(found.reshape(-1, self.width).T, turns), feasible

    def _without_rounding(self, columns: Array, turns: Array) -> Array:
        """The columns with their known values, signs and shapes exact to the last digit."""
        columns = np.where(columns - self.floor < 1e-14 * abs(columns).max(), self.floor, columns)
        columns = np.where(np.isnan(self.known), columns, self.known)
        for column, turn in zip(self.shaped, turns):
            own, known = columns[column], self.known[column]
            for side, caps in (own[:turn], known[:turn]), (own[turn:][::-1], known[turn:][::-1]):
                side[:] = np.fmin(np.maximum.accumulate(side), np.fmin.accumulate(caps[::-1])[::-1])
        return columns

    def _possible_turns(self) -> Array | None:
        """Turns with which all conditions can be met, if there are any."""
        # A level that asks nothing new can repeat the one before it.
        stated = np.nan_to_num(self.rows.bounds, nan=np.inf)
        kept = np.flatnonzero(np.r_[True, (stated[1:] != stated[:-1]).any(axis=1)])
        if len(kept) == 1:
            return np.array([allowed[0] for allowed in self.allowed])
        unit = np.broadcast_to(np.eye(self.width), (self.levels, self.width, self.width))
        zero = np.zeros((self.width, self.levels))
        candidates = self._candidate_turns(kept)
        return next((own for own in candidates if self._given(own, unit, zero, zero)[1]), None)

    def _candidate_turns(self, kept: Array) -> Iterator[Array]:
        """The earliest and latest turns, which leave a known profile most room; then a search."""
        ends = product(*(sorted({own.min(), own.max()}) for own in self.allowed))
        yield from map(np.array, islice(ends, MOST_GUESSES))
        if (rising := self._rising_steps(kept)) is not None:
            wanted = np.r_[0, kept[2:], self.levels][rising]
            yield np.array([own[abs(own - n).argmin()] for own, n in zip(self.allowed, wanted)])

    def _rising_steps(self, kept: Array) -> Array | None:
        """How many steps between the kept levels each column rises: a mixed-integer programme."""
        from scipy import sparse
        from scipy.optimize import milp

        rows, width, size, count = self.rows, self.width, len(kept), len(self.shaped)
        bounds = rows.bounds[kept] / (np.nanmax(abs(rows.bounds)) or 1.0)
        uncapped = np.isnan(bounds) | (np.arange(len(rows)) >= rows.equalities)
        steps = (sparse.eye_array(size - 1, size, k=1) - sparse.eye_array(size - 1, size)).tocsr()
        # The unknowns are the loadings, then for each step whether it may rise; else it may fall.
        reach, switches = 4.0 * width, (size - 1) * count
        blocks = [
            [sparse.kron(sparse.eye_array(size), rows.coefficients), None],
            [sparse.kron(steps, np.eye(width)[self.shaped]), -reach * sparse.eye_array(switches)],
            [None, sparse.kron(steps[: size - 2, : size - 1], np.eye(count))],
        ]
        may_turn = np.tile(self.peaked, size - 2)
        lower = [np.nan_to_num(bounds, nan=-np.inf), np.full(switches, -reach), -1.0 * may_turn]
        upper = [np.where(uncapped, np.inf, bounds), np.zeros(switches + len(may_turn))]
        first, last = np.array([(own.min(), own.max()) for own in self.allowed]).T
        unbounded = np.full(size * width, np.inf)
        found = milp(
            np.zeros(size * width + switches),
            integrality=np.r_[np.zeros(size * width), np.ones(switches)],
            bounds=(
                np.append(-unbounded, kept[1:, None] < first),
                np.append(unbounded, kept[1:, None] <= last),
            ),
            constraints=(
                sparse.block_array(blocks),
                np.concatenate(lower, axis=None),
                np.concatenate(upper, axis=None),
            ),
            options={"time_limit": MOST_SECONDS},
        )
        if found.x is None:
            return None
        return np.rint(found.x[size * width :]).reshape(-1, count).sum(axis=0).astype(int)


def _passing(shape: Shape, known: Array) -> Array:
    """The turns with which a column of this shape can pass through its known values."""
    turns = shape.turning_points(len(known))
    falls = np.flatnonzero(known < np.fmax.accumulate(known))
    rises = np.flatnonzero(known < np.fmax.accumulate(known[::-1])[::-1])
    return turns[(turns <= falls.min(initial=len(known))) & (turns > rises.max(initial=-1))]
