"""The loss under a rate law, as a problem for the engine."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from polyad.constraints import Axis, Block, Constraint, Fixed
from polyad.engine import Point, Problem, State
from polyad.linalg import TINY, Array, identity, per_level, solve_rows, times_rows
from polyad.models.mcr.rate_law import ACCURACY, RateLaw
from polyad.models.mcr.unfolded import Unfolded
from polyad.models.multilinear.problem import Multilinear, evaluate

TRIALS = 8
"""How many sets of constants one sweep may try."""
RIDGE = 1e-11
"""Where profiles depend on each other, this picks the smallest of the spectra that fit alike."""
STIFFNESS = 1e9


class SchemeHeld(Block):
    """All concentrations, for a Gauss-Newton step in which those of the scheme stand still."""

    def __init__(self, axis: Axis, rank: int, constraints: Sequence[Constraint], held: int) -> None:
        # The values only mark the columns, since the real ones change with the constants.
        marks = Fixed(np.ones((len(axis.used), held)), components=range(held))
        super().__init__(axis, rank, [marks, *constraints])
        self._in_scheme = (np.arange(rank) < held)[:, None]

    def held_rows(self, factor: Array) -> Array:
        return super().held_rows(np.where(self._in_scheme, 1.0, factor))


class Reaction(Problem):
    """The state is the concentrations, the spectra and the logs of the constants.

    ``free`` updates the components after those of the scheme, if there are any. With ``joint``,
    those and the spectra can take Gauss-Newton steps together.
    """

    def __init__(
        self,
        operand: Unfolded,
        law: RateLaw,
        spectra: Block,
        free: Block | None,
        joint: SchemeHeld | None = None,
    ) -> None:
        self.operand, self.law, self.spectra, self.free = operand, law, spectra, free
        self.total, self.held = operand.total, len(law.absorbing)
        self._joint = None if joint is None else Multilinear(operand, [joint, spectra])

    def sweep(self, state: State) -> Point:
        if self.free is not None:
            state = self._free_profiles(self.free, *state[:2]), *state[1:]
        points = [self._descend([own[None] for own in start]) for start in zip(*state)]
        states, *others = zip(*points)
        return Point(tuple(map(np.concatenate, zip(*states))), *map(np.concatenate, others))

    def _free_profiles(self, block: Block, profiles: Array, spectra: Array) -> Array:
        operand, held = self.operand, self.held
        known, own = spectra[:, :held], spectra[:, held:]
        target = operand.contract([own, own], 0)
        target = target - times_rows(operand.products(own, known, 0), profiles[:, :held])
        found = block.update(operand.products(own, own, 0), target, profiles[:, held:])[0]
        return np.concatenate([profiles[:, :held], found], axis=1)

    def at(self, state: Sequence[Array], logs: Array) -> tuple[Point, Array]:
        """One start with these constants and their best spectra, and its profiles' derivatives."""
        logs = np.clip(logs, *self.law.limits)
        solved = np.zeros((1 + len(logs), *state[0].shape[1:]))
        solved[:, : self.held] = self.law.solve(logs)[:, self.law.absorbing]
        solved[0, self.held :] = state[0][0, self.held :]
        factors = [solved[:1], state[1]]
        gram, target = self.operand.gram(factors, 1), self.operand.contract(factors, 1)
        factors[1] = self.spectra.update(_ridged(gram), target, state[1])[0]
        point = evaluate(self.operand, factors, gram, target, (logs[None],))
        rounding = point.rounding + ACCURACY * np.sqrt(abs(point.loss) * self.total)
        return point._replace(rounding=rounding), solved[1:]

    def information(self, state: State, slopes: Array, inequalities: bool) -> tuple[Array, Array]:
        """JᵀWJ of the logs, and the part of it that a change of spectra could make up for.

        Spectra stay on the equalities that bind them and, if asked, on the inequalities.
        """
        operand, (profiles, spectra) = self.operand, state[:2]
        whole = _inner(slopes, times_rows(operand.gram(state[:2], 0), slopes))
        overlaps = times_rows(operand.products(profiles, slopes, 1), spectra)
        gram, rows = _ridged(operand.gram(state[:2], 1)), self.spectra.rows
        if count := len(rows) if inequalities else rows.equalities:
            normals = rows.coefficients[:count] * np.sqrt(
                per_level(gram).diagonal(0, 2, 3).max((0, 1))
            )
            held = STIFFNESS * self.spectra.held_rows(spectra)[..., :count]
            gram = per_level(gram) + np.einsum("sik,kr,kt->sirt", held, normals, normals)
        return whole, _inner(overlaps, solve_rows(gram, overlaps))

    def _descend(self, state: Sequence[Array]) -> Point:
        """A few steps on one start's constants, by variable projection."""
        from scipy.optimize import least_squares

        origin = state[2][0]

        @lru_cache(maxsize=TRIALS + 1)
        def reduced(*step: float) -> tuple[Point, Array, Array]:
            """The residuals and their Jacobian, turned so that all but a few rows drop out."""
            point, slopes = self.at(state, origin + step)
            factors = point.state[:2]
            pull = times_rows(self.operand.gram(factors, 0), factors[0])
            gradient = _inner(slopes, pull - self.operand.contract(factors, 0))[:, 0] / self.total
            whole, shared = self.information(point.state, slopes, inequalities=True)
            values, turn = np.linalg.eigh((whole - shared) / self.total)
            roots = np.sqrt(np.maximum(values, 1e-12 * whole.trace() / self.total + TINY))
            along = gradient @ turn / roots
            # What no step can mend fills the last row, so that the squares add up to the loss.
            loss = max(point.loss[0], 0.0) / self.total
            along *= min(1.0, np.sqrt(loss / (along @ along + TINY)))
            residuals = np.r_[along, np.sqrt(max(loss - along @ along, 0.0))]
            return point, residuals, np.vstack([(turn * roots).T, np.zeros(len(step))])

        found = least_squares(
            lambda step: reduced(*step)[1],
            np.zeros(len(origin)),
            lambda step: reduced(*step)[2],
            ftol=1e-10,
            xtol=1e-10,
            gtol=1e-15,
            max_nfev=TRIALS,
        )
        return reduced(*found.x)[0]

    def newton_cost(self, starts: int) -> float:
        return np.inf if self._joint is None else self._joint.newton_cost(starts)

    def newton_step(self, state: State, damping: Array) -> tuple[State, Array]:
        assert self._joint is not None
        moved, gain = self._joint.newton_step(state[:2], damping)
        return (*moved, state[2]), gain

    def influence(self, state: State) -> State:
        profiles, spectra, logs = state
        reach = np.linalg.norm(profiles, axis=2, keepdims=True) / self.total**0.5
        return np.zeros_like(profiles), np.broadcast_to(reach, spectra.shape), np.zeros_like(logs)


def _ridged(gram: Array) -> Array:
    return gram * (1 + RIDGE * identity(gram.shape[-1]))


def _inner(first: Array, second: Array) -> Array:
    return first.reshape(len(first), -1) @ second.reshape(len(second), -1).T
